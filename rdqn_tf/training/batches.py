"""Converts the replay buffer's sequence records to the agent's `SequenceBatch`."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from rdqn_tf.agents.sequence_batch import RecurrentInputs, SequenceBatch, mark_episode_starts
from rdqn_tf.replay.sequences import SequenceSpec
from rdqn_tf.tf_compat import placement

_TRANSITION_COLUMNS = ("action", "behavior_probs", "reward", "discount", "boundary")


def split_columns(spec: SequenceSpec, sequences: np.ndarray) -> list[np.ndarray]:
    """Returns a [B, T, ...] array for each column, followed by any [B, ...] recurrent state."""
    return [sequences[name] for name in (*spec.columns, *spec.state_fields)]


def make_sequence_batch(spec: SequenceSpec, observation_spec: Any, columns: Any) -> SequenceBatch:
    """Returns the batch of the tensors of `split_columns`, with any frame stacks rebuilt."""
    stored = dict(zip(spec.columns, columns, strict=False))
    # The leading timesteps only supply the older frames of the first stacks.
    trimmed = {name: column[:, spec.frame_stack - 1 :] for name, column in stored.items()}
    arrays = [
        _stack_frames(stored[name], stored["boundary"], spec.frame_stack)
        if array_spec.is_stacked
        else trimmed[name]
        for name, array_spec in zip(spec.observation_columns, spec.observation_specs, strict=True)
    ]
    observation = tf.nest.pack_sequence_as(observation_spec, arrays)
    fields = [observation, *(trimmed[name] for name in _TRANSITION_COLUMNS)]
    if not spec.state_specs:
        return SequenceBatch(*fields)
    is_first, state = mark_episode_starts(trimmed["boundary"]), list(columns[len(stored) :])
    recurrent_inputs = RecurrentInputs(observation, is_first, trimmed["action"], state)
    fields = tf.nest.map_structure(lambda x: x[:, spec.burn_in :], fields)
    return SequenceBatch._make([*fields, recurrent_inputs, spec.burn_in])


def _stack_frames(frames: tf.Tensor, boundary: tf.Tensor, depth: int) -> tf.Tensor:
    """Maps [B, depth − 1 + T, ...] frames to [B, T, depth, ...]. An episode's first one repeats."""
    newest_indices = tf.range(depth - 1, frames.shape[1])
    indices = [tf.broadcast_to(newest_indices, (frames.shape[0], newest_indices.shape[0]))]
    for _ in range(depth - 1):
        is_first = tf.gather(boundary, indices[0] - 1, batch_dims=1)
        indices.insert(0, tf.where(is_first, indices[0], indices[0] - 1))
    return placement.gather(frames, tf.stack(indices, axis=-1), batch_dims=1)
