"""The compiled train step and `Learner`, compared with `agent.train` and a NumPy reference."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from rdqn_tf.agents import schedules
from rdqn_tf.replay.buffer import ReplayBatch, ReplayBuffer
from rdqn_tf.replay.in_memory_storage import InMemoryStorage
from rdqn_tf.tf_compat.functions import convert_to_tensors
from rdqn_tf.training.learner import Learner
from rdqn_tf.training.train_step import CompiledTrainStep
from tests import reference
from tests.support import build_model, make_sequence_batch, make_trajectory

SMALL_BINDINGS = [
    "Task.env = 'MountainCar-v0'",
    "q_network.hidden = [8]",
    "Run.batch_size = 4",
    "Run.updates_per_round = 4",
]
SEQUENCE_LENGTH, HORIZON = 4, 8


def make_random_sequences(plan):
    """Returns the `plan.sample_size` sequences of one round, in the dtype of replay storage."""
    batch = reference.make_random_batch(0, SEQUENCE_LENGTH + HORIZON, batch_size=plan.sample_size)
    sequences = np.zeros(plan.sample_size, plan.sequence_spec.dtype)
    sequences["observation_0"], sequences["discount"] = batch["q"][..., :2], batch["discounts"] > 0
    sequences["action"], sequences["reward"] = batch["actions"], batch["rewards"]
    sequences["behavior_probs"], sequences["boundary"] = batch["behavior_probs"], batch["boundary"]
    return sequences


def slice_trajectories(sequences, indices):
    """Returns the [B, HORIZON + 1] trajectories that start at the training timesteps `indices`."""
    sequence_indices, offsets = np.divmod(indices[:, None], SEQUENCE_LENGTH)
    timesteps = offsets + np.arange(HORIZON + 1)
    return make_trajectory(sequences, (sequence_indices, timesteps))


@contextlib.contextmanager
def build_learner(*bindings):
    """Yields a model and its learner. It skips XLA and the diagnostics, which are slow to build."""
    with (
        build_model(*SMALL_BINDINGS, "Run.xla = False", *bindings) as model,
        contextlib.closing(Learner(model, CompiledTrainStep(model), None)) as learner,
    ):
        yield model, learner


def list_agent_variables(agent):
    weights = [*agent.q_function.weights, *agent.target_q_function.weights]
    return [*weights, *agent.optimizer.variables(), agent.train_step_counter]


@pytest.mark.parametrize(
    ("xla", "chunk_count"),
    [
        (True, 1),
        pytest.param(True, 2, marks=pytest.mark.slow),
        pytest.param(False, 1, marks=pytest.mark.slow),
        (False, 2),
    ],
)
def test_a_round_equals_one_agent_train_call_for_each_minibatch(xla, chunk_count, monkeypatch):
    bindings = [*SMALL_BINDINGS, f"Run.xla = {xla}", "RDQNAgent.target_update_period = 8"]
    bindings += ["Run.updates_per_round = 8", f"Replay.segment_length = {SEQUENCE_LENGTH}"]
    importance = np.linspace(0.2, 1, 8, dtype=np.float32)
    if chunk_count > 1:
        monkeypatch.setattr("rdqn_tf.training.plan._MIN_CHUNK_COST", 1)
    with build_model(*bindings) as compiled_model:
        train_step = CompiledTrainStep(compiled_model)
        sequences = make_random_sequences(compiled_model.plan)
        indices = train_step.shuffle_minibatch_indices(sequences, np.random.default_rng(0))
        inputs = train_step.make_inputs(sequences, importance, indices, 8, 0.1, True)
        result = train_step.run(convert_to_tensors(inputs))
    assert len(indices) == chunk_count
    chunk_offsets = np.arange(0, 32, 32 // chunk_count)
    minibatches = (indices + chunk_offsets[:, None, None]).reshape(8, 4)
    assert sorted(minibatches.ravel()) == list(range(32))

    with build_model(*bindings) as model:
        agent = model.agent
        agent.progress.assign(0.1)
        # A round updates the normalizers once, from all of its timesteps.
        agent.update_normalizer_statistics(make_sequence_batch(model, sequences), importance)
        monkeypatch.setattr(agent, "update_normalizer_statistics", lambda *_: None)
        losses = [
            agent.train(slice_trajectories(sequences, x), importance[x // SEQUENCE_LENGTH]).loss
            for x in minibatches
        ]
    assert result.loss_sum == pytest.approx(float(sum(losses)), rel=1e-4)
    actual_variables = list_agent_variables(compiled_model.agent)
    for actual, expected in zip(actual_variables, list_agent_variables(agent), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_sequence_priority_is_its_mean_absolute_td_error_after_the_round():
    with build_learner("Replay.priority_exponent = 1.0") as (model, learner):
        sequences = make_random_sequences(model.plan)
        learner.start_round(ReplayBatch(sequences, 1.0), 4, 0)
        priorities = learner.pop_td_errors()
    q_values, target_q_values = (
        q_function(sequences["observation_0"])[0].numpy()
        for q_function in (model.agent.q_function, model.agent.target_q_function)
    )
    targets = reference.compute_targets(
        "retrace",
        0.9,
        HORIZON,
        q=target_q_values,
        target_probs=np.full((4, 12, 3), 1 / 3),  # ε is 1 at step 0.
        behavior_probs=sequences["behavior_probs"],
        actions=sequences["action"],
        rewards=sequences["reward"],
        discounts=0.99 * sequences["discount"],
        boundary=sequences["boundary"],
    )
    action_values = np.take_along_axis(q_values, sequences["action"][..., None], -1)[..., 0]
    absolute_errors = np.abs(targets - action_values[:, :SEQUENCE_LENGTH])
    is_valid = ~sequences["boundary"][:, :SEQUENCE_LENGTH]
    expected = (absolute_errors * is_valid).sum(1) / is_valid.sum(1)
    value_scale = np.abs(sequences["reward"]).mean()
    np.testing.assert_allclose(priorities, expected / value_scale, rtol=1e-4)


def test_soft_target_updates_compound_over_a_round():
    bindings = ["RDQNAgent.target_update_tau = 0.1", "RDQNAgent.target_update_period = 1"]
    with build_learner(*bindings) as (model, learner):
        online_kernel = model.agent.q_function.network.trainable_weights[0]
        target_kernel = model.agent.target_q_function.network.trainable_weights[0]
        for update_count in (3, 4):
            previous_target = target_kernel.numpy()
            learner.start_round(
                ReplayBatch(make_random_sequences(model.plan), 1.0), update_count, 0
            )
            learner.get_weights()  # Waits for the round to finish.
            decay = 0.9**update_count
            expected = decay * previous_target + (1 - decay) * online_kernel.numpy()
            np.testing.assert_allclose(target_kernel.numpy(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("width", "env", "expected_xla"),
    [
        (64, "CartPole-v1", True),
        (16384, "CartPole-v1", False),
        (1, "rdqn_tf/Pixelcopter-v0", False),
    ],
)
def test_xla_is_selected_only_for_small_dense_networks(width, env, expected_xla, monkeypatch):
    monkeypatch.setattr("rdqn_tf.tf_compat.functions.CompiledFunction", mock.Mock())  # No tracing.
    monkeypatch.setattr(CompiledTrainStep, "run", mock.Mock())
    bindings = [f"Task.env = '{env}'", f"q_network.hidden = [{width}]", "Replay.capacity = 2000"]
    with build_model(*SMALL_BINDINGS, *bindings) as model:
        assert CompiledTrainStep(model).xla == expected_xla


def test_importance_weights_correct_for_prioritized_sampling():
    dtype = np.dtype([("id", np.int32), ("reward", np.float32, (1,))])
    storage = InMemoryStorage(dtype, 8, 1.0, np.random.SeedSequence(0))
    buffer = ReplayBuffer(storage, schedules.linear(0.4, 1.0), 1)
    buffer.add(np.array([(index, [0]) for index in range(3)], dtype))
    priorities = np.array([1.0, 3.0, 9.0])
    buffer.update_priorities(priorities[buffer.sample(100, 0.0).sequences["id"]])
    sequences, importance = buffer.sample(100, progress=0.5)  # β is halfway from 0.4 to 1.
    np.testing.assert_allclose(importance, priorities[sequences["id"]] ** -0.7, rtol=1e-4)
    buffer.add(np.array([(3, [0])], dtype))  # A new sequence gets the maximum priority.
    assert np.mean(storage.sample(5000).sequences["id"] == 3) == pytest.approx(9 / 22, abs=0.03)
