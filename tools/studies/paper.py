"""Regenerates the paper's Table 2 and Figures 2 to 5, resumably. docs/paper.md has the protocol.

Writes scores to docs/results/ and figures to docs/figures/, and prints the tables. The section
`pixels_full` is the paper's original protocol on pixels, which needs a GPU.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rdqn_tf.cli import command
from rdqn_tf.experiments import pool
from rdqn_tf.reporting import curve_sections, plots, sections, statistics, tables
from rdqn_tf.reporting.results import VariantResults
from tools import FIGURES_DIRECTORY, RESULTS_DIRECTORY
from tools.section_parser import make_section_parser
from tools.studies import paper_qm
from tools.studies.paper_study import Scores, Study, print_verdicts

QM_BASE_RULES = ("retrace", "watkins", "peng", "general_q")
CLASSIC_RULES = ("dqn", "importance_sampling", "tree_backup", "q_pi", *QM_BASE_RULES)
TABLE_EPOCH = 30  # The epoch at which Table 2 reports scores.
EVALUATION_BINDINGS = ("Run.eval_episodes = 20", "Run.final_episodes = 20")
FINAL_EVALUATION_BINDINGS = ("Run.evaluations = 0", *EVALUATION_BINDINGS)
# The steps per epoch, and the epoch count of Figure 2.
EPOCHS = {
    "cartpole": (2_000, 100),
    "cartpole_1000": (2_000, 100),
    "copy": (1_000, 100),
    "pixelcopter_state": (15_000, 40),
    "pixelcopter": (15_000, 40),
}
TABLE_COLUMNS = ("cartpole", "cartpole_1000", "copy", "pixelcopter_state", "pixels_full")
# The episode count, the moving average's window, and the measurement that the paper finds best.
FIGURE_4_SETTINGS = {"mountain_car": (1_000, 100, "beta"), "cliff_walking": (2_000, 200, "eta")}
# `Run.steps` and `Run.schedule_steps` of a tuning run.
TUNING_STEPS = {
    "pixelcopter_state": (225_000, 600_000),
    "mountain_car": (100_000, 200_000),
    "copy": (30_000, 100_000),
    "cliff_walking": (30_000, 48_000),
    "cartpole": (60_000, 200_000),
}
# The hyperparameters for which the section `tuning` found that DQN needs a different value.
TUNED_DQN_BINDINGS = {
    "cartpole": ["epsilon/linear.end = 0.05"],
    "cartpole_1000": ["epsilon/linear.end = 0.05"],
    "copy": ["adam.learning_rate = 1e-3"],
    "pixelcopter_state": ["adam.learning_rate = 3e-4"],
}


def make_truncation_bindings(steps: int, schedule_steps: int) -> list[str]:
    """Returns bindings that run only the first `steps` of a run of `schedule_steps`."""
    lengths = [f"Run.steps = {steps}", f"Run.schedule_steps = {schedule_steps}"]
    return [*lengths, *FINAL_EVALUATION_BINDINGS]


def make_table_epoch_bindings(task: str) -> list[str]:
    steps_per_epoch, epoch_count = EPOCHS[task]
    return make_truncation_bindings(TABLE_EPOCH * steps_per_epoch, epoch_count * steps_per_epoch)


def get_epoch_edges(task: str, epoch_count: int = TABLE_EPOCH) -> np.ndarray:
    """Returns the [epoch_count + 1] steps that bound the epochs."""
    return np.arange(epoch_count + 1) * EPOCHS[task][0]


def compute_epoch_returns(variant: VariantResults, epoch_count: int = TABLE_EPOCH) -> np.ndarray:
    """Returns the [runs, epoch_count] mean training returns."""
    return variant.compute_return_curves(get_epoch_edges(variant.task, epoch_count), 1)


def compute_table_scores(variant: VariantResults) -> Scores:
    returns, table_step = compute_epoch_returns(variant), get_epoch_edges(variant.task)[-1]
    return {
        "training": returns[:, -1],
        "greedy": [
            log[log.index >= table_step].iloc[0] for log in variant.get_metric_series("return/eval")
        ],
        "epochs 1-30": returns.mean(axis=1),
    }


def get_accuracy_tag(variant: VariantResults) -> str:
    """Returns the metric that counts the timesteps that the rule classifies as η does."""
    return "correct/retrace_by_eta" if variant.rule == "retrace" else "correct/eta"


def get_scores_file(section: str) -> Path:
    return RESULTS_DIRECTORY / f"paper_{section}.csv"


def make_series(
    label: str, variant: VariantResults, edges: np.ndarray, metric: str | None = None
) -> plots.Series:
    """Returns the mean curve of `metric`, or of the training return, over the bins `edges`."""
    curves = (
        variant.compute_metric_curves(metric, edges)
        if metric
        else variant.compute_return_curves(edges)
    )
    return plots.Series(label, edges[1:], statistics.estimate_mean(curves))


def save_figure(figure: plots.Figure, name: str) -> None:
    plots.save_figure(figure, FIGURES_DIRECTORY / name, ["png"])


def save_training_curves(variants: list[VariantResults], bin_count: int, name: str) -> None:
    options = sections.ReportOptions("dqn")
    save_figure(curve_sections.make_training_section(variants, options, bin_count).figures[0], name)


def run_tuning(study: Study) -> None:
    """Tunes each task's learning rate and CartPole's final ε, for both DQN and Retrace."""

    def compute_scores(variant: VariantResults) -> Scores:
        edges = np.linspace(0, TUNING_STEPS[variant.task][0], 11)
        return {"second half": variant.compute_return_curves(edges)[:, 5:].mean(axis=1)}

    for task, (steps, schedule_steps) in TUNING_STEPS.items():
        axes = ["adam.learning_rate=[3e-4, 1e-3, 3e-3]"]
        if task == "cartpole":
            axes.append("epsilon/linear.end=[0.01, 0.05]")
        bindings = make_truncation_bindings(steps, schedule_steps)
        variants = study.run_sweep(task, ["dqn", "retrace"], range(1000, 1003), bindings, axes)
        study.record_scores(variants, compute_scores)


def run_table_column(study: Study, task: str) -> None:
    """Produces one task's Figure 2 and column of Table 2, and for Pixelcopter also Figure 5."""
    epoch_count, seeds = EPOCHS[task][1], range(10)
    measurements = ("beta", "eta") if task == "copy" else ("eta",)  # With two actions, β ≡ η.
    base_rules = {f"qm_{base}_{name}": base for base in QM_BASE_RULES for name in measurements}
    bindings = [f"Run.evaluations = {epoch_count // 10}", *EVALUATION_BINDINGS]
    variants = [
        *study.run_sweep(task, ["dqn"], seeds, [*bindings, *TUNED_DQN_BINDINGS.get(task, ())]),
        *study.run_sweep(
            task, ["importance_sampling"], seeds, [*bindings, "RDQNAgent.lambda_ = 1.0"]
        ),
        *study.run_sweep(task, CLASSIC_RULES[2:], seeds, bindings),
    ]
    qm_variants = study.run_sweep(task, list(base_rules), seeds, make_table_epoch_bindings(task))

    def compute_scores(variant: VariantResults) -> Scores:
        means = np.array([])  # The QM runs stop at TABLE_EPOCH.
        if variant.rule in CLASSIC_RULES:
            means = compute_epoch_returns(variant, epoch_count).mean(axis=1)
        return {**compute_table_scores(variant), "all epochs": means}

    claims = [(rule, "dqn") for rule in CLASSIC_RULES[1:]]
    claims += [("peng", "retrace"), ("general_q", "retrace"), *base_rules.items()]
    print_verdicts(study.record_scores([*variants, *qm_variants], compute_scores), claims)

    save_training_curves(variants, min(epoch_count, 50), f"figure_2_{task}")
    if task.startswith("pixelcopter"):
        by_rule = {variant.rule: variant for variant in (*variants, *qm_variants)}
        edges = get_epoch_edges(task)
        panels = {
            base: [
                make_series("base", by_rule[base], edges),
                make_series("with QM", by_rule[rule], edges),
            ]
            for rule, base in base_rules.items()
        }
        figure = plots.plot_lines(task, panels, "environment steps", "training return")
        save_figure(figure, f"figure_5_{task}")


def print_table_2() -> None:
    """Prints the columns whose scores exist, once for the training and once for greedy return."""
    paths = map(get_scores_file, TABLE_COLUMNS)
    runs = pd.concat(pd.read_csv(path) for path in paths if path.exists())
    for score_name in ("training", "greedy"):
        scores = runs.dropna(subset=score_name).groupby(["rule", "task"])[score_name].agg(list)
        table = [
            {score_name: rule}
            | {
                task: statistics.estimate_mean(scores.get((rule, task), []))
                for task in runs["task"].unique()
            }
            for rule in runs["rule"].unique()
        ]
        print(tables.format_markdown(table))


def run_figure_3(study: Study) -> None:
    """Compares QM with Retrace on CartPole, on 50 seeds that Table 2 does not use."""

    def compute_scores(variant: VariantResults) -> Scores:
        accuracy = variant.compute_metric_means(get_accuracy_tag(variant))
        return {**compute_table_scores(variant), "correct of 64": accuracy}

    task, rules = "cartpole", ["retrace", "qm_retrace_eta"]
    variants = study.run_sweep(task, rules, range(10, 60), make_table_epoch_bindings(task))
    print_verdicts(study.record_scores(variants, compute_scores), [("qm_retrace_eta", "retrace")])
    edges = get_epoch_edges(task)
    panels = {
        "training return": [make_series(v.rule, v, edges) for v in variants],
        "correctly classified steps of 64": [
            make_series(v.rule, v, edges, get_accuracy_tag(v)) for v in variants
        ],
    }
    figure = plots.plot_lines(task, panels, "environment steps", "", share_axes=False)
    save_figure(figure, "figure_3")


def run_figure_4(study: Study, task: str) -> None:
    """Compares QM's measurements β and η with Retrace, by episode, on 50 seeds."""
    episode_count, window, best_measurement = FIGURE_4_SETTINGS[task]
    qm_rules = ["qm_retrace_beta", "qm_retrace_eta"]
    best_rule, other_rule = qm_rules if best_measurement == "beta" else qm_rules[::-1]

    def smooth_returns(variant: VariantResults) -> np.ndarray:
        """Returns [runs, episode_count] moving averages. A shorter run repeats its last one."""
        returns = (run.episodes["return"] for run in variant.runs.values())
        averages = (series.rolling(window, min_periods=1).mean() for series in returns)
        return np.array([series.reindex(range(episode_count)).ffill() for series in averages])

    def compute_scores(variant: VariantResults) -> Scores:
        averages = smooth_returns(variant)
        return {
            "training": averages[:, -1],
            "greedy": variant.get_scores(),
            "all episodes": averages[:, window - 1 :: window].mean(axis=1),
            "episodes played": [len(run.episodes) for run in variant.runs.values()],
        }

    variants = study.run_sweep(task, ["retrace", *qm_rules], range(50), FINAL_EVALUATION_BINDINGS)
    claims = [(best_rule, "retrace"), (other_rule, "retrace"), (best_rule, other_rule)]
    print_verdicts(study.record_scores(variants, compute_scores), claims)
    indices = np.arange(window - 1, episode_count, window // 5)
    lines = [
        plots.Series(v.rule, indices + 1, statistics.estimate_mean(smooth_returns(v)[:, indices]))
        for v in variants
    ]
    y_label = f"training return, mean of the last {window}"
    save_figure(plots.plot_lines(task, {"": lines}, "episodes", y_label), f"figure_4_{task}")


def run_pixels(study: Study) -> None:
    """Tests Figure 5's main claim on the tuned preset, and ablates `Task.last_actions`."""

    def run_arm(name: str, rules: Sequence[str], *overrides: str) -> list[VariantResults]:
        bindings = [*FINAL_EVALUATION_BINDINGS, *overrides]
        return study.make_substudy(name).run_sweep(
            "pixelcopter", rules, range(5), bindings, preset_directory="tasks"
        )

    def compute_scores(variant: VariantResults) -> Scores:
        return {**compute_table_scores(variant), "last tenth": variant.get_scores("train_return")}

    variants = run_arm("rules", ["dqn", "retrace", "peng", "qm_retrace_eta"])
    (ablation,) = run_arm("frames_alone", ["retrace"], "Task.last_actions = 0")
    variants.append(dataclasses.replace(ablation, rule="retrace_on_frames_alone"))
    claims = [("retrace", "dqn"), ("peng", "retrace"), ("qm_retrace_eta", "retrace")]
    print_verdicts(study.record_scores(variants, compute_scores), claims)
    save_training_curves(variants, TABLE_EPOCH, "pixels")


def run_algorithm_1(study: Study) -> None:
    """Compares the batched loop, on each replay storage, with one update per environment step."""
    arms = {"algorithm_1": "include 'gin/algorithm1.gin'", "rounds_in_process": ""}
    if importlib.util.find_spec("reverb"):
        arms["rounds_on_reverb"] = "Run.deterministic = False"

    def compute_scores(variant: VariantResults) -> Scores:
        return {
            "all epochs": compute_epoch_returns(variant).mean(axis=1),
            "last tenth": variant.get_scores("train_return"),
            "greedy": variant.get_scores(),
        }

    variants = []
    for name, binding in arms.items():
        bindings = ["Run.steps = 60000", binding, "Run.evaluations = 0"]
        substudy = study.make_substudy(name)
        (variant,) = substudy.run_sweep("cartpole", ["retrace"], range(80), bindings)
        variants.append(dataclasses.replace(variant, rule=name))
    claims = [(name, "algorithm_1") for name in list(arms)[1:]]
    print_verdicts(study.record_scores(variants, compute_scores), claims)


def run_qm_analysis(study: Study) -> None:
    """Computes the exact contraction and variance of QM, without training."""
    study.rows += paper_qm.compute_trade_offs()
    save_figure(paper_qm.plot_trade_offs(study.rows), "qm")


SECTIONS: dict[str, Callable[[Study], None]] = {
    "tuning": run_tuning,
    **{task: functools.partial(run_table_column, task=task) for task in TABLE_COLUMNS[:-1]},
    "figure_3": run_figure_3,
    **{task: functools.partial(run_figure_4, task=task) for task in FIGURE_4_SETTINGS},
    "pixels": run_pixels,
    "algorithm_1": run_algorithm_1,
    "qm": run_qm_analysis,
    "pixels_full": functools.partial(run_table_column, task="pixelcopter"),
}


def main() -> None:
    parser = make_section_parser(__doc__, SECTIONS, opt_in_names=["pixels_full"])
    parser.add_argument("--root_dir", type=Path, default=Path("runs/paper"))
    parser.add_argument("--workers", type=int)
    flags = parser.parse_args()
    FIGURES_DIRECTORY.mkdir(exist_ok=True)
    with pool.WorkerPool(flags.workers) as worker_pool:
        for section in flags.sections:
            study = Study(flags.root_dir / section, worker_pool)
            SECTIONS[section](study)
            tables.save_csv(study.rows, get_scores_file(section))
    if set(flags.sections) & set(TABLE_COLUMNS):
        print_table_2()


if __name__ == "__main__":
    command.run_command(main)
