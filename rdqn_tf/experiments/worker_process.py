"""A `ProcessPoolExecutor` with one process, which is replaced when it dies or has grown.

Each worker needs its own executor. A shared one, loky's included, kills all its workers when one
dies, and cannot send a job to the worker that has cached its graphs or owns a GPU.
"""

from __future__ import annotations

import collections
import math
import multiprocessing
import multiprocessing.context
import os
import signal
import threading
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor

from rdqn_tf.experiments.jobs import GRAPH_CACHE_SIZE, Job, JobFunction, JobResult
from rdqn_tf.utils import processes

WORKER_DIED = JobResult("The worker process died, possibly because it ran out of memory.")
MAX_TRACED_COUNT = 50  # TensorFlow leaks about 20 MB for each configuration that it traces.


class _SpawnContext(multiprocessing.context.SpawnContext):
    """Spawns processes without importing `__main__`. A forked TensorFlow would deadlock."""

    class Process(multiprocessing.context.SpawnProcess):
        def start(self) -> None:
            with processes.hide_main_module():
                super().start()


class WorkerProcess:
    """Runs one job at a time in a process that starts on demand.

    Args:
        job_function: Runs a job in the process. It must be importable.
        visible_gpus: The process's `CUDA_VISIBLE_DEVICES`. With None, it is inherited.
        memory_limit: In bytes. The process is replaced when its resident memory has grown halfway
            from the first measurement to this limit.

    Attributes:
        config_keys: The configurations whose graphs the current process is expected to cache.
    """

    def __init__(
        self,
        job_function: JobFunction,
        visible_gpus: str | None = None,
        memory_limit: float = math.inf,
    ) -> None:
        self.config_keys: collections.deque[int] = collections.deque(maxlen=GRAPH_CACHE_SIZE)
        self._job_function, self._visible_gpus = job_function, visible_gpus
        self._memory_limit, self._initial_rss_bytes = memory_limit, 0
        self._executor: ProcessPoolExecutor | None = None

    def submit(self, job: Job) -> Future[JobResult]:
        """Starts `job`. Pass the future to `wait_for_result` before the next call."""
        self._executor = self._executor or ProcessPoolExecutor(
            1, _SpawnContext(), _initialize_worker, (self._visible_gpus,)
        )
        try:
            return self._executor.submit(self._job_function, job)
        except BrokenExecutor:  # The process died while it was idle.
            self.shutdown()
            return self.submit(job)

    def wait_for_result(self, future: Future[JobResult]) -> JobResult:
        """Returns the result, or `WORKER_DIED`, and discards a dead or oversized process."""
        result = WORKER_DIED if isinstance(future.exception(), BrokenExecutor) else future.result()
        self._initial_rss_bytes = self._initial_rss_bytes or result.rss_bytes
        if (
            result == WORKER_DIED
            or result.traced_count >= MAX_TRACED_COUNT
            or result.rss_bytes > (self._initial_rss_bytes + self._memory_limit) / 2
        ):
            self.shutdown()
        return result

    def shutdown(self) -> None:
        """Waits for the process to exit. A later job starts a new one."""
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        self._executor, self._initial_rss_bytes = None, 0
        self.config_keys.clear()


def terminate_workers() -> None:
    """Sends SIGTERM to every worker process. A run saves a checkpoint before it exits."""
    for process in multiprocessing.active_children():
        if isinstance(process, _SpawnContext.Process):
            process.terminate()


def _initialize_worker(visible_gpus: str | None) -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    if visible_gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus
    # The parent handles Ctrl-C. An environment's subprocess would inherit SIG_IGN, but not this.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=exit_with_parent, daemon=True).start()
