"""Compares a GPU's targets, weight updates and throughput with the CPU's, in about five minutes.

Each case runs in one process on the CPU and in another on the GPU, from the same seed. Without a
GPU, `--against=--cpu_replicas=2` exercises this tool on two logical CPUs.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rdqn_tf.runs import checkpoints
from rdqn_tf.runs.run_directory import RunDirectory

# The flags of each case, and the steps of its timed run.
CASES = {
    "small": (["--env=CartPole-v1"], 30_000),
    "wide": (["--env=Acrobot-v1", "--gin_param=q_network.hidden=[512, 512]"], 10_000),
    "recurrent": (["--env=rdqn_tf/Recall-v0", "--gin_file=gin/recurrent.gin"], 20_000),
    "pixels": (["--gin_file=gin/tasks/pixelcopter.gin"], 15_000),
}
# Random actions give both devices the same data. With `rmsprop.epsilon=1.0`, the update is
# proportional to the gradient, so rounding errors are not amplified.
SAME_DATA_BINDINGS = (
    *("RDQNAgent.epsilon_greedy=1.0", "RDQNAgent.target_epsilon=0.1", "Run.updates_per_step=0.05"),
    *("Run.optimizer=@rmsprop", "rmsprop.epsilon=1.0", "Run.warmup_steps=1400"),
    *("Run.updates_per_round=4", "Run.schedule_steps=10000"),
    "RDQNAgent.target_update_period=100000",  # The target network keeps the initial weights.
)
COMPARED_METRICS = ("spread/target", "learning/loss")
TOLERANCE = 0.02  # A GPU may multiply in TensorFloat-32, which has a 10-bit mantissa.


class Measurement(NamedTuple):
    """The `COMPARED_METRICS` and weight changes of a short run, and a long run's throughput."""

    metrics: np.ndarray
    weight_changes: np.ndarray
    steps_per_second: float


def run_training(root: Path, *flags: str) -> RunDirectory:
    flags += ("--gin_param=Run.evaluations=0", "--gin_param=Run.final_episodes=1")
    arguments = [sys.executable, "-m", "rdqn_tf.train", *flags, f"--root_dir={root}"]
    process = subprocess.run(arguments, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return RunDirectory(root)


def measure_device(root: Path, timed_steps: int, *flags: str) -> Measurement:
    gin_flags = [f"--gin_param={binding}" for binding in SAME_DATA_BINDINGS]
    short_run = run_training(root / "short", *flags, *gin_flags, "--deterministic", "--steps=2000")
    checkpoint = checkpoints.load_latest_checkpoint(short_run.checkpoints)
    summary = run_training(root / "timed", *flags, f"--steps={timed_steps}").read_summary()
    assert checkpoint and summary
    variables = checkpoint.state["learner"]["variables"]
    weight_changes = [
        (final - initial).ravel()
        for final, initial in zip(variables["online"], variables["target"], strict=True)
    ]
    rows = (line.split(",") for line in short_run.metrics.read_text().splitlines())
    return Measurement(
        np.array([float(value) for _, name, value in rows if name in COMPARED_METRICS]),
        np.concatenate(weight_changes),
        summary["env_steps"] / summary["seconds"],
    )


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="--strategy=gpu", help="a flag of rdqn_tf.train")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments, is_within_tolerance = parser.parse_args(), True
    for name in arguments.cases:
        flags, steps = CASES[name]
        with tempfile.TemporaryDirectory() as root:
            device = measure_device(Path(root, "device"), steps, *flags, arguments.against)
            cpu = measure_device(Path(root, "cpu"), steps, *flags, "--strategy=cpu")
        metric_error = compute_relative_error(device.metrics, cpu.metrics)
        weight_error = compute_relative_error(device.weight_changes, cpu.weight_changes)
        is_within_tolerance &= metric_error < TOLERANCE and weight_error < TOLERANCE
        print(
            f"{name}: relative error {metric_error:.1e} in {' and '.join(COMPARED_METRICS)}, "
            f"{weight_error:.1e} in the weight updates; {device.steps_per_second:,.0f} steps/s "
            f"against the CPU's {cpu.steps_per_second:,.0f}",
            flush=True,
        )
    sys.exit(0 if is_within_tolerance else f"A relative error exceeds the tolerance {TOLERANCE}.")


if __name__ == "__main__":
    main()
