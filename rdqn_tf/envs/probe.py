"""Probes an environment's behavior with short rollouts, before a run writes any file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium.utils.env_checker import data_equivalence

from rdqn_tf.envs import contents, interface
from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.spec import MASK_KEY
from rdqn_tf.envs.wrappers.validation import find_validation_wrapper
from rdqn_tf.utils import global_random
from rdqn_tf.utils.errors import UsageError

ROLLOUT_LENGTH = 32
_STATISTICS_PROBE_LENGTH = 16
_TRACKED_STEP_COUNT, _MAX_TRACKED_SIZE = 8, 1000

Rollout = list[tuple[Any, float]]  # Observations, each with the reward of the same step.


def iterate_rollout(env: Env, seed: int, step_count: int) -> Iterator[tuple[Any, float]]:
    """Yields the observations and rewards of a rollout with seeded, random, valid actions.

    If a wrapper reshapes rewards, the cumulative raw return replaces each reward, since the output
    of `NormalizeReward` is not reproducible.

    Args:
        env: A result of `Task.make_env`.
        seed: Seeds the first `reset` and the actions.
        step_count: The number of steps and resets after the first `reset`.
    """
    validation_wrapper = find_validation_wrapper(env)
    action_spec, rng = validation_wrapper.action_spec, np.random.default_rng(seed)
    observation, is_done = env.reset(seed=seed)[0], False
    yield interface.copy_arrays(observation), 0.0
    for _ in range(step_count):
        if is_done:
            observation, reward, is_done = env.reset()[0], 0.0, False
        else:
            mask = observation[MASK_KEY] if action_spec.mask_placement else None
            action = rng.choice(
                action_spec.codec.action_count if mask is None else mask.nonzero()[0]
            )
            observation, step_reward, terminated, truncated, _ = env.step(action)
            raw_return, is_done = (
                validation_wrapper.summarize_episode().raw_return,
                terminated or truncated,
            )
            reward = float(step_reward) if raw_return is None else raw_return
        yield interface.copy_arrays(observation), reward


def summarize_rollout(rollout: Rollout) -> list[float]:
    """Returns weighted sums of the rewards and of the observations."""
    rewards = np.array([reward for _, reward in rollout])
    leaves = tree.flatten([observation for observation, _ in rollout])
    observations = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)
    return [float(x @ (2 + np.sin(np.arange(len(x))))) for x in (rewards, observations)]


def are_copies_safe(env: Env, other_env: Env, rollout: Rollout, are_requested: bool) -> bool:
    """Returns whether several instances of an environment may be stepped together.

    By default a rollout must be shown to depend only on its seed and its actions.

    Args:
        env: One instance.
        other_env: A second instance.
        rollout: The rollout of `env` for seed 0.
        are_requested: Whether the user has set `Run.num_envs` above 1. Then only evidence of
            shared state rules copies out.
    """
    if env.unwrapped is other_env.unwrapped:
        return False
    has_shared_state = _has_shared_mutable_state(env, other_env)
    if has_shared_state and not are_requested:
        return False
    is_reproducible_interleaved = _is_reproducible_interleaved(env, other_env, rollout)
    env.reset()  # A cursor over records cannot be back at its start both times.
    is_reproducible_alone = are_nests_equal(rollout, list(iterate_rollout(env, 0, ROLLOUT_LENGTH)))
    if is_reproducible_alone:
        return is_reproducible_interleaved
    return are_requested and not has_shared_state


def _has_shared_mutable_state(env: Env, other_env: Env) -> bool:
    """Returns whether stepping `other_env` changes an object that `env` can reach."""
    roots = {"env": find_validation_wrapper(env).env}
    digests = contents.compute_digests(roots)
    for index, _ in enumerate(iterate_rollout(other_env, 2, ROLLOUT_LENGTH)):
        # A shared value may revert to its initial state, so small ones are compared at each step.
        if index < _TRACKED_STEP_COUNT:
            small_digests = contents.compute_digests(roots, _MAX_TRACKED_SIZE)
            if not small_digests.items() <= digests.items():
                return True
    return contents.compute_digests(roots) != digests


def _is_reproducible_interleaved(env: Env, other_env: Env, rollout: Rollout) -> bool:
    other_steps = iterate_rollout(other_env, 1, ROLLOUT_LENGTH)
    try:
        for actual, expected in zip(iterate_rollout(env, 0, ROLLOUT_LENGTH), rollout, strict=True):
            if not are_nests_equal(actual, expected):
                return False
            with global_random.preserve_state():  # Instances may share the global generators.
                next(other_steps)
    except Exception:  # Each instance ran alone without an error, so they interfere.
        return False
    return True


def are_nests_equal(first: Any, second: Any) -> bool:
    """Returns whether two nests of arrays are identical."""
    return bool(data_equivalence(first, second, exact=True))


def check_no_running_statistics(env: Env) -> None:
    """Raises a `UsageError` if a wrapper normalizes observations by running statistics.

    Evaluation and the export could not share those statistics. A user-defined wrapper is detected
    if the unwrapped environment reproduces its first observation and the wrapper does not.
    """
    *wrappers, unwrapped = interface.iterate_layers(find_validation_wrapper(env).env)
    for wrapper in wrappers:
        if isinstance(wrapper, gymnasium.wrappers.NormalizeObservation):
            _check_wrapper_statistics(wrapper, wrapper.update_running_mean)
    user_wrappers = [
        wrapper
        for wrapper in wrappers
        if not type(wrapper).__module__.startswith(("gymnasium.", "rdqn_tf."))
    ]
    if not user_wrappers:
        return

    def record_reset() -> tuple[Any, list[Any]]:
        observation = next(iterate_rollout(env, 0, 0))[0]
        return observation, [list(_iterate_floats(wrapper)) for wrapper in user_wrappers]

    def reset_unwrapped() -> Any:
        global_random.set_seed(0)
        return interface.copy_arrays(unwrapped.reset(seed=0, options=options))

    first_observation, states = record_reset()
    list(iterate_rollout(env, 1, _STATISTICS_PROBE_LENGTH))
    second_observation, later_states = record_reset()
    if are_nests_equal(first_observation, second_observation):
        return
    options = find_validation_wrapper(env).get_reset_options()
    try:
        is_reproducible = are_nests_equal(reset_unwrapped()[0], reset_unwrapped()[0])
    except (TypeError, LookupError):  # A wrapper adapts its interface.
        return
    for wrapper, state, later_state in zip(user_wrappers, states, later_states, strict=True):
        _check_wrapper_statistics(
            wrapper, is_reproducible and not are_nests_equal(state, later_state)
        )


def _iterate_floats(container: Any, depth: int = 2) -> Iterator[np.ndarray]:
    """Yields the real numbers in an object's attributes, and in those of its attributes."""
    for value in (
        container if isinstance(container, dict) else getattr(container, "__dict__", {})
    ).values():
        if isinstance(value, float | np.floating | np.ndarray):
            yield np.array(value)
        elif depth > 1 and not isinstance(value, gymnasium.Env | gymnasium.Space):
            yield from _iterate_floats(value, depth - 1)


def _check_wrapper_statistics(wrapper: Any, has_running_statistics: bool) -> None:
    if has_running_statistics:
        raise UsageError(
            f"The wrapper {type(wrapper).__name__} keeps running observation statistics, which "
            "evaluation and the exported policy would lack. Remove it: the network has built-in "
            "observation normalization (q_network.scaling = 'observed', the default)."
        )
