"""Configures a run's environment: its source, its arguments and its wrappers."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Any, Literal

import gin
import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from rdqn_tf.envs import contents, interface, registry
from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.last_actions import LastActions
from rdqn_tf.envs.wrappers import raw_return
from rdqn_tf.envs.wrappers.action_mask import AUTO, SOURCES, ActionMaskWrapper
from rdqn_tf.envs.wrappers.validation import ValidationWrapper
from rdqn_tf.utils import checks
from rdqn_tf.utils.constraints import Interval, PositiveInt, check_fields
from rdqn_tf.utils.errors import UsageError

EnvSource = str | Registration | Callable[..., Env] | Env


@gin.register
@dataclasses.dataclass(frozen=True)
class Task:
    """The settings that build an environment.

    Attributes:
        env: A Gymnasium id, "module:id" if importing a module registers it, a function that
            returns an environment, or an environment instance.
        kwargs: Keyword arguments for the environment's constructor.
        eval_kwargs: Overrides of `kwargs` for evaluation.
        time_limit: The number of agent steps after which an episode is truncated. It replaces the
            environment's `TimeLimit` wrapper.
        eval_time_limit: The maximum length of an evaluation episode if there is no time limit. By
            default only episodes that never end are capped.
        wrappers: Wrappers to apply in order. Reported returns are summed before they apply.
        ignore: Keys to remove from a `Dict` observation.
        frame_stack: The number of recent frames in an observation. The replay buffer stores each
            frame once.
        action_mask: True requires action masks, False ignores them, and None uses them if the
            environment provides them.
        clip_rewards: Whether to train on rewards clipped to [-1, 1]. Reported returns are not
            clipped.
        workers: Whether to step each instance in a separate process.
        last_actions: The number of recent actions to add to the observation.
        reset_options: The `options` argument of every `reset`.
        action_mask_source: "method", "observation" or "info". The run resolves "auto" to one of
            these, or to None if there is no mask.
        action_mask_layout: "joint" or "factored", for a mask whose size matches both layouts.
        allow_copies: Whether several instances may be stepped together. By default the run decides
            by probing the environment.
        one_at_a_time: Whether at most one instance should be open. The run sets this field.
        in_worker: Rebuilds this task in a worker process. The run sets this field.
    """

    env: EnvSource = ""
    kwargs: dict[str, Any] | None = None
    eval_kwargs: dict[str, Any] | None = None
    time_limit: PositiveInt | None = None
    eval_time_limit: PositiveInt | None = None
    wrappers: Sequence[Callable[[Env], Env]] = ()
    ignore: Sequence[str] = ()
    frame_stack: Annotated[int, Interval(ge=1, le=64)] = 1
    action_mask: bool | None = None
    clip_rewards: bool = False
    workers: bool = False
    last_actions: Annotated[int, Interval(ge=0, le=64)] = 0
    reset_options: dict[str, Any] | None = None
    action_mask_source: Literal["auto", "method", "observation", "info"] | None = AUTO
    action_mask_layout: Literal["joint", "factored"] | None = None
    allow_copies: bool | None = None
    one_at_a_time: bool = False
    in_worker: Callable[[], AbstractContextManager[Task]] | None = None

    def __post_init__(self) -> None:
        check_env_source(self.env)
        check_fields(self)
        for name in ("kwargs", "eval_kwargs", "reset_options"):
            value = getattr(self, name)
            checks.require(isinstance(value, dict | None), f"Task.{name}", "a dict", value)
        are_wrappers = isinstance(self.wrappers, list | tuple) and all(map(callable, self.wrappers))
        expected = "a list such as [@gymnasium.wrappers.FlattenObservation]"
        checks.require(are_wrappers, "Task.wrappers", expected, self.wrappers)
        is_list = isinstance(self.ignore, list | tuple)
        checks.require(is_list, "Task.ignore", "a list of keys, such as ['mission']", self.ignore)
        if self.is_instance and (self.kwargs or self.eval_kwargs or self.workers):
            raise UsageError(
                "Task.kwargs, Task.eval_kwargs and Task.workers require Task.env to be an id or a "
                f"function, but it is an instance of {self.name}."
            )

    @property
    def name(self) -> str:
        """The id, or the name of the function or of the environment's class."""
        return get_source_name(self.env)

    @property
    def is_instance(self) -> bool:
        """Whether `env` is an environment instance, which belongs to the caller."""
        return isinstance(self.env, gymnasium.Env)

    @property
    def changes_observations(self) -> bool:
        """Whether the agent's observation may differ from the one that `env` returns."""
        has_additions = self.action_mask or self.last_actions or self.frame_stack > 1
        return bool(self.wrappers or self.ignore or has_additions)

    @property
    def is_exclusive(self) -> bool:
        """Whether training and evaluation must share one instance.

        A run with `Run.num_envs = 1` requests that, for a robot or a licensed simulator. The
        request does not apply to an unwrapped environment whose state is plain Python values.
        """
        is_pure_python = self._is_in_family(registry.PURE_PYTHON_FAMILIES) and not self.wrappers
        is_single = self.one_at_a_time and not is_pure_python
        return self.is_instance or self.allow_copies is False or is_single

    @property
    def is_known_isolated(self) -> bool:
        """Whether instances are known to share no state."""
        return self._is_in_family(registry.ISOLATED_FAMILIES)

    @property
    def is_known_stateless(self) -> bool:
        """Whether an episode is known to depend only on its seed and its actions."""
        return self._is_in_family(registry.STATELESS_FAMILIES)

    @property
    def has_native_vector_env(self) -> bool:
        """Whether Gymnasium has a vector class whose transitions match separate instances."""
        registration = self.find_registration()
        if not registration or self.changes_observations or self.reset_options:
            return False
        # Other packages' vector classes differ from their single environments, as Atari's does.
        entry_point = str(registration.vector_entry_point)
        is_from_gymnasium = entry_point.startswith(registry.GYMNASIUM_FAMILIES)
        # A vector class interprets a disabled time limit differently from `gymnasium.make`.
        kwargs = self.get_env_kwargs(evaluation=False)
        time_limit = kwargs.get("max_episode_steps", registration.max_episode_steps)
        is_unwrapped = self.is_known_stateless and not registration.additional_wrappers
        return is_from_gymnasium and is_unwrapped and time_limit is not None and time_limit > 0

    def find_registration(self) -> Registration | None:
        """Returns the entry in Gymnasium's registry, or None if `env` is not registered."""
        if isinstance(self.env, str):
            return registry.find_registration(self.env)
        return self.env if isinstance(self.env, Registration) else None

    def get_env_kwargs(self, evaluation: bool) -> dict[str, Any]:
        """Returns the keyword arguments that build an environment."""
        kwargs = {**(self.kwargs or {}), **((evaluation and self.eval_kwargs) or {})}
        if self.time_limit and self.find_registration():
            kwargs["max_episode_steps"] = self.time_limit
        return kwargs

    def get_sources(self) -> dict[str, Any]:
        """Returns the Python objects that an environment is built from, by name."""
        sources = {"env": self.env, "Task.wrappers": self.wrappers, "Task.kwargs": self.kwargs}
        if registration := self.find_registration():
            sources["env"] = {
                "entry_point": registry.load_entry_point(registration),
                "kwargs": registration.kwargs,
                "max_episode_steps": registration.max_episode_steps,
                "additional_wrappers": registration.additional_wrappers,
            }
        return sources

    def make_env(self, evaluation: bool = False, render: bool = False) -> Env:
        """Builds one instance with all wrappers. Its actions are indices.

        Args:
            evaluation: Whether to apply `eval_kwargs`.
            render: Whether to set the render mode to "rgb_array".

        Raises:
            UsageError: If the environment violates Gymnasium's interface or these settings.
        """
        with contextlib.ExitStack() as cleanup:
            validated_env = self._make_validated_env(evaluation, render, cleanup)
            if validated_env.mask_source == AUTO:
                validated_env.reset(seed=0)
            if self.action_mask and not validated_env.mask_source:
                raise UsageError(
                    "Task.action_mask is True, but reset() returned no action mask. Provide one of "
                    f"{', '.join(SOURCES.values())}."
                )
            env: Env = validated_env
            if self.frame_stack > 1:
                env = gymnasium.wrappers.FrameStackObservation(env, self.frame_stack)
            if self.last_actions:
                env = LastActions(env, self.last_actions)
            if placement := validated_env.action_spec.mask_placement:
                env = ActionMaskWrapper(env, placement == "inline")
            validated_env.cleanup = cleanup.pop_all()
        return env

    def _make_validated_env(
        self, evaluation: bool, render: bool, cleanup: contextlib.ExitStack
    ) -> ValidationWrapper:
        env, is_caller_owned = self._make_user_env(self.get_env_kwargs(evaluation), render)
        replaced_time_limits = [
            layer
            for layer in interface.iterate_layers(env)
            if self.time_limit and isinstance(layer, gymnasium.wrappers.TimeLimit)
        ]
        if not is_caller_owned:
            cleanup.callback(lambda: env.close())  # The outermost layer that has been built.
        env, recorder = raw_return.insert_recorder(env, bool(self.wrappers), cleanup)
        for wrapper in self.wrappers:
            env = _check_env_type(wrapper(env), f"The wrapper {get_source_name(wrapper)} returned")
        layers = [
            layer
            for layer in interface.iterate_layers(env)
            if not any(layer is time_limit for time_limit in replaced_time_limits)
        ]
        return ValidationWrapper(raw_return.link_layers(layers, cleanup), self, recorder)

    def _make_user_env(self, kwargs: dict[str, Any], render: bool) -> tuple[Env, bool]:
        """Returns the environment without `wrappers`, and whether it belongs to the caller."""
        render_kwargs = {"render_mode": "rgb_array"} if render else {}
        if registration := self.find_registration():
            return registry.make_registered_env(registration, kwargs | render_kwargs), False
        env: Any = self.env
        # A function such as `lambda: env` returns an environment that the caller has built.
        objects = () if inspect.isclass(env) else contents.iterate_objects({"env": env})
        caller_instances = [value for _, value in objects if isinstance(value, gymnasium.Env)]
        if not self.is_instance:
            if kwargs:
                registry.check_keywords(self.name, env, kwargs)
            has_render_mode = "render_mode" in inspect.signature(env).parameters
            env = env(**kwargs | (render_kwargs if has_render_mode else {}))
        _check_env_type(env, f"The environment function {self.name} returned")
        if render:  # Most environments read the mode only in `render`.
            env.unwrapped.render_mode = "rgb_array"
        return env, any(env.unwrapped is instance for instance in caller_instances)

    def _is_in_family(self, families: tuple[str, ...]) -> bool:
        """Returns whether the id is in one of `families`, with no user-defined wrappers."""
        registration = self.find_registration()
        if not registration or not str(registration.entry_point).startswith(families):
            return False
        modules = [str(getattr(wrapper, "__module__", "")) for wrapper in self.wrappers]
        modules += [wrapper.entry_point for wrapper in registration.additional_wrappers]
        return all(module.startswith(("gymnasium.", "rdqn_tf.")) for module in modules)


def check_env_source(env: Any) -> None:
    """Raises a `UsageError` unless `env` is an id, a function or an environment."""
    if isinstance(env, str) and not env:
        raise UsageError("Task.env is not set. Pass --env=ID, or a file from gin/tasks/.")
    if hasattr(env, "step") and not inspect.isclass(env):
        _check_env_type(env, "Task.env is")
    is_source = isinstance(env, str | Registration | gymnasium.Env) or callable(env)
    checks.require(is_source, "Task.env", "a Gymnasium id in quotes, or a function", env)


def get_source_name(source: Any) -> str:
    """Returns a short name for an id, a function or an environment."""
    if isinstance(source, gymnasium.Env):
        source = source.unwrapped.spec or type(source.unwrapped)
    if isinstance(source, str | Registration):
        return getattr(source, "id", str(source))
    function = getattr(source, "func", source)  # Inside a `functools.partial`.
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _check_env_type(env: Any, subject: str) -> Any:
    if isinstance(env, gymnasium.Env):
        return env
    if hasattr(env, "num_envs"):
        advice = "Pass a single environment or its function, and set Run.num_envs."
    elif hasattr(env, "step"):
        advice = "Derive it from gymnasium.Env, or convert a legacy Gym environment with Shimmy."
    else:
        advice = "Return the environment."
    type_name = f"{type(env).__module__}.{type(env).__name__}".removeprefix("builtins.")
    raise UsageError(f"{subject} a {type_name}, which is not a gymnasium.Env. {advice}")
