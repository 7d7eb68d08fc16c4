"""Builds, saves and closes the vector environment of a `Task`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rdqn_tf.envs import registry, snapshots
from rdqn_tf.envs.autoreset import has_separate_instances
from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.spec import EnvSpec
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.vector import VectorEnvAdapter, get_env_spec
from rdqn_tf.envs.workers import WorkerVectorEnv
from rdqn_tf.envs.wrappers.validation import EpisodeSummary
from rdqn_tf.utils import global_random

_MIN_NATIVE_ENV_COUNT = 3  # A native vector class is slower than fewer separate instances.


class TaskVectorEnv(VectorEnvAdapter):
    """Owns instances of a task: in this process, in worker processes, or natively vectorized.

    Args:
        task: The environment to build.
        env_count: The number of instances.
        seed: Seeds the global random generators while the instances are built.
        evaluation: Whether to apply `Task.eval_kwargs`. It rules out a native vector class.
        render: Whether to build instances that render to arrays.
        instances: Results of `Task.make_env` to take ownership of, instead of building new ones.
    """

    _masks_boundary_rewards = False

    def __init__(
        self,
        task: Task,
        env_count: int,
        seed: int = 0,
        evaluation: bool = False,
        render: bool = False,
        instances: Sequence[Env] = (),
    ) -> None:
        self._build = functools.partial(_make_vector_env, task, env_count, seed, evaluation, render)
        vector_env = _vectorize_instances(instances) if instances else self._build()
        super().__init__(vector_env, AutoresetMode.NEXT_STEP, task, _read_spec(vector_env))
        is_native = not has_separate_instances(vector_env)
        self.has_time_limit = is_native or bool(vector_env.get_attr("has_time_limit")[0])

    @property
    def is_picklable(self) -> bool:
        if isinstance(self._vector_env, WorkerVectorEnv) or self.task.is_instance:
            return False
        env = self._list_instances()[0].unwrapped
        is_pure_python = type(env).__module__.startswith(registry.GYMNASIUM_FAMILIES)
        return is_pure_python or bool((env.metadata or {}).get("picklable"))

    def save_snapshot(self) -> bytes | None:
        return snapshots.save_snapshot(self._list_instances()) if self.is_picklable else None

    @contextlib.contextmanager
    def close_temporarily(self) -> Iterator[None]:
        snapshot = self.save_snapshot()
        self.close()
        try:
            yield
        finally:
            with global_random.preserve_state():
                self._attach_vector_env(self._build())
            if snapshot:
                snapshots.restore_snapshot(self._list_instances(), snapshot)

    def close(self) -> None:
        with self.cleanup:
            self._vector_env.close()

    def _summarize_episodes(self) -> Sequence[EpisodeSummary | None]:
        return self._vector_env.call("summarize_episode")

    def _restore_snapshot(self, snapshot: bytes) -> bool:
        is_restored = snapshots.restore_snapshot(self._list_instances(), snapshot)
        if is_restored and isinstance(self._vector_env, SyncVectorEnv):
            # Gymnasium has no public way to set which instances its next step resets.
            self._vector_env._autoreset_envs = self.ended.copy()
        return is_restored

    def _list_instances(self) -> list[Any]:
        return getattr(self._vector_env, "envs", [self._vector_env])


def _make_vector_env(task: Task, env_count: int, seed: int, evaluation: bool, render: bool) -> Any:
    if task.workers and not render:
        return WorkerVectorEnv(task, [seed + index for index in range(env_count)], evaluation)
    if not evaluation and env_count >= _MIN_NATIVE_ENV_COUNT and task.has_native_vector_env:
        registration: Any = task.find_registration()
        return gymnasium.make_vec(registration, env_count, **task.get_env_kwargs(evaluation=False))
    global_random.set_seed(seed)  # A constructor may draw from the global generators.
    with contextlib.ExitStack() as cleanup:
        instances = [
            cleanup.enter_context(contextlib.closing(task.make_env(evaluation, render)))
            for _ in range(env_count)
        ]
        vector_env = _vectorize_instances(instances)
        cleanup.pop_all()
    return vector_env


def _vectorize_instances(instances: Sequence[Any]) -> SyncVectorEnv:
    return SyncVectorEnv([iter(instances).__next__] * len(instances), copy=False)


def _read_spec(vector_env: Any) -> EnvSpec | None:
    """Returns the instances' spec, or None for a native vector class, which has no wrappers."""
    if isinstance(vector_env, WorkerVectorEnv):
        return EnvSpec(vector_env.single_observation_space, vector_env.get_attr("action_spec")[0])
    return get_env_spec(vector_env.envs[0]) if isinstance(vector_env, SyncVectorEnv) else None
