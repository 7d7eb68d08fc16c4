"""The `train` command under SIGINT, SIGTERM and SIGKILL."""

import os
import signal

import pytest
import tensorflow as tf

from tests import support
from tests.support import make_tiny_flags, run_cli_in_process, start_cli, wait_for_exit, wait_until
from tools.dev import kill_test

pytestmark = pytest.mark.slow


def test_a_run_stopped_by_signals_resumes_to_the_uninterrupted_result(tmp_path, capfd):
    root, reference_root = tmp_path / "interrupted", tmp_path / "uninterrupted"
    bindings = (*support.make_gate_bindings(tmp_path / "gates", 2_000, 4_000), "Run.num_envs = 2")
    flags, reference_flags = (
        [*make_tiny_flags(path, *bindings, steps=10_000), "--deterministic"]
        for path in (root, reference_root)
    )
    for signal_number, step in ((signal.SIGINT, 2_000), (signal.SIGTERM, 4_000)):
        process = start_cli("train", *flags)
        wait_until(lambda step=step: support.read_logged_step(root) > step, process)
        process.send_signal(signal_number)
        stderr = wait_for_exit(process, 128 + signal_number).stderr
        assert stderr.startswith("Stopped and saved at step")
        assert not support.list_live_processes(process)
        (tmp_path / f"gates/{step}").unlink()

    evaluation = run_cli_in_process(capfd, "evaluate", f"--root_dir={root}", "--episodes=2")
    assert "checkpoint at step" in evaluation.stdout
    run_cli_in_process(capfd, "export", f"--root_dir={root}")
    assert tf.saved_model.contains_saved_model(root / "policy")

    assert "resuming at step" in run_cli_in_process(capfd, "train", *flags).stdout
    run_cli_in_process(capfd, "train", *reference_flags)
    support.assert_same_run(root, reference_root)
    assert support.read_tensorboard_steps(root) == support.read_tensorboard_steps(reference_root)


def test_a_locked_directory_is_rejected_and_a_second_sigint_exits_immediately(tmp_path, capfd):
    """Each step sleeps for minutes, so only the second signal can end the process."""
    env = "tests.toy_tasks:Counter-v0"
    flags = make_tiny_flags(tmp_path, "Task.kwargs = {'wait': 600}", env=env)
    process = start_cli("train", *flags)
    try:
        assert process.stdout.readline().startswith("Training")
        stderr = run_cli_in_process(capfd, "train", *flags, status=2).stderr
        assert "in use by another process" in stderr
        wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    finally:
        process.kill()
    assert wait_for_exit(process, 130).stderr == ""


def test_a_sigint_to_the_process_group_saves_a_run_with_env_workers(tmp_path):
    flags = make_tiny_flags(tmp_path, "Task.workers = True", "Run.num_envs = 2", steps=10**6)
    process = start_cli("train", *flags)
    wait_until(lambda: (tmp_path / "episodes.csv").exists(), process)
    os.killpg(process.pid, signal.SIGINT)
    assert wait_for_exit(process, 130).stderr.startswith("Stopped and saved")
    wait_until(lambda: not support.list_live_processes(process))


@pytest.mark.parametrize("deterministic", [True, pytest.param(False, marks=support.needs_reverb)])
def test_a_run_resumes_after_sigkill_at_random_times(deterministic, tmp_path):
    kill_test.kill_repeatedly(tmp_path, 2, deterministic)
    assert support.read_summary(tmp_path / "killed")["env_steps"] >= 3 * kill_test.STEPS_PER_KILL
