import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rdqn_tf
from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.last_actions import LastActions
from tests.cue_envs import QUICK_RUN, BinaryCueEnv

ACTION_SPACES = [spaces.Discrete(4, start=-1), spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)]


@given(st.sampled_from(ACTION_SPACES), st.integers(1, 5), st.lists(st.integers(0, 3), max_size=8))
def test_observation_holds_the_episodes_latest_actions(space, action_count, indices):
    inner_env = gymnasium.wrappers.TransformAction(BinaryCueEnv(), lambda _: 0, space)
    env = LastActions(inner_env, action_count)
    for _ in range(2):
        observations = [
            env.reset(seed=0)[0],
            *(env.step(ActionCodec(space).table[i])[0] for i in indices),
        ]
        padded_entries = [0] * action_count + [index + 1 for index in indices]
        for step, observation in enumerate(observations):
            assert observation in env.observation_space
            assert (
                observation["last_actions"].tolist() == padded_entries[step : step + action_count]
            )


class AlternatingActionEnv(BinaryCueEnv):
    """Has a constant observation, and rewards an action that differs from that two steps ago."""

    def __init__(self):
        super().__init__(encode_cue=lambda _: np.zeros(1, np.float32))
        self.make_info = lambda _: {"action_mask": np.ones(2, np.int8)}

    def reset(self, **kwargs):
        self.action_history = [0, 0]
        return super().reset(**kwargs)

    def step(self, action):
        self.action_history.append(action)
        return super().step(action)

    def get_correct_action(self):
        return 1 - self.action_history[-3]


@pytest.mark.slow
def test_learns_from_last_actions_with_a_frame_stack_and_a_mask(tmp_path):
    bindings = ["Task.last_actions = 2", "Task.frame_stack = 2", "Task.action_mask = True"]
    run = rdqn_tf.learn(AlternatingActionEnv, gin_params=bindings, root_dir=tmp_path, **QUICK_RUN)
    assert run.summary["eval_return"] == 8
    observation = {
        "observation": np.zeros((2, 2, 1), np.float32),
        "last_actions": np.int32([[1, 2], [2, 2]]),
    }
    batch = {"observation": observation, "action_mask": np.ones((2, 2), np.int8)}
    assert tf.saved_model.load(str(tmp_path / "policy")).action(batch).numpy().tolist() == [1, 0]


@pytest.mark.parametrize("action_count", [-1, 65, True, 1.5])
def test_invalid_action_count_raises(action_count):
    with pytest.raises(rdqn_tf.UsageError, match=r"Task\.last_actions"):
        rdqn_tf.learn(BinaryCueEnv, gin_params=[f"Task.last_actions = {action_count}"])
