"""How `learn` interacts with its host process: global state, threads, forks and subprocesses."""

import concurrent.futures
import functools
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import types

import gin
import gymnasium
import numpy as np
import proclimits
import pytest
import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

import rdqn_tf
from rdqn_tf.experiments.pool import WorkerPool
from rdqn_tf.tf_compat import import_order
from rdqn_tf.utils import system
from tests.api.simulator_env import SimulatorCueEnv
from tests.cue_envs import QUICK_RUN, BinaryCueEnv

SHORT_RUN = {**QUICK_RUN, "steps": 400}


def test_learn_restores_the_global_state_of_the_process(tmp_path, monkeypatch):
    def get_global_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        logging_state = (sys.stderr, os.fstat(2).st_ino, logging.getLogger().level)
        random_state = (random.getstate(), np.random.get_state()[1].tolist())
        return gin.config_str(), handlers, logging_state, random_state, os.getcwd()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gin.parse_config("RDQNAgent.horizon = 999")
    expected = get_global_state()
    run = rdqn_tf.learn(BinaryCueEnv, **SHORT_RUN)
    run.policy.evaluate(episodes=1)
    with pytest.raises(rdqn_tf.UsageError, match="Did you mean 'gamma'"):
        rdqn_tf.learn(BinaryCueEnv, gama=0.5)
    assert get_global_state() == expected
    assert list(tmp_path.iterdir()) == []


def test_another_thread_can_evaluate_while_a_run_trains(cue_run):
    returns = []
    with concurrent.futures.ThreadPoolExecutor() as executor:

        def wait_for_evaluation(_):
            returns.append(executor.submit(cue_run.policy.evaluate, episodes=2).result(timeout=60))
            return True

        rdqn_tf.learn(BinaryCueEnv, callbacks=wait_for_evaluation, **SHORT_RUN)
    assert returns[0].shape == (2,)


def test_learn_raises_in_a_forked_child():
    tf.ones(1)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(rdqn_tf.UsageError, match=r"forked .*\n.*'spawn'"),
    ):
        pool.apply_async(rdqn_tf.learn, ["CartPole-v1"]).get(timeout=60)


@pytest.mark.slow
def test_a_deterministic_convolution_raises_if_onednn_was_selected_too_late(monkeypatch):
    monkeypatch.setattr(import_order, "_is_onednn_selected_late", True)
    monkeypatch.setattr(_pywrap_util_port, "IsMklEnabled", lambda: False)
    space = gymnasium.spaces.Box(0, 1, (5, 5, 1))
    with pytest.raises(rdqn_tf.UsageError, match="Import rdqn_tf first"):
        rdqn_tf.learn(lambda: BinaryCueEnv(space, lambda cue: np.full((5, 5, 1), cue)), **SHORT_RUN)


@pytest.mark.slow
def test_env_workers_can_start_and_terminate_subprocesses(tmp_path):
    log_path = tmp_path / "exit_codes"
    bindings = ["Task.workers = True", "Run.evaluations = 2"]
    bindings += ["Run.eval_episodes = 2", "Run.final_episodes = 2"]
    make_env = functools.partial(SimulatorCueEnv, log_path)
    run = rdqn_tf.learn(make_env, num_envs=2, gin_params=bindings, **SHORT_RUN)
    # One probe, two training workers, one evaluation worker, and two that Gymnasium opens to read
    # the spaces.
    assert log_path.read_text().split() == [str(-signal.SIGTERM)] * 6
    assert run.summary["eval_episodes"] == 2


def test_container_and_slurm_limits_bound_the_worker_count(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 3.5)
    assert system.get_core_count() == 4
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert system.get_core_count() == 2
    budget = types.SimpleNamespace(available=10**9)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
    with WorkerPool() as pool:
        assert (system.get_free_memory(), pool.worker_count) == (10**9, 1)


def test_a_character_that_stdout_cannot_encode_is_escaped(tmp_path, monkeypatch):
    with open(tmp_path / "output", "w", encoding="cp1252") as stream:
        monkeypatch.setattr(sys, "stdout", stream)
        bindings = ["Run.eval_epsilon = 0.1"]
        rdqn_tf.learn(BinaryCueEnv, gin_params=bindings, **SHORT_RUN | {"verbose": True})
    assert r"episodes at \u03b5 = 0.1" in (tmp_path / "output").read_text("cp1252")
