"""Maps a discrete action space to the indices 0 to A − 1, which are a network's outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from rdqn_tf.envs.interface import format_value
from rdqn_tf.utils.errors import UsageError

_MAX_ACTION_COUNT = 10_000


class ActionCodec:
    """Converts between an environment's actions or action masks and action indices.

    Args:
        space: A `Discrete`, `MultiDiscrete` or `MultiBinary`, or a `Tuple` or `Dict` of those.

    Attributes:
        sizes: The number of values of each component. The last varies fastest with the index.
        action_count: A, the product of `sizes`.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.is_nested = isinstance(space, spaces.Tuple | spaces.Dict)
        self._leaves = list(_iterate_leaves(space))
        self.sizes = [size for leaf in self._leaves for size in _get_component_sizes(leaf)]
        self.action_count = math.prod(self.sizes)
        if self.action_count > _MAX_ACTION_COUNT:
            raise UsageError(
                f"The action_space has {self.action_count:,} actions; "
                f"the limit is {_MAX_ACTION_COUNT:,}."
            )

    @cached_property
    def table(self) -> np.ndarray:
        """[A, ...] actions by index. A nested action is a row of int64 components."""
        starts = [np.broadcast_to(getattr(x, "start", 0), x.shape).ravel() for x in self._leaves]
        table = self._offsets + np.concatenate(starts).astype(np.int64)
        if self.is_nested:
            return table
        return table.reshape(self.action_count, *(self.space.shape or ())).astype(self.space.dtype)

    def decode(self, row: Any) -> Any:
        """Returns the action for `env.step` that corresponds to a row of `table`."""
        if self.is_nested:
            return _unflatten_action(self.space, iter(row))
        return row.copy() if row.ndim else row

    def encode(self, action: Any) -> int:
        """Returns the index of an action."""
        return self._index_by_components[tuple(_flatten_components(self.space, action).tolist())]

    def convert_mask(
        self, mask: Any, layout: str | None = None, batch_shape: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Returns a [*batch_shape, A] boolean mask.

        Args:
            mask: An entry for each action, or for each value of each component. The components'
                masks may be concatenated, or held in a tuple or dict.
            layout: "joint" or "factored". It is used only if both layouts have the same size.
            batch_shape: The leading dimensions of each array in `mask`.

        Raises:
            UsageError: If `mask` has the wrong size, a value other than 0 or 1, or an ambiguous
                layout.
        """
        try:
            values = _flatten_components(self.space, mask, batch_shape)
        except (KeyError, ValueError):
            values = np.zeros((*batch_shape, 0))
        mask_size, factored_size = values.shape[-1], sum(self.sizes)
        if mask_size not in (self.action_count, factored_size):
            alternative = f", or {factored_size} for the components" * (len(self.sizes) > 1)
            raise _make_mask_error(mask, f"must have {self.action_count} entries{alternative}")
        if values.dtype.kind not in "biuf" or (values != (is_valid := values == 1)).any():
            raise _make_mask_error(
                mask, "must hold only 0 and 1. Convert a mask of logits with `mask == 0`"
            )
        if len(self.sizes) == 1 or not self._is_factored(mask, mask_size, layout):
            return is_valid
        entry_indices = self._offsets + np.cumsum([0, *self.sizes[:-1]])
        return np.all(is_valid[..., entry_indices], axis=-1)

    @cached_property
    def _offsets(self) -> np.ndarray:
        """[A, component count] values of each action's components, relative to their `start`."""
        return np.stack(np.unravel_index(np.arange(self.action_count), self.sizes), axis=-1)

    @cached_property
    def _index_by_components(self) -> dict[tuple[int, ...], int]:
        return {tuple(row.ravel().tolist()): index for index, row in enumerate(self.table)}

    def _is_factored(self, mask: Any, mask_size: int, layout: str | None) -> bool:
        if self.action_count != sum(self.sizes):
            return mask_size != self.action_count
        if isinstance(mask, Mapping) or (isinstance(mask, tuple) and len(mask) < mask_size):
            return True
        if layout is None:
            raise _make_mask_error(
                mask,
                f"is ambiguous for {self.space}. Bind Task.action_mask_layout = 'joint' if it has "
                "an entry for each combination, or 'factored' if it concatenates a mask for each "
                "component",
            )
        return layout == "factored"


def _make_mask_error(mask: Any, problem: str) -> UsageError:
    return UsageError(
        f"The action mask {format_value(mask)} {problem}.\n"
        "To train without masks, bind Task.action_mask = False."
    )


def _iterate_leaves(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for subspace in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _iterate_leaves(subspace)
    else:
        yield space


def _get_component_sizes(space: Any) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    problem = "continuous" if isinstance(space, spaces.Box) else "not supported"
    raise UsageError(f"Q-learning requires a discrete action_space, but {space} is {problem}.")


def _flatten_components(space: Any, value: Any, batch_shape: tuple[int, ...] = ()) -> np.ndarray:
    """Concatenates the arrays of an action or a mask, in the order of the space's components."""
    children: list[tuple[Any, Any]] = []  # Pairs of a subspace and its value.
    if isinstance(value, Mapping) and isinstance(space, spaces.Dict):
        children = [(space[key], value[key]) for key in space]
    elif isinstance(value, tuple) or (isinstance(value, list) and not batch_shape):
        is_aligned = isinstance(space, spaces.Tuple) and len(space) == len(value)
        children = [(space[index] if is_aligned else None, x) for index, x in enumerate(value)]
    child_values = [child_value for _, child_value in children]
    if not all(map(np.isscalar, child_values)):
        return np.concatenate([_flatten_components(*child, batch_shape) for child in children], -1)
    return np.asarray(child_values or value).reshape(*batch_shape, -1)


def _unflatten_action(space: Any, components: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _unflatten_action(subspace, components) for key, subspace in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_unflatten_action(subspace, components) for subspace in space)
    values = [next(components) for _ in range(math.prod(space.shape))]
    return np.array(values, space.dtype).reshape(space.shape)[()]
