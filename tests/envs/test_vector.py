"""The adapter presents next-step autoreset, whatever mode the vector environment implements."""

import functools

import gymnasium
import numpy as np
import pytest
import tree
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rdqn_tf.envs.task import Task
from rdqn_tf.envs.task_vector import TaskVectorEnv
from rdqn_tf.envs.vector import VectorEnvAdapter, get_env_spec
from tests.cue_envs import MAX_RETURN, BinaryCueEnv
from tests.envs.trait_envs import CUE, Traits, make_factory

# The cycle of episode lengths of each instance. Episodes end both separately and together.
EPISODE_LENGTHS = ((1, 1, 4), (3, 2, 2), (7,))


class RecordingEnv(gymnasium.Env):
    """Observes its episode's index and its step count, and records its transitions and episodes.

    A transition is (observation, action index, reward, terminated, next observation).
    """

    observation_space = spaces.Dict(episode=spaces.Discrete(999), step=spaces.Box(0, 9, (), int))
    action_space = spaces.MultiDiscrete([2, 2], start=[0, 5])

    def __init__(self, lengths):
        self.lengths, self.episode_index = lengths, -1
        self.transitions, self.episodes = [], {}

    def reset(self, *, seed=None, options=None):
        self.episode_index, self.step_count, self.total_reward = self.episode_index + 1, 0, 0.0
        return {"episode": self.episode_index, "step": np.array(0)}, {}

    def step(self, action):
        length = self.lengths[self.episode_index % len(self.lengths)]
        assert action in self.action_space
        assert self.step_count < length
        action_index, state = 2 * action[0] + action[1] - 5, (self.episode_index, self.step_count)
        reward = float(1 + action_index + 10 * self.step_count)
        self.step_count, self.total_reward = self.step_count + 1, self.total_reward + reward
        is_final = self.step_count == length
        terminated = is_final and self.episode_index % 3 != 0
        next_state = (self.episode_index, self.step_count)
        self.transitions.append((state, action_index, reward, terminated, next_state))
        if is_final:
            self.episodes[self.episode_index] = (self.total_reward, length)
        observation = {"episode": self.episode_index, "step": np.array(self.step_count)}
        return observation, reward, terminated, is_final and not terminated, {}


class NativeVectorEnv(gymnasium.vector.VectorEnv):
    """A user's vector class. It takes one seed, and ignores "reset_mask" unless it requires it."""

    def __init__(self, factories, autoreset_mode):
        self.inner = SyncVectorEnv(factories, copy=False, autoreset_mode=autoreset_mode)
        self.num_envs, self.get_attr = self.inner.num_envs, self.inner.get_attr
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space

    def reset(self, *, seed=None, options=None):
        assert isinstance(seed, int | None)
        is_disabled = self.inner.autoreset_mode is AutoresetMode.DISABLED
        return self.inner.reset(seed=seed, options=options if is_disabled else None)

    def step(self, actions):
        return self.inner.step(actions)


def collect_stream(envs, step_count):
    """Returns the transitions, the episodes and the boundary flags that each instance emitted."""
    rng, streams = np.random.default_rng(0), [([], {}, []) for _ in range(envs.env_count)]
    envs.reset(range(envs.env_count))
    for _ in range(step_count):
        states, had_ended = np.stack(envs.observation, 1).tolist(), envs.ended.copy()
        actions = rng.integers(4, size=envs.env_count)
        step = envs.step(actions)
        next_states = np.stack(envs.observation, 1).tolist()
        assert step.boundary[had_ended].all()
        assert not (step.boundary & (step.terminated | envs.ended)).any()
        assert not step.reward[step.boundary].any()
        assert sorted(step.episodes) == envs.ended.nonzero()[0].tolist()
        for index, (transitions, episodes, boundaries) in enumerate(streams):
            state, next_state = tuple(states[index]), tuple(next_states[index])
            if step.boundary[index]:
                boundaries.append(had_ended[index])
                assert next_state[1] == 0 if had_ended[index] else next_state == state
            else:
                outcome = (step.reward[index], step.terminated[index], next_state)
                transitions.append((state, actions[index], *outcome))
            if episode := step.episodes.get(index):
                episodes[next_state[0]] = (episode.total_reward, episode.length)
    return streams


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "vector_class",
    [
        functools.partial(SyncVectorEnv, copy=False),
        NativeVectorEnv,
        pytest.param(functools.partial(AsyncVectorEnv, context="spawn"), marks=pytest.mark.slow),
    ],
    ids=["sync", "native", "async"],
)
def test_emitted_transitions_and_episodes_are_real(vector_class, mode, request):
    factories = [functools.partial(RecordingEnv, lengths) for lengths in EPISODE_LENGTHS]
    vector_env = vector_class(factories, autoreset_mode=mode)
    request.addfinalizer(vector_env.close)
    streams = collect_stream(VectorEnvAdapter(vector_env, mode), 120)
    is_paused = vector_class is NativeVectorEnv and mode is AutoresetMode.SAME_STEP
    records = zip(vector_env.get_attr("transitions"), vector_env.get_attr("episodes"), strict=True)

    for (transitions, episodes, boundaries), (real_transitions, real_episodes) in zip(
        streams, records, strict=True
    ):
        # An episode is either emitted completely, or discarded after its first step.
        emitted_indices = {state[0] for state, *_ in transitions}
        discarded = [x for x in real_transitions if x[0][0] not in emitted_indices]
        assert transitions == [x for x in real_transitions if x not in discarded]
        assert all(state[1] == 0 for state, *_ in discarded)
        assert bool(discarded) == (mode is not AutoresetMode.NEXT_STEP and not is_paused)
        assert episodes == {k: x for k, x in real_episodes.items() if k in emitted_indices}
        assert len(episodes) >= 5
        assert is_paused or all(boundaries)  # Only a pause interrupts an episode in progress.


@pytest.mark.parametrize("mode", AutoresetMode)
def test_single_instance_discards_no_episode(mode):
    vector_env = SyncVectorEnv([lambda: RecordingEnv((1, 3))], autoreset_mode=mode)
    ((transitions, episodes, _),) = collect_stream(VectorEnvAdapter(vector_env, mode), 30)
    assert (transitions, episodes) == (vector_env.envs[0].transitions, vector_env.envs[0].episodes)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_boundary_step_takes_no_invalid_action_and_raw_returns_are_reported(mode):
    def make_env(length):
        traits = Traits(wrapper_names=("clip",), mask_source="info", episode_length=length)
        return Task(make_factory(traits)).make_env()

    factories = [functools.partial(make_env, length) for length in (2, 5)]
    vector_env = SyncVectorEnv(factories, autoreset_mode=mode)
    envs = VectorEnvAdapter(vector_env, mode, spec=get_env_spec(vector_env.envs[0]))
    envs.reset([0, 1])
    returns, episode_count = np.zeros(2), 0
    for _ in range(60):
        # Action 5 is valid only if the cue is 0, and the environment asserts that.
        actions = np.where(envs.ended | (envs.observation[-1][:, CUE] == 0), 5, 1)
        step = envs.step(actions)
        returns += actions * ~step.boundary
        for index, episode in step.episodes.items():
            assert episode.total_reward == returns[index]
            returns[index], episode_count = 0, episode_count + 1
    assert episode_count == 30


def test_reward_on_a_boundary_step_is_not_counted():
    vector_env = gymnasium.wrappers.vector.TransformReward(
        SyncVectorEnv([BinaryCueEnv]), np.ones_like
    )
    envs = VectorEnvAdapter(vector_env, AutoresetMode.NEXT_STEP)
    envs.reset([0])
    episodes = [x for _ in range(20) for x in envs.step(np.zeros(1, int)).episodes.values()]
    assert episodes == [(MAX_RETURN, MAX_RETURN, {})] * 2


def test_callers_vector_env_is_neither_saved_nor_closed():
    vector_env = gymnasium.make_vec("CartPole-v1", 2)
    envs = VectorEnvAdapter(vector_env, AutoresetMode.NEXT_STEP)
    envs.reset([0, 1])
    assert not envs.restore(envs.get_episode_state(), envs.save_snapshot())
    assert envs.get_unfinished_episodes() == {0: (0, 0, {}), 1: (0, 0, {})}
    with envs.close_temporarily():
        envs.close()
    assert not vector_env.closed


@pytest.mark.parametrize("env_count", [2, 4], ids=["separate", "native"])
def test_snapshot_at_a_final_observation_resumes_with_a_boundary_step(env_count):
    original, restored = (TaskVectorEnv(Task("CartPole-v1"), env_count) for _ in range(2))
    actions = np.zeros(env_count, int)
    for envs in (original, restored):
        envs.reset(range(env_count))
    while not original.ended.any():
        original.step(actions)
    episode_state = tree.map_structure(np.copy, original.get_episode_state())
    assert restored.restore(episode_state, original.save_snapshot())
    for _ in range(15):
        np.testing.assert_equal(restored.step(actions), original.step(actions))
        np.testing.assert_equal(restored.observation, original.observation)
