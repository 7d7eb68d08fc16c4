"""Runs the preset, rule and extension experiments, resumably, and prints their tables.

Writes the per-seed scores to docs/results/. Seeds start at 0; tuning used seeds from 1000.
"""

from __future__ import annotations

import dataclasses
from pathlib import Path

from rdqn_tf.cli import command
from rdqn_tf.experiments import pool, sweeps
from rdqn_tf.experiments.sweeps import Grid
from rdqn_tf.reporting import results, statistics, tables
from tools import RESULTS_DIRECTORY
from tools.section_parser import make_section_parser

PRESETS = (
    *("cartpole", "acrobot", "mountain_car", "lunar_lander"),
    *("cartpole_1000", "pixelcopter_state"),
)
# Comparisons use these environments and hyperparameters, which were not tuned for any rule.
COMPARISON_STEPS = {"CartPole-v1": 15_000, "Acrobot-v1": 20_000}
COMPARISON_BINDINGS = (
    "q_network.scaling = 'bounds'",
    "RDQNAgent.reward_scale_factor = 1.0",
    "Run.final_episodes = 30",
)
EPSILON_BINDINGS = ("epsilon/linear.end = 0.02", "epsilon/linear.fraction = 0.2")
RULES = (
    *("dqn", "n_step", "watkins", "peng", "tree_backup", "importance_sampling", "retrace"),
    *("qm_retrace_eta", "rbis", "recursive_retrace", "truncated_is"),
)
EXTENSIONS = {
    "none": "",
    "no layer norm": "q_network.layer_norm = False",
    "constant learning rate": "adam.learning_rate = 1e-3",
    "dueling": "q_network.dueling = True",
    "dueling penalty": "q_network.dueling_penalty = 1e-3",
    "wide gaps": "RDQNAgent.head = @wide_gaps()\nwide_gaps.strength = 0.6",
    "weight decay": "adam.weight_decay = 0.07",
    "Huber loss": "RDQNAgent.td_errors_loss_fn = @huber_loss",
    "gradient clipping": "RDQNAgent.gradient_clipping = 1.0",
    "soft targets": "RDQNAgent.target_update_tau = 0.01\nRDQNAgent.target_update_period = 1",
    "prioritized replay": "Replay.priority_exponent = 0.6",
    "Boltzmann": "RDQNAgent.epsilon_greedy = None\nRDQNAgent.boltzmann_temperature = @geometric()",
    "period 512": "RDQNAgent.target_update_period = 512",
    "period 512, double Q": "RDQNAgent.target_update_period = 512\nRDQNAgent.double_q = True",
}


@dataclasses.dataclass
class SweepRunner:
    """Runs the sweeps of one section under `root`, and records a row for each run."""

    root: Path
    worker_pool: pool.WorkerPool
    rows_by_sweep: dict[str, tables.Table] = dataclasses.field(default_factory=dict)

    def run(self, name: str, grid: Grid) -> list[results.VariantResults]:
        """Adds `grid` to the sweep `name`, and returns all the variants of that sweep."""
        grid = dataclasses.replace(grid, bindings=["Run.evaluations = 0", *grid.bindings])
        sweeps.run_sweep(grid, self.root / name, self.worker_pool)
        variants = results.load_sweep(self.root / name)
        rows = results.tabulate_runs(variants)
        self.rows_by_sweep[name] = [{"experiment": name, **row} for row in rows]
        return variants


def score_presets(runner: SweepRunner) -> tables.Table:
    variants = runner.run("tasks", Grid(tasks=PRESETS))
    variants += runner.run("retrace", Grid(tasks=["cliff_walking", "copy"]))
    return [
        {
            "preset": variant.task,
            "rule": variant.rule,
            "seeds": len(variant.runs),
            "IQM": statistics.estimate_iqm(variant.get_scores()),
            "mean": statistics.estimate_mean(variant.get_scores()),
        }
        for variant in variants
    ]


def compare_rules(runner: SweepRunner) -> tables.Table:
    return _compare_grids(runner, {"rules": Grid(rules=RULES)}, seed_count=6)


def compare_trace_lengths(runner: SweepRunner) -> tables.Table:
    axes = ["RDQNAgent.lambda_=[0.5, 1.0]", "RDQNAgent.horizon=[4, 32]"]
    return _compare_grids(runner, {"traces": Grid(rules=["retrace", "peng"], axes=axes)})


def compare_extensions(runner: SweepRunner) -> tables.Table:
    grids = {name: Grid(bindings=[binding]) for name, binding in EXTENSIONS.items()}
    return _compare_grids(runner, grids)


def _compare_grids(
    runner: SweepRunner, grids: dict[str, Grid], seed_count: int = 4
) -> tables.Table:
    """Returns mean scores, with a row per variant and a column per comparison environment."""
    rows: dict[str, dict] = {}
    for env, steps in COMPARISON_STEPS.items():
        for name, grid in grids.items():
            bindings = [
                *(f"Task.env = '{env}'", f"Run.steps = {steps}", *COMPARISON_BINDINGS),
                *(() if name == "Boltzmann" else EPSILON_BINDINGS),
                *grid.bindings,
            ]
            env_grid = dataclasses.replace(grid, bindings=bindings, seeds=range(seed_count))
            for variant in runner.run(name, env_grid):
                if variant.task == env:
                    label = name if len(grids) > 1 else variant.label
                    row = rows.setdefault(label, {"": label})
                    row[env] = statistics.estimate_mean(variant.get_scores())
    return list(rows.values())


SECTIONS = {
    "presets": score_presets,
    "rules": compare_rules,
    "traces": compare_trace_lengths,
    "extensions": compare_extensions,
}


def main() -> None:
    parser = make_section_parser(__doc__, SECTIONS)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/presets"))
    flags = parser.parse_args()
    with pool.WorkerPool() as worker_pool:
        for section in flags.sections:
            runner = SweepRunner(flags.root_dir / section, worker_pool)
            print(tables.format_markdown(SECTIONS[section](runner)), flush=True)
            rows = [row for rows in runner.rows_by_sweep.values() for row in rows]
            tables.save_csv(rows, RESULTS_DIRECTORY / f"{section}.csv")


if __name__ == "__main__":
    command.run_command(main)
