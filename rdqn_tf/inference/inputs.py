"""Converts a caller's observations and action masks to a policy's input arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tree

from rdqn_tf.envs.interface import format_value
from rdqn_tf.envs.spec import MASK_KEY, OBSERVATION_KEY, ActionSpec
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.spaces import format_path


class InputConverter:
    """Validates and flattens the arguments of a `Policy`.

    Args:
        observation_spec: The nest of `TensorSpec`s of one observation, with any action mask.
        action_spec: Describes the actions, and where the observation holds their mask.
    """

    def __init__(self, observation_spec: Any, action_spec: ActionSpec) -> None:
        self._action_spec = action_spec
        specs = tree.flatten_with_path(observation_spec)
        self._has_mask = action_spec.mask_placement is not None
        self._mask_index = (
            [path for path, _ in specs].index((MASK_KEY,)) if self._has_mask else None
        )
        self._mask_dtype = (
            observation_spec[MASK_KEY].dtype.as_numpy_dtype if self._has_mask else None
        )
        self._specs = [
            (path, x) for path, x in specs if not (self._has_mask and path == (MASK_KEY,))
        ]

    def convert(self, observation: Any, action_mask: Any, is_batch: bool) -> list[np.ndarray]:
        """Returns [N, ...] arrays in the order of `tree.flatten`. N is 1 unless `is_batch`."""
        if action_mask is None:
            action_mask = self._find_mask(observation)
        elif not self._has_mask:
            raise UsageError(
                "This policy was trained without action masks, so action_mask must be None, "
                f"not {format_value(action_mask)}."
            )
        elif self._action_spec.mask_placement == "nested":
            observation = {OBSERVATION_KEY: observation}
        arrays = [_convert_leaf(observation, path, spec, is_batch) for path, spec in self._specs]
        if self._mask_index is not None:
            batch_shape = (len((arrays or [action_mask])[0]),) if is_batch else ()
            arrays.insert(self._mask_index, self._convert_mask(action_mask, batch_shape))
        return arrays

    def _find_mask(self, observation: Any) -> Any:
        if not self._has_mask:
            return None
        if not isinstance(observation, Mapping) or MASK_KEY not in observation:
            raise UsageError(
                "This policy was trained with action masks, and needs one to act. Call "
                "policy(observation, action_mask=mask), with info['action_mask'] or "
                "env.action_masks() as the mask."
            )
        return observation[MASK_KEY]

    def _convert_mask(self, action_mask: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        codec, layout = self._action_spec.codec, self._action_spec.mask_layout
        mask = codec.convert_mask(action_mask, layout, batch_shape).reshape(-1, codec.action_count)
        if not batch_shape and not mask.any():
            raise UsageError(f"The action mask {format_value(action_mask)} allows no action.")
        return mask.astype(self._mask_dtype)


def _convert_leaf(observation: Any, path: tuple[Any, ...], spec: Any, is_batch: bool) -> np.ndarray:
    """Returns the leaf at `path` as a finite [N, ...] array that matches `spec`."""
    try:
        node = observation
        for key in path:
            is_missing = isinstance(node, Mapping) and key not in node
            node = {str(k): x for k, x in node.items()}[key] if is_missing else node[key]
        array = np.asarray(node)
        is_finite = array.dtype.kind != "f" or np.isfinite(array).all()
        array = array.astype(spec.dtype.as_numpy_dtype, copy=False) if is_finite else array
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"Cannot find {format_path(path)} in {format_value(observation)}."
        ) from None
    # The cast to a narrower float may have overflowed.
    if not is_finite or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise UsageError(
            f"There is a NaN or infinity in {format_path(path)}: {format_value(node)}."
        )
    batch = array if is_batch else array[None]
    if batch.ndim == 0 or batch.shape[1:] != tuple(spec.shape):
        expected = f"({', '.join(map(str, ['batch'] * is_batch + list(spec.shape)))})"
        raise UsageError(
            f"The shape of {format_path(path)} must be {expected}, not {array.shape}. "
            "policy(observation) takes one observation. policy.action and policy.q_values take a "
            "batch."
        )
    return batch
