"""Runs the RL Baselines3 Zoo's DQN presets, resumably, and writes docs/results/zoo.csv."""

from __future__ import annotations

import argparse
import concurrent.futures
import json
import os
from pathlib import Path
from typing import Any

from rdqn_tf.reporting import statistics, tables
from tools import RESULTS_DIRECTORY
from tools.benchmarks.peers import launcher

HYPERPARAMETER_NAMES = (
    *("learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma"),
    *("target_update_interval", "train_freq", "gradient_steps"),
    *("exploration_fraction", "exploration_final_eps"),
)
# The steps, and the values of HYPERPARAMETER_NAMES, from the zoo's hyperparams/dqn.yml.
PRESETS = {
    "CartPole-v1": (50_000, (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04)),
    "Acrobot-v1": (100_000, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
    "MountainCar-v0": (120_000, (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07)),
}


def score_run(root: Path, env: str, seed: int) -> dict[str, Any]:
    """Returns one run's row, and trains it unless its result is cached under `root`."""
    result_file = root / f"{env}_{seed}.json"
    if not result_file.exists():
        steps, values = PRESETS[env]
        result = launcher.run_peer(
            "sb3",
            env=env,
            hidden=[256, 256],  # All three presets use this network.
            env_count=1,
            thread_count=1,
            steps=steps,
            episodes=30,
            fused_adam=True,
            arguments={**dict(zip(HYPERPARAMETER_NAMES, values, strict=True)), "seed": seed},
        )
        result_file.write_text(json.dumps(result))
    result = json.loads(result_file.read_text())
    metrics = {name: round(result[name], 2) for name in ("eval_return", "seconds")}
    return {"task": env, "seed": seed, **metrics}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/zoo"))
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    flags.root_dir.mkdir(parents=True, exist_ok=True)
    launcher.ensure_venv("sb3")
    jobs = [(env, seed) for env in PRESETS for seed in range(flags.seeds)]
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as executor:
        rows = list(executor.map(lambda job: score_run(flags.root_dir, *job), jobs))
    tables.save_csv(rows, RESULTS_DIRECTORY / "zoo.csv")
    for env in PRESETS:
        env_rows = [row for row in rows if row["task"] == env]
        iqm = statistics.estimate_iqm([row["eval_return"] for row in env_rows])
        seconds = statistics.estimate_mean([row["seconds"] for row in env_rows])
        print(f"{env}: IQM {iqm.format_with_interval()}, {seconds.value:.0f} s")


if __name__ == "__main__":
    main()
