"""Writes report/index.html, with its plots and tables, for a finished or running sweep."""

from __future__ import annotations

import math
from pathlib import Path

from rdqn_tf.cli import command
from rdqn_tf.utils import checks

# The metavar and the help text of each flag that takes KEY=VALUE.
_MAPPING_FLAGS = {
    "--name": ("NAME=TEXT", "the display name of a rule or a task"),
    "--goal": ("TASK=RETURN", "the return threshold for sample efficiency"),
    "--scale": ("TASK=LOW,HIGH", "the returns that are normalized to 0 and 1"),
}


def main() -> None:
    """Parses the flags and writes the report."""
    parser = command.Parser("report", __doc__)
    parser.add_argument(
        "--root_dir", type=Path, required=True, metavar="DIR", help="the sweep directory"
    )
    parser.add_argument("--baseline", metavar="RULE", help="default: dqn, or else the first rule")
    for flag, (metavar, help_text) in _MAPPING_FLAGS.items():
        parser.add_argument(
            flag, action="append", default=[], metavar=metavar, help=f"{help_text}; repeatable"
        )
    flags = parser.parse_args()
    display_names = dict(map(_parse_display_name, flags.name))
    parsed_goals = [_parse_task_returns("--goal", text, 1) for text in flags.goal]
    parsed_scales = [_parse_task_returns("--scale", text, 2) for text in flags.scale]

    from rdqn_tf.reporting import html_report, sections

    options = sections.ReportOptions(
        flags.baseline,
        display_names,
        goals={task: goal for task, (goal,) in parsed_goals},
        scales={task: (low, high) for task, (low, high) in parsed_scales},
    )
    print(html_report.write_report(flags.root_dir, options))


def _parse_display_name(text: str) -> tuple[str, str]:
    name, _, display_name = text.partition("=")
    checks.require(bool(name and display_name), "--name", _MAPPING_FLAGS["--name"][0], text)
    return name, display_name


def _parse_task_returns(flag: str, text: str, return_count: int) -> tuple[str, list[float]]:
    """Parses "TASK=" followed by `return_count` finite, strictly increasing numbers."""
    task, _, values = text.rpartition("=")
    try:
        returns = list(map(float, values.split(",")))
    except ValueError:
        returns = []
    is_valid = len(returns) == return_count and all(map(math.isfinite, returns))
    is_increasing = sorted(set(returns)) == returns
    expected = _MAPPING_FLAGS[flag][0] + (" with LOW < HIGH" if return_count == 2 else "")
    checks.require(bool(task) and is_valid and is_increasing, flag, expected, text)
    return task, returns
