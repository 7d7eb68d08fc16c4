"""User-defined Keras and TF-Agents networks, and `DqnAgent`-style agent arguments."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from tf_agents.networks import network
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step, time_step, trajectory

import rdqn_tf
from rdqn_tf import RDQNAgent
from rdqn_tf.agents import optimizers
from rdqn_tf.networks import NetworkTemplate
from tests import support
from tests.cue_envs import MAX_RETURN, QUICK_RUN, BinaryCueEnv, make_unbounded_box

layers = tf.keras.layers
SHORT_RUN = {**QUICK_RUN, "steps": 400}


@pytest.mark.parametrize("activation", ["softmax", "sigmoid", "tanh", "relu"])
def test_bounded_output_activation_raises_and_names_its_layer(activation):
    def build_network(space, action_count):
        output = layers.Dense(action_count, activation, name="head")
        return tf.keras.Sequential([layers.Input(space.shape), output])

    with pytest.raises(rdqn_tf.UsageError, match=f"{activation} activation, in the layer '.*head'"):
        rdqn_tf.learn(BinaryCueEnv, network=build_network)


def test_template_of_an_unbuilt_model_builds_a_copy():
    model = tf.keras.Sequential([layers.Dense(32, "tanh"), layers.Dense(2)])
    copy = NetworkTemplate.from_model(model)(spaces.Box(0, 1, (1,)), 2)
    assert (copy(tf.zeros((3, 1))).shape, model.built) == ((3, 2), False)


@pytest.mark.slow
def test_unbuilt_model_trains():
    model = tf.keras.Sequential([layers.Dense(32, "tanh"), layers.Dense(2)])
    run = rdqn_tf.learn(BinaryCueEnv, network=model, **QUICK_RUN | {"steps": 3000})
    assert run.summary["eval_return"] == MAX_RETURN


def test_weight_decay_shrinks_an_embedding():
    embedding = tf.Variable(tf.ones((3, 2)))
    optimizer = optimizers.adam(tf.Variable(0.0), learning_rate=0.5, weight_decay=0.2)
    optimizer.apply_gradients([(tf.IndexedSlices(tf.zeros((1, 2)), [0], (3, 2)), embedding)])
    np.testing.assert_allclose(embedding, 0.9)


class StepCountingNetwork(network.Network):
    """Its int32 state counts steps, and is its Q-value for action 1. Action 0 has the value 2.5."""

    def __init__(self, spec):
        super().__init__(spec, state_spec=(tf.TensorSpec((), tf.int32),))
        self.unused = self.add_weight(name="unused", shape=())

    def call(self, observation, step_type, network_state, training=False):
        step_count = network_state[0] + 1
        values = (
            tf.cast(step_count, tf.float32)[:, None, None] * [0, 1] + [2.5, 0] + 0 * self.unused
        )
        length = tf.shape(step_type)[1] if step_type.shape.rank > 1 else 1
        return tf.tile(values, (1, length, 1)), (step_count,)


def test_integer_recurrent_state_is_not_overwritten(tmp_path):
    run = rdqn_tf.learn(
        BinaryCueEnv,
        network=lambda *_: StepCountingNetwork(tf.TensorSpec([1])),
        root_dir=tmp_path,
        **SHORT_RUN,
    )
    loaded_policy = rdqn_tf.load(tmp_path).policy
    for policy in (run.policy, loaded_policy):
        assert [policy([0]) for _ in range(4)] == [0, 0, 1, 1]
    assert loaded_policy.evaluate(episodes=9).tolist() == run.policy.evaluate(episodes=9).tolist()


@pytest.mark.slow
def test_recurrent_export_of_float64_dicts_converts_to_tflite_without_warnings(tmp_path, caplog):
    space = spaces.Dict(cue=make_unbounded_box((1,), np.float64))
    run = rdqn_tf.learn(
        lambda: BinaryCueEnv(space, lambda cue: {"cue": np.float64([cue])}),
        gin_params=[*support.TINY, "q_network.memory = 4"],
        root_dir=tmp_path,
        **SHORT_RUN,
    )
    assert "AutoGraph" not in caplog.text
    model = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "policy")).convert()
    state = {"state_0": np.zeros((1, 4), np.float32), "state_1": np.zeros(1, np.int32)}
    runner = Interpreter(model_content=model).get_signature_runner()
    actual = runner(observation_cue=np.ones((1, 1)), **state)["q_values"]
    np.testing.assert_allclose(actual, run.policy.q_values({"cue": [[1.0]]}), atol=1e-4)


def test_agent_accepts_transitions_and_a_variable_gamma():
    step_spec = time_step.time_step_spec(tf.TensorSpec([1]))
    action_spec = tensor_spec.BoundedTensorSpec((), tf.int32, 0, 1)
    model = tf.keras.Sequential([layers.Input([1]), layers.Dense(2, use_bias=False)])
    model.set_weights([np.float32([[1, 2]])])
    gamma = tf.Variable(0.5)
    data_spec = trajectory.Transition(step_spec, policy_step.PolicyStep(action_spec), step_spec)
    optimizer = tf.keras.optimizers.SGD(0.0)
    arguments = {"gamma": gamma, "training_data_spec": data_spec, "target_epsilon": 0.0}
    agent = RDQNAgent(step_spec, action_spec, model, optimizer, **arguments)
    agent.initialize()

    first_step = time_step.restart(tf.constant([[1.0], [1.0]]), 2)
    second_step = time_step.transition(
        tf.constant([[3.0], [3.0]]), tf.fill([2], 10.0), tf.constant([1.0, 0])
    )
    batch = trajectory.Transition(
        first_step, policy_step.PolicyStep(tf.constant([0, 1])), second_step
    )
    train = tf.function(agent.train)
    np.testing.assert_allclose(train(batch).extra.td_error, [10 + 0.5 * 6 - 1, 10 - 2])
    gamma.assign(1.0)
    np.testing.assert_allclose(train(batch).extra.td_error, [10 + 6 - 1, 10 - 2])
