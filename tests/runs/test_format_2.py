"""Run directories written by the release with format 2.

`expected.json` holds that release's outputs for each run: Q-values, and the results of a resume.
"""

import json
import runpy

import numpy as np
import pandas as pd
import pytest

import rdqn_tf
from tests import support

DATA = support.DATA / "format_2"
EXPECTED = json.loads((DATA / "expected.json").read_text())
ENV_IDS = {"cartpole": "CartPole-v1", "taxi": "Taxi-v4", "copy": "rdqn_tf/Copy-v0"}
GIN_FILE_FLAG = f"--gin_file={DATA / 'small.gin'}"
HAS_STORED_PYTHON = not support.IS_REVERBS_PYTHON  # Pickled code loads on one Python version only.
needs_stored_python = pytest.mark.skipif(not HAS_STORED_PYTHON, reason="written by Python 3.14")


def resume_run(name, root):
    if name not in ENV_IDS:
        return runpy.run_path(str(DATA / "script.py"))["train"](name, root, 1200)
    settings = {"gin_files": DATA / "small.gin", "num_envs": 4 if name == "cartpole" else None}
    return rdqn_tf.learn(ENV_IDS[name], root_dir=root, steps=1200, verbose=False, **settings)


@pytest.mark.parametrize(
    "name",
    [
        "cartpole",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("taxi", "copy", "recurrent")),
        pytest.param("objects", marks=[needs_stored_python, pytest.mark.slow]),
        pytest.param("masks", marks=[needs_stored_python, pytest.mark.slow]),
    ],
)
def test_a_run_loads_evaluates_and_resumes(name, tmp_path):
    root, expected = support.copy_stored_run(2, name, tmp_path), EXPECTED[name]
    stored = rdqn_tf.load(root)
    q_values = stored.policy.q_values(expected["observation"])[0]
    np.testing.assert_allclose(q_values, expected["q_values"], atol=1e-4)
    assert stored.best_policy.evaluate(episodes=2).shape == (2,)

    resumed, episode_count = resume_run(name, root), len(stored.episodes)
    assert resumed.summary["updates"] == expected["updates"]
    np.testing.assert_array_equal(resumed.episodes[:episode_count], stored.episodes)
    if HAS_STORED_PYTHON:  # The episodes in progress continue from the stored environment state.
        next_episodes = resumed.episodes[episode_count : episode_count + 2]
        np.testing.assert_array_equal(next_episodes, expected["next_episodes"][:2])


@needs_stored_python
def test_pickled_objects_resume_without_their_script(tmp_path):
    root = support.copy_stored_run(2, "objects", tmp_path)
    run = rdqn_tf.learn(gin_files=root / "config.gin", root_dir=root, steps=1200, verbose=False)
    assert (run.summary["rule"], run.summary["updates"]) == ("half", 1080)


@pytest.mark.slow
@needs_stored_python
def test_a_changed_environment_is_rejected_although_no_fingerprint_was_stored(tmp_path):
    source = (DATA / "script.py").read_text().replace("self.time == 7", "self.time == 8")
    (tmp_path / "edited.py").write_text(source)
    train = runpy.run_path(str(tmp_path / "edited.py"))["train"]
    with pytest.raises(rdqn_tf.UsageError, match=r"CueEnv\.step has changed"):
        train("objects", support.copy_stored_run(2, "objects", tmp_path), 1200)


def test_a_reverb_run_loads_on_either_stack(tmp_path):
    policy, expected = (
        rdqn_tf.load(support.copy_stored_run(2, "reverb", tmp_path)).policy,
        EXPECTED["reverb"],
    )
    q_values = policy.q_values(expected["observation"])[0]
    np.testing.assert_allclose(q_values, expected["q_values"], atol=1e-4)
    assert policy.evaluate(episodes=2).min() > 0


@support.needs_reverb
def test_a_reverb_run_resumes(tmp_path, capfd):
    root = support.copy_stored_run(2, "reverb", tmp_path)
    flags = ("--env=CartPole-v1", "--steps=1200", f"--root_dir={root}")
    support.run_cli_in_process(capfd, "train", GIN_FILE_FLAG, *flags)
    summary = support.read_summary(root)
    assert (summary["replay"], summary["updates"]) == ("Reverb", 1080)


@pytest.mark.slow
def test_a_sweep_adds_seeds_with_its_original_defaults(tmp_path):
    root = support.copy_stored_run(2, "sweep", tmp_path)
    flags = ("--tasks=Taxi-v4", "--rules=retrace", "--seeds=2", "--workers=1")
    support.run_cli("sweep", GIN_FILE_FLAG, *flags, f"--root_dir={root}")
    assert pd.read_csv(root / "report/runs.csv")["status"].tolist() == ["finished"] * 2
    assert "Task.action_mask = False" in (root / "Taxi-v4/retrace/seed_1/config.gin").read_text()


@pytest.mark.slow
@support.require_module("optuna", "the tune extra")
def test_a_search_adds_trials(tmp_path):
    root = support.copy_stored_run(2, "search", tmp_path)
    flags = ("--env=CartPole-v1", "--trials=2", "--seeds=1", "--search=RDQNAgent.horizon=[2,4]")
    stdout = support.run_cli(
        "tune", GIN_FILE_FLAG, *flags, "--workers=1", f"--root_dir={root}"
    ).stdout
    assert "Trial 2/2" in stdout
    assert "Trial 1/2" not in stdout
