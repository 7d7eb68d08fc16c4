"""The built package, and the errors for a missing dependency or an unsupported Python."""

import os
import shutil
import subprocess
import sys

import pytest

from rdqn_tf.utils.errors import UsageError
from tests import support

TRAIN_WITHOUT_TF_AGENTS = """
import runpy, sys
sys.modules["tf_agents"] = None
runpy.run_module("rdqn_tf.train", run_name="__main__")
"""


def list_ignored_names(directory, names):
    """Returns the names that `copytree` omits. rdqn_tf/runs is source, unlike the root's runs/."""
    patterns = [".*", "__pycache__", "*.egg-info"]
    if os.path.samefile(directory, support.ROOT):
        patterns += ["runs", "build", "site"]
    return shutil.ignore_patterns(*patterns)(directory, names)


@pytest.mark.slow
def test_the_wheel_contains_the_gin_files_and_the_report_template(tmp_path):
    source, site_packages = tmp_path / "source", tmp_path / "site_packages"
    shutil.copytree(support.ROOT, source, ignore=list_ignored_names)
    options = ["-q", "--no-deps", "--no-build-isolation", "--no-index", f"--target={site_packages}"]
    command = [sys.executable, "-m", "pip", "install", *options, source]
    subprocess.run(command, check=True, capture_output=True)
    shutil.rmtree(source)
    for name in ("reporting/report.html", "runs/format_1.gin", "runs/format_2.gin"):
        assert (site_packages / "rdqn_tf" / name).is_file()

    # The edit shows that the command reads the installed file, and not the repository's.
    (site_packages / "rdqn_tf/gin/rules/dqn.gin").write_text("RDQNAgent.rule = @peng()")
    flags = ("--gin_file=gin/cartpole_retrace.gin", "--gin_file=gin/rules/dqn.gin", "--steps=500")
    output = support.run_cli("train", *flags, cwd=tmp_path, env={"PYTHONPATH": site_packages})
    assert output.stdout.startswith("Training peng")


def test_a_missing_extra_reports_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install .*"\.\[atari\]"'):
        support.train(tmp_path, files=["gin/tasks/atari.gin"])


def test_missing_tf_agents_reports_the_install_command_in_one_line():
    variables = {name: value for name, value in os.environ.items() if name != "TF_USE_LEGACY_KERAS"}
    command = [sys.executable, "-c", TRAIN_WITHOUT_TF_AGENTS, "--env=CartPole-v1"]
    output = subprocess.run(
        command, env=variables, cwd=support.ROOT, capture_output=True, text=True
    )
    (line,) = output.stderr.splitlines()
    assert line.endswith("pip install --no-deps tf-agents==0.19.0")


@pytest.mark.skipif(os.name != "posix", reason="tools/python is a shell script")
def test_the_launcher_names_the_supported_python_versions(tmp_path):
    shutil.copytree(support.ROOT / "tools", tmp_path / "tools")
    for name in ("setup.cfg", "constraints.txt"):
        shutil.copy(support.ROOT / name, tmp_path)
    variables = {**os.environ, "PYTHON": "false"}
    command = [tmp_path / "tools/python"]
    output = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert output.returncode == 1
    assert "must be Python 3.14, or 3.11" in output.stderr


def test_find_python_names_the_installers_if_it_finds_no_interpreter(tmp_path):
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    command = [shutil.which("bash"), support.ROOT / "tools/find_python", "3.99"]
    output = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (output.returncode, output.stdout) == (1, "")
    assert "install uv or conda" in output.stderr
