"""Runs the experiments on recurrent networks, resumably, and prints their tables.

Seeds start at 0; `gin/recurrent.gin` was tuned on seeds from 1000.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import itertools
import subprocess
from pathlib import Path
from typing import Any

from rdqn_tf.experiments import pool, sweeps
from rdqn_tf.reporting import results, tables
from rdqn_tf.utils import files, system
from tools import RESULTS_DIRECTORY
from tools.benchmarks.peers import launcher

PRESET_FILE = "gin/recurrent.gin"
POPGYM_TASKS = ("RepeatPrevious", "RepeatFirst", "NoisyPositionOnlyCartPole")
POPGYM_STEPS = {"rdqn_tf": 30_720, "recurrent_ppo": 61_440}  # A PPO rollout has 1,024 steps.


def _run_sweep(root: Path, **grid_fields: Any) -> tables.Table:
    bindings = ["Run.evaluations = 0", "Run.final_episodes = 100"]
    with pool.WorkerPool() as worker_pool:
        sweeps.run_sweep(sweeps.Grid([PRESET_FILE], bindings, **grid_fields), root, worker_pool)
    return results.tabulate_runs(results.load_sweep(root))


def score_builtin_envs(root: Path, seeds: range) -> tables.Table:
    tasks = ["rdqn_tf/CartPolePositions-v0", "rdqn_tf/Recall-v0"]
    return _run_sweep(root, tasks=tasks, seeds=seeds)


def compare_delays(root: Path, seeds: range) -> tables.Table:
    axes = [f"Task.kwargs={[{'delay': (delay, delay)} for delay in (25, 50, 100)]}"]
    rules = ["dqn", "retrace", "peng"]
    return _run_sweep(root, tasks=["rdqn_tf/Recall-v0"], rules=rules, axes=axes, seeds=seeds)


def compare_on_popgym(root: Path, seeds: range) -> tables.Table:
    """Trains one run per core. RecurrentPPO has its default hyperparameters and 8 environments."""

    def score_run(library: str, seed: int, task: str) -> dict[str, Any]:
        env, steps = f"popgym:popgym-{task}Easy-v0", POPGYM_STEPS[library]
        path = root / f"{task}_{library}_{seed}"  # A run directory, or a peer's JSON file.
        if library == "rdqn_tf":
            flags = [f"--env={env}", f"--steps={steps}", f"--seed={seed}", f"--root_dir={path}"]
            flags += [f"--gin_file={PRESET_FILE}", "--gin_param=Run.final_episodes=100"]
            arguments = [launcher.ensure_venv(library), "-m", "rdqn_tf.train", *flags]
            subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
            path /= "summary.json"
        elif not path.exists():
            job = {"env": env, "steps": steps, "episodes": 100, "arguments": {"seed": seed}}
            files.write_json(path, launcher.run_peer(library, env_count=8, thread_count=1, **job))
        summary = files.read_json(path)
        scores = {name: round(summary[name], 3) for name in ("eval_return", "seconds")}
        return {"task": task, "library": library, "seed": seed, "steps": steps, **scores}

    root.mkdir(parents=True, exist_ok=True)
    for library in POPGYM_STEPS:
        launcher.ensure_venv(library)
    jobs = itertools.product(POPGYM_STEPS, seeds, POPGYM_TASKS)
    with concurrent.futures.ThreadPoolExecutor(system.get_core_count()) as executor:
        return list(executor.map(lambda job: score_run(*job), jobs))


SECTIONS = {"solved": score_builtin_envs, "delays": compare_delays, "popgym": compare_on_popgym}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=SECTIONS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/memory"))
    flags = parser.parse_args()
    rows = SECTIONS[flags.section](flags.root_dir / flags.section, range(flags.seeds))
    print(tables.format_markdown(rows))
    tables.save_csv(rows, RESULTS_DIRECTORY / f"memory_{flags.section}.csv")


if __name__ == "__main__":
    main()
