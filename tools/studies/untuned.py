"""Trains the defaults on third-party environments, beside Stable-Baselines3's DQN and PPO.

It is resumable, prints a table of scores, and writes docs/results/untuned.csv.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import itertools
import json
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from rdqn_tf.reporting import statistics, tables
from rdqn_tf.utils import files, system
from tools import REPOSITORY_ROOT, RESULTS_DIRECTORY
from tools.benchmarks.peers import launcher

ALGORITHMS = ("rdqn_tf", "DQN", "PPO")


class Task(NamedTuple):
    """A benchmark entry. `steps` is a multiple of 2,048, the length of a PPO rollout."""

    name: str
    steps: int = 51_200
    episodes: int = 100
    time_limit: int | None = None

    @property
    def env_id(self) -> str:
        """The Gymnasium id, prefixed by the module that registers it."""
        return f"tools.studies.third_party_envs:{self.name}"


TASKS = (
    Task("FrozenLake-v1", episodes=1_000),
    Task("FrozenLake8x8-v1", episodes=1_000),
    Task("Taxi-v4"),
    Task("Blackjack-v1", episodes=10_000),
    Task("CliffWalkingSlippery-v1", time_limit=200),
    Task("LunarLander-v3", episodes=50),
    Task("MiniGrid-DoorKey-5x5-v0", episodes=50),
    Task("MiniGrid-LavaGapS6-v0", episodes=50),
    Task("MiniGrid-Dynamic-Obstacles-6x6-v0", episodes=50),
    Task("bsuite/Catch-v0", 20_480),
    Task("bsuite/CartpoleScale-v0", episodes=20),
    Task("highway-fast-v0", 4_096, episodes=20),
)


def train_rdqn_tf(task: Task, seed: int, run_directory: Path) -> float:
    """Returns the evaluation return of `rdqn_tf.train` with the default hyperparameters."""
    bindings = [f"Run.final_episodes = {task.episodes}", f"Task.time_limit = {task.time_limit}"]
    bindings.append("Task.action_mask = False")  # The peers cannot read Taxi's action mask.
    if task.name.startswith("MiniGrid"):
        bindings.append("Task.ignore = ['mission']")
    flags = [f"--env={task.env_id}", f"--steps={task.steps}", f"--seed={seed}"]
    flags += [f"--root_dir={run_directory.absolute()}", *(f"--gin_param={b}" for b in bindings)]
    arguments = [launcher.ensure_venv("rdqn_tf"), "-m", "rdqn_tf.train", *flags]
    subprocess.run(arguments, cwd=REPOSITORY_ROOT, check=True, stdout=subprocess.DEVNULL)
    return files.read_json(run_directory / "summary.json")["eval_return"]


def train_sb3(task: Task, seed: int, algorithm: str) -> float:
    """Returns the evaluation return of `algorithm` with its default hyperparameters."""
    return launcher.run_peer(
        "sb3",
        algorithm=algorithm,
        env=task.env_id,
        steps=task.steps,
        episodes=task.episodes,
        time_limit=task.time_limit,
        env_count=1,
        thread_count=1,
        arguments={"seed": seed},
    )["eval_return"]


def score_run(root: Path, seed: int, task: Task, algorithm: str) -> dict[str, Any]:
    """Returns one run's row, and trains it unless its score is cached under `root`."""
    run_directory = root / algorithm / f"{task.name.replace('/', '_')}_{seed}"
    score_file = run_directory.with_name(f"{run_directory.name}.json")
    if not score_file.exists():
        score_file.parent.mkdir(parents=True, exist_ok=True)
        if algorithm == "rdqn_tf":
            score = train_rdqn_tf(task, seed, run_directory)
        else:
            score = train_sb3(task, seed, algorithm)
        files.write_atomically(score_file, json.dumps(float(f"{score:.6g}")))
    row = {"task": task.name, "steps": task.steps, "algorithm": algorithm, "seed": seed}
    return {**row, "eval_return": json.loads(score_file.read_text())}


def format_scores(runs: tables.Table, task: Task, algorithm: str) -> str:
    """Returns "mean (min to max)" over the seeds."""
    scores = [
        run["eval_return"]
        for run in runs
        if (run["task"], run["algorithm"]) == (task.name, algorithm)
    ]
    return f"{statistics.estimate_mean(scores).value:.3g} ({min(scores):.3g} to {max(scores):.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=system.get_core_count())
    parser.add_argument("--root_dir", type=Path, default=Path("runs/untuned"))
    flags = parser.parse_args()
    for library in {"rdqn_tf" if name == "rdqn_tf" else "sb3" for name in flags.algorithms}:
        launcher.ensure_venv(library)
    jobs = itertools.product(range(flags.seeds), TASKS, flags.algorithms)
    with concurrent.futures.ThreadPoolExecutor(flags.workers) as executor:
        runs = list(executor.map(lambda job: score_run(flags.root_dir, *job), jobs))
    table = [
        {"task": task.name, "steps": f"{task.steps:,}"}
        | {algorithm: format_scores(runs, task, algorithm) for algorithm in flags.algorithms}
        for task in TASKS
    ]
    print(tables.format_markdown(table))
    tables.save_csv(runs, RESULTS_DIRECTORY / "untuned.csv")


if __name__ == "__main__":
    main()
