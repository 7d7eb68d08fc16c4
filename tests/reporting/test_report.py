"""Tests the report of a synthetic sweep whose scores are known."""

import html
import json
import os
import re
import shutil
import subprocess
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from rdqn_tf.reporting import html_report, plots, tables
from rdqn_tf.reporting.sections import ReportOptions
from rdqn_tf.reporting.statistics import Estimate
from tests.reporting.synthetic_sweep import write_sweep
from tests.support import run_cli_in_process

TASK_SCALES = {"small": 1, "large": -100}
RULE_OFFSETS = {"dqn": 0, "retrace": 10, "Q(λ) & é 漢": 5}
# λ = 0.9 beats λ = 0.5 on even seeds, and loses on odd seeds.
SEED_OFFSETS_BY_LAMBDA = {"0.5": [0, 0, 0, 0], "0.9": [4, -2, 4, -2]}


def save_draft_figure(figure, stem):
    """Renders only a small PNG. Constrained layout and PDF output dominate a report's time."""
    figure.set_layout_engine("none")
    figure.savefig(f"{stem}.png", dpi=30)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    sweep_directory = tmp_path_factory.mktemp("a sweep é")
    write_sweep(sweep_directory, TASK_SCALES, RULE_OFFSETS, SEED_OFFSETS_BY_LAMBDA)
    options = ReportOptions(goals={"small": 10}, scales={"small": (0, 20), "large": (-2000, 0)})
    with mock.patch.object(plots, "save_figure", save_draft_figure):
        html_report.write_report(sweep_directory, options)
    return sweep_directory / "report"


def test_aggregate_scores(report_directory):
    aggregate = pd.read_csv(report_directory / "aggregate.csv").set_index("rule")
    row = aggregate.loc["retrace (lambda_=0.5)"]  # Its normalized scores are 1 and 0.
    assert (row["mean"], row["IQM"], row["P(beats dqn)"]) == (0.5, 0.5, 0.5)
    task_scores = pd.read_csv(report_directory / "rules_by_tasks.csv").set_index("rule")
    assert task_scores.loc["dqn (lambda_=0.9)", ["small", "large"]].tolist() == [11, -1100]


def test_sample_efficiency(report_directory):
    table = pd.read_csv(report_directory / "small_efficiency.csv").set_index("rule")
    assert table.loc["retrace (lambda_=0.5)", "area under curve"] == 20 * 4.5 / 8
    assert table["steps to goal"].tolist()[:3] == [80, 80, 40]
    assert table["reached"].tolist()[:2] == ["4 of 4", "2 of 4"]
    assert pd.read_csv(report_directory / "runs.csv")["area_under_curve"][0] == 10 * 4.5 / 8
    curve = pd.read_csv(report_directory / "small_curves.csv")
    assert list(curve) == ["rule", "setting", "step", "mean", "low", "high"]
    assert curve.iloc[0].tolist() == ["dqn", "lambda_=0.5", 10, 1.25, 1.25, 1.25]


def test_tuned_scores_use_held_out_seeds(report_directory):
    """Selection on all seeds would give 11. The even seeds select a λ that scores 8 on the odd."""
    assert pd.read_csv(report_directory / "small_tuned.csv")["greedy mean"][0] == (8 + 10) / 2


def test_page_states_the_protocol(report_directory):
    page = html.unescape((report_directory / "index.html").read_text(encoding="utf-8"))
    assert "30 to 33 greedy episodes, 30 of them capped at 2,000 steps" in page
    for expected in ("Synthetic-v0", "80 steps", "Run.num_envs = 1", "0 and 20 (from --scale)"):
        assert expected in page
    assert "Run.seed" not in page


def test_every_plot_has_a_csv_file(report_directory):
    assert all(path.with_suffix(".csv").exists() for path in report_directory.glob("*.png"))


def test_user_text_is_escaped_in_every_table_format(tmp_path):
    table = [{"rule": "@a_b|\\x $5 & [l](u)", "score": Estimate(-1, -2, 0)}]
    tables.save_table(table, tmp_path / "table")
    csv, markdown, latex = (
        (tmp_path / f"table.{suffix}").read_text("utf-8") for suffix in ("csv", "md", "tex")
    )
    assert csv.splitlines()[1] == "'@a_b|\\x $5 & [l](u),-1,-2,0"
    assert markdown.splitlines()[2] == r"| @a_b\|\\x \$5 \& [l\](u) | −1.00 [−2.00, 0.00] |"
    assert "\n" + r"@a\_b\textbar{}\textbackslash{}x \$5 \& {[}l{]}(u) &" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_and_fits_an_article(packages, report_directory, tmp_path):
    estimate = Estimate(-12345.6, -23456.7, 0.1)
    columns = {f"WWW Task-{index}_with a long name": estimate for index in range(9)}
    wide_table = [{"rule": f"{index}{'M' * 70} 漢字 \\ $ %", **columns} for index in range(20)]
    tables.save_table(wide_table, tmp_path / "wide")
    for column_count in (1, 3):  # Intervals are inline in the first, and stacked in the second.
        row = {"rule": "dqn", **dict(list(columns.items())[:column_count])}
        tables.save_table([row] * 100, tmp_path / f"long_{column_count}")
    paths = [*report_directory.glob("*.tex"), *tmp_path.glob("*.tex")]
    body = "\n".join(path.read_text(encoding="ascii") for path in paths)
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}"
    (tmp_path / "article.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "article.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert "Overfull" not in process.stdout


def test_latex_has_display_names_and_omits_status_counts(report_directory):
    source = (report_directory / "large_scores.tex").read_text()
    assert r"Retrace($\lambda$)" in source
    assert r"\textbf{\boldmath $-$1000}" in source
    assert "finished" not in source


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_fits_phone_and_laptop_viewports(report_directory, tmp_path):
    """Each iframe is a viewport. Only tables and plots may scroll horizontally, on the phone."""
    page = html.escape((report_directory / "index.html").read_text(encoding="utf-8"))
    frames = "".join(f'<iframe width={width} srcdoc="{page}"></iframe>' for width in (375, 1200))
    script = """onload = () => document.body.textContent = "RESULT" + JSON.stringify(
        [...document.querySelectorAll("iframe")].map(({contentDocument: page}) =>
            [[page.documentElement], page.querySelectorAll(".scrollable")].map(nodes =>
                [...nodes].filter(node => node.scrollWidth > node.clientWidth).length)))"""
    path = tmp_path / "viewports.html"
    path.write_text(f"<meta charset=utf-8>{frames}<script>{script}</script>", encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    stdout = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    phone_overflows, laptop_overflows = json.loads(re.search(r"RESULT(\[\[.*\]\])", stdout)[1])
    assert (phone_overflows[0], laptop_overflows) == (0, [0, 0])


def test_damaged_runs_are_reported_and_excluded(tmp_path, capfd):
    write_sweep(tmp_path, {"small": 1}, {"dqn": 0}, {"": [0, 1, 2, 3]})
    file_names = ["episodes.csv", "episodes.csv", "summary.json"]
    damaged_paths = [tmp_path / f"small/0/seed_{n}" / name for n, name in enumerate(file_names)]
    damaged_paths[0].unlink()
    damaged_paths[1].write_text("")
    damaged_paths[2].write_text('{"env')
    flags = (f"--root_dir={tmp_path}", "--name=dqn=Plain DQN")
    stdout = run_cli_in_process(capfd, "report", *flags).stdout
    assert all(f"{path} is damaged" in stdout for path in damaged_paths)
    assert "1 finished, 0 failed, 3 damaged" in stdout
    assert pd.read_csv(tmp_path / "report/small_scores.csv")["greedy mean"].tolist() == [13]
    assert "Plain DQN (1 of 4" in (tmp_path / "report/small_scores.tex").read_text()
    assert np.isfinite(pd.read_csv(tmp_path / "report/aggregate.csv")["IQM"]).all()


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--scale=small=3,1", "TASK=LOW,HIGH"),
        ("--goal=5", "TASK=RETURN"),
        ("--goal=smal=5", "'small'"),
        ("--name=retrase=R", "'retrace'"),
    ],
)
def test_invalid_flag_is_a_usage_error(flag, expected_message, report_directory, capfd):
    flags = (f"--root_dir={report_directory.parent}", flag)
    assert expected_message in run_cli_in_process(capfd, "report", *flags, status=2).stderr
