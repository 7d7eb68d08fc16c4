"""Runs jobs on a Dask cluster.

Each Dask worker thread trains in a `WorkerProcess`. Dask cannot spill the memory that TensorFlow
leaks, so a Dask worker that trained in its own process would pause indefinitely below the limit at
which its nanny restarts it. A run also needs a main thread, to save a checkpoint on SIGTERM.
"""

from __future__ import annotations

import concurrent.futures
import importlib.util
import math
import multiprocessing
import multiprocessing.util
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from rdqn_tf.experiments.jobs import Job, JobFunction, JobResult
from rdqn_tf.experiments.worker_process import WorkerProcess, terminate_workers
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import RunError, UsageError

_POLL_SECONDS = 2.0
_STALL_WARNING_SECONDS, _STALL_TIMEOUT_SECONDS = 10.0, 120.0
_thread_state = threading.local()


def connect_client(scheduler: str) -> Any:
    """Returns a `distributed.Client` for the address `scheduler`."""
    if not importlib.util.find_spec("distributed"):
        raise checks.make_missing_extra_error("--scheduler", "dask")
    import distributed

    try:
        return distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise UsageError(f"Cannot connect to a Dask scheduler at {scheduler}.") from None


def iterate_results(
    client: Any, job_function: JobFunction, jobs: Iterable[Job]
) -> Iterator[tuple[Job, JobResult]]:
    """Submits `jobs`, and yields each with its result in the order of completion.

    Raises:
        RunError: The connection to the scheduler is lost, or the cluster has stalled.
    """
    executor, monitor = client.get_executor(pure=False), StallMonitor(client)
    try:
        pending = {executor.submit(_run_in_subprocess, job_function, job): job for job in jobs}
        while pending:
            try:
                for future in concurrent.futures.as_completed(list(pending), _POLL_SECONDS):
                    yield pending.pop(future), _get_result(future)
            except TimeoutError:
                monitor.check_heartbeats()
    finally:
        executor.shutdown(wait=False)


class StallMonitor:
    """Warns, and later raises, while no running Dask worker sends a heartbeat.

    There is no timeout for the first worker, which may be waiting in a batch queue.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self._heartbeats: dict[str, float] = {}
        self._last_heartbeat_time = time.monotonic()
        self._has_had_workers = self._has_warned = False

    def check_heartbeats(self) -> None:
        """Polls the scheduler once. Raises `RunError` after `_STALL_TIMEOUT_SECONDS`."""
        workers = self._client.scheduler_info(n_workers=-1).get("workers", {})
        heartbeats = {
            address: worker["last_seen"]
            for address, worker in workers.items()
            if worker["status"] == "running"
        }
        if heartbeats.items() - self._heartbeats.items():
            self._last_heartbeat_time, self._has_warned = time.monotonic(), False
        self._heartbeats = heartbeats
        self._has_had_workers |= bool(workers)
        status = "Every Dask worker has stalled" if workers else "The Dask cluster has no workers"
        stalled_seconds = time.monotonic() - self._last_heartbeat_time
        if stalled_seconds > _STALL_TIMEOUT_SECONDS and self._has_had_workers:
            raise RunError(
                f"{status}: timed out after {_STALL_TIMEOUT_SECONDS:.0f} s without a heartbeat. "
                "Start new workers, and run the same command to resume."
            )
        if stalled_seconds > _STALL_WARNING_SECONDS and not self._has_warned:
            print(f"{status}. Waiting for one.", file=sys.stderr, flush=True)
            self._has_warned = True


def _get_result(future: concurrent.futures.Future[JobResult]) -> JobResult:
    try:
        return future.result()
    except concurrent.futures.CancelledError:
        raise RunError(
            "Lost the connection to the Dask scheduler. Run the same command to resume."
        ) from None
    except Exception as error:  # Such as `KilledWorker`, after Dask's own retries.
        return JobResult(str(error))


def _run_in_subprocess(job_function: JobFunction, job: Job) -> JobResult:
    """Runs `job` in the `WorkerProcess` of the calling Dask worker thread."""
    if not hasattr(_thread_state, "worker"):
        import distributed

        dask_worker = distributed.get_worker()
        limit = (dask_worker.memory_manager.memory_limit or math.inf) / dask_worker.state.nthreads
        _thread_state.worker = WorkerProcess(job_function, memory_limit=limit)
        # A daemon may not have children, which could be orphaned. These exit with their parent.
        multiprocessing.current_process().daemon = False
        # At exit, the finalizer with the higher priority runs first.
        multiprocessing.util.Finalize(None, terminate_workers, exitpriority=101)
        multiprocessing.util.Finalize(None, _thread_state.worker.shutdown, exitpriority=100)
    worker: WorkerProcess = _thread_state.worker
    return worker.wait_for_result(worker.submit(job))
