"""Computes the contraction rate, bias and variance of rules on a tabular MDP, without training."""

from __future__ import annotations

from pathlib import Path

from rdqn_tf.cli import command
from rdqn_tf.tf_compat import importing
from rdqn_tf.utils.constraints import Probability, check_value

_METRIC_COLUMNS = ("contraction", "bias", "bias_optimal", "variance")


def main() -> None:
    """Parses the flags, writes the analysis and prints its table."""
    parser = command.Parser("analyze", __doc__)
    parser.add_gin_flags(steps=False)
    parser.add_grid_flags()
    parser.add_argument(
        "--root_dir", type=Path, required=True, metavar="DIR", help="the output directory"
    )
    for policy, symbol, default in (("target", "π", 0.1), ("behavior", "μ", 0.5)):
        parser.add_argument(
            f"--{policy}_epsilon",
            type=float,
            default=default,
            metavar="E",
            help=f"the ε of the {policy} policy {symbol}, default {default}",
        )
    flags = parser.parse_args()
    check_value("--target_epsilon", flags.target_epsilon, Probability)
    check_value("--behavior_epsilon", flags.behavior_epsilon, Probability)

    from rdqn_tf.experiments import sweeps

    bindings = command.get_bindings(flags)
    grid = sweeps.Grid(flags.gin_file, bindings, (), flags.rules, flags.axis, [0])
    importing.import_tensorflow(owns_process=True)
    from rdqn_tf.experiments import rule_analysis

    output_directory = flags.root_dir.expanduser()
    table = rule_analysis.run_analysis(
        grid, flags.target_epsilon, flags.behavior_epsilon, output_directory
    )
    labels = [f"{row['rule']} {row['setting']}".strip() for row in table]
    width = max(map(len, labels))
    print(f"{'rule':{width}}", *(f"{column:>12}" for column in _METRIC_COLUMNS), " verdict")
    for label, row in zip(labels, table, strict=True):
        metrics = (f"{row[column]:12.4g}" for column in _METRIC_COLUMNS)
        print(f"{label:{width}}", *metrics, "", row["verdict"])
    print(f"Wrote {output_directory / 'analysis.csv'} and {output_directory / 'trade_off.png'}.")
