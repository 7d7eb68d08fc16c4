"""A user's environment yields its true score, or a short error before any file is written."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import rdqn_tf
from rdqn_tf.config import gin_files, run_config
from rdqn_tf.envs.run_envs import RunEnvs
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.task_vector import TaskVectorEnv
from rdqn_tf.envs.vector import read_env_spec
from tests import support
from tests.cue_envs import MAX_RETURN, QUICK_RUN, BinaryCueEnv, DelayedCueEnv, SingleInstanceCueEnv

SHORT_RUN = {**QUICK_RUN, "steps": 400}


def run_first_episode(task):
    """Returns the first episode of the policy that always takes action 0."""
    envs = TaskVectorEnv(task, 1)
    envs.reset([0])
    while not (episodes := envs.step(np.zeros(1, int)).episodes):
        pass
    return episodes[0]


class ActionRepeatWrapper(gymnasium.Wrapper):
    def step(self, action):
        first_reward = self.env.step(action)[1]
        observation, reward, *flags_and_info = self.env.step(action)
        return observation, first_reward + reward, *flags_and_info


@pytest.mark.parametrize(
    ("wrapper", "offset"),
    [
        (wrappers.NormalizeReward, 0),
        (functools.partial(wrappers.ClipReward, max_reward=0.1), 0),
        (
            functools.partial(wrappers.TransformReward, func=lambda reward: reward - 7),
            -7 * MAX_RETURN,
        ),
    ],
)
def test_return_excludes_only_task_wrappers_and_reward_scalers(wrapper, offset):
    unwrapped_episode = run_first_episode(Task(BinaryCueEnv))
    assert unwrapped_episode.total_reward > 0
    assert run_first_episode(Task(BinaryCueEnv, wrappers=[wrapper])) == unwrapped_episode
    assert (
        run_first_episode(Task(lambda: wrapper(BinaryCueEnv()))).total_reward
        == unwrapped_episode.total_reward + offset
    )


@pytest.mark.filterwarnings("error")
def test_passive_env_checker_emits_no_warning():
    assert (
        run_first_episode(Task(lambda: wrappers.PassiveEnvChecker(BinaryCueEnv()))).length
        == MAX_RETURN
    )


def test_time_limit_counts_agent_steps():
    episode = run_first_episode(
        Task("MountainCar-v0", wrappers=[ActionRepeatWrapper], time_limit=150)
    )
    assert (episode.length, episode.total_reward) == (150, -300)


class RunningMeanWrapper(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean = np.zeros(1, np.float32)

    def observation(self, observation):
        self.mean += 0.1 * (observation + 1 - self.mean)
        return observation - self.mean


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeObservation, RunningMeanWrapper])
def test_wrapper_with_running_statistics_raises(wrapper):
    with pytest.raises(
        rdqn_tf.UsageError, match=rf"{wrapper.__name__} keeps running .*q_network\.scal"
    ):
        rdqn_tf.learn(lambda: wrapper(BinaryCueEnv()))


def test_reused_observation_array_is_copied():
    env = Task(DelayedCueEnv, frame_stack=2).make_env()
    env.reset(seed=0)
    for _ in range(MAX_RETURN):
        frames = env.step(0)[0]
        assert frames[:, 0].tolist() == [env.unwrapped.previous_cue, env.unwrapped.cue]


@pytest.mark.slow
def test_learns_from_a_frame_stack_of_a_reused_array():
    run = rdqn_tf.learn(
        DelayedCueEnv, gin_params=["Task.frame_stack = 2"], **{**QUICK_RUN, "steps": 2500}
    )
    assert run.summary["eval_return"] > 7.2  # The first step can only be guessed.


def test_num_envs_1_opens_one_instance_at_a_time():
    run = rdqn_tf.learn(SingleInstanceCueEnv, num_envs=1, **QUICK_RUN)
    assert run.summary["eval_return"] == MAX_RETURN
    assert set(run.episodes["length"]) == {MAX_RETURN}  # No evaluation truncated an episode.
    assert len(run.metrics.query("name == 'return/eval'")) == 10
    assert SingleInstanceCueEnv.open_count == 0


def test_weights_are_saved_if_the_final_evaluation_fails(tmp_path):
    instances = []

    def make_env():
        instances.append(BinaryCueEnv())
        assert len(instances) <= 10, "No more instances."  # Two to probe, and eight to train on.
        return instances[-1]

    bindings = ["Run.evaluations = 0", "Run.keep_checkpoints = False"]
    with pytest.raises(AssertionError, match="No more instances"):
        rdqn_tf.learn(make_env, gin_params=bindings, root_dir=tmp_path, **QUICK_RUN)
    assert (tmp_path / "policy").is_dir()
    assert (
        rdqn_tf.load(tmp_path).policy.evaluate(BinaryCueEnv, episodes=2).tolist()
        == [MAX_RETURN] * 2
    )


def test_info_accepts_any_value_and_its_final_scalars_are_logged(tmp_path, capfd):
    def make_info(env):
        irregular_entries = {
            "path": np.ones(1 + env.cue),
            "optional": env.cue or None,
            "note": "text",
        }
        return {
            **irregular_entries,
            "is_success": env.correct_count == MAX_RETURN,
            "accuracy": env.correct_count / MAX_RETURN,
        }

    run = rdqn_tf.learn(lambda: BinaryCueEnv(make_info=make_info), root_dir=tmp_path, **QUICK_RUN)
    episodes = run.episodes
    np.testing.assert_array_equal(episodes["accuracy"], episodes["return"] / MAX_RETURN)
    np.testing.assert_array_equal(episodes["is_success"], episodes["return"] == MAX_RETURN)
    assert {"info/is_success", "eval_info/accuracy"} <= set(run.metrics["name"])
    assert run.summary["eval_info"]["is_success"] == 1
    stdout = support.run_cli_in_process(capfd, "evaluate", f"--root_dir={tmp_path}").stdout
    assert "Mean is_success: 1\n" in stdout


@pytest.mark.slow
def test_seed_determines_the_global_generators_in_workers_and_in_evaluation():
    env_id = "tests.cue_envs:NoisyCue-v0"
    worker_bindings = ["Task.workers = True", "Run.evaluations = 0"]
    first_run, second_run = (
        rdqn_tf.learn(env_id, gin_params=worker_bindings, num_envs=2, **SHORT_RUN) for _ in range(2)
    )
    assert first_run.episodes.equals(second_run.episodes)
    in_process_bindings = ["Task.workers = False"]
    returns = [
        first_run.policy.evaluate(episodes=9, seed=seed, gin_params=in_process_bindings).tolist()
        for seed in (1, 1, 2)
    ]
    assert returns[0] == returns[1] != returns[2]


class FourTupleStepEnv(BinaryCueEnv):
    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, info


class LegacyResetEnv(BinaryCueEnv):
    def reset(self):
        return super().reset()[0]


class VectorRewardEnv(BinaryCueEnv):
    def step(self, action):
        return super().step(action)[0], [1.0, 2.0], False, False, {}


DICT_SPACE = spaces.Dict({"cue": spaces.Discrete(2), "wind": spaces.Discrete(2)})
TEXT_DICT_SPACE = spaces.Dict({"cue": spaces.Discrete(2), "mission": spaces.Text(9)})


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (FourTupleStepEnv, "returned 4 values"),
        (LegacyResetEnv, r"reset\(self, \*, seed=None"),
        (VectorRewardEnv, r"\[1.0, 2.0\] as `reward`"),
        (lambda: BinaryCueEnv(spaces.Discrete(2), lambda _: 7), r"value is 7, .* Discrete\(2\)"),
        (lambda: BinaryCueEnv(encode_cue=lambda _: np.zeros(3)), r"shape \(3,\), not \(1,\)"),
        (lambda: BinaryCueEnv(spaces.Box(0, 1, (1,), int), lambda _: [0.5]), "dtype int64"),
        (lambda: BinaryCueEnv(DICT_SPACE, lambda cue: {"cue": cue}), "lacks the key 'wind'"),
        (
            lambda: BinaryCueEnv(DICT_SPACE, lambda _: {"cue": 0, "wind": -1}),
            r"\['wind'\] is outside",
        ),
        (lambda: BinaryCueEnv(TEXT_DICT_SPACE), r"Task.ignore = \['mission'\]"),
    ],
)
def test_interface_violation_raises_before_any_file_is_written(factory, message, tmp_path):
    with pytest.raises(rdqn_tf.UsageError, match=message) as error_info:
        rdqn_tf.learn(factory, root_dir=tmp_path / "run")
    assert len(error_info.value.message.splitlines()) <= 3
    assert not (tmp_path / "run").exists()


class CorruptibleCueEnv(BinaryCueEnv):
    """Returns an observation of the wrong shape at each step for which `is_corrupt(step_count)`."""

    def __init__(self, is_corrupt):
        super().__init__(
            encode_cue=lambda cue: np.float32([cue] * (1 + is_corrupt(self.step_count)))
        )


@pytest.mark.parametrize("corrupt_step", [0, 1, 5, MAX_RETURN])
def test_observation_is_validated_at_every_step_of_a_later_episode(corrupt_step):
    corrupt_steps, actions = set(), np.zeros(1, int)
    task = Task(lambda: CorruptibleCueEnv(lambda step_count: step_count in corrupt_steps))
    with RunEnvs(task, None) as run_envs:
        envs = run_envs.open_training_envs(1)
        envs.reset([0])
        for _ in range(50 * (MAX_RETURN + 1) - 1):  # This stops at a final observation.
            envs.step(actions)
        corrupt_steps.add(corrupt_step)
        for _ in range(corrupt_step):
            envs.step(actions)
        with pytest.raises(rdqn_tf.UsageError, match=r"has shape \(2,\)"):
            envs.step(actions)


def test_invalid_observation_after_the_probe_ends_the_run(tmp_path):
    root_dir = tmp_path / "run"  # The run creates it after the probe.

    def make_env():
        return CorruptibleCueEnv(lambda step_count: step_count == 5 and root_dir.exists())

    with pytest.raises(rdqn_tf.UsageError, match=r"has shape \(2,\)") as error_info:
        rdqn_tf.learn(make_env, root_dir=root_dir, **QUICK_RUN)
    assert "collect" in [entry.name for entry in error_info.traceback]


def test_dict_observation_with_unusual_and_ignored_keys_is_learned_and_exported(tmp_path):
    subspaces = [(key, spaces.Discrete(2)) for key in ("V", "v", 3)]
    space = spaces.Dict([*subspaces, ("mission", spaces.Text(9))])
    bindings = [
        "Task.ignore = ['mission']",
        "Task.wrappers = [@tests.envs.test_user_envs.ActionRepeatWrapper]",
    ]

    def encode_cue(cue, mission="go"):
        return {"V": 0, "v": 0, 3: cue, "mission": mission}

    run = rdqn_tf.learn(
        lambda: BinaryCueEnv(space, encode_cue), gin_params=bindings, root_dir=tmp_path, **QUICK_RUN
    )
    assert set(run.episodes["length"]) == {MAX_RETURN // 2}
    for policy in (run.policy, rdqn_tf.load(tmp_path).policy):
        for mission in ("go", "stop"):
            assert [policy(encode_cue(cue, mission)) for cue in (0, 1)] == [0, 1]


def test_changed_space_raises_and_the_run_directory_is_unchanged(tmp_path, monkeypatch):
    env_id, registration = "tests.cue_envs:BinaryCue-v0", gymnasium.spec("BinaryCue-v0")
    rdqn_tf.learn(env_id, root_dir=tmp_path, **QUICK_RUN)
    longer_run = {**QUICK_RUN, "steps": 1600}
    (tmp_path / "checkpoints/.DS_Store").touch()
    file_hashes = support.hash_directory(tmp_path)
    for kwargs, message in (
        ({"space": spaces.Box(0, 100, (1,))}, "0.0 to 1.0 -> 0.0 to 100.0"),
        ({"actions": 3}, r"Discrete\(2\) -> Discrete\(3\)"),
    ):
        with monkeypatch.context() as patch, pytest.raises(rdqn_tf.UsageError, match=message):
            patch.setattr(registration, "kwargs", kwargs)
            rdqn_tf.learn(env_id, root_dir=tmp_path, **longer_run)
        assert support.hash_directory(tmp_path) == file_hashes
    assert rdqn_tf.learn(env_id, root_dir=tmp_path, **longer_run).summary["env_steps"] >= 1600


@pytest.mark.parametrize("name", ["format.json", "sweep.json"])
def test_users_file_with_a_manifests_name_is_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text('{"user_key": 1}')
    for entry_point in (rdqn_tf.learn, rdqn_tf.compare):
        with pytest.raises(rdqn_tf.UsageError, match="is not a"):
            entry_point("CartPole-v1", root_dir=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"user_key": 1}']


@support.require_module("ale_py", "the atari extra")
@pytest.mark.parametrize("game", ["ALE/Backgammon-v5", "Pong-v4"])
def test_atari_preset_builds_legacy_ids_and_games_without_a_no_op(game):
    statements = gin_files.read_config(["gin/tasks/atari.gin"], [f"Task.env = '{game}'"])
    with run_config.open_config(statements) as config:
        assert read_env_spec(config.task).observation.shape == (4, 84, 84)
