"""Provides the environments that a run evaluates in while it is training."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator

from rdqn_tf.collection.collector import Collector
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.vector import VectorEnvAdapter
from rdqn_tf.evaluation import episode_runner
from rdqn_tf.evaluation.env_copies import make_evaluation_envs
from rdqn_tf.utils import global_random


class EvaluationEnvs:
    """Keeps an instance open until the run ends, if closing it might affect the others.

    Args:
        collector: The collector whose one instance evaluation must borrow, if there is one.
    """

    def __init__(self, collector: Collector | None) -> None:
        self._collector = collector
        self._open_envs: dict[Hashable, VectorEnvAdapter] = {}
        self._cleanup = contextlib.ExitStack()
        self._training_thread: int | None = threading.get_ident()

    @contextlib.contextmanager
    def open(
        self,
        task: Task,
        episode_count: int,
        seed: int,
        changes: tuple[str, ...] = (),
        allows_native: bool = False,
    ) -> Iterator[VectorEnvAdapter]:
        """Yields instances of `task`, which is the run's `Task` with the gin bindings `changes`.

        `allows_native` is as in `make_evaluation_envs`.
        """
        if threading.get_ident() != self._training_thread:  # A callback has kept its policy.
            with episode_runner.open_evaluation_envs(task, episode_count, seed) as envs:
                yield envs
            return
        collector = self._collector
        with contextlib.ExitStack() as stack:
            stack.enter_context(global_random.preserve_state())
            if collector:
                collector.truncate_episodes()
                if not changes and not task.eval_kwargs:
                    yield collector.envs
                    return
            must_close_training_env = collector and collector.envs.task.allow_copies is not False
            if collector and must_close_training_env:
                stack.enter_context(collector.envs.close_temporarily())
            key = (changes, id(task.env) if changes and not isinstance(task.env, str) else None)
            envs = self._open_envs.get(key) or make_evaluation_envs(
                task, episode_count, seed, allows_native=allows_native
            )
            # A new instance for each evaluation makes a resumed run repeat exactly.
            if must_close_training_env or task.is_known_isolated or envs.is_picklable:
                stack.callback(envs.close)
            elif key not in self._open_envs:
                self._open_envs[key] = self._cleanup.enter_context(contextlib.closing(envs))
            yield envs

    def close(self) -> None:
        """Closes the instances that are still open."""
        self._training_thread = None
        self._cleanup.close()
