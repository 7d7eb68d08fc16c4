"""The two stacks, Python 3.11 with Reverb and Python 3.14, and runs moved between them."""

import os
import subprocess

import numpy as np
import pytest

import rdqn_tf
from rdqn_tf.training import replay_factory
from tests import support

OTHER_PYTHON = os.getenv("RDQN_TF_OTHER_PYTHON")
OBSERVATIONS = [[0.1, -0.2, 0.03, 0.4]]
SETTINGS = {"deterministic": True, "verbose": False, "gin_params": support.TINY}

TRAINING_PROGRAM = f"""
import sys, gymnasium, numpy, rdqn_tf
for name, env, gin_files in (
    ("registered", "CartPole-v1", []),
    ("factory", lambda: gymnasium.make("CartPole-v1"), []),
    ("recurrent", "CartPole-v1", ["gin/recurrent.gin", "gin/quantiles.gin"]),
):
    root = f"{{sys.argv[1]}}/{{name}}"
    run = rdqn_tf.learn(env, steps=1000, root_dir=root, gin_files=gin_files, **{SETTINGS})
    numpy.save(f"{{root}}.npy", run.policy.q_values({OBSERVATIONS}))
"""


def run_on_other_stack(command, **extra_variables):
    """Runs `command` without this process's TensorFlow, XLA and pytest environment variables."""
    prefixes = ("TF_", "XLA_", "PYTEST_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    output = subprocess.run(
        command, env=variables | extra_variables, cwd=support.ROOT, capture_output=True, text=True
    )
    assert output.returncode == 0, output.stdout + output.stderr
    return output


@pytest.mark.slow
@pytest.mark.skipif(
    support.IS_REVERBS_PYTHON or not support.IS_REVERBS_PLATFORM,
    reason="the Reverb tests run in this process, or Reverb has no wheel for this platform",
)
def test_the_reverb_tests_pass_on_python_3_11():
    tools, venv = support.ROOT / "tools", support.ROOT / ".venvs/3.11"
    interpreter = subprocess.check_output([tools / "find_python", "3.11"], text=True).strip()
    # This `-m` replaces the default `-m "not slow"`, so it selects the slow Reverb tests too.
    command = [tools / "python", "-m", "pytest", "-m", "reverb", "-n", "0"]
    output = run_on_other_stack(command, PYTHON=interpreter, RDQN_TF_VENV=venv)
    assert "skipped" not in output.stdout


@pytest.mark.slow
@pytest.mark.skipif(not OTHER_PYTHON, reason="RDQN_TF_OTHER_PYTHON is not set")
def test_runs_from_the_other_stack_load_and_resume(tmp_path):
    assert run_on_other_stack([OTHER_PYTHON, "-c", TRAINING_PROGRAM, tmp_path]).stderr == ""
    runs = {name: rdqn_tf.load(tmp_path / name) for name in ("registered", "factory", "recurrent")}
    for name, run in runs.items():
        q_values, expected = run.policy.q_values(OBSERVATIONS), np.load(tmp_path / f"{name}.npy")
        np.testing.assert_allclose(q_values, expected, rtol=1e-4, atol=1e-6)
    with pytest.raises(rdqn_tf.UsageError, match="its code is for Python"):
        runs["factory"].policy.evaluate(episodes=1)
    assert len(runs["factory"].policy.evaluate("CartPole-v1", episodes=2)) == 2

    stored = runs["registered"]
    resumed = rdqn_tf.learn("CartPole-v1", steps=2000, root_dir=tmp_path / "registered", **SETTINGS)
    assert resumed.summary["updates"] == stored.summary["updates"] + 1000
    np.testing.assert_array_equal(resumed.episodes[: len(stored.episodes)], stored.episodes)


@pytest.mark.slow
def test_without_reverb_a_reverb_run_is_usable_but_cannot_resume(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(replay_factory, "has_reverb", lambda: False)
    root = support.copy_stored_run(1, "reverb", tmp_path)
    expected_hashes, root_flag = support.hash_directory(root), f"--root_dir={root}"
    flags = (root_flag, f"--gin_file={support.DATA / 'format_1/reverb.gin'}", "--steps=5000")
    stderr = support.run_cli_in_process(capfd, "train", *flags, status=2).stderr
    assert "replay buffer is in Reverb" in stderr
    assert support.hash_directory(root) == expected_hashes

    (root / "summary.json").unlink()
    assert "checkpoint at step" in support.run_cli_in_process(capfd, "evaluate", root_flag).stdout
    assert "Wrote" in support.run_cli_in_process(capfd, "export", root_flag).stdout
    assert rdqn_tf.learn("CartPole-v1", init_from=root, steps=400, verbose=False).is_finished
