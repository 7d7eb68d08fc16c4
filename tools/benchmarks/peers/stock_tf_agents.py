"""Times the standard TF-Agents loop: `DqnAgent` on Reverb, with one update per environment step.

It runs in the project's virtual environment, takes one JSON argument and prints one JSON line.
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from pathlib import Path

import reverb
import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import suite_gym
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers.reverb_replay_buffer import ReverbReplayBuffer
from tf_agents.replay_buffers.reverb_utils import ReverbAddTrajectoryObserver
from tf_agents.specs import tensor_spec
from tf_agents.utils import common

from rdqn_tf.replay import server


def main() -> None:
    steps = json.loads(sys.argv[1])["steps"]
    env = suite_gym.load("CartPole-v1")
    time_step_spec = tensor_spec.from_spec(env.time_step_spec())
    action_spec = tensor_spec.from_spec(env.action_spec())
    network = QNetwork(time_step_spec.observation, action_spec, fc_layer_params=(64,))
    optimizer = tf.keras.optimizers.Adam(1e-3)
    agent = DqnAgent(time_step_spec, action_spec, network, optimizer, target_update_period=256)
    agent.initialize()
    table = reverb.Table(
        "replay",
        reverb.selectors.Uniform(),
        reverb.selectors.Fifo(),
        50_000,
        reverb.rate_limiters.MinSize(1),
        signature=tensor_spec.add_outer_dim(agent.collect_data_spec),
    )
    with tempfile.TemporaryDirectory() as directory:
        reverb_server = server.start([table], Path(directory))
        replay_buffer = ReverbReplayBuffer(
            agent.collect_data_spec, "replay", 2, local_server=reverb_server
        )
        observer = ReverbAddTrajectoryObserver(replay_buffer.py_client, "replay", 2)
        policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
        time_step, _ = PyDriver(env, policy, [observer], max_steps=300).run(env.reset())
        driver = PyDriver(env, policy, [observer], max_steps=1)
        batches = iter(replay_buffer.as_dataset(64, 2, num_parallel_calls=3).prefetch(3))
        train = common.function(agent.train)
        for step_count in (20, steps):  # The first 20 steps trace the graphs.
            start_time = time.perf_counter()
            for _ in range(step_count):
                time_step, _ = driver.run(time_step)
                train(next(batches)[0])
        print(
            json.dumps({"steps_per_second": steps / (time.perf_counter() - start_time)}), flush=True
        )
        observer.close()
        del batches
        server.stop(reverb_server)


if __name__ == "__main__":
    main()
