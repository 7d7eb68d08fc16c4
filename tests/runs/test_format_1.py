"""Run directories written by the release with format 1. tests/cli/test_resume.py has two more."""

import json

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

import rdqn_tf
from tests import support

DATA = support.DATA / "format_1"
EXPERIMENT_FLAGS = (f"--gin_file={DATA / 'bulk.gin'}", "--workers=1")


def assert_uses_format_1_scaling(root):
    config = (root / "config.gin").read_text()
    assert "q_network.scaling = 'bounds'" in config
    assert "RDQNAgent.reward_scale_factor = 1.0" in config


@pytest.mark.slow
def test_an_unfinished_run_loads_and_resumes_with_its_original_defaults(tmp_path, monkeypatch):
    """A new run would have different image axes, scaling and round sizes."""
    monkeypatch.setattr("rdqn_tf.envs.vector._SEED_LIMIT", np.int64(2**32))  # As in that release.
    root = support.copy_stored_run(1, "board", tmp_path)
    stored = rdqn_tf.load(root)
    assert (stored.is_finished, stored.summary["env_steps"]) == (False, 152)
    assert len(stored.policy.evaluate(episodes=3)) == 3

    resumed = rdqn_tf.learn(gin_files=[DATA / "board.gin"], root_dir=root, verbose=False)
    assert_uses_format_1_scaling(root)
    # The expected values are those of that release, resumed from the same checkpoint.
    assert (resumed.summary["updates"], resumed.summary["eval_return"]) == (1136, 1)
    assert resumed.summary["train_return"] == pytest.approx(0.958, abs=0.02)
    np.testing.assert_array_equal(resumed.episodes[: len(stored.episodes)], stored.episodes)


@pytest.mark.slow
def test_init_from_loads_the_weights_of_a_finished_run(tmp_path):
    root, events = support.copy_stored_run(1, "memory", tmp_path), []
    rdqn_tf.learn("CartPole-v1", init_from=root, steps=400, callbacks=events.append, verbose=False)
    observations = np.float32([[0.1, -0.2, 0.03, 0.4]])
    expected = rdqn_tf.load(root).policy.q_values(observations)
    np.testing.assert_allclose(events[0].policy.q_values(observations), expected, rtol=1e-5)


@pytest.mark.slow
def test_a_changed_observation_space_is_rejected_although_no_space_was_stored(
    tmp_path, monkeypatch
):
    root = support.copy_stored_run(1, "memory", tmp_path)
    expected_hashes, initialize_env = support.hash_directory(root), CartPoleEnv.__init__

    def initialize_with_wider_bounds(env, **kwargs):
        initialize_env(env, **kwargs)
        env.observation_space = spaces.Box(-100, 100, (4,))

    monkeypatch.setattr(CartPoleEnv, "__init__", initialize_with_wider_bounds)
    with pytest.raises(rdqn_tf.UsageError, match="observation space has changed"):
        rdqn_tf.learn(gin_files=[DATA / "memory.gin"], root_dir=root, steps=900)
    assert support.hash_directory(root) == expected_hashes


@pytest.mark.slow
def test_a_sweep_adds_seeds_with_its_original_defaults(tmp_path):
    root = support.copy_stored_run(1, "sweep", tmp_path)
    (first_run,) = root.glob("*/retrace/seed_0")
    expected_summary = support.read_summary(first_run)
    flags = ("--rules=retrace", "--seeds=2", f"--root_dir={root}")
    support.run_cli("sweep", *EXPERIMENT_FLAGS, *flags)
    assert pd.read_csv(root / "report/runs.csv")["status"].tolist() == ["finished"] * 2
    assert support.read_summary(first_run) == expected_summary
    assert_uses_format_1_scaling(first_run.with_name("seed_1"))


@pytest.mark.slow
@support.require_module("optuna", "the tune extra")
def test_a_search_adds_trials_with_its_original_defaults(tmp_path):
    root = support.copy_stored_run(1, "search", tmp_path)
    flags = ("--trials=2", "--seeds=1", "--search=RDQNAgent.horizon=[2,4]", f"--root_dir={root}")
    stdout = support.run_cli("tune", *EXPERIMENT_FLAGS, *flags).stdout
    assert "Trial 2/2" in stdout
    assert "Trial 1/2" not in stdout
    assert_uses_format_1_scaling(root / "trial_1/seed_1000")
    assert json.loads((root / "search.json").read_text())["first_format"] == 1
