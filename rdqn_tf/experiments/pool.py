"""Schedules jobs on long-lived workers: local processes or a Dask cluster."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rdqn_tf.config import gin_files
from rdqn_tf.experiments import dask_cluster
from rdqn_tf.experiments.jobs import Job, JobFunction, JobResult, run_job
from rdqn_tf.experiments.worker_process import WORKER_DIED, WorkerProcess, terminate_workers
from rdqn_tf.utils import checks, system
from rdqn_tf.utils.errors import UsageError

_WORKERS_PER_GPU = 2
_BYTES_PER_WORKER = 0.8e9  # TensorFlow, with a small network and its replay buffer.


class JobQueue:
    """A FIFO queue, except that a configuration stays with the worker that has its graphs.

    Jobs have the same configuration if their statements differ only in `Run.seed`.
    """

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._pending: dict[int, collections.deque[tuple[int, Job]]] = {}
        for index, job in enumerate(jobs):
            config_key = hash(gin_files.get_seedless_key(job.statements))
            self._pending.setdefault(config_key, collections.deque()).append((index, job))

    def __bool__(self) -> bool:
        return bool(self._pending)

    def __iter__(self) -> Iterator[Job]:
        """Yields the jobs grouped by configuration, so that a Dask worker's cache stays useful."""
        return (job for entries in self._pending.values() for _, job in entries)

    def pop(self, worker: WorkerProcess, workers: Sequence[WorkerProcess]) -> Job:
        """Returns the next job for `worker`, and records it in `worker.config_keys`.

        In order of preference, that is the oldest job of a configuration that `worker` has cached,
        a job of one that none of `workers` has cached, or a job of the one with most jobs pending.
        """
        pending = self._pending
        if cached_keys := [key for key in worker.config_keys if key in pending]:
            key = min(cached_keys, key=lambda key: pending[key][0][0])
        else:
            claimed_keys = {key for other in workers for key in other.config_keys}
            try:
                key = next(key for key in pending if key not in claimed_keys)
            except StopIteration:
                key = max(pending, key=lambda key: len(pending[key]))
            worker.config_keys.append(key)
        _, job = pending[key].popleft()
        if not pending[key]:
            del pending[key]
        return job


class WorkerPool(contextlib.AbstractContextManager["WorkerPool"]):
    """Runs the jobs of any number of sweeps, and survives the death of a worker.

    If an exception such as `KeyboardInterrupt` ends its `with` block, the local runs save a
    checkpoint and stop.

    Args:
        worker_count: The number of local processes. The default is one per core, limited by free
            memory, and by two per GPU if a configuration uses a GPU.
        scheduler: The address of a Dask scheduler, whose workers replace the local ones.
        job_function: Runs a job in a worker process.
    """

    def __init__(
        self,
        worker_count: int | None = None,
        scheduler: str | None = None,
        job_function: JobFunction = run_job,
    ) -> None:
        if worker_count is not None:
            checks.check_integer("--workers", worker_count, high=1024)
            if scheduler:
                raise UsageError(f"--workers={worker_count} has no effect with --scheduler.")
        self._job_function = job_function
        self._client = dask_cluster.connect_client(scheduler) if scheduler else None
        assignments = [] if scheduler else _assign_gpus(worker_count)
        self._workers = [WorkerProcess(job_function, gpu) for gpu in assignments]
        self._gpu_workers = self._workers[: sum(map(bool, assignments))]
        self._active_workers = self._gpu_workers or self._workers

    @property
    def worker_count(self) -> int:
        """The number of jobs that run concurrently."""
        return max(len(self._client.nthreads()), 1) if self._client else len(self._active_workers)

    def check_configs(self, jobs: Sequence[Job]) -> list[Any]:
        """Runs jobs that have no directory, and returns the `env_record` of each.

        The workers without a GPU take part in later jobs only if none of these uses a GPU.

        Raises:
            UsageError: A configuration is invalid.
        """
        if self._gpu_workers:  # Only a built model shows whether it is placed on a GPU.
            self._active_workers = self._gpu_workers
            jobs = [job._replace(builds_model=True) for job in jobs]
        results = {}
        for job, result in self.iterate_results(jobs):
            if result.failure:
                raise UsageError(result.failure)
            results[id(job)] = result
        if not any(result.uses_gpu for result in results.values()):
            self._active_workers = self._workers
        return [results[id(job)].env_record for job in jobs]

    def iterate_results(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, JobResult]]:
        """Runs `jobs`, and yields each with its result in the order of completion.

        A job whose process dies is retried once, after all the others. Local retries run one at a
        time, in case the cause was a lack of memory.
        """
        lost_jobs = []
        for job, result in self._dispatch(JobQueue(jobs), self._active_workers):
            if result == WORKER_DIED:
                lost_jobs.append(job)
            else:
                yield job, result
        yield from self._dispatch(JobQueue(lost_jobs), self._active_workers[:1])

    def __exit__(self, exception_type: Any, *_: Any) -> None:
        if self._client:
            self._client.close()
        elif exception_type is not None:
            terminate_workers()
        with concurrent.futures.ThreadPoolExecutor() as executor:
            executor.map(WorkerProcess.shutdown, self._workers)

    def _dispatch(
        self, queue: JobQueue, workers: list[WorkerProcess]
    ) -> Iterator[tuple[Job, JobResult]]:
        if self._client:
            yield from dask_cluster.iterate_results(self._client, self._job_function, queue)
            return
        idle_workers = workers[::-1]
        running: dict[concurrent.futures.Future[JobResult], tuple[WorkerProcess, Job]] = {}
        while running or queue:
            while queue and idle_workers:
                worker = idle_workers.pop()
                job = queue.pop(worker, workers)
                running[worker.submit(job)] = worker, job
            for future in concurrent.futures.wait(running, return_when="FIRST_COMPLETED").done:
                worker, job = running.pop(future)
                idle_workers.append(worker)
                yield job, worker.wait_for_result(future)


def _assign_gpus(worker_count: int | None) -> Sequence[str | None]:
    """Returns each local worker's `CUDA_VISIBLE_DEVICES`, or None for each if there is no GPU."""
    affordable_count = int(system.get_free_memory() // _BYTES_PER_WORKER)
    total_count = worker_count or max(min(system.get_core_count(), affordable_count), 1)
    if not (gpus := system.list_gpus()):
        return [None] * total_count
    gpu_worker_count = worker_count or _WORKERS_PER_GPU * len(gpus)
    return [gpus[i % len(gpus)] if i < gpu_worker_count else "" for i in range(total_count)]
