"""A TF-Agents program. Run on release 0.2.0, it wrote the checkpoint and Q-values beside it."""

from pathlib import Path

import numpy as np

import rdqn_tf  # isort: skip
import tensorflow as tf
from gymnasium import spaces
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step

SPACE = spaces.Dict(image=spaces.Box(0, 255, (5, 5, 1), np.uint8), vector=spaces.Box(-1, 1, (2,)))
OBSERVATION = {"image": np.full((1, 5, 5, 1), 2, np.uint8), "vector": np.float32([[0.5, -0.25]])}


def make_agent():
    specs = {name: tf.TensorSpec(space.shape, space.dtype) for name, space in SPACE.items()}
    return rdqn_tf.RDQNAgent(
        time_step.time_step_spec(specs),
        tensor_spec.BoundedTensorSpec((), tf.int32, 0, 1),
        rdqn_tf.networks.q_network(SPACE, 2, hidden=[2], convolutions=[(1, 5, 1)], memory=2),
        tf.keras.optimizers.Adam(),
        reward_scale_factor=None,
        train_step_counter=tf.Variable(0),
    )


if __name__ == "__main__":
    agent, directory, rng = make_agent(), Path(__file__).parent, np.random.default_rng(0)
    for variable in agent.q_function.weights:
        variable.assign(rng.uniform(0.1, 1, variable.shape))
    tf.train.Checkpoint(agent=agent).write(str(directory / "checkpoint"))
    np.save(directory / "q_values.npy", agent.q_function(OBSERVATION)[0])
