"""Validates the results of a user's environment before the agent receives them."""

from __future__ import annotations

import contextlib
import copy
import math
import numbers
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np

from rdqn_tf.envs import interface, observations
from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.spec import MASK_KEY, ActionSpec
from rdqn_tf.envs.wrappers.action_mask import MaskReader
from rdqn_tf.envs.wrappers.raw_return import RawReturnRecorder
from rdqn_tf.utils import checks, global_random
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.spaces import convert_to_nest

if TYPE_CHECKING:
    from rdqn_tf.envs.task import Task

EPISODE_SUMMARY = "rdqn_tf_episode"


class EpisodeSummary(NamedTuple):
    """The statistics of an episode that the vector environment cannot compute from its rewards.

    Attributes:
        raw_return: The return beneath the wrappers that reshape rewards, or None if there are none.
        info: The finite scalars in the last `info`.
    """

    raw_return: float | None
    info: dict[str, float]


class ValidationWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Checks every result against the spaces, and takes actions by their index.

    It is outside the user's wrappers, so that `Task.time_limit` counts the agent's steps. Its
    observations are copies. Its `info` holds only the joint action mask, and an `EpisodeSummary`
    on an episode's last step.

    Args:
        env: The user's environment, with `Task.wrappers`.
        task: The environment settings.
        recorder: The layer of `env` that records the raw return, if a wrapper reshapes rewards.

    Attributes:
        cleanup: What `close` closes instead of `env`, which may belong to the caller.
    """

    def __init__(self, env: Env, task: Task, recorder: RawReturnRecorder | None) -> None:
        super().__init__(env)
        self._task, self._recorder, self.cleanup = task, recorder, contextlib.ExitStack()
        self._codec = ActionCodec(_get_space(env, "action_space"))
        space = observations.remove_keys(_get_space(env, "observation_space"), task.ignore)
        self._nest = convert_to_nest(space)
        self.observation_space = observations.stringify_keys(space)
        self.action_space = gymnasium.spaces.Discrete(self._codec.action_count)
        self.metadata = dict(env.metadata or {})  # Gymnasium's vector classes write to it.
        self.has_time_limit = bool(task.time_limit) or any(
            isinstance(layer, gymnasium.wrappers.TimeLimit)
            for layer in interface.iterate_layers(env)
        )
        self._mask_reader = None
        if task.action_mask is not False:
            mask_settings = (task.action_mask_source, task.action_mask_layout)
            self._mask_reader = MaskReader(env, self._codec, *mask_settings)
        self._step_count = 0
        self._last_info: Any = None

    @property
    def mask_source(self) -> str | None:
        """The `source` of the `MaskReader`, or None if action masks are disabled."""
        return self._mask_reader.source if self._mask_reader else None

    @property
    def action_spec(self) -> ActionSpec:
        """The wrapped environment's actions, and the placement of the mask in the observation."""
        task = self._task
        is_restructured = task.frame_stack > 1 or task.last_actions or MASK_KEY in task.ignore
        is_inline = self.mask_source == "observation" and not is_restructured
        placement = ("inline" if is_inline else "nested") if self.mask_source else None
        return ActionSpec(self._codec, placement, task.action_mask_layout)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            global_random.set_seed(seed)
        options = self.get_reset_options()
        try:
            observation, info = interface.call_reset(self.env.reset, seed=seed, options=options)
        except (TypeError, ValueError, AssertionError) as error:
            if self._is_interface_error(error):
                interface.call_reset(self.env.unwrapped.reset, seed=seed, options=options)
            raise
        self._check_action_space()
        self._step_count = 0
        if self._recorder:
            self._recorder.raw_return = 0.0
        agent_info = self._make_info(observation, info, terminated=False, truncated=False)
        return observations.validate_observation(self._nest, observation), agent_info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = self._codec.decode(self._codec.table[action])
        try:
            result = self.env.step(action)
        except (TypeError, ValueError, AssertionError) as error:
            if self._is_interface_error(error):
                interface.check_step_result(self.env.unwrapped.step(action))
            raise
        if type(result) is not tuple or len(result) != 5:
            interface.check_step_result(result)
        observation, reward, terminated, truncated, self._last_info = result
        if type(reward) is not float:
            reward = _validate_number("reward", "a scalar", reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = bool(_validate_number("terminated", "True or False", terminated))
            truncated = bool(_validate_number("truncated", "True or False", truncated))
        self._step_count += 1
        truncated = truncated or self._step_count == self._task.time_limit
        info = self._make_info(observation, self._last_info, terminated, truncated)
        observation = observations.validate_observation(self._nest, observation)
        return observation, reward, terminated, truncated, info

    def get_reset_options(self) -> dict[str, Any] | None:
        """Returns a copy of `Task.reset_options`, which the environment may change."""
        options = self._task.reset_options
        return options and copy.deepcopy(options)

    def summarize_episode(self) -> EpisodeSummary:
        """Returns the summary that the episode would have if it ended at the current step."""
        raw_return = self._recorder.raw_return if self._recorder else math.nan
        scalars = _extract_scalars(self._last_info)
        return EpisodeSummary(None if math.isnan(raw_return) else raw_return, scalars)

    def get_state(self) -> int:
        """Returns the episode's step count, for a checkpoint."""
        return self._step_count

    def set_state(self, state: int) -> None:
        """Restores a result of `get_state`."""
        self._step_count = state

    def close(self) -> None:
        self.cleanup.close()

    def _make_info(
        self, observation: Any, info: Any, terminated: bool, truncated: bool
    ) -> dict[str, Any]:
        is_final = terminated or truncated
        agent_info: dict[str, Any] = {EPISODE_SUMMARY: self.summarize_episode()} if is_final else {}
        if self._mask_reader:
            mask = self._mask_reader.read_mask(observation, info, terminated, truncated)
            if mask is not None:
                agent_info[MASK_KEY] = mask
        return agent_info

    def _is_interface_error(self, error: Exception) -> bool:
        """Returns whether a Gymnasium wrapper failed on the unwrapped environment's result."""
        frame = list(traceback.walk_tb(error.__traceback__))[-1][0]
        wrappers = list(interface.iterate_layers(self.env))[:-1]
        is_in_gymnasium = frame.f_globals.get("__name__", "").startswith("gymnasium.")
        is_user_env = not interface.is_from_gymnasium(self.env.unwrapped)
        return (
            is_in_gymnasium and is_user_env and any(map(interface.is_from_gymnasium, wrappers[-1:]))
        )

    def _check_action_space(self) -> None:
        expected, actual = self._codec.space, self.env.action_space
        if actual is not expected and actual != expected:
            raise UsageError(
                f"The environment's action_space changed in reset(), from {expected} to {actual}.\n"
                "Declare every action in __init__, and restrict them with an action mask."
            )


def find_validation_wrapper(env: Env) -> ValidationWrapper:
    """Returns the `ValidationWrapper` in a result of `Task.make_env`."""
    return next(x for x in interface.iterate_layers(env) if isinstance(x, ValidationWrapper))


def _get_space(env: Any, name: str) -> Any:
    space, expected = getattr(env, name, None), "a space from gymnasium.spaces"
    checks.require(isinstance(space, gymnasium.Space), f"The environment's {name}", expected, space)
    return space


def _validate_number(name: str, expected: str, value: Any) -> float:
    number = interface.convert_to_float(value)
    if number is None:
        raise UsageError(
            f"The environment's step() returned {interface.format_value(value)} as `{name}`. "
            f"Expected {expected}."
        )
    return number


def _extract_scalars(info: Any) -> dict[str, float]:
    items = info.items() if isinstance(info, Mapping) else ()
    scalars = {key: interface.convert_to_float(value) for key, value in items if _is_scalar(value)}
    return {str(key): x for key, x in scalars.items() if x is not None and math.isfinite(x)}


def _is_scalar(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic)
    return isinstance(value, numbers.Real) or (is_array and value.ndim == 0)
