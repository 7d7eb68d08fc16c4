"""Later runs in a process reuse graphs, without any effect on their results."""

import numpy as np
import pytest

import rdqn_tf
from rdqn_tf.config import gin_files
from rdqn_tf.config.run_config import open_config
from rdqn_tf.training.graphs import DEFAULT_GRAPH_CACHE
from tests.cue_envs import QUICK_RUN, BinaryCueEnv
from tests.support import assert_same_run

CUES = np.float32([[0], [1]])


def test_a_run_on_cached_graphs_equals_one_on_new_graphs(tmp_path, monkeypatch):
    monkeypatch.setattr(DEFAULT_GRAPH_CACHE, "_entries", {})
    first = rdqn_tf.learn(BinaryCueEnv, root_dir=tmp_path / "first", seed=1, **QUICK_RUN)
    q_values, miss_count = first.policy.q_values(CUES), DEFAULT_GRAPH_CACHE.miss_count

    wrapper = "Task.wrappers = [@gymnasium.wrappers.FlattenObservation]"
    other_settings = QUICK_RUN | {"steps": 900, "seed": 2, "gin_params": wrapper}
    other = rdqn_tf.learn(lambda: BinaryCueEnv(reward_scale=40.0), **other_settings)
    rdqn_tf.learn(BinaryCueEnv, root_dir=tmp_path / "second", seed=1, **QUICK_RUN)

    assert DEFAULT_GRAPH_CACHE.miss_count == miss_count
    assert other.summary["eval_return"] == 8 * 40
    assert_same_run(tmp_path / "first", tmp_path / "second")
    assert (tmp_path / "first/config.gin").read_text() == (
        tmp_path / "second/config.gin"
    ).read_text()
    np.testing.assert_array_equal(first.policy.q_values(CUES), q_values)
    np.testing.assert_array_equal(rdqn_tf.load(tmp_path / "second").policy.q_values(CUES), q_values)


def test_a_run_inside_a_callback_does_not_share_the_outer_runs_variables(tmp_path):
    inner_runs = []

    def train_once(event):
        if not inner_runs:
            inner_runs.append(rdqn_tf.learn(BinaryCueEnv, seed=5, **QUICK_RUN))

    rdqn_tf.learn(BinaryCueEnv, root_dir=tmp_path / "alone", callbacks=lambda _: None, **QUICK_RUN)
    rdqn_tf.learn(BinaryCueEnv, root_dir=tmp_path / "outer", callbacks=train_once, **QUICK_RUN)
    assert_same_run(tmp_path / "alone", tmp_path / "outer")


def inspect_config(*bindings):
    with open_config(gin_files.read_config([], ["Task.env = 'CartPole-v1'", *bindings])) as config:
        return config.get_graph_settings(), config.has_user_code_in_graphs()


@pytest.mark.parametrize(
    ("binding", "affects_graphs"),
    [
        ("Run.steps = 5000", False),
        ("Run.eval_episodes = 3", False),
        ("Task.time_limit = 9", False),
        ("Run.batch_size = 32", True),
        ("Run.deterministic = True", True),
        ("RDQNAgent.gamma = 0.5", True),
        ("RDQNAgent.rule = @peng()", True),
        ("q_network.hidden = [8]", True),
        ("learning_rate/linear.start = 0.1", True),
        ("Replay.priority_exponent = 0.5", True),
    ],
)
def test_the_cache_key_holds_the_settings_that_graphs_depend_on(binding, affects_graphs):
    settings, has_user_code = inspect_config(binding)
    assert (settings != inspect_config()[0]) == affects_graphs
    assert not has_user_code


def compute_absolute_loss(targets, predictions):
    return abs(targets - predictions)


def test_a_users_function_in_a_graph_is_detected_but_not_one_in_the_environment():
    assert inspect_config(f"RDQNAgent.td_errors_loss_fn = @{__name__}.compute_absolute_loss")[1]
    assert not inspect_config("Task.wrappers = [@gymnasium.wrappers.FlattenObservation]")[1]
