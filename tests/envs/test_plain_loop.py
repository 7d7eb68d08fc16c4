"""Reported returns and stored transitions equal those of a plain loop over one instance."""

import dataclasses
import functools
import types

import gymnasium
import numpy as np
import pytest
import tree
from hypothesis import given, settings

import rdqn_tf
from rdqn_tf.collection.collector import Collector
from rdqn_tf.collection.stepper import Stepper
from rdqn_tf.envs.interface import iterate_layers
from rdqn_tf.envs.run_envs import RunEnvs
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.task_vector import TaskVectorEnv
from rdqn_tf.evaluation import episode_runner
from rdqn_tf.evaluation.episode_runner import EpisodeRunner, StepCap, open_evaluation_envs
from rdqn_tf.evaluation.result import EvaluationResult
from rdqn_tf.replay.sequences import ArraySpec, SequenceSpec
from tests import support
from tests.cue_envs import MAX_RETURN, QUICK_RUN, BinaryCueEnv
from tests.envs import trait_envs
from tests.envs.trait_envs import CUE, RECORD, TIME, TRAITS, Traits, make_factory, run_plain_loop


def compute_q_values(*leaves):
    """A fixed policy. The last leaf holds the features, and any other is the mask."""
    *masks, features = leaves
    q_values = np.sin(np.arange(6) * (1 + features[:, [TIME]] + 3 * features[:, [CUE]]))
    return np.where(masks[0], q_values, -np.inf) if masks else q_values


def evaluate_task(task, q_function, episode_count, is_exact=True):
    """Returns the runner, after it has run the greedy policy of `q_function`."""
    make_q_values = functools.partial(Stepper, lambda *leaves: [q_function(*leaves)], ())
    with open_evaluation_envs(task, episode_count, 0) as envs:
        runner = EpisodeRunner(envs, make_q_values, EvaluationResult(task, 7), StepCap(), is_exact)
        runner.run_episodes(episode_count)
    return runner


@settings(max_examples=60)
@given(TRAITS)
def test_evaluation_equals_the_plain_loop(traits):
    with RunEnvs(Task(make_factory(traits)), None) as run_envs:  # As a run resolves its settings.
        task = dataclasses.replace(run_envs.task, env=make_factory(traits))
    env = make_factory(traits, has_scalers=False)()

    def choose_action(observation, _):
        features = observation["x"] if isinstance(observation, dict) else observation
        masks = [[np.arange(6) < (3 if features[CUE] else 6)]] * bool(traits.mask_source)
        codec = env.unwrapped.codec
        return codec.decode(codec.table[compute_q_values(*masks, features[None]).argmax()])

    expected = run_plain_loop(env, choose_action, range(7, 13))
    runner = evaluate_task(task, compute_q_values, 6)
    assert runner.result.returns.tolist() == expected
    is_stateless = traits.sharing == "none" and not traits.has_record_cursor
    assert (runner.envs.env_count > 1) == is_stateless


@given(TRAITS)
def test_training_sees_only_transitions_of_a_plain_loop(traits):
    def choose_uniformly(*leaves):
        is_valid = np.isfinite(compute_q_values(*leaves))
        return [is_valid / is_valid.sum(1, keepdims=True)]

    sequences, episodes = [], []
    sink = types.SimpleNamespace(
        add_sequences=sequences.append, add_episode=lambda _, episode: episodes.append(episode)
    )
    with RunEnvs(Task(make_factory(traits)), None) as run_envs:
        envs = run_envs.open_training_envs(run_envs.bindings.get("Run.num_envs", 3))
        leaves = tuple(ArraySpec(x.shape, x.dtype, False) for x in tree.flatten(envs.spec.nest))
        stepper, seeds = Stepper(choose_uniformly, (), envs.env_count), np.random.SeedSequence(0)
        Collector(envs, SequenceSpec(leaves, 6, 150, 1), stepper, seeds).collect(
            460, sink, lambda: False
        )
    assert (envs.env_count > 1) == (traits.sharing == "none" and not traits.has_record_cursor)
    assert {episode.length for episode in episodes} == {traits.episode_length}

    sign, expected_returns = (-1) ** traits.wrapper_names.count("negate"), set()
    for sequence in sequences[0]:
        features, is_transition = sequence[f"observation_{len(leaves) - 1}"], ~sequence["boundary"]
        step_counts = np.arange(len(features)) % (traits.episode_length + 1)
        np.testing.assert_array_equal(features[:, TIME], step_counts)
        rewards = sign * features[:, RECORD] * sequence["action"] * is_transition
        if not set(traits.wrapper_names) & set(trait_envs.REWARD_SCALERS):
            np.testing.assert_array_equal(sequence["reward"], rewards)
        expected_returns |= {
            x.sum() for x in np.split(rewards, np.flatnonzero(~is_transition))[:-1]
        }
    assert expected_returns <= {episode.total_reward for episode in episodes}


@given(TRAITS)
def test_callers_instance_is_restored_and_not_closed(traits):
    env = make_factory(traits)()
    layers, env.unwrapped.close = list(iterate_layers(env)), pytest.fail
    with RunEnvs(Task(lambda: env, time_limit=2), None) as run_envs:
        run_envs.open_training_envs(1).reset([0])
    assert list(iterate_layers(env)) == layers
    assert not any({"step", "reset"} & vars(layer).keys() for layer in layers)


@pytest.mark.slow
@pytest.mark.parametrize(
    "traits",
    [
        Traits("instance", True, ("negate",), "method", True, "dict", 3, 1e30),
        Traits("none", False, ("clip", "negate"), "observation", True, "tuple", 7, -9999.0),
    ],
)
def test_trained_policys_returns_equal_the_plain_loop(traits, tmp_path):
    run = rdqn_tf.learn(make_factory(traits), root_dir=tmp_path, **QUICK_RUN)
    env, policy = make_factory(traits, has_scalers=False)(), rdqn_tf.load(tmp_path).policy

    def choose_action(observation, _):
        is_inline = traits.mask_source == "observation"
        return policy(observation, None if is_inline else env.unwrapped.get_mask())

    expected = run_plain_loop(env, choose_action, range(3, 13))
    assert run.policy.evaluate(make_factory(traits), 10, seed=3).tolist() == expected
    assert np.mean(expected) > -0.5  # The negated reward is highest for action 0.


def test_final_score_is_reproducible_from_its_seed():
    factory = make_factory(Traits(mask_source="info"))
    run = rdqn_tf.learn(factory, **QUICK_RUN)
    seeds = trait_envs.get_final_seeds(run.summary)
    returns = run_plain_loop(factory(), lambda x, info: run.policy(x, info["action_mask"]), seeds)
    assert run.summary["eval_return"] == pytest.approx(np.mean(returns))
    with pytest.raises(rdqn_tf.UsageError, match=r"policy\(observation, action_mask=mask\)"):
        run.policy(np.zeros(4))
    with pytest.raises(rdqn_tf.UsageError, match="NaN or infinity in the observation"):
        run.policy([np.nan, 0, 0, 0], action_mask=np.ones(6))
    q_values = run.policy.q_values(np.zeros((2, 4)), action_mask=np.eye(6)[:2])
    np.testing.assert_array_equal(np.isfinite(q_values), np.eye(6)[:2])


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1"])
def test_copies_of_a_stateless_environment_equal_the_plain_loop(env_id):
    actual = evaluate_task(
        Task(env_id), lambda x: np.tile([0.0, 1.0], (len(x), 1)), 50
    ).result.returns
    assert actual.tolist() == run_plain_loop(gymnasium.make(env_id), lambda *_: 1, range(7, 57))


class CurriculumCueEnv(BinaryCueEnv):
    """Doubles rewards after three optimal episodes in a row, which no random rollout has."""

    streak = 0

    def reset(self, **kwargs):
        self.streak = self.streak + 1 if getattr(self, "correct_count", 0) == MAX_RETURN else 0
        self.reward_scale = 2.0 if self.streak >= 3 else 1.0
        return super().reset(**kwargs)


class RewindingCueEnv(BinaryCueEnv):
    """Scales rewards by its record number. A seeded reset rewinds to the first record."""

    def reset(self, *, seed=None, options=None):
        self.reward_scale = 1.0 if seed is not None else self.reward_scale + 1
        return super().reset(seed=seed)


class GlobalNoiseCueEnv(BinaryCueEnv):
    def step(self, action):
        observation, reward, *flags_and_info = super().step(action)
        return observation, reward + np.random.random(), *flags_and_info

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("env_class", "is_exact"),
    [(CurriculumCueEnv, True), (RewindingCueEnv, False), (GlobalNoiseCueEnv, True)],
)
def test_copies_are_discarded_if_they_differ_from_one_instance(env_class, is_exact):
    task = Task(env_class, allow_copies=True, action_mask=False)
    runner = evaluate_task(task, lambda x: np.hstack([1 - x, x]), 8, is_exact)
    seeds = range(7, 15) if is_exact else [7] + [None] * 7
    expected = run_plain_loop(env_class(), lambda observation, _: int(observation[0]), seeds)
    assert len(set(expected)) > 1
    assert runner.result.returns.tolist() == expected


@pytest.mark.parametrize("allow_copies", [False, True])
def test_long_episode_completes_and_endless_episode_is_capped(allow_copies, monkeypatch):
    monkeypatch.setattr(episode_runner, "_ENDLESS_TEST_LIMIT", 3000)
    for length, expected, capped_lengths in ((2500, 2500, []), (10**9, 2000, [2000] * 4)):
        task = Task(make_factory(Traits(episode_length=length)), allow_copies=allow_copies)
        result = evaluate_task(task, lambda x: np.eye(6)[[1] * len(x)], 4).result
        assert (result.returns.tolist(), result.capped_lengths) == ([expected] * 4, capped_lengths)


def test_capped_episodes_are_reported_in_every_interface(tmp_path, capfd):
    factory = make_factory(Traits(mask_source="info", episode_length=10**9))
    bindings = ["Run.evaluations = 2", "Run.final_episodes = 2", "Task.eval_time_limit = 9"]
    arguments = {**QUICK_RUN, "gin_params": bindings}
    with pytest.warns(RuntimeWarning, match="2 of them capped at 9 steps"):
        run = rdqn_tf.learn(factory, root_dir=tmp_path, **arguments)
    with pytest.warns(RuntimeWarning, match="3 of them capped at 9 steps"):
        run.policy.evaluate(episodes=3)
    assert run.summary["eval_capped_episodes"] == 2
    assert "capped" in repr(run)
    assert "eval/capped_episodes" in set(run.metrics["name"])
    assert (
        "capped at 9"
        in support.run_cli_in_process(capfd, "evaluate", f"--root_dir={tmp_path}").stdout
    )


@pytest.mark.parametrize("time_limit", [-1, None, 12])
def test_max_episode_steps_is_interpreted_as_in_gymnasium_make(time_limit):
    envs, lengths = TaskVectorEnv(Task("CartPole-v1", {"max_episode_steps": time_limit}), 8), []
    envs.reset(range(8))
    for step in range(200):
        lengths += [x.length for x in envs.step(np.full(8, step % 2)).episodes.values()]
    assert max(lengths) == 12 if time_limit == 12 else min(lengths) > 12


class SharedConnectionCueEnv(BinaryCueEnv):
    """Closing one instance disconnects them all. It takes a signed 32-bit seed, and options."""

    is_connected = False

    def __init__(self):
        super().__init__()
        SharedConnectionCueEnv.is_connected = True

    def reset(self, *, seed=None, options=None):
        assert seed is None or seed < 2**31
        self.reward_scale = options.pop("reward_scale")
        return super().reset(seed=seed)

    def step(self, action):
        assert SharedConnectionCueEnv.is_connected
        return super().step(action)

    def close(self):
        SharedConnectionCueEnv.is_connected = False


def test_no_instance_is_closed_before_the_run_ends():
    def evaluate_in_callback(event):
        policies.append(event.policy)
        event.policy.evaluate(episodes=1)

    policies, bindings = [], ["Task.reset_options = {'reward_scale': 3.0}"]
    run = rdqn_tf.learn(
        SharedConnectionCueEnv, gin_params=bindings, callbacks=evaluate_in_callback, **QUICK_RUN
    )
    assert run.summary["eval_return"] == 3 * MAX_RETURN
    assert not SharedConnectionCueEnv.is_connected
    assert policies[-1].evaluate(episodes=1) == 3 * MAX_RETURN


def test_explicit_env_count_allows_copies_unless_instances_share_state():
    for traits, allows_copies in (
        (Traits(has_record_cursor=True), True),
        (Traits("simulator"), False),
    ):
        with RunEnvs(Task(make_factory(traits)), 4) as envs:
            assert envs.task.allow_copies is allows_copies


def test_action_space_change_in_reset_raises():
    class ResizingCueEnv(BinaryCueEnv):
        def reset(self, **kwargs):
            self.action_space = gymnasium.spaces.Discrete(4)
            return super().reset(**kwargs)

    with pytest.raises(rdqn_tf.UsageError, match=r"action_space changed .* Discrete\(4\)"):
        rdqn_tf.learn(ResizingCueEnv)
