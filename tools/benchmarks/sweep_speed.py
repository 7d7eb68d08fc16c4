"""Times a ten-seed sweep of the paper's rules in the working tree and at a baseline commit."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tools import REPOSITORY_ROOT
from tools.benchmarks.peers import launcher

BASELINE_COMMIT = "182836e"  # Release 0.1.0.
RULES = (
    *("dqn", "retrace", "qm_retrace_eta", "peng", "tree_backup", "importance_sampling", "q_pi"),
    *("watkins", "general_q", "qm_retrace_beta"),
    *(
        f"qm_{base_rule}_{measurement}"
        for base_rule in ("watkins", "peng", "general_q")
        for measurement in ("eta", "beta")
    ),
)


def time_sweep(source_directory: Path, rule_count: int, steps: int) -> float:
    """Returns the wall-clock seconds of the `sweep` command, including its report."""
    with tempfile.TemporaryDirectory() as root:
        arguments = [sys.executable, "-m", "rdqn_tf.sweep", "--gin_file=gin/paper/cartpole.gin"]
        arguments += [f"--rules={','.join(RULES[:rule_count])}", f"--steps={steps}"]
        start_time = time.perf_counter()
        subprocess.run(
            [*arguments, f"--root_dir={root}"],
            cwd=source_directory,
            env=launcher.get_subprocess_environ(),
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return time.perf_counter() - start_time


def compare_with_commit(commit: str = BASELINE_COMMIT, rule_count: int = len(RULES)) -> None:
    with tempfile.TemporaryDirectory() as checkout:
        archive = subprocess.run(
            ["git", "archive", commit], capture_output=True, cwd=REPOSITORY_ROOT
        )
        if archive.returncode:
            sys.exit(archive.stderr.decode())
        subprocess.run(["tar", "-x", "-C", checkout], input=archive.stdout, check=True)
        for steps in (10_000, 60_000):
            seconds = time_sweep(REPOSITORY_ROOT, rule_count, steps)
            baseline_seconds = time_sweep(Path(checkout), rule_count, steps)
            print(
                f"{rule_count} rules, 10 seeds, {steps:,} steps: {seconds:.0f} s; "
                f"{commit} {baseline_seconds:.0f} s; {baseline_seconds / seconds:.2f}×"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=BASELINE_COMMIT)
    parser.add_argument("--rules", type=int, default=len(RULES), help="rule count, at most 16")
    flags = parser.parse_args()
    compare_with_commit(flags.commit, flags.rules)


if __name__ == "__main__":
    main()
