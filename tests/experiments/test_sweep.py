"""The commands `sweep` and `tune`, with real training runs."""

import contextlib
import os
import signal
from pathlib import Path
from unittest import mock

import pandas as pd
import psutil
import pytest

from rdqn_tf.config import gin_files
from rdqn_tf.experiments import pool, sweeps
from rdqn_tf.experiments.jobs import Job
from rdqn_tf.experiments.sweeps import Grid
from rdqn_tf.reporting.results import read_run
from rdqn_tf.utils.errors import UsageError
from tests import support
from tests.support import make_tiny_flags, start_cli, wait_for_exit, wait_until

STEPS = 600
needs_optuna = support.require_module("optuna", "the tune extra")


@pytest.fixture(scope="module")
def shared_pool():
    """One worker for the module, which imports TensorFlow once and keeps its graphs."""
    with pool.WorkerPool(1) as worker_pool:
        yield worker_pool


@pytest.fixture
def run_command(shared_pool, monkeypatch, capfd):
    """Runs a command in this process, with `shared_pool` as its workers."""
    monkeypatch.setattr(pool, "WorkerPool", lambda *_: contextlib.nullcontext(shared_pool))
    return lambda *arguments, status=0: support.run_cli_in_process(capfd, *arguments, status=status)


def get_summary_mtimes(root):
    """Unlike `rglob`, `os.walk` skips a directory that a running sweep has just removed."""
    paths = (Path(x, "summary.json") for x, _, names in os.walk(root) if "summary.json" in names)
    return {path: path.stat().st_mtime_ns for path in paths}


def find_best_trial(root, objective):
    def sum_scores(trial):
        return sum(read_run(directory).summary[objective] for directory in trial.iterdir())

    return max(root.glob("trial_*"), key=sum_scores)


def read_binding(path, key):
    return gin_files.get_bound_values(gin_files.read_file(path))[key]


def test_a_sweep_reports_its_finished_and_diverged_runs(run_command, tmp_path):
    root, diverging_rule = tmp_path / "sweep", tmp_path / "=<b>odd_rule.gin"
    diverging_rule.write_text("RDQNAgent.reward_scale_factor = 1e30")
    flags = [*make_tiny_flags(root, steps=STEPS), f"--rules=retrace,{diverging_rule}", "--seeds=2"]
    flags.append("--axis=Run.final_episodes=[2, 4]")
    assert "4 finished, 4 failed, 0 pending" in run_command("sweep", *flags, status=1).stdout
    assert not list(root.glob("*/retrace/*/*/checkpoints"))
    stderr = run_command("sweep", *flags, "--steps=2000", status=2).stderr
    assert f"Run.steps: {STEPS} -> 2000" in stderr

    page = (root / "report/index.html").read_text(encoding="utf-8")
    assert "NaN or infinite" in page
    assert "=&lt;b&gt;odd_rule" in page
    assert "<b>" not in page
    assert page.count('src="data:image/png') == page.count("src=") == 6
    table = pd.read_csv(root / "report/CartPole-v1_scores.csv").set_index("rule")
    assert table.loc["'=<b>odd_rule (final_episodes=2)", "failed"] == 2
    directories = (root / "CartPole-v1/retrace/Run.final_episodes=4").iterdir()
    scores = [support.read_summary(directory)["eval_return"] for directory in directories]
    assert table.loc["retrace (final_episodes=4)", "greedy mean"] == pytest.approx(sum(scores) / 2)
    suffixes = {path.suffix for path in root.glob("report/*_scores.*")}
    assert suffixes == {".png", ".pdf", ".csv", ".md", ".tex"}


def test_a_worker_reports_its_memory_and_its_traced_graphs(shared_pool):
    bindings = ["Task.env = 'CartPole-v1'", *support.TINY, f"Run.steps = {STEPS}"]
    job = Job(Grid(bindings=bindings).list_variants()[0].statements)
    ((_, result),) = shared_pool.iterate_results([job])
    assert result.failure is None
    assert result.rss_bytes > 1e8
    assert result.traced_count >= 1


@pytest.mark.slow
def test_a_sweep_resumes_after_ctrl_c_and_survives_a_dead_worker(run_command, tmp_path):
    root, gate_file = tmp_path / "sweep", tmp_path / "gates/300"
    bindings = (*support.make_gate_bindings(gate_file.parent), "Run.num_envs = 2")
    flags = [*make_tiny_flags(root, *bindings, steps=2000), "--workers=1"]

    def start_sweep(*seed_flags, gated_seed):
        process = start_cli("sweep", *flags, *seed_flags)
        directory = root / f"CartPole-v1/retrace/seed_{gated_seed}"
        wait_until(lambda: support.read_logged_step(directory), process)
        return process, directory

    run_command("sweep", *flags, "--first_seed=1", "--seeds=1")
    initial_mtimes = get_summary_mtimes(root)
    gate_file.touch()

    process, directory = start_sweep("--first_seed=1", "--seeds=2", gated_seed=2)
    os.killpg(process.pid, signal.SIGSTOP)  # It holds the directory's lock, with a run in progress.
    try:
        assert "1 finished" in run_command("report", f"--root_dir={root}").stdout
    finally:
        os.killpg(process.pid, signal.SIGINT)
        os.killpg(process.pid, signal.SIGCONT)
    assert wait_for_exit(process, 130).stderr == "Stopped.\n"
    wait_until(lambda: not support.list_live_processes(process))
    assert support.load_checkpoint_state(directory)["source"]["steps"] > 0

    process, _ = start_sweep("--seeds=3", gated_seed=0)
    children = psutil.Process(process.pid).children()
    next(child for child in children if "spawn_main" in str(child.cmdline())).kill()
    gate_file.unlink()
    assert "3 finished, 0 failed, 0 pending" in wait_for_exit(process).stdout
    assert initial_mtimes.items() <= get_summary_mtimes(root).items()
    assert not list(root.rglob("checkpoints"))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--rules=retrase", "'retrace'"),
        ("--axis=RDQNAgent.lambda_=[2, 0.5]", "RDQNAgent.lambda_ must be"),
        ("--axis=Run.steps=5", "list"),
        ("--axis=Run.seed=[1, 2]", "sets Run.seed itself"),
        ("--rules=dqn,gin/rules/dqn.gin", "share the directory CartPole-v1/dqn"),
    ],
)
def test_an_invalid_flag_stops_a_sweep_before_any_run(flag, message, run_command, tmp_path):
    root = tmp_path / "sweep"
    assert message in run_command("sweep", *make_tiny_flags(root), flag, status=2).stderr
    assert not root.exists()


@pytest.mark.parametrize(
    "grid",
    [
        Grid(["gin/cartpole_retrace.gin"], tasks=["acrobot", "mountain_car"]),
        Grid(bindings=["RDQNAgent.rule = @peng()"], tasks=["cartpole"], rules=["dqn", "retrace"]),
        Grid(["gin/cartpole_retrace.gin"], tasks=["acrobot"]),
        Grid(bindings=["Task.env = 'Taxi-v4'"], tasks=["Acrobot-v1", "MountainCar-v0"]),
        Grid(bindings=["qm.base = @peng()"], tasks=["cartpole"], rules=["qm_retrace_eta"]),
    ],
)
def test_overriding_a_labeled_task_or_rule_raises(grid):
    with pytest.raises(UsageError, match="overrides it with"):
        grid.list_variants()


def test_an_env_id_replaces_the_env_of_a_preset():
    for grid in (
        Grid(bindings=["Task.env = 'MinAtar/Freeway-v1'"], tasks=["minatar"]),
        Grid(["gin/tasks/minatar.gin"], tasks=["MinAtar/Freeway-v1"]),
    ):
        (variant,) = grid.list_variants()
        assert variant.task == gin_files.get_literal(variant.statements, "Task.env")
        assert variant.task == "MinAtar/Freeway-v1"


@needs_optuna
def test_an_interrupted_search_resumes_and_writes_its_best_trial(run_command, tmp_path):
    flags = [*make_tiny_flags(tmp_path, steps=STEPS), "--seeds=2", "--trials=2"]
    flags += ["--objective=area_under_curve", "--search=Task.time_limit=int(5, 20)"]
    with mock.patch.object(sweeps, "run_jobs", side_effect=KeyboardInterrupt):
        run_command("tune", *flags, status=130)
    with open(tmp_path / "study.log", "ab") as journal:
        journal.write(b'{"op_code": 5, "worker')  # A partial write.
    assert "Trial 1/2" in run_command("tune", *flags).stdout
    assert len(get_summary_mtimes(tmp_path)) == 4
    best_config = find_best_trial(tmp_path, "area_under_curve") / "seed_1000/config.gin"
    expected = read_binding(best_config, "Task.time_limit")
    assert read_binding(tmp_path / "best.gin", "Task.time_limit") == expected


@pytest.mark.slow
@needs_optuna
def test_a_killed_search_resumes_and_its_best_config_trains(run_command, tmp_path):
    root = tmp_path / "search"
    flags = [*make_tiny_flags(root, steps=STEPS), "--seeds=2", "--workers=1", "--trials=2"]
    flags += [
        "--objective=area_under_curve",
        "--search=adam.learning_rate=log(1e-4, 1e-2)",
        "--search=RDQNAgent.rule=[@peng(), @qm()]",
    ]
    process = start_cli("tune", *flags)
    wait_until(lambda: get_summary_mtimes(root), process)
    process.kill()
    wait_for_exit(process, -signal.SIGKILL)
    wait_until(lambda: not support.list_live_processes(process))
    run_command("tune", *flags)

    assert len(get_summary_mtimes(root)) == 4
    best_config = find_best_trial(root, "area_under_curve") / "seed_1000/config.gin"
    directory, _ = support.train(tmp_path / "best", files=[root / "best.gin"], seed=1000)
    expected = read_binding(best_config, "adam.learning_rate")
    assert read_binding(directory.config, "adam.learning_rate") == expected
