"""A deterministic run is bit-identical when it is repeated, or interrupted and resumed."""

import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import rdqn_tf
from rdqn_tf.utils.signals import StopRequested, StopSignal
from tests.cue_envs import CUE_OBSERVATIONS, QUICK_RUN, BinaryCueEnv
from tests.support import TINY, assert_same_run, train

CARTPOLE = "Task.env = 'CartPole-v1'"
SHORT_RUN = {**QUICK_RUN, "steps": 600}


class DelayedStop(StopSignal):
    """Receives SIGINT once the run has polled it `poll_count` times."""

    def __init__(self, poll_count):
        super().__init__()
        self._remaining_polls = poll_count

    def is_set(self):
        self._remaining_polls -= 1
        if self._remaining_polls < 0:
            self.signal_number = signal.SIGINT
        return super().is_set()


@pytest.mark.parametrize(
    "bindings",
    [
        pytest.param([CARTPOLE], id="defaults"),
        pytest.param(
            [CARTPOLE, "Replay.priority_exponent = 0.6"], id="prioritized", marks=pytest.mark.slow
        ),
        pytest.param(
            ["Task.env = 'FrozenLake-v1'", "Run.overlap = False"],
            id="no_overlap",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            ["Task.env = 'rdqn_tf/Copy-v0'", "Task.frame_stack = 2"],
            id="frame_stack",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            ["Task.env = 'rdqn_tf/PixelcopterState-v0'", "Task.wrappers = [@NormalizeReward]"],
            id="stateful_wrapper",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_stopping_and_resuming_does_not_change_the_result(bindings, tmp_path, monkeypatch):
    train(tmp_path / "uninterrupted", *TINY, *bindings, steps=1500)
    for poll_count in (20, 61, 97):
        with monkeypatch.context() as patch, pytest.raises(StopRequested):
            patch.setattr("rdqn_tf.training.session.StopSignal", partial(DelayedStop, poll_count))
            train(tmp_path / "interrupted", *TINY, *bindings, steps=1500)
    train(tmp_path / "interrupted", *TINY, *bindings, steps=1500)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "interrupted")


def test_env_workers_produce_the_same_run_as_one_process(tmp_path, capfd):
    bindings = [CARTPOLE, *TINY, "Task.wrappers = [@gymnasium.wrappers.TimeLimit]"]
    bindings.append("gymnasium.wrappers.TimeLimit.max_episode_steps = 15")
    settings = {"steps": 600, "num_envs": 2, "evaluations": 0}
    train(tmp_path / "in_process", *bindings, "Task.workers = False", **settings)
    train(tmp_path / "workers", *bindings, "Task.workers = True", **settings)
    assert capfd.readouterr().err == ""
    assert_same_run(tmp_path / "in_process", tmp_path / "workers")
    assert pd.read_csv(tmp_path / "workers/episodes.csv")["length"].max() == 15


@pytest.mark.slow
def test_the_stored_config_reproduces_the_run(tmp_path):
    files = ["gin/rules/qm_peng_eta.gin"]
    directory, _ = train(tmp_path / "original", CARTPOLE, *TINY, files=files, steps=1000, seed=4)
    train(tmp_path / "repeated", files=[directory.config])
    assert_same_run(tmp_path / "original", tmp_path / "repeated")


@pytest.mark.slow
def test_a_run_whose_step_count_is_a_macro_can_be_extended(tmp_path):
    gin_file = tmp_path / "macro.gin"
    gin_file.write_text(f"STEPS = 400\nRun.steps = %STEPS\n{CARTPOLE}")
    train(tmp_path / "run", *TINY, files=[gin_file])
    assert train(tmp_path / "run", *TINY, files=[gin_file], steps=600).summary["env_steps"] >= 600


def make_network_factory(make_hidden_layer):
    def build_network(space, action_count):
        dense = tf.keras.layers.Dense
        layers = [dense(8), make_hidden_layer(), dense(action_count)]
        return tf.keras.Sequential([tf.keras.Input(space.shape), *layers])

    return build_network


class UnseededNoiseLayer(tf.keras.layers.Layer):
    def call(self, inputs, training=False):
        return inputs + tf.random.normal(tf.shape(inputs)) if training else inputs


@pytest.mark.slow
def test_dropout_is_reproducible_across_a_resume(tmp_path):
    def interrupt_after_step_300(event):
        if event.step > 300 and "return/eval" in event.metrics:
            signal.raise_signal(signal.SIGINT)

    def learn(name, **options):
        return rdqn_tf.learn(
            "CartPole-v1", network=network, root_dir=tmp_path / name, **options, **SHORT_RUN
        )

    network = make_network_factory(lambda: tf.keras.layers.Dropout(0.3))
    learn("uninterrupted")
    assert not learn("interrupted", callbacks=interrupt_after_step_300).is_finished
    learn("interrupted")
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "interrupted")


@pytest.mark.slow
def test_a_layer_with_unseeded_random_ops_is_reproducible():
    network = make_network_factory(UnseededNoiseLayer)
    runs = (rdqn_tf.learn(BinaryCueEnv, network=network, **SHORT_RUN) for _ in range(2))
    np.testing.assert_array_equal(*(run.policy.q_values(CUE_OBSERVATIONS) for run in runs))
