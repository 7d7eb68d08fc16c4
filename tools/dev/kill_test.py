"""Kills a run with SIGKILL at random times, and checks that each kill loses at most one interval.

Checkpoints are so frequent that many kills interrupt one. A deterministic run must end with the
same episodes and weights as an uninterrupted run.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tree

from rdqn_tf.runs import checkpoints

CHECKPOINT_SECONDS = 0.05
MAX_LOST_SECONDS = 0.5  # The checkpoint interval, one round and the save, with a slow disk.
STEPS_PER_KILL = 50_000  # More than a run can take in half a second.
WARMUP_STEPS = 16 * (64 + 8)  # One sequence from each environment of gin/benchmark.gin.


def start_training(
    root: Path, steps: int, deterministic: bool, checkpoint_seconds: float = CHECKPOINT_SECONDS
) -> subprocess.Popen[str]:
    flags = ["--gin_file=gin/benchmark.gin", f"--steps={steps}", f"--root_dir={root}"]
    flags.append(f"--gin_param=Run.checkpoint_seconds={checkpoint_seconds}")
    if deterministic:
        flags.append("--deterministic")
    arguments = [sys.executable, "-m", "rdqn_tf.train", *flags]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True)


def kill_repeatedly(
    directory: Path,
    kill_count: int,
    deterministic: bool,
    seed: int = 0,
    max_delay_seconds: float = 0.5,
) -> list[float]:
    """Kills and resumes a run in `directory/killed`, then finishes it and checks its logs.

    Args:
        directory: Receives the run directories.
        kill_count: The number of kills.
        deterministic: Passes `--deterministic`, and compares with an uninterrupted run.
        seed: Seeds the delays.
        max_delay_seconds: The longest delay between the start of training and a kill.

    Returns:
        The age in seconds of the latest complete checkpoint at each kill.
    """
    root, rng = directory / "killed", random.Random(seed)
    steps = STEPS_PER_KILL * math.ceil(2 * max_delay_seconds) * (kill_count + 1)
    saved_step, checkpoint_ages, interrupted_save_count = 0, [], 0
    for _ in range(kill_count):
        with start_training(root, steps, deterministic) as process:
            assert process.stdout
            line = process.stdout.readline()
            assert line.startswith("Training"), f"Expected training to start, got {line!r}."
            assert not saved_step or f"resuming at step {saved_step:,}" in line, line
            start_time = time.time()
            time.sleep(rng.uniform(0, max_delay_seconds))
            process.kill()
            kill_time = time.time()
        interrupted_save_count += (root / "checkpoints/.partial").exists()
        latest_path = max((root / "checkpoints").glob("[0-9]*"), default=None)
        checkpoint = checkpoints.load_latest_checkpoint(root / "checkpoints")
        assert (checkpoint and checkpoint.path) == latest_path, f"{latest_path} is incomplete."
        if checkpoint:
            assert checkpoint.state["source"]["steps"] >= saved_step
            saved_step = checkpoint.state["source"]["steps"]
        save_time = checkpoint.path.stat().st_ctime if checkpoint else 0
        checkpoint_ages.append(kill_time - max(save_time, start_time))

    with start_training(root, steps, deterministic) as process:
        process.communicate()
    assert process.returncode == 0
    keys = [tuple(line.split(",")[:2]) for line in (root / "metrics.csv").read_text().splitlines()]
    assert len(keys) == len(set(keys)), "metrics.csv has a duplicate (step, name) pair."
    assert json.loads((root / "summary.json").read_text())["updates"] == steps - WARMUP_STEPS
    if deterministic:
        reference_root = directory / "uninterrupted"
        with start_training(reference_root, steps, deterministic, 30) as process:
            process.communicate()
        assert_same_run(root, reference_root)
    print(
        f"{kill_count} kills, {interrupted_save_count} during a save; "
        f"at most {max(checkpoint_ages, default=0):.2f} s lost."
    )
    return checkpoint_ages


def assert_same_run(actual_root: Path, expected_root: Path) -> None:
    """Checks that two runs have bit-identical episodes and learner variables."""

    def load_variables(root: Path) -> list[np.ndarray]:
        checkpoint = checkpoints.load_latest_checkpoint(root / "checkpoints")
        assert checkpoint
        return tree.flatten(checkpoint.state["learner"]["variables"])

    roots = (actual_root, expected_root)
    assert len({(root / "episodes.csv").read_bytes() for root in roots}) == 1
    for actual, expected in zip(*map(load_variables, roots), strict=True):
        np.testing.assert_array_equal(actual, expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="half with --deterministic")
    kill_count = parser.parse_args().kills
    for deterministic in (True, False):
        with tempfile.TemporaryDirectory() as directory:
            # Most delays exceed MAX_LOST_SECONDS, so a run that stopped saving would fail.
            ages = kill_repeatedly(
                Path(directory),
                kill_count // 2,
                deterministic,
                seed=int(deterministic),
                max_delay_seconds=3 * MAX_LOST_SECONDS,
            )
        assert max(ages) <= MAX_LOST_SECONDS, (
            f"A kill lost {max(ages):.2f} s, expected at most {MAX_LOST_SECONDS} s."
        )


if __name__ == "__main__":
    main()
