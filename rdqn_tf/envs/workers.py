"""Steps each instance of an environment in a separate process."""

from __future__ import annotations

import contextlib
import functools
import importlib.util  # noqa: F401  (gin needs it in a worker too)
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing import resource_tracker
from typing import Any

import gymnasium

from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.task import Task
from rdqn_tf.utils import global_random, processes
from rdqn_tf.utils.errors import ExplainedError, RunError

_CLOSE_TIMEOUT = 30.0  # Seconds for all environments to close, before their workers are killed.
_WORKER_CONTEXT = contextlib.ExitStack()  # Stays open until a worker exits.


class WorkerVectorEnv(gymnasium.vector.AsyncVectorEnv):
    """A vector environment whose workers each read the run's configuration and build an instance.

    The workers are not daemons, so that an environment may start child processes.

    Args:
        task: The environment to build. Its `in_worker` field must be set.
        seeds: For each worker, the seed of its global random generators.
        evaluation: Whether to apply `Task.eval_kwargs`.
    """

    def __init__(self, task: Task, seeds: list[int], evaluation: bool) -> None:
        assert task.in_worker
        factories = [
            functools.partial(_make_worker_env, task.in_worker, evaluation, seed, os.getpid())
            for seed in seeds
        ]
        # Gymnasium's worker would autoreset again after an explicit reset, so a wrapper does that.
        options: dict[str, Any] = {"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}
        options |= {"shared_memory": False, "copy": False, "context": "spawn", "daemon": False}
        try:
            # A worker unblocks the signals once it has set its handlers.
            with (
                _mask_stop_signals(are_blocked=True),
                processes.hide_main_module(),
                self._detect_worker_exit(),
            ):
                super().__init__(factories, **options)
        except BaseException:
            if hasattr(self, "processes"):
                self.close()
            raise

    def reset(self, **kwargs: Any) -> Any:
        with self._detect_worker_exit():
            return super().reset(**kwargs)

    def step(self, actions: Any) -> Any:
        with self._detect_worker_exit():
            return super().step(actions)

    def close_extras(self, *_: Any, **__: Any) -> None:
        pipes = list(filter(None, self.parent_pipes))
        for pipe in pipes:
            with contextlib.suppress(OSError):
                pipe.send(("close", None))
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        for pipe in pipes:  # A worker cannot close while it is blocked on sending a result.
            with contextlib.suppress(OSError, EOFError):
                while pipe.poll(max(deadline - time.monotonic(), 0)) and pipe.recv()[0] is not None:
                    pass
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    def _raise_if_errors(self, successes: Any) -> None:
        """Raises a worker's error. Gymnasium's version would also print it as warnings."""
        if all(successes):
            return
        index, error_type, error, traceback = self.error_queue.get()
        self.parent_pipes[index].close()
        self.parent_pipes[index] = None  # type: ignore[call-overload]
        if not issubclass(error_type, ExplainedError):
            error.add_note(f"In the worker process of environment {index}:\n{traceback}")
        raise error

    @contextlib.contextmanager
    def _detect_worker_exit(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            if all(self.parent_pipes):
                raise RunError(
                    "An environment's worker process died (Task.workers=True)."
                ) from None
            raise


@contextlib.contextmanager
def _mask_stop_signals(are_blocked: bool) -> Iterator[None]:
    """Blocks or unblocks SIGINT and SIGTERM. Child processes inherit the signal mask."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    operation = signal.SIG_BLOCK if are_blocked else signal.SIG_UNBLOCK
    if are_blocked:
        resource_tracker.ensure_running()  # Starting it inside the block would unblock them.
    previous_mask = signal.pthread_sigmask(operation, (signal.SIGINT, signal.SIGTERM))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _make_worker_env(
    open_task: Callable[[], Any], evaluation: bool, seed: int, parent_pid: int
) -> Env:
    global_random.set_seed(seed)
    if os.getpid() == parent_pid:  # Gymnasium also builds one here, to read the spaces.
        with _mask_stop_signals(are_blocked=False), open_task() as task:
            return task.make_env(evaluation)
    # Unlike blocked or ignored signals, handlers are not inherited by a simulator's process.
    # Ctrl-C reaches the whole process group, and the trainer decides when the workers stop.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    _WORKER_CONTEXT.enter_context(_mask_stop_signals(are_blocked=False))
    task = _WORKER_CONTEXT.enter_context(open_task())
    return gymnasium.wrappers.Autoreset(task.make_env(evaluation))
