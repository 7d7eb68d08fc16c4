"""Estimates a run's peak memory, so that one that cannot fit fails before it starts."""

from __future__ import annotations

import math

from rdqn_tf.networks.builder import BYTES_PER_WEIGHT
from rdqn_tf.training import replay_factory
from rdqn_tf.training.model import Model
from rdqn_tf.utils import system

_BYTES_PER_REVERB_ITEM = 2_000
_BYTES_PER_ENV_WORKER = 50e6
_BYTES_PER_FLOAT = 4
# The number of each that are allocated at once.
_SAMPLE_COPIES = 6  # In Reverb's queue, sampled and split into columns, for each of two rounds.
_LAYER_COUNT = 4
_ACTION_TENSOR_COUNT = 6  # Q, π, μ and what a rule derives from them.
_HORIZON_TENSOR_COUNT = 3  # Each has an element for every training timestep and offset.


def check_memory(model: Model) -> None:
    """Raises if the run's large allocations exceed the free memory, and names the largest."""
    config, plan, profile = model.config, model.plan, model.profile
    run, spec = config.run, plan.sequence_spec
    sequence_bytes = spec.dtype.itemsize
    stored_bytes = sequence_bytes + _BYTES_PER_REVERB_ITEM * replay_factory.uses_reverb(config)
    observation_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in spec.observation_specs)
    activation_count = _LAYER_COUNT * profile.max_width + _ACTION_TENSOR_COUNT * spec.num_actions
    activation_bytes = _BYTES_PER_FLOAT * activation_count

    target_bytes = spec.timestep_count * (2 * observation_bytes + activation_bytes)
    target_bytes += _BYTES_PER_FLOAT * _HORIZON_TENSOR_COUNT * spec.training_length * spec.horizon
    round_bytes = plan.sample_size * (_SAMPLE_COPIES * sequence_bytes + target_bytes)
    round_bytes += _BYTES_PER_FLOAT * run.batch_size * profile.total_width
    env_bytes = 3 * sequence_bytes + activation_bytes + _BYTES_PER_ENV_WORKER * config.task.workers
    weight_count = sum(math.prod(weight.shape) for weight in model.inference_q_function.weights)
    actions = f"{spec.num_actions:,} actions"
    system.require_memory(
        {
            f"Replay.capacity = {config.replay.capacity:,}, with {actions} and observations of "
            f"{observation_bytes:,} bytes": plan.sequence_capacity * stored_bytes,
            f"a round of updates, with Run.batch_size = {run.batch_size:,}, a horizon of "
            f"{spec.horizon}, {actions} and a layer of {profile.max_width:,} elements": round_bytes,
            f"Run.num_envs = {run.num_envs:,}": run.num_envs * env_bytes,
            f"the network's {weight_count:,} weights": BYTES_PER_WEIGHT * weight_count,
        }
    )
