"""Evaluates on several instances at once, if the result equals that of a single instance.

Several instances share each forward pass of the network. They are equivalent to one instance if an
episode depends only on its seed and its actions, which is known for a few environment families. For
any other environment it is checked on the copies, and their episodes are discarded if it fails.
"""

from __future__ import annotations

import contextlib
import dataclasses
import random
from collections.abc import Container, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from rdqn_tf.envs import contents, interface, probe
from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.task_vector import TaskVectorEnv
from rdqn_tf.envs.vector import VectorEnvAdapter
from rdqn_tf.envs.wrappers.validation import find_validation_wrapper
from rdqn_tf.utils import global_random

_MIN_COPY_COUNT, _MAX_COPY_COUNT = 4, 16
_MAX_DATA_SIZE = 1_000_000  # An instance with a larger array is too costly to copy and to check.


class SingleEpisodeWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Ignores an autoreset and the steps after it, so that only seeded episodes are simulated."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.is_paused = False
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.is_paused = seed is None
        if not self.is_paused:
            self._observation = self.env.reset(seed=seed)[0]
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self.is_paused:
            return self._observation, 0.0, False, False, {}
        self._observation, *reward_flags_and_info = self.env.step(action)
        return self._observation, *reward_flags_and_info  # type: ignore[return-value]


class EnvCopies(TaskVectorEnv):
    """Instances that each run one episode for each seeded `reset`.

    Args:
        task: The task that built the instances.
        instances: Results of `Task.make_env`.
        fallback: A new single instance, or None if the environment is known to be stateless.
    """

    def __init__(self, task: Task, instances: list[Env], fallback: VectorEnvAdapter | None) -> None:
        self._fallback, self._is_rejected = fallback, False
        self._wrappers = [SingleEpisodeWrapper(instance) for instance in instances]
        self._initial_digests = list(map(_compute_reset_digests, instances)) if fallback else []
        super().__init__(task, len(instances), instances=self._wrappers)
        if fallback:
            self.cleanup.callback(fallback.close)

    def reset(self, seeds: Sequence[int | None] | None) -> None:
        super().reset(seeds)
        self._generator_state = global_random.get_state() if self._fallback else None

    def get_valid_envs(self) -> VectorEnvAdapter:
        """Returns these copies, or the fallback once they have failed `check_equivalence`."""
        return self._fallback if self._fallback and self._is_rejected else self

    def pause_all_but(self, indices: Container[int]) -> None:
        """Stops stepping the other instances until the next seeded `reset`."""
        for index, wrapper in enumerate(self._wrappers):
            wrapper.is_paused |= index not in indices

    def check_equivalence(self, is_exact: bool) -> None:
        """Rejects the copies unless each still resets to the same state as it did initially.

        Args:
            is_exact: Whether to also reject them if their steps since `reset` drew from the global
                random generators, which one instance would do in a different order.
        """
        if self._fallback:
            pairs = zip(self._wrappers, self._initial_digests, strict=True)
            self._is_rejected = (
                is_exact
                and not probe.are_nests_equal(self._generator_state, global_random.get_state())
            ) or any(_compute_reset_digests(wrapper.env) != digests for wrapper, digests in pairs)


def make_evaluation_envs(
    task: Task, episode_count: int, seed: int, render: bool = False, allows_native: bool = False
) -> VectorEnvAdapter:
    """Returns `EnvCopies` if they may be equivalent to one instance, and otherwise one instance.

    Args:
        task: The environment to build.
        episode_count: The number of episodes to evaluate, which limits the number of copies.
        seed: Seeds the global random generators while instances are built.
        render: Whether to build one instance that renders to arrays.
        allows_native: Whether Gymnasium's faster native vector class may be returned. Its episodes
            have the same distribution, but one instance cannot reproduce them from their seeds.
    """
    env_count = min(episode_count, _MAX_COPY_COUNT)
    may_use_copies = env_count >= _MIN_COPY_COUNT and not task.is_exclusive and not render
    if may_use_copies and allows_native and task.has_native_vector_env and not task.eval_kwargs:
        return TaskVectorEnv(dataclasses.replace(task, workers=False), env_count, seed)
    if may_use_copies and task.is_known_stateless:
        return EnvCopies(task, [task.make_env(evaluation=True) for _ in range(env_count)], None)
    single_env = TaskVectorEnv(task, 1, seed, evaluation=True, render=render)
    # Probing copies must not affect the single instance, so they must be known to share no state.
    if may_use_copies and not task.workers and (task.allow_copies or task.is_known_isolated):
        instances: list[Env] = []
        try:
            if _make_stateless_instances(task, env_count, instances):
                return EnvCopies(task, instances, single_env)
        except Exception:  # An instance limit, or an error that the single instance will raise too.
            pass
        for instance in instances:
            single_env.cleanup.callback(instance.close)
    return single_env


def _make_stateless_instances(task: Task, env_count: int, instances: list[Env]) -> bool:
    """Appends instances until there are `env_count`, or until one of them fails a check."""
    instances.append(first_env := task.make_env(evaluation=True))
    first_env.reset(seed=0)
    objects = contents.iterate_objects(_get_user_attributes(first_env))
    if any(contents.get_data_size(value) > _MAX_DATA_SIZE for _, value in objects):
        return False
    if _compute_reset_digests(first_env) != _compute_reset_digests(first_env):
        return False  # It has a cursor or a counter.
    instances.append(second_env := task.make_env(evaluation=True))
    rollout, second_rollout = (
        list(probe.iterate_rollout(env, 0, probe.ROLLOUT_LENGTH)) for env in instances
    )
    is_reproducible = probe.are_nests_equal(rollout, second_rollout)
    if not is_reproducible or not probe.are_copies_safe(
        first_env, second_env, rollout, are_requested=False
    ):
        return False
    for _ in range(env_count - len(instances)):
        instances.append(task.make_env(evaluation=True))
        list(probe.iterate_rollout(instances[-1], 0, 1))  # It fills any cache that a step needs.
    return True


def _compute_reset_digests(env: Env) -> dict[str, str]:
    """Returns digests of the state after an unseeded `reset`. A seed might rewind a cursor."""
    with global_random.preserve_state(), _seed_generators(env):
        global_random.set_seed(0)
        env.reset()
    return contents.compute_digests(_get_user_attributes(env))


def _get_user_attributes(env: Env) -> dict[str, Any]:
    """Returns the attributes of the user's layers. Gymnasium's wrappers are skipped."""
    *wrappers, unwrapped = interface.iterate_layers(find_validation_wrapper(env).env)
    layers = [*(x for x in wrappers if not interface.is_from_gymnasium(x)), unwrapped]
    return {
        f"{index}.{name}": value
        for index, layer in enumerate(layers)
        for name, value in vars(layer).items()
        if name != "_np_random_seed" and not isinstance(value, gymnasium.Env)
    }


@contextlib.contextmanager
def _seed_generators(env: Env) -> Iterator[None]:
    """Seeds each random generator that `env` holds with 0, and restores its state on exit."""
    with contextlib.ExitStack() as cleanup:
        for _, value in contents.iterate_objects(_get_user_attributes(env)):
            if isinstance(value, np.random.Generator):
                generator = value.bit_generator
                cleanup.callback(setattr, generator, "state", generator.state)
                generator.state = type(generator)(0).state
            elif isinstance(value, np.random.RandomState):
                cleanup.callback(value.set_state, value.get_state(legacy=False))
                value.seed(0)
            elif isinstance(value, random.Random):
                cleanup.callback(value.setstate, value.getstate())
                value.seed(0)
        yield
