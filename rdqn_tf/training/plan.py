"""The batch shapes and the update schedule of a run, as pure functions of its configuration."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import gymnasium
import numpy as np
import tree

from rdqn_tf.agents.target_update import TargetUpdateSchedule
from rdqn_tf.config.run_config import Config
from rdqn_tf.config.settings import Run
from rdqn_tf.envs.spec import OBSERVATION_KEY, EnvSpec
from rdqn_tf.replay.sequences import ArraySpec, SequenceSpec
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError

_DEFAULT_SEQUENCE_LENGTH = 16
_MAX_LAYER_ELEMENTS = 2**25  # Bounds the memory of the pass that computes a round's targets.
_MAX_WARMUP_FRACTION = 0.2
# The two networks are equal in a period's first round, so double Q-learning needs more rounds.
_DOUBLE_Q_ROUNDS_PER_PERIOD = 4
_MAX_CHUNK_COUNT = 4
# In weights × examples. A smaller chunk is too quick to be worth moving to another core.
_MIN_CHUNK_COST = 2**26


class Round(NamedTuple):
    """`update_count` gradient steps, which are due once the run has taken `step` steps."""

    step: int
    update_count: int


@dataclasses.dataclass(frozen=True)
class TrainingPlan:
    """The sizes that follow from a configuration.

    Attributes:
        sequence_spec: The layout of a sequence in the replay buffer.
        round_size: The maximum number of gradient steps in a round.
        sample_size: The number of sequences that a round samples.
        sequence_capacity: The number of sequences that the replay buffer holds.
        warmup_steps: The environment steps before the first gradient step.
        chunk_count: A round's sequences and gradient steps are divided into this many chunks.
    """

    run: Run
    target_update_schedule: TargetUpdateSchedule
    sequence_spec: SequenceSpec
    round_size: int
    sample_size: int
    sequence_capacity: int
    warmup_steps: int
    chunk_count: int = 1

    @property
    def chunk_size(self) -> int:
        """The maximum number of gradient steps in a chunk."""
        return math.ceil(self.round_size / self.chunk_count)

    @property
    def example_count(self) -> int:
        """The examples in a minibatch: timesteps, or sequences for a recurrent network."""
        return self.run.batch_size // (
            self.sequence_spec.training_length if self.sequence_spec.state_specs else 1
        )

    @property
    def graph_shapes(self) -> tuple[object, ...]:
        """The sizes that the traced graphs depend on."""
        return self.sequence_spec, self.round_size, self.sample_size, self.chunk_count

    def get_next_round(self, update_count: int) -> Round:
        """Returns the round after `update_count` gradient steps. At the end it has no updates."""
        run = self.run
        round_size = self.target_update_schedule.get_next_round_size(update_count, self.round_size)
        step = self.warmup_steps + math.ceil((update_count + round_size) / run.updates_per_step)
        if step <= run.steps:
            return Round(step, round_size)
        final_update_count = int((run.steps - self.warmup_steps) * run.updates_per_step)
        return Round(run.steps, max(final_update_count - update_count, 0))


def compute_training_plan(
    config: Config,
    env_spec: EnvSpec,
    max_width: int,
    weight_count: int,
    state_specs: tuple[ArraySpec, ...],
) -> TrainingPlan:
    """Returns the plan of a configuration, and raises if its settings contradict each other.

    Args:
        config: The configuration.
        env_spec: The environment's spaces.
        max_width: The elements in the network's largest layer, for one observation.
        weight_count: The number of trainable weights.
        state_specs: The network's recurrent state, which may be empty.
    """
    run, replay, agent = config.run, config.replay, config.agent
    schedule = TargetUpdateSchedule(agent["target_update_period"], agent["target_update_tau"])

    def get_round_size_limit(width: int) -> int:
        return max(1, _MAX_LAYER_ELEMENTS // (run.batch_size * width))

    observation_size = gymnasium.spaces.flatdim(env_spec.observation)
    max_round_size = min(run.updates_per_round, get_round_size_limit(observation_size))
    default_length = min(_DEFAULT_SEQUENCE_LENGTH, schedule.fit_round_size(max_round_size))
    length = replay.segment_length or default_length
    if config.compatibility.adapts_round_size:
        overlap_factor = math.ceil((replay.burn_in + length + agent["horizon"]) / length)
        max_round_size = min(max_round_size, get_round_size_limit(max_width * overlap_factor))
        if agent["double_q"] and not schedule.is_soft:
            expected = "2 or more for RDQNAgent.double_q to have an effect"
            checks.require(schedule.period > 1, "RDQNAgent.target_update_period", expected, 1)
            double_q_limit = math.ceil(schedule.period / _DOUBLE_Q_ROUNDS_PER_PERIOD)
            max_round_size = min(max_round_size, double_q_limit)
    round_size = schedule.fit_round_size(max_round_size)
    sequence_spec = _make_sequence_spec(config, env_spec, length, state_specs)

    warmup_steps = min(run.warmup_steps, int(_MAX_WARMUP_FRACTION * run.schedule_length))
    # Every environment must have completed a sequence before the first round.
    warmup_steps = max(warmup_steps, run.num_envs * (length + sequence_spec.horizon))
    _check_lengths(config, length, warmup_steps)

    chunk_count = min(
        _MAX_CHUNK_COUNT,
        weight_count * round_size * run.batch_size // _MIN_CHUNK_COST,
        # A chunk needs as many sequences as a minibatch has examples, to keep minibatches diverse.
        round_size // (1 if state_specs else length),
    )
    chunk_count = max(chunk_count, 1)
    chunk_size = math.ceil(round_size / chunk_count)
    sample_size = chunk_count * math.ceil(chunk_size * run.batch_size / length)
    capacity = math.ceil(replay.capacity / length)
    return TrainingPlan(
        run, schedule, sequence_spec, round_size, sample_size, capacity, warmup_steps, chunk_count
    )


def _make_sequence_spec(
    config: Config, env_spec: EnvSpec, length: int, state_specs: tuple[ArraySpec, ...]
) -> SequenceSpec:
    task, burn_in, batch_size = config.task, config.replay.burn_in, config.run.batch_size
    if state_specs:
        expected = f"a multiple of Replay.segment_length, {length}, for a recurrent network"
        checks.require(batch_size % length == 0, "Run.batch_size", expected, batch_size)
    elif burn_in:
        raise UsageError("Replay.burn_in has no effect unless the network is recurrent.")
    # Each wrapper around the frame stack nests it one level deeper in the observation.
    depth = bool(env_spec.action.mask_placement) + bool(task.last_actions)
    observation_specs = tuple(
        ArraySpec(
            space.shape,
            np.dtype(space.dtype),
            task.frame_stack > 1 and path[:depth] == (OBSERVATION_KEY,) * depth,
        )
        for path, space in tree.flatten_with_path(env_spec.nest)
    )
    return SequenceSpec(
        observation_specs,
        env_spec.action_count,
        length,
        config.agent["horizon"],
        task.frame_stack,
        burn_in,
        state_specs,
    )


def _check_lengths(config: Config, sequence_length: int, warmup_steps: int) -> None:
    run, capacity = config.run, config.replay.capacity
    if run.warmup_steps > capacity:
        raise UsageError(
            f"Run.warmup_steps ({run.warmup_steps:,}) is larger than Replay.capacity "
            f"({capacity:,})."
        )
    min_capacity = run.num_envs * sequence_length
    expected = f"at least {min_capacity:,}, for one sequence of each environment"
    checks.require(capacity >= min_capacity, "Replay.capacity", expected, capacity)
    first_update_step = warmup_steps + math.ceil(1 / run.updates_per_step)
    expected = f"at least {first_update_step:,} to reach the first update"
    checks.require(run.steps >= first_update_step, "Run.steps", expected, run.steps)
