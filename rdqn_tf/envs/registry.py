"""Finds and builds registered Gymnasium environments, and registers its wrappers with gin."""

from __future__ import annotations

import dataclasses
import importlib
import importlib.util
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gin
import gymnasium
from gymnasium.envs import registration as gymnasium_registration
from gymnasium.envs.registration import EnvSpec as Registration

from rdqn_tf.envs.interface import Env
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError


class _EnvPackage(NamedTuple):
    """A third-party package that must be imported before its environments can be built.

    Attributes:
        id_pattern: Matches the start of its environments' ids.
        modules: The required modules. The first is imported.
        extra: The extra of rdqn_tf that installs them, if there is one.
    """

    id_pattern: str
    modules: tuple[str, ...]
    extra: str | None


_ATARI = _EnvPackage(
    r"ALE/|[A-Za-z]+(-ram)?(NoFrameskip|Deterministic)-v[04]$|[A-Za-z]+-ram-v[04]$",
    ("ale_py", "cv2"),
    "atari",
)
_MINATAR = _EnvPackage(r"MinAtar/", ("minatar",), "minatar")
_ENV_PACKAGES = (
    _ATARI,
    _MINATAR,
    _EnvPackage(r"LunarLander|CarRacing|BipedalWalker", ("Box2D",), "box2d"),
    _EnvPackage(r"MiniGrid-|BabyAI-", ("minigrid",), None),
)
_LEGACY_ATARI_ID_PATTERN = r"[A-Za-z]+-v[04]"  # Such as Pong-v4.

_MUJOCO_NAMES = (
    *("Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedDoublePendulum"),
    *("InvertedPendulum", "Pusher", "Reacher", "Swimmer", "Walker2d"),
)
# The ids that `import gymnasium` registers for its own classes. An id that is missing here still
# works: its registration is pickled with the run, as that of a user's variant is.
GYMNASIUM_IDS = frozenset(
    {
        *("Acrobot-v1", "CartPole-v0", "CartPole-v1", "Pendulum-v1"),
        *("MountainCar-v0", "MountainCarContinuous-v0"),
        *("BipedalWalker-v3", "BipedalWalkerHardcore-v3", "CarRacing-v3"),
        *("LunarLander-v3", "LunarLanderContinuous-v3"),
        *("Blackjack-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"),
        *("FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4"),
        *("phys2d/CartPole-v0", "phys2d/CartPole-v1", "phys2d/Pendulum-v0"),
        *("tabular/Blackjack-v0", "tabular/CliffWalking-v0"),
        *(f"{name}-v{version}" for name in _MUJOCO_NAMES for version in (4, 5)),
    }
)

# A family is a prefix of the entry points, or of the modules, of related environments.
_COPY, _PIXELCOPTER = "rdqn_tf.envs.builtin.copy_env", "rdqn_tf.envs.builtin.pixelcopter"
GYMNASIUM_FAMILIES = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")
# The complete state consists of Python values. Pickling loses the state of Box2D and Atari.
PURE_PYTHON_FAMILIES = (*GYMNASIUM_FAMILIES, _COPY, _PIXELCOPTER)
# An episode depends only on its seed and its actions.
STATELESS_FAMILIES = (
    *GYMNASIUM_FAMILIES,
    "gymnasium.envs.box2d.",
    "ale_py.",
    _PIXELCOPTER,
    "rdqn_tf.envs.builtin.partially_observable",
)
# Instances share no state, though an instance may keep state between episodes.
ISOLATED_FAMILIES = (*STATELESS_FAMILIES, _COPY, "minatar.")


def find_registration(qualified_id: str) -> Registration:
    """Returns the registry entry of "id" or "module:id", after importing what registers it.

    An id without a version refers to the latest version, as it does in `gymnasium.make`.

    Raises:
        UsageError: If the id is unknown, or a module that it requires is not installed.
    """
    module, _, env_id = qualified_id.rpartition(":")
    if module:
        import_user_module(module)
    for package in _ENV_PACKAGES:
        existing = gymnasium.registry.get(env_id)
        is_user_env = existing and not str(existing.entry_point).startswith(ISOLATED_FAMILIES)
        if re.match(package.id_pattern, env_id) and not is_user_env:
            _import_env_package(package, env_id)
    may_be_atari = env_id not in gymnasium.registry and re.fullmatch(
        _LEGACY_ATARI_ID_PATTERN, env_id
    )
    if may_be_atari and importlib.util.find_spec("ale_py"):
        _import_env_package(_ATARI, env_id)
    if registration := gymnasium.registry.get(_add_latest_version(env_id)):
        return registration
    hint = checks.suggest_closest_name(env_id, gymnasium.registry)
    if may_be_atari and not hint and not importlib.util.find_spec("ale_py"):
        hint = " An Atari game requires the 'atari' extra."
    hint = hint or " If importing a module registers it, write MODULE:ID."
    raise UsageError(f"Gymnasium has no environment with the id '{env_id}'.{hint}")


def get_portable_registration(qualified_id: str) -> Registration | None:
    """Returns a registry entry to send to other processes, or None if the id suffices there.

    The entry is required if the user's script has registered the id.
    """
    registration = find_registration(qualified_id)
    if ":" in qualified_id.removeprefix("__main__:") or _is_registered_on_import(registration):
        return None
    if str(registration.entry_point).startswith("__main__:"):
        return dataclasses.replace(registration, entry_point=load_entry_point(registration))
    return dataclasses.replace(registration)


def make_registered_env(registration: Registration, kwargs: dict[str, Any]) -> Env:
    """Calls `gymnasium.make` with `kwargs`, without its order-enforcing and checking wrappers."""
    if kwargs and registration.entry_point is not None:
        keywords = kwargs.keys() - {"max_episode_steps"}
        check_keywords(registration.id, load_entry_point(registration), keywords)
    try:
        unenforced = dataclasses.replace(registration, order_enforce=False)
        return gymnasium.make(unenforced, disable_env_checker=True, **kwargs)
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        if "gymnasium.Env" in str(error):  # The message names the required base class.
            raise UsageError(f"{registration.id}: {error}") from None
        if not kwargs or not str(registration.entry_point).startswith("gymnasium."):
            raise  # An error in a user's environment keeps its traceback.
        message = f"Cannot build {registration.id} with the arguments {kwargs}: {error!r}"
        raise UsageError(message) from None


def load_entry_point(registration: Registration) -> Any:
    """Returns the class or function that builds a registered environment."""
    entry_point = registration.entry_point
    if isinstance(entry_point, str):
        return gymnasium_registration.load_env_creator(entry_point)
    return entry_point


def check_keywords(env_name: str, factory: Callable[..., Any], keywords: Iterable[str]) -> None:
    """Raises a `UsageError` if `factory` does not accept one of `keywords`."""
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for keyword in set(keywords) - parameters.keys():
        hint = checks.suggest_closest_name(str(keyword), parameters)
        raise UsageError(f"{env_name} takes no argument '{keyword}'.{hint}")


def import_user_module(name: str) -> None:
    """Imports a module. Its absence is a `UsageError`; an error inside it keeps its traceback."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        message = f"There is no module '{name}' in the working directory or on PYTHONPATH."
        raise UsageError(message) from None


def _add_latest_version(env_id: str) -> str:
    try:
        namespace, name, version = gymnasium_registration.parse_env_id(env_id)
    except gymnasium.error.Error:  # The id is malformed.
        return env_id
    if version is None:
        version = gymnasium_registration.find_highest_version(namespace, name)
    return gymnasium_registration.get_env_id(namespace, name, version)


def _is_registered_on_import(registration: Registration) -> bool:
    """Returns whether `find_registration` finds this entry in a new process."""
    module = re.split(r"[.:]", str(registration.entry_point))[0]
    if module == "gymnasium":  # A script may register a variant of a Gymnasium environment.
        return registration.id in GYMNASIUM_IDS
    return module == "rdqn_tf" or any(module in package.modules for package in _ENV_PACKAGES)


def _import_env_package(package: _EnvPackage, env_id: str) -> None:
    module_name = package.modules[0]
    if not all(map(importlib.util.find_spec, package.modules)):
        if package.extra:
            raise checks.make_missing_extra_error(env_id, package.extra)
        raise UsageError(f"{env_id} requires the package '{module_name}'. Install it with pip.")
    module = importlib.import_module(module_name)
    if package is _ATARI:
        module.ALEInterface.setLoggerMode(module.LoggerMode.Error)
    elif package is _MINATAR and "MinAtar/Breakout-v1" not in gymnasium.registry:
        importlib.import_module("minatar.gym").register_envs()


def _atari_preprocessing(env: Any, *args: Any, **kwargs: Any) -> Env:
    """Applies Gymnasium's wrapper, without random no-ops in a game that has no no-op action.

    The fingerprints of stored runs include this function's name.
    """
    meanings = getattr(env.unwrapped, "get_action_meanings", lambda: ["NOOP"])()
    kwargs |= {} if meanings[0] == "NOOP" else {"noop_max": 0}
    return gymnasium.wrappers.AtariPreprocessing(env, *args, **kwargs)


def _register_gymnasium_wrappers() -> None:
    # With the wrapper's signature, gin validates and records the wrapper's parameters.
    signature = inspect.signature(gymnasium.wrappers.AtariPreprocessing)
    _atari_preprocessing.__signature__ = signature  # type: ignore[attr-defined]
    for name in gymnasium.wrappers.__all__:
        wrapper: Any = vars(gymnasium.wrappers).get(name)
        if inspect.isclass(wrapper):
            factory = _atari_preprocessing if name == "AtariPreprocessing" else wrapper
            gin.external_configurable(factory, name, module="gymnasium.wrappers")


_register_gymnasium_wrappers()
