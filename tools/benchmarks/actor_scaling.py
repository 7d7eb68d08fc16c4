"""Measures how collection throughput scales with remote actors on a slow environment."""

from __future__ import annotations

import argparse
import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import pandas as pd
from gymnasium.envs.classic_control import CartPoleEnv

from tools import REPOSITORY_ROOT

_STEPS_PER_ACTOR = 3_000


class SlowCartPoleEnv(CartPoleEnv):
    """Sleeps for 5 ms in every step."""

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


gymnasium.register("SlowCartPole-v0", f"{__name__}:SlowCartPoleEnv", max_episode_steps=500)


def start_command(command: str, *flags: str) -> subprocess.Popen[bytes]:
    arguments = [sys.executable, "-m", f"rdqn_tf.{command}", *flags]
    return subprocess.Popen(arguments, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE)


def measure_throughput(actor_count: int) -> float:
    """Returns the learner's steps/s over the second half of a run, when all actors have joined."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    total_steps = _STEPS_PER_ACTOR * actor_count
    flags = [
        "--env=tools.benchmarks.actor_scaling:SlowCartPole-v0",
        f"--steps={total_steps}",
        "--gin_param=Run.evaluations=0",
        "--gin_param=Run.final_episodes=1",
    ]
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as cleanup:
        processes = [
            start_command("actor", *flags, f"--learner=localhost:{port}")
            for _ in range(actor_count)
        ]
        processes.append(
            start_command("train", *flags, f"--actor_port={port}", f"--root_dir={root}")
        )
        for process in processes:
            cleanup.callback(process.kill)
        assert not any(process.wait() for process in processes)
        metrics = pd.read_csv(Path(root, "metrics.csv"))
    speeds = metrics[metrics["name"] == "speed/steps_per_second"]
    steps, is_second_half = speeds["step"].diff(), speeds["step"] > total_steps / 2
    seconds = steps / speeds["value"]
    return float(steps[is_second_half].sum() / seconds[is_second_half].sum())


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    baseline, scaled = measure_throughput(1), measure_throughput(4)
    print(f"one actor: {baseline:.0f} steps/s; four: {scaled:.0f}; {scaled / baseline:.2f}×")


if __name__ == "__main__":
    main()
