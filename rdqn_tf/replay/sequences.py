"""Splits each environment's stream of timesteps into overlapping sequences.

With 4 training timesteps and a horizon of 2, where | is a boundary timestep (an episode's final
observation):

    stream      a b c | d e f g h | i j
    sequence 1  a b c | d e
    sequence 2          d e f g h |
                        ^^^^^^^ training timesteps

Nothing is padded or dropped, and each timestep is a training timestep of exactly one sequence.
With frame stacking, a timestep stores only its newest frame, and a sequence has a prefix of
`frame_stack − 1` earlier timesteps. For a recurrent network the prefix has `burn_in` more, and the
sequence stores the recurrent state from before the burn-in.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


class ArraySpec(NamedTuple):
    """One array of an observation or a recurrent state, as the network receives it.

    Attributes:
        shape: The shape without a batch axis.
        dtype: The element type.
        is_stacked: Whether the first axis is a stack of frames, from oldest to newest.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_stacked: bool


@dataclasses.dataclass(frozen=True)
class SequenceSpec:
    """The layout of a sequence. Checkpoints depend on the names and order of its record's fields.

    Attributes:
        observation_specs: The spec of each array in the flattened observation.
        num_actions: The number of discrete actions.
        training_length: The number of training timesteps.
        horizon: The number of timesteps after them, which only their n-step returns use.
        frame_stack: The number of frames in a stacked array.
        burn_in: The number of earlier timesteps that only update the recurrent state.
        state_specs: The spec of each array in the recurrent state.
    """

    observation_specs: tuple[ArraySpec, ...]
    num_actions: int
    training_length: int
    horizon: int
    frame_stack: int = 1
    burn_in: int = 0
    state_specs: tuple[ArraySpec, ...] = ()

    @property
    def prefix_length(self) -> int:
        """The number of timesteps before the first training timestep."""
        return self.frame_stack - 1 + self.burn_in

    @property
    def timestep_count(self) -> int:
        """The total number of timesteps in a sequence."""
        return self.prefix_length + self.training_length + self.horizon

    @cached_property
    def observation_columns(self) -> list[str]:
        """The field name of each observation array."""
        return [f"observation_{index}" for index in range(len(self.observation_specs))]

    @cached_property
    def state_fields(self) -> dict[str, ArraySpec]:
        """The spec of each recurrent state array, by field name."""
        return {f"state_{index}": spec for index, spec in enumerate(self.state_specs)}

    @cached_property
    def columns(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """The dtype and per-timestep shape of each field that has a time axis, by field name."""
        observations = [
            (x.dtype, x.shape[1:] if x.is_stacked else x.shape) for x in self.observation_specs
        ]
        return {
            **dict(zip(self.observation_columns, observations, strict=True)),
            "action": (np.int32, ()),
            "behavior_probs": (np.float32, (self.num_actions,)),
            "reward": (np.float32, ()),
            "discount": (np.float32, ()),
            "boundary": (np.bool_, ()),
        }

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The record dtype of a sequence. "step" is the environment step that completed it."""
        fields = [
            (name, dtype, (self.timestep_count, *shape))
            for name, (dtype, shape) in self.columns.items()
        ]
        fields += [(name, spec.dtype, spec.shape) for name, spec in self.state_fields.items()]
        return np.dtype([*fields, ("step", np.int64)], align=True)


class SequenceAdder:
    """Assembles sequences from the timesteps of a vectorized environment.

    Attributes:
        pending_sequences: The [num_envs] incomplete sequences.
        timestep_index: The index of the current timestep in those sequences.
        recurrent_states: Each state array's [T, num_envs, ...] value before each timestep.
    """

    def __init__(self, spec: SequenceSpec, num_envs: int) -> None:
        self._spec = spec
        self.pending_sequences = np.zeros(num_envs, spec.dtype)
        self.pending_sequences["boundary"] = (
            True  # Keeps frame stacks from reading before the first timestep.
        )
        self.timestep_index = spec.prefix_length
        # Time-major views of the incomplete sequences.
        self._columns = {name: self.pending_sequences[name].swapaxes(0, 1) for name in spec.columns}
        self.recurrent_states = [
            np.zeros((spec.timestep_count, num_envs, *x.shape), x.dtype) for x in spec.state_specs
        ]

    def begin_timestep(
        self, observation: list[np.ndarray], recurrent_state: Sequence[np.ndarray] = ()
    ) -> None:
        """Copies the inputs of the behavior policy into the current timestep.

        Args:
            observation: The flattened observation, as [num_envs, ...] arrays.
            recurrent_state: The [num_envs, ...] arrays of the state before this observation.
        """
        for state_buffer, array in zip(self.recurrent_states, recurrent_state, strict=True):
            state_buffer[self.timestep_index] = array
        for name, array_spec, array in zip(
            self._spec.observation_columns, self._spec.observation_specs, observation, strict=True
        ):
            self._columns[name][self.timestep_index] = (
                array[:, -1] if array_spec.is_stacked else array
            )

    def get_current_observation(self) -> list[np.ndarray]:
        """Returns a copy of the current observation, in a form that `begin_timestep` accepts."""
        columns = (self._columns[name] for name in self._spec.observation_columns)
        return [
            np.array(
                column[self.timestep_index, :, None]
                if array_spec.is_stacked
                else column[self.timestep_index]
            )
            for column, array_spec in zip(columns, self._spec.observation_specs, strict=True)
        ]

    def end_timestep(self, step: int, **columns: Any) -> np.ndarray | None:
        """Completes the current timestep.

        Args:
            step: The run's environment step count.
            **columns: The [num_envs, ...] values of each column other than the observation.

        Returns:
            [num_envs] sequences if this timestep completes them, and otherwise None.
        """
        spec = self._spec
        for name, values in columns.items():
            self._columns[name][self.timestep_index] = values
        self.timestep_index += 1
        if self.timestep_index < spec.timestep_count:
            return None
        self.pending_sequences["step"] = step
        for name, state_buffer in zip(spec.state_fields, self.recurrent_states, strict=True):
            self.pending_sequences[name] = state_buffer[spec.frame_stack - 1]
            state_buffer[:] = np.roll(state_buffer, -spec.training_length, axis=0)
        sequences = view_as_records(view_as_bytes(self.pending_sequences).copy(), spec.dtype)
        self.timestep_index -= spec.training_length
        for name in self._columns:
            self.pending_sequences[name][:, : self.timestep_index] = sequences[name][
                :, spec.training_length :
            ]
        return sequences


def view_as_bytes(sequences: np.ndarray) -> np.ndarray:
    """Views [N] records as [N, itemsize] bytes, which NumPy and Reverb copy much faster."""
    return sequences.view(np.uint8).reshape(len(sequences), sequences.itemsize)


def view_as_records(data: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Views contiguous bytes as [N] records of `dtype`, which inverts `view_as_bytes`."""
    return data.reshape(-1).view(dtype)
