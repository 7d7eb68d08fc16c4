"""Scheduling, retries and the lifetime of local workers, with a stub job function."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from rdqn_tf.config import gin_files
from rdqn_tf.experiments.jobs import Job
from rdqn_tf.experiments.pool import JobQueue, WorkerPool
from rdqn_tf.experiments.worker_process import MAX_TRACED_COUNT, WORKER_DIED, WorkerProcess
from rdqn_tf.utils import system
from rdqn_tf.utils.errors import UsageError
from tests import support
from tests.experiments.stub_jobs import make_stub_job, read_attempt_pids, run_stub_job

SCRIPT_WITHOUT_MAIN_GUARD = """
from pathlib import Path
from rdqn_tf.experiments.pool import WorkerPool
from tests.experiments.stub_jobs import make_stub_job, run_stub_job

with WorkerPool(1, job_function=run_stub_job) as pool:
    list(pool.iterate_results([make_stub_job(Path("job"), blocks=True)]))
"""


@pytest.fixture(autouse=True)
def no_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def make_queue(*names):
    """Returns a queue of jobs named like "a0", for the configuration "a" and the seed 0."""
    texts = {name: f"stub.config = '{name[0]}'\nRun.seed = {name[1]}" for name in names}
    return JobQueue(Job(gin_files.parse(text), name) for name, text in texts.items())


def test_a_configuration_stays_with_the_worker_that_has_its_graphs():
    queue = make_queue("a0", "b0", "c0", "a1", "b1", "c1", "a2", "c2")
    assert [job.directory for job in queue] == ["a0", "a1", "a2", "b0", "b1", "c0", "c1", "c2"]
    workers = [WorkerProcess(run_stub_job) for _ in range(3)]

    def pop_jobs(*worker_indices):
        return [queue.pop(workers[index], workers).directory for index in worker_indices]

    assert pop_jobs(0, 1, 1, 1) == ["a0", "b0", "b1", "c0"]  # Cached first, and then unclaimed.
    assert pop_jobs(0) == ["a1"]
    assert pop_jobs(2) == ["c1"]  # All are claimed, and "c" has the most jobs pending.
    assert pop_jobs(2, 2) == ["c2", "a2"]
    assert not queue


def test_a_worker_runs_its_cached_configurations_in_submission_order():
    queue, worker = make_queue("a0", "b0"), WorkerProcess(run_stub_job)
    while queue:
        queue.pop(worker, [worker])
    queue = make_queue("b1", "a1", "b2", "a2")
    assert [queue.pop(worker, [worker]).directory for _ in range(4)] == ["b1", "a1", "b2", "a2"]


def test_a_job_whose_worker_dies_is_retried_once_after_the_others(tmp_path):
    jobs = [make_stub_job(tmp_path / str(count), death_count=count) for count in (1, 0, 2)]
    with WorkerPool(2, job_function=run_stub_job) as pool:
        results = [(job.directory.name, result) for job, result in pool.iterate_results(jobs)]
    assert results[0][0] == "0"
    failures = {name: result.failure for name, result in results}
    assert failures == {"0": None, "1": None, "2": WORKER_DIED.failure}
    assert [len(read_attempt_pids(job)) for job in jobs] == [2, 1, 2]
    assert not any(is_running(pid) for job in jobs for pid in read_attempt_pids(job))


def test_a_process_is_replaced_when_it_has_grown_or_died():
    worker = WorkerProcess(run_stub_job, memory_limit=1000)

    def run_and_get_pid(**options):
        return worker.wait_for_result(worker.submit(make_stub_job(**options))).env_record["pid"]

    try:
        first_pid = run_and_get_pid(rss_bytes=400)
        worker.config_keys.append(1)
        assert run_and_get_pid(rss_bytes=700, traced_count=MAX_TRACED_COUNT - 1) == first_pid
        assert run_and_get_pid(rss_bytes=701) == first_pid
        assert not is_running(first_pid)
        assert not worker.config_keys
        assert not is_running(run_and_get_pid(traced_count=MAX_TRACED_COUNT))
        idle_pid = run_and_get_pid()
        psutil.Process(idle_pid).kill()
        support.wait_until(lambda: not psutil.pid_exists(idle_pid))  # The executor has reaped it.
        assert run_and_get_pid() != idle_pid
    finally:
        worker.shutdown()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_lets_the_running_jobs_save(tmp_path):
    blocked_job = make_stub_job(tmp_path, blocks=True)
    with pytest.raises(KeyboardInterrupt), WorkerPool(2, job_function=run_stub_job) as pool:
        for _ in pool.iterate_results([blocked_job, make_stub_job()]):
            (pid,) = support.wait_until(lambda: read_attempt_pids(blocked_job))
            os.kill(pid, signal.SIGINT)  # A terminal signals the whole process group.
            raise KeyboardInterrupt
    assert (tmp_path / "saved").exists()
    assert not is_running(pid)


def test_a_script_needs_no_main_guard_and_its_workers_exit_with_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    job, environ = make_stub_job(tmp_path / "job"), {**os.environ, "PYTHONPATH": str(support.ROOT)}
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, env=environ) as process:
        try:
            (pid,) = support.wait_until(lambda: read_attempt_pids(job), process)
        finally:
            process.kill()
    support.wait_until(lambda: not is_running(pid))


def test_each_gpu_gets_two_workers_and_the_others_run_only_cpu_models(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(system, "get_core_count", lambda: 6)
    monkeypatch.setattr(system, "get_free_memory", lambda: 10**10)
    with WorkerPool(job_function=run_stub_job) as pool:
        pool.check_configs([make_stub_job(uses_gpu=False), make_stub_job(uses_gpu=True)])
        assert pool.worker_count == 4
        pool.check_configs([make_stub_job(uses_gpu=False)])
        assert pool.worker_count == 6
        results = pool.iterate_results([make_stub_job()] * 6)
        gpus = sorted(result.env_record["gpus"] for _, result in results)
    assert gpus == ["", "", "3", "3", "5", "5"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0,), "--workers must be"), ((2, "tcp://127.0.0.1:8786"), "no effect with --scheduler")],
)
def test_an_invalid_worker_count_raises(arguments, message):
    with pytest.raises(UsageError, match=message):
        WorkerPool(*arguments)
