"""`learn` and `load`, as a script calls them."""

import re

import gin
import numpy as np
import pytest

import rdqn_tf
from rdqn_tf import rules
from rdqn_tf.agents import heads, optimizers
from tests import support
from tests.cue_envs import CUE_ENV_ID, CUE_OBSERVATIONS, MAX_RETURN, QUICK_RUN, BinaryCueEnv


def make_double_reward_env():
    return BinaryCueEnv(reward_scale=2.0)


def test_the_policy_accepts_one_observation_or_a_batch(cue_run):
    policy = cue_run.policy
    assert [policy(observation) for observation in CUE_OBSERVATIONS] == [0, 1]
    assert policy.action(CUE_OBSERVATIONS).tolist() == [0, 1]
    assert policy.q_values(CUE_OBSERVATIONS).argmax(1).tolist() == [0, 1]
    with pytest.raises(rdqn_tf.UsageError, match=r"must be \(batch, 1\), not \(1,\)"):
        policy.action(CUE_OBSERVATIONS[0])


def test_the_policy_evaluates_on_any_env_and_at_any_epsilon(cue_run):
    policy = cue_run.policy
    assert policy.evaluate(episodes=5).tolist() == [MAX_RETURN] * 5
    assert policy.evaluate(make_double_reward_env, episodes=2).tolist() == [2 * MAX_RETURN] * 2
    assert policy.evaluate(episodes=300, epsilon=0.5).mean() == pytest.approx(6, abs=0.3)


def test_a_saved_run_is_an_ordinary_run_directory(cue_run, tmp_path, capfd):
    root = tmp_path / "essai [1] é"
    cue_run.save(root)
    loaded = rdqn_tf.load(root)
    np.testing.assert_allclose(
        loaded.policy.q_values(CUE_OBSERVATIONS), cue_run.policy.q_values(CUE_OBSERVATIONS), 1e-6
    )
    assert loaded.summary == cue_run.summary
    assert loaded.episodes.equals(cue_run.episodes)
    assert set(loaded.metrics) == {"step", "name", "value"}
    with pytest.raises(rdqn_tf.UsageError, match="is not empty"):
        cue_run.save(root)

    def run_evaluate(*flags):
        return support.run_cli_in_process(capfd, "evaluate", f"--root_dir={root}", *flags).stdout

    pattern = r"return 8 \(95% interval 7\.\d+ to 8\) over 50 greedy episodes"
    assert re.search(pattern, run_evaluate())
    assert "mean return 24 " in run_evaluate("--gin_param=Task.kwargs={'reward_scale': 3}")
    assert "mean return 8 " not in run_evaluate("--env=tests.cue_envs:NoisyCue-v0")
    assert "50 episodes at ε = 1" in run_evaluate("--epsilon=1")


@pytest.mark.slow
def test_learn_and_the_train_command_produce_identical_runs(tmp_path, capfd):
    api_root, cli_root = tmp_path / "api", tmp_path / "cli"
    run = rdqn_tf.learn(CUE_ENV_ID, rule=rules.peng(), lambda_=0.8, horizon=4, seed=3, **QUICK_RUN)
    run.save(api_root)
    assert "RDQNAgent.lambda_ = 0.8" in (api_root / "config.gin").read_text()

    flags = [f"--env={CUE_ENV_ID}", "--gin_file=gin/rules/peng.gin", "--steps=1500", "--seed=3"]
    flags += support.make_binding_flags(
        "RDQNAgent.lambda_=0.8", "RDQNAgent.horizon=4", "RDQNAgent.gamma=0.5"
    )
    support.run_cli_in_process(capfd, "train", *flags, "--deterministic", f"--root_dir={cli_root}")
    support.assert_same_run(api_root, cli_root)


def test_init_from_starts_from_the_stored_weights(cue_run, tmp_path):
    cue_run.save(tmp_path)
    events = []
    callbacks = [events.append, lambda _: True]  # The run ends at its first event, in the warm-up.
    run = rdqn_tf.learn(
        make_double_reward_env, init_from=tmp_path, callbacks=callbacks, **QUICK_RUN
    )
    expected = cue_run.policy.q_values(CUE_OBSERVATIONS)
    np.testing.assert_allclose(events[0].policy.q_values(CUE_OBSERVATIONS), expected, rtol=1e-5)
    assert run.summary["eval_return"] == 2 * MAX_RETURN


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action_count", "bindings", "pattern"),
    [
        pytest.param(3, [], r"Discrete\(2\) -> Discrete\(3\)", id="action_space"),
        pytest.param(2, ["q_network.activation = 'tanh'"], "another network", id="network"),
    ],
)
def test_init_from_rejects_an_incompatible_run(action_count, bindings, pattern, cue_run, tmp_path):
    cue_run.save(tmp_path)
    with pytest.raises(rdqn_tf.UsageError, match=pattern):
        rdqn_tf.learn(
            lambda: BinaryCueEnv(actions=action_count), init_from=tmp_path, gin_params=bindings
        )


class AveragingHead(heads.ScalarHead):
    """Has two outputs for each action, whose mean is the Q-value."""

    def num_outputs(self, num_actions):
        return 2 * num_actions

    def q_values(self, outputs):
        return (outputs[..., ::2] + outputs[..., 1::2]) / 2

    def loss(self, targets, outputs, actions):
        return super().loss(targets, self.q_values(outputs), actions)


@gin.configurable
def averaging_head():
    return AveragingHead(optimizers.squared_loss)


@pytest.mark.slow
def test_a_custom_head_maps_network_outputs_to_q_values():
    bindings = ["RDQNAgent.head = @averaging_head()"]
    run = rdqn_tf.learn(BinaryCueEnv, gin_params=bindings, **QUICK_RUN)
    assert run.policy.q_values(CUE_OBSERVATIONS).shape == (2, 2)
    assert run.summary["eval_return"] == MAX_RETURN


def test_a_truncated_parameter_name_gets_the_full_name_as_a_suggestion():
    with pytest.raises(rdqn_tf.UsageError, match=r"'epsilon_greedy'\?\n.*\(the arguments\)"):
        rdqn_tf.learn(BinaryCueEnv, gin_params=["RDQNAgent.epsilon = 0.1"])


def test_the_env_keyword_raises_instead_of_replacing_the_first_argument():
    with pytest.raises(rdqn_tf.UsageError, match="The environment is the first argument"):
        rdqn_tf.learn(BinaryCueEnv, env="CartPole-v1")
