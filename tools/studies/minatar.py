"""Runs the MinAtar experiments, resumably, and prints their tables.

Writes the per-seed scores to docs/results/. Seeds start at 0; tuning used seeds from 1000. The
section `quick` measures wall-clock time, so it needs an idle machine.
"""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import rdqn_tf
from rdqn_tf.cli import command
from rdqn_tf.experiments import pool, sweeps
from rdqn_tf.reporting import html_report, results, sections, tables
from rdqn_tf.reporting.results import VariantResults
from tools import FIGURES_DIRECTORY, RESULTS_DIRECTORY
from tools.benchmarks.peers import launcher
from tools.section_parser import make_section_parser

# RDQ's scores after 10 million steps (Daley et al. 2025).
PUBLISHED_SCORES = {
    "MinAtar/Asterix-v1": 40.5,
    "MinAtar/Breakout-v1": 57.7,
    "MinAtar/Freeway-v1": 62.9,
    "MinAtar/Seaquest-v1": 83.1,
    "MinAtar/SpaceInvaders-v1": 167.1,
}
RULES = ("dqn", "retrace", "peng", "rbis", "qm_retrace_eta")
SHORT_RUN = "Run.steps = 300000"
SEED_COUNT, REDUCED_SEED_COUNT = 5, 2
PQN_JOB = {"steps": 2_000_000, "layer_norm": [True, True], "evaluate": True}
ABLATIONS = {
    "no wide gaps": "RDQNAgent.head = None",
    "no dueling penalty": "q_network.dueling_penalty = 0.0",
    "no weight decay": "adam.weight_decay = 0.0",
}
# Short runs cannot resolve these ablations. Each gets all seeds on the game that it harmed most.
FULL_ABLATION_GAMES = {
    "no dueling penalty": "MinAtar/Asterix-v1",
    "no weight decay": "MinAtar/Breakout-v1",
}


def run_sweep(
    root: Path,
    seed_count: int,
    *bindings: str,
    rules: Sequence[str] = (),
    games: Iterable[str] = PUBLISHED_SCORES,
) -> list[VariantResults]:
    """Trains the MinAtar preset with `bindings`, and returns all the variants under `root`."""
    grid = sweeps.Grid(
        files=["gin/tasks/minatar.gin"],
        bindings=["Run.evaluations = 0", *bindings],
        tasks=list(games),
        rules=rules,
        seeds=range(seed_count),
    )
    with pool.WorkerPool() as worker_pool:
        sweeps.run_sweep(grid, root, worker_pool)
    return results.load_sweep(root)


def write_report(root: Path, variants: list[VariantResults], baseline: str) -> tables.Table:
    """Prints the aggregate tables, normalized by `PUBLISHED_SCORES`, and returns a row per run."""
    scales = {game: (0.0, score) for game, score in PUBLISHED_SCORES.items()}
    print(html_report.write_report(root, sections.ReportOptions(baseline, scales=scales), variants))
    for name in ("rules_by_tasks", "aggregate"):
        print((root / "report" / f"{name}.md").read_text(encoding="utf-8"), flush=True)
    return results.tabulate_runs(variants)


def relabel_variants(variants: Iterable[VariantResults], label: str) -> list[VariantResults]:
    return [dataclasses.replace(variant, rule=label) for variant in variants]


def score_preset(root: Path) -> tables.Table:
    return write_report(root / "scores", run_sweep(root / "scores", SEED_COUNT), "retrace")


def compare_rules(root: Path) -> tables.Table:
    variants = run_sweep(root / "rules", REDUCED_SEED_COUNT, SHORT_RUN, rules=RULES)
    rows = write_report(root / "rules", variants, "dqn")
    shutil.copy(root / "rules/report/aggregate.png", FIGURES_DIRECTORY / "minatar_rules.png")
    return rows


def run_short_ablations(root: Path) -> tables.Table:
    """Reuses the Retrace runs of the section `rules` as the baseline."""
    baselines = run_sweep(root / "rules", REDUCED_SEED_COUNT, SHORT_RUN, rules=["retrace"])
    variants = relabel_variants((v for v in baselines if v.rule == "retrace"), "preset")
    for name, binding in ABLATIONS.items():
        ablated = run_sweep(root / "ablation" / name, REDUCED_SEED_COUNT, SHORT_RUN, binding)
        variants += relabel_variants(ablated, name)
    return write_report(root / "ablation", variants, "preset")


def run_full_ablations(root: Path) -> tables.Table:
    """Trains at the preset's length, and reuses the section `scores` as the baseline."""
    variants = relabel_variants(run_sweep(root / "scores", SEED_COUNT), "preset")
    for name, game in FULL_ABLATION_GAMES.items():
        run_sweep(root / "full" / name, REDUCED_SEED_COUNT, ABLATIONS[name])
        ablated = run_sweep(root / "full" / name, SEED_COUNT, ABLATIONS[name], games=[game])
        variants += relabel_variants(ablated, name)
    return write_report(root / "full", variants, "preset")


def compare_quick_preset(_: Path) -> tables.Table:
    """Interleaves runs of the quick preset and of PQN. PQN's time excludes its compilation."""
    rows = []

    def record_run(library: str, seed: int, summary: dict[str, Any]) -> None:
        metrics = {name: round(summary[name], 1) for name in ("seconds", "eval_return")}
        rows.append({"library": library, "seed": seed, **metrics})

    for seed in range(SEED_COUNT):
        run = rdqn_tf.learn(gin_files="gin/tasks/minatar_quick.gin", seed=seed, verbose=False)
        record_run("rdqn_tf", seed, run.summary)
        if seed % 2:
            record_run("PQN", seed, launcher.run_peer("pqn", seed=seed, **PQN_JOB))
    print(tables.format_markdown(rows), flush=True)
    return rows


SECTIONS = {
    "scores": score_preset,
    "rules": compare_rules,
    "ablation": run_short_ablations,
    "full_ablation": run_full_ablations,
    "quick": compare_quick_preset,
}


def main() -> None:
    parser = make_section_parser(__doc__, SECTIONS)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/minatar"))
    flags = parser.parse_args()
    for section in flags.sections:
        rows = SECTIONS[section](flags.root_dir)
        tables.save_csv(rows, RESULTS_DIRECTORY / f"minatar_{section}.csv")


if __name__ == "__main__":
    command.run_command(main)
