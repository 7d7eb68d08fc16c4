"""The `train` command on a finished run of format 1: reopening, extending and recovering it."""

import resource

import numpy as np
import pandas as pd
import pytest

from tests import support
from tests.support import hash_directory, run_cli_in_process


@pytest.fixture(params=["memory", pytest.param("reverb", marks=support.needs_reverb)])
def stored_run(request, tmp_path):
    """A copy of a finished run of 600 steps, and the flags of `train` that select it."""
    root = support.copy_stored_run(1, request.param, tmp_path)
    gin_file = support.DATA / f"format_1/{request.param}.gin"
    return root, [f"--gin_file={gin_file}", f"--root_dir={root}"]


def corrupt_checkpoint(checkpoint):
    """Changes the last byte of the largest replay file."""
    path = max((checkpoint / "replay").iterdir(), key=lambda path: path.stat().st_size)
    contents = bytearray(path.read_bytes())
    contents[-1] ^= 0xFF
    path.write_bytes(contents)


def test_commands_that_do_not_train_leave_a_finished_run_unchanged(stored_run, capfd):
    root, flags = stored_run
    expected_hashes = hash_directory(root)
    assert "already finished" in run_cli_in_process(capfd, "train", *flags).stdout

    changed_flags = [*flags, "--gin_param=RDQNAgent.gamma=0.5", "--steps=900"]
    stderr = run_cli_in_process(capfd, "train", *changed_flags, status=2).stderr
    assert "RDQNAgent.gamma: 0.99 -> 0.5" in stderr

    evaluate_flags = (f"--root_dir={root}", "--episodes=3", "--best")
    assert "mean return" in run_cli_in_process(capfd, "evaluate", *evaluate_flags).stdout
    assert hash_directory(root) == expected_hashes


def test_more_steps_extend_a_finished_run(stored_run, capfd):
    root, flags = stored_run
    stored_episodes = (root / "episodes.csv").read_text()
    stdout = run_cli_in_process(capfd, "train", *flags, "--steps=1500").stdout
    assert "resuming at step 60" in stdout
    assert (root / "episodes.csv").read_text().startswith(stored_episodes)
    assert support.read_summary(root)["updates"] == 1500 - 120  # The warm-up is 120 steps.
    metrics = pd.read_csv(root / "metrics.csv").set_index("name")
    assert metrics.loc["learning/epsilon", "value"].is_monotonic_decreasing
    assert metrics.loc["replay/size", "value"].is_monotonic_increasing
    for steps in support.read_tensorboard_steps(root).values():
        assert (np.diff(steps) > 0).all()


def test_a_corrupt_checkpoint_is_skipped(stored_run, capfd):
    root, flags = stored_run
    run_cli_in_process(capfd, "train", *flags, "--steps=900")
    _, newest = sorted((root / "checkpoints").glob("0*"))
    corrupt_checkpoint(newest)
    result = run_cli_in_process(capfd, "train", *flags, "--steps=1200")
    assert "resuming at step 60" in result.stdout


@pytest.mark.slow
def test_a_full_disk_preserves_the_last_intact_checkpoint(stored_run, capfd):
    root, flags = stored_run
    run_cli_in_process(capfd, "train", *flags, "--steps=900")
    intact, newest = sorted((root / "checkpoints").glob("0*"))
    corrupt_checkpoint(newest)
    expected_hashes = hash_directory(intact)

    def limit_file_size():  # The logs fit in 200 kB, and 12,000 steps of replay do not.
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    flags = [*flags, "--steps=12000"]
    stderr = support.run_cli("train", *flags, status=1, preexec_fn=limit_file_size).stderr
    assert f"{newest} is damaged" in stderr
    assert "checkpoint" in stderr.splitlines()[-1]
    assert "Traceback" not in stderr
    assert hash_directory(intact) == expected_hashes
    assert "resuming at step 60" in run_cli_in_process(capfd, "train", *flags).stdout
