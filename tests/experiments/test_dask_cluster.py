"""Jobs on a Dask cluster, and the detection of a stalled cluster."""

import os
import signal
from types import SimpleNamespace

import pytest

from rdqn_tf.config import gin_files
from rdqn_tf.experiments import dask_cluster, sweeps
from rdqn_tf.experiments.pool import WorkerPool
from rdqn_tf.experiments.worker_process import WORKER_DIED, terminate_workers
from rdqn_tf.training.graphs import GraphCache
from rdqn_tf.training.session import Session
from rdqn_tf.utils.errors import RunError
from tests import support
from tests.experiments.stub_jobs import make_stub_job, read_attempt_pids, run_stub_job

needs_dask = support.require_module("distributed", "the dask extra")


def start_cluster(directory, **options):
    import distributed

    return distributed.LocalCluster(
        threads_per_worker=1,
        local_directory=directory,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        **options,
    )


@needs_dask
def test_a_dask_worker_replaces_its_subprocess_and_a_lost_job_is_retried(tmp_path):
    jobs = [make_stub_job(tmp_path / str(count), death_count=count) for count in (1, 2)]
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "memory_limit": 10**10}
    with (
        start_cluster(tmp_path, **options) as cluster,
        WorkerPool(scheduler=cluster.scheduler_address, job_function=run_stub_job) as pool,
    ):
        assert pool.worker_count == 1
        failures = {job.directory.name: x.failure for job, x in pool.iterate_results(jobs)}
        records = [pool.check_configs([make_stub_job(rss_bytes=x)]) for x in (1, 10**11, 1)]
    terminate_workers()  # An in-process Dask worker has no exit that would end its subprocess.
    assert failures == {"1": None, "2": WORKER_DIED.failure}
    assert [len(read_attempt_pids(job)) for job in jobs] == [2, 2]
    assert records[0] == records[1] != records[2]


@pytest.mark.slow
@needs_dask
def test_a_dask_worker_killed_mid_run_loses_and_repeats_nothing(tmp_path):
    root = tmp_path / "sweep"
    run_directories = [root / f"CartPole-v1/retrace/seed_{seed}" for seed in range(2)]
    bindings = (
        *support.make_gate_bindings(tmp_path / "gates", 600),
        *("Run.checkpoint_seconds = 0.1", "Run.num_envs = 2"),
    )

    def has_checkpoint(directory):
        return support.read_logged_step(directory) > 600 and any(directory.glob("checkpoints/0*"))

    with start_cluster(tmp_path, n_workers=2) as cluster:
        flags = [*support.make_tiny_flags(root, *bindings, steps=2_400), "--seeds=2"]
        process = support.start_cli("sweep", *flags, f"--scheduler={cluster.scheduler_address}")
        support.wait_until(lambda: all(map(has_checkpoint, run_directories)), process)
        os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)
        (tmp_path / "gates/600").unlink()
        assert "2 finished, 0 failed" in support.wait_for_exit(process).stdout

        # A Dask worker is a daemon process, and its runs may still start environment workers.
        nested = [*support.TINY, "Task.workers = True", "Run.num_envs = 2", "Run.steps = 300"]
        grid = sweeps.Grid(bindings=nested, tasks=["CartPole-v1"], seeds=[0])
        with WorkerPool(scheduler=cluster.scheduler_address) as pool:
            assert sweeps.run_sweep(grid, tmp_path / "nested", pool, verbose=False) == 0

    graph_cache = GraphCache(1)
    for directory in run_directories:
        statements = gin_files.read_config([directory / "config.gin"])
        reference = tmp_path / directory.name
        Session(statements, reference, verbose=False, graph_cache=graph_cache).train()
        assert len({(x / "episodes.csv").read_bytes() for x in (directory, reference)}) == 1


@pytest.mark.parametrize(
    ("later_workers", "message"),
    [
        ({}, "has no workers"),
        ({"a": {"status": "paused", "last_seen": 2}}, "has stalled"),
        ({"a": {"status": "running", "last_seen": 1}}, "has stalled"),
    ],
)
def test_a_stalled_or_empty_cluster_warns_and_then_times_out(
    later_workers, message, monkeypatch, capsys
):
    state = SimpleNamespace(time=0, workers={})
    monkeypatch.setattr(dask_cluster, "time", SimpleNamespace(monotonic=lambda: state.time))
    monitor = dask_cluster.StallMonitor(SimpleNamespace(scheduler_info=lambda **_: vars(state)))

    def poll_stderr(time, workers):
        state.time, state.workers = time, workers
        monitor.check_heartbeats()
        return capsys.readouterr().err

    assert "Waiting" in poll_stderr(1000, {})  # The first worker has no timeout.
    assert not poll_stderr(1001, {"a": {"status": "running", "last_seen": 1}})
    assert message in poll_stderr(1020, later_workers)
    with pytest.raises(RunError, match=message):
        poll_stderr(1200, later_workers)
