"""Times each stage of the training loop separately, and the calls that users make outside it."""

# ruff: noqa: E402

from __future__ import annotations

import argparse
import contextlib
import functools
import statistics
import tempfile
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rdqn_tf.tf_compat import importing

importing.import_tensorflow()

import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step
from tf_agents.utils import common

from rdqn_tf import RDQNAgent
from rdqn_tf.collection.collector import Collector
from rdqn_tf.config import gin_files, run_config
from rdqn_tf.config.settings import RandomStream
from rdqn_tf.evaluation import episode_runner
from rdqn_tf.evaluation.result import EvaluationResult
from rdqn_tf.replay.storage import ReplayStorage
from rdqn_tf.runs import checkpoints
from rdqn_tf.tf_compat import functions
from rdqn_tf.training import builder, replay_factory

_COLLECTION_STEPS = 2048
_EVALUATION_EPISODES = 10


def time_call(function: Callable[[], Any], min_total_seconds: float = 0.5) -> float:
    """Returns the median seconds per call of `function`, after one warm-up call."""
    function()
    durations: list[float] = []
    while sum(durations) < min_total_seconds or len(durations) < 3:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def profile_loop(components: builder.TrainingComponents, storage: ReplayStorage) -> Any:
    """Fills `storage` and prints each stage's time. Returns the leaves of an observation batch."""
    model, learner, behavior_policy, _, _, run_envs = components
    run, plan, train_step = model.config.run, model.plan, learner.train_step
    rng = np.random.default_rng(0)
    envs = run_envs.open_training_envs(run.num_envs)
    stepper = behavior_policy.make_stepper(run.num_envs)
    seed_sequence = run.get_seed_sequence(RandomStream.COLLECTION)
    collector = Collector(envs, plan.sequence_spec, stepper, seed_sequence)
    batches: list[np.ndarray] = []
    sink: Any = types.SimpleNamespace(add_sequences=batches.append, add_episode=lambda *_: None)
    collect_seconds = time_call(
        lambda: collector.collect(collector.step_count + _COLLECTION_STEPS, sink, lambda: False)
    )
    while storage.get_size() < min(plan.sequence_capacity, 20_000):
        storage.add(batches[storage.get_size() % len(batches)], 1.0)

    observation = [leaf.copy() for leaf in envs.observation]
    actions = rng.integers(model.env_spec.action_count, size=run.num_envs)
    sequences = storage.sample(plan.sample_size).sequences
    steps_per_round = plan.round_size / run.updates_per_step

    def make_inputs(update_count: int) -> Any:
        indices = train_step.shuffle_minibatch_indices(sequences, rng)
        inputs = train_step.make_inputs(sequences, 1.0, indices, update_count, 0.5)
        return functions.convert_to_tensors(inputs)

    targets_only_inputs, round_inputs = make_inputs(0), make_inputs(plan.round_size)
    policy_seconds = time_call(lambda: stepper(observation)) / run.num_envs
    env_seconds = time_call(lambda: envs.step(actions)) / run.num_envs
    add_seconds = time_call(lambda: storage.add(batches[0], 1.0)) / run.num_envs
    sample_seconds = time_call(lambda: storage.sample(plan.sample_size))
    target_seconds = time_call(lambda: train_step.run(targets_only_inputs))
    round_seconds = time_call(lambda: train_step.run(round_inputs))
    seconds_per_step = {
        "policy inference": policy_seconds,
        "environments": env_seconds,
        "sampling actions and building sequences": (
            collect_seconds / _COLLECTION_STEPS - policy_seconds - env_seconds
        ),
        "writing to the replay buffer": add_seconds / plan.sequence_spec.training_length,
        "sampling the replay buffer": sample_seconds / steps_per_round,
        "shuffling minibatches": time_call(lambda: make_inputs(0)) / steps_per_round,
        "targets": target_seconds / steps_per_round,
        "gradient steps": (round_seconds - target_seconds) / steps_per_round,
    }
    for stage, seconds in seconds_per_step.items():
        print(f"{stage}: {seconds * 1e6:.1f} µs per step")
    print(
        f"{storage.name}: {add_seconds * 1e6:.0f} µs to write a sequence, "
        f"{sample_seconds / plan.sample_size * 1e6:.1f} µs to sample one"
    )
    return observation


def profile_periodic_calls(
    components: builder.TrainingComponents,
    storage: ReplayStorage,
    observation: Any,
    directory: Path,
) -> None:
    """Prints the time of an evaluation, a checkpoint, an export and an exported policy's action."""
    model, learner, _, exporter, greedy_network, _ = components
    state, weights, task = learner.get_state(), learner.get_weights(), model.config.task

    def run_evaluation() -> None:
        with episode_runner.open_evaluation_envs(task, _EVALUATION_EPISODES, 0) as envs:
            make_stepper = functools.partial(greedy_network.make_stepper, "q_values", weights)
            step_cap = episode_runner.StepCap(task.eval_time_limit, is_endless=True)
            runner = episode_runner.EpisodeRunner(
                envs, make_stepper, EvaluationResult(task), step_cap
            )
            runner.run_episodes(_EVALUATION_EPISODES)

    def save_checkpoint() -> None:
        checkpoints.save_checkpoint(directory / "checkpoints", state, storage.save)

    def save_exports() -> None:
        for name in ("policy", "best"):
            exporter.save(directory / name, weights)

    for label, function in (
        (f"an evaluation of {_EVALUATION_EPISODES} untrained episodes", run_evaluation),
        (f"a checkpoint of {storage.get_size():,} sequences", save_checkpoint),
        ("both exports", save_exports),
    ):
        print(f"{label}: {time_call(function) * 1e3:.2f} ms")
    policy = tf.saved_model.load(str(directory / "policy"))
    batch = tf.nest.pack_sequence_as(model.observation_spec, [leaf[:1] for leaf in observation])
    seconds = time_call(lambda: policy.action(batch).numpy())
    print(f"an exported policy's action: {seconds * 1e3:.2f} ms")


def profile_agent_train() -> None:
    """Prints the time of `agent.train`, as a TF-Agents user calls it, for both agent classes."""
    observation_spec = tf.TensorSpec([4])
    action_spec = tensor_spec.BoundedTensorSpec((), tf.int32, 0, 1)
    for agent_class in (DqnAgent, RDQNAgent):
        agent = agent_class(
            time_step.time_step_spec(observation_spec),
            action_spec,
            QNetwork(observation_spec, action_spec, fc_layer_params=(64,)),
            tf.keras.optimizers.Adam(),
        )
        batch = tf.nest.map_structure(
            lambda spec, length=agent.train_sequence_length: tf.ones(
                (64, length, *spec.shape), spec.dtype
            ),
            agent.collect_data_spec,
        )
        for mode, train in (
            ("eager", agent.train),
            ("in a tf.function", common.function(agent.train)),
        ):
            seconds = time_call(functools.partial(train, batch), min_total_seconds=1.5)
            print(f"{agent_class.__name__}.train, {mode}: {seconds * 1e3:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "config", nargs="*", help="gin bindings, and .gin files that replace gin/benchmark.gin"
    )
    arguments = parser.parse_args().config
    files = [argument for argument in arguments if argument.endswith(".gin")]
    bindings = [argument for argument in arguments if argument not in files]
    statements = gin_files.read_config(files or ["gin/benchmark.gin"], bindings)
    with contextlib.ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        config = cleanup.enter_context(run_config.open_config(statements))
        components = builder.build_components(config, cleanup)
        plan = components.model.plan
        storage = replay_factory.open_replay_buffer(config, plan, directory / "replay").storage
        cleanup.callback(storage.close)
        observation = profile_loop(components, storage)
        profile_periodic_calls(components, storage, observation, directory)
    if not arguments:
        profile_agent_train()


if __name__ == "__main__":
    main()
