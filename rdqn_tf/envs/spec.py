"""Serializable specifications of an environment's observations and actions."""

from __future__ import annotations

import dataclasses
import zlib
from functools import cached_property
from typing import Any

import tree
from gymnasium import spaces

from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.space_serialization import deserialize_space, serialize_space
from rdqn_tf.utils.spaces import convert_to_nest, format_path

BOUNDS_SUFFIX = "'s bounds"  # The suffix of the keys of `EnvSpec.describe` that hold bounds.
# The keys of an observation with a nested mask.
MASK_KEY, OBSERVATION_KEY = "action_mask", "observation"


@dataclasses.dataclass(frozen=True)
class ActionSpec:
    """An environment's action space, and the location and layout of its action mask.

    Attributes:
        codec: Converts between the environment's actions and action indices.
        mask_placement: "inline" if the mask is a key of the environment's observation, "nested"
            for `{"observation": ..., "action_mask": ...}`, and None without action masks.
        mask_layout: The `layout` argument of `ActionCodec.convert_mask`.
    """

    codec: ActionCodec
    mask_placement: str | None = None
    mask_layout: str | None = None

    def split_observation(self, observation: Any) -> tuple[Any, Any]:
        """Returns the network's input and the action mask, as TF-Agents' splitters do."""
        is_inline = self.mask_placement == "inline"
        return observation if is_inline else observation[OBSERVATION_KEY], observation[MASK_KEY]

    def to_json(self) -> dict[str, Any]:
        """Returns the spec as a JSON value for `from_json`."""
        return {
            "space": serialize_space(self.codec.space),
            "mask_placement": self.mask_placement,
            "mask_layout": self.mask_layout,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> ActionSpec:
        """Returns the spec that `to_json` converted to `record`."""
        codec = ActionCodec(deserialize_space(record["space"]))
        return cls(codec, record["mask_placement"], record["mask_layout"])


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """The information about an environment that is required to build a network and a policy.

    Attributes:
        observation: The observation space after all wrappers. A leaf whose first axis is a frame
            stack has the attribute `is_stacked = True`.
        action: The action space and the action mask convention.
    """

    observation: spaces.Space[Any]
    action: ActionSpec

    @cached_property
    def nest(self) -> Any:
        """The leaves of the observation space, nested in dicts and tuples."""
        return convert_to_nest(self.observation)

    @property
    def action_count(self) -> int:
        """The number of joint actions."""
        return self.action.codec.action_count

    def describe(self, bounds: bool = True) -> dict[str, str]:
        """Returns a description of each leaf space by its name, for comparing environments.

        Args:
            bounds: Whether to include the bounds of each `Box`.
        """
        leaves = {format_path(path): leaf for path, leaf in tree.flatten_with_path(self.nest)}
        descriptions = {name: _describe_space(leaf) for name, leaf in leaves.items()}
        for name, leaf in leaves.items():
            if bounds and isinstance(leaf, spaces.Box):
                descriptions[name + BOUNDS_SUFFIX] = _describe_bounds(leaf)
        return {**descriptions, "the action": _describe_space(self.action.codec.space)}

    def to_json(self) -> dict[str, Any]:
        """Returns the spec as a JSON value for `from_json`."""
        return {"observation": serialize_space(self.observation), "action": self.action.to_json()}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> EnvSpec:
        """Returns the spec that `to_json` converted to `record`."""
        return cls(deserialize_space(record["observation"]), ActionSpec.from_json(record["action"]))


def _describe_space(space: Any) -> str:
    if isinstance(space, spaces.Box):
        return f"Box of shape {space.shape} and dtype {space.dtype}"
    return " ".join(str(space).split())


def _describe_bounds(box: spaces.Box) -> str:
    value_range = f"{box.low.min()} to {box.high.max()}"
    is_uniform = box.low.min() == box.low.max() and box.high.min() == box.high.max()
    checksum = zlib.crc32(box.low.tobytes() + box.high.tobytes())
    return value_range if is_uniform else f"within {value_range}, checksum {checksum:08x}"
