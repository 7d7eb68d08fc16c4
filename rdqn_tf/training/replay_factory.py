"""Selects and opens the storage of a run's replay buffer."""

from __future__ import annotations

import importlib.util
import math
from pathlib import Path

from rdqn_tf.agents import schedules
from rdqn_tf.config.run_config import Config
from rdqn_tf.config.settings import RandomStream
from rdqn_tf.replay.buffer import ReplayBuffer
from rdqn_tf.replay.in_memory_storage import InMemoryStorage
from rdqn_tf.replay.storage import ReplayStorage
from rdqn_tf.runs.checkpoints import Checkpoint
from rdqn_tf.training.plan import TrainingPlan
from rdqn_tf.utils.errors import UsageError

_MAX_SEQUENCES_PER_ITEM = 8
_MAX_GROUPED_SEQUENCE_BYTES = 16_384
_DEFAULT_IMPORTANCE_EXPONENT = schedules.Schedule(0.4, 1.0, 1.0, geometric=False)


def has_reverb() -> bool:
    """Returns whether Reverb is installed. It needs Python 3.11 and Linux on x86-64."""
    spec = importlib.util.find_spec("reverb")
    return bool(spec and spec.origin)  # A run directory named "reverb" has a spec but no origin.


def uses_reverb(config: Config) -> bool:
    """Returns whether a new run stores its replay buffer in Reverb."""
    return has_reverb() and not config.run.deterministic


def open_replay_buffer(
    config: Config, plan: TrainingPlan, reverb_directory: Path, checkpoint: Checkpoint | None = None
) -> ReplayBuffer:
    """Returns an empty buffer, or that of `checkpoint`. Reverb writes to `reverb_directory`."""
    exponent = config.replay.importance_exponent
    if exponent is None and config.replay.priority_exponent:
        exponent = _DEFAULT_IMPORTANCE_EXPONENT
    storage = _open_storage(config, plan, reverb_directory, checkpoint)
    return ReplayBuffer(storage, exponent, plan.sequence_spec.training_length)


def _open_storage(
    config: Config, plan: TrainingPlan, reverb_directory: Path, checkpoint: Checkpoint | None
) -> ReplayStorage:
    arguments = (plan.sequence_spec.dtype, plan.sequence_capacity, config.replay.priority_exponent)
    if checkpoint:
        is_reverb = checkpoint.state["replay"]["store"] != InMemoryStorage.name
    else:
        is_reverb = uses_reverb(config)
    saved_directory = checkpoint.replay_directory if checkpoint else None
    if not is_reverb:
        seed_sequence = config.run.get_seed_sequence(RandomStream.REPLAY)
        return InMemoryStorage(*arguments, seed_sequence, saved_directory)
    if not has_reverb():
        raise UsageError(
            "This run cannot resume here: its replay buffer is in Reverb, which needs Python 3.11 "
            "and Linux on x86-64. It can still be evaluated, exported, or used as init_from."
        )
    from rdqn_tf.replay.reverb_storage import ReverbStorage

    sequences_per_item = _get_sequences_per_item(config, plan)
    return ReverbStorage(*arguments, reverb_directory, saved_directory, sequences_per_item)


def _get_sequences_per_item(config: Config, plan: TrainingPlan) -> int:
    """Returns how many environments' sequences share one Reverb item."""
    is_large = plan.sequence_spec.dtype.itemsize > _MAX_GROUPED_SEQUENCE_BYTES
    if config.replay.priority_exponent or is_large:
        return 1
    return math.gcd(config.run.num_envs, _MAX_SEQUENCES_PER_ITEM)
