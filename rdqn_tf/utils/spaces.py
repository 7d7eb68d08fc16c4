"""Treats a Gymnasium space as a nest of array spaces."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces

from rdqn_tf.utils.errors import UsageError

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def format_path(path: tuple[Any, ...]) -> str:
    """Returns a name such as "the observation" or "the observation['image']"."""
    return "the observation" + "".join(f"[{key!r}]" for key in path)


def convert_to_nest(space: spaces.Space[Any], path: tuple[Any, ...] = ()) -> Any:
    """Returns the array spaces inside `space`, nested in dicts and tuples as its samples are.

    Args:
        space: An observation space.
        path: The keys that lead to `space` from the outermost space, for error messages.

    Raises:
        UsageError: If a subspace is not an array space, such as `Text` or `Graph`.
    """
    if isinstance(space, spaces.Dict):
        return {key: convert_to_nest(child, (*path, key)) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(convert_to_nest(child, (*path, i)) for i, child in enumerate(space.spaces))
    if isinstance(space, _ARRAY_SPACES):
        return space
    message = (
        f"Unsupported space for {format_path(path)}: expected Box, Discrete, MultiDiscrete or "
        f"MultiBinary, alone or in a Tuple or Dict, got {type(space).__name__}."
    )
    if len(path) == 1 and isinstance(path[0], str):
        message += f'\nTo train without that key, bind "Task.ignore = {[path[0]]}".'
    raise UsageError(message)
