"""Callbacks, early stopping and interrupts of `learn`."""

import signal

import numpy as np

import rdqn_tf
from tests.cue_envs import CUE_OBSERVATIONS, MAX_RETURN, QUICK_RUN, BinaryCueEnv


def test_a_callback_receives_the_metrics_and_can_finish_the_run(tmp_path):
    events = []
    arguments = {**QUICK_RUN, "steps": 3000, "root_dir": tmp_path}
    callbacks = [events.append, lambda event: event.step > 1500]
    run = rdqn_tf.learn(BinaryCueEnv, callbacks=callbacks, **arguments)

    received = [(event.step, *metric) for event in events for metric in event.metrics.items()]
    logged = list(run.metrics.itertuples(index=False))
    assert [row[:2] for row in received] == [row[:2] for row in logged]
    np.testing.assert_allclose([row[2] for row in received], run.metrics["value"], rtol=1e-5)
    assert run.is_finished
    assert 1500 < run.summary["env_steps"] < 1700

    first_q_values, last_q_values = (events[i].policy.q_values(CUE_OBSERVATIONS) for i in (0, -1))
    np.testing.assert_array_equal(last_q_values, run.policy.q_values(CUE_OBSERVATIONS))
    assert not np.allclose(first_q_values, last_q_values)
    assert rdqn_tf.learn(BinaryCueEnv, **arguments).summary == run.summary


def test_a_gin_binding_adds_a_callback():
    binding = "Run.callbacks = [@tests.cue_envs.stop_at_first_evaluation]"
    run = rdqn_tf.learn(BinaryCueEnv, gin_params=[binding], **QUICK_RUN | {"steps": 10_000})
    assert 1000 <= run.summary["env_steps"] < 1200


def test_stop_at_return_ends_the_run_at_the_first_evaluation_that_reaches_it():
    run = rdqn_tf.learn(BinaryCueEnv, stop_at_return=MAX_RETURN, **QUICK_RUN | {"steps": 10_000})
    eval_returns = run.metrics.query("name == 'return/eval'")["value"].tolist()
    assert eval_returns.index(MAX_RETURN) == len(eval_returns) - 1 < 5


def test_an_interrupted_run_has_a_usable_policy_and_resumes(tmp_path):
    def interrupt_after_step_1500(event):
        if event.step > 1500:
            signal.raise_signal(signal.SIGINT)

    arguments = {**QUICK_RUN, "steps": 3000}
    run = rdqn_tf.learn(BinaryCueEnv, callbacks=interrupt_after_step_1500, **arguments)
    assert not run.is_finished
    assert run.policy.action(CUE_OBSERVATIONS).tolist() == [0, 1]
    run.save(tmp_path)
    assert rdqn_tf.load(tmp_path).policy.evaluate(episodes=1) == MAX_RETURN
    assert rdqn_tf.learn(BinaryCueEnv, root_dir=tmp_path, **arguments).is_finished
