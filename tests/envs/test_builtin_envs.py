"""The built-in environments match statistics measured on the original implementations."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rdqn_tf
from rdqn_tf.envs.builtin.pixelcopter import Cave


def run_episodes(env, policy, episode_count):
    """Returns an [episode_count, 2] array of returns and lengths."""
    results = []
    env.reset(seed=0)
    for _ in range(episode_count):
        observation, total_reward, length, is_done = env.reset()[0], 0, 0, False
        while not is_done:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total_reward, length = total_reward + reward, length + 1
            is_done = terminated or truncated
        results.append((total_reward, length))
    return np.array(results)


def assert_means_match_original(results, means, standard_deviations):
    standard_error = np.sqrt((results.var(axis=0) + np.square(standard_deviations)) / len(results))
    assert (np.abs(results.mean(axis=0) - means) <= 4 * standard_error).all(), results.mean(axis=0)


def make_random_policy(action_count):
    rng = np.random.default_rng(0)
    return lambda _: rng.integers(action_count)


@pytest.mark.parametrize("name", ["Copy", "Pixelcopter", "PixelcopterState"])
def test_passes_gymnasiums_checks(name, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gymnasium.make(f"rdqn_tf/{name}-v0").unwrapped)


@pytest.mark.parametrize(
    ("policy", "episode_count", "means", "standard_deviations"),
    [
        (make_random_policy(2), 2000, (-4.841, 6.968), (0.407, 2.606)),
        (lambda _: 1, 1000, (-2.642, 20.962), (0.480, 1.363)),
        (lambda _: 0, 500, (-5, 4.142), (0, 0.349)),
        (lambda x: int(not (x[3] < x[2] and x[1] > 0)), 800, (17.82, 140.8), (19.51, 111.1)),
    ],
)
def test_pixelcopter_statistics(policy, episode_count, means, standard_deviations):
    env, observations = gymnasium.make("rdqn_tf/PixelcopterState-v0"), []

    def record_and_act(observation):
        observations.append(observation)
        return policy(observation)

    assert_means_match_original(
        run_episodes(env, record_and_act, episode_count), means, standard_deviations
    )
    assert np.min(observations, axis=0) in env.observation_space
    assert np.max(observations, axis=0) in env.observation_space


def test_pixelcopter_physics():
    env = gymnasium.make("rdqn_tf/PixelcopterState-v0")
    env.reset(seed=0)
    heights = [env.step(action)[0][0] for action in (1, 1, 0, 1, 0)]
    assert heights == pytest.approx([24.057024, 24.170502, 23.728445, 23.347832, 22.416626])


def test_pixelcopter_columns_scroll_at_the_original_steps():
    cave, removal_steps, append_steps = Cave(np.random.default_rng(0)), [], []
    for step in range(1, 820):
        first_column, last_column = cave.columns[0], cave.columns[-1]
        cave.step(flap=False)
        removal_steps += [step] * (cave.columns[0] is not first_column)
        append_steps += [step] * (cave.columns[-1] is not last_column)
    assert (removal_steps[:5], append_steps) == ([10, 16, 22, 29, 35], [222, 519, 816])


def test_pixelcopter_screen():
    cave = Cave(np.random.default_rng(0))
    cave.blocks = [[30.5, 24]]
    screen, center = cave.draw_screen(grayscale=False), cave.columns[0][1]
    assert np.argwhere(screen[..., 0] == 255).tolist() == [[23, 15], [23, 16], [24, 15], [24, 16]]
    assert (screen[20:29, 28:32] == (120, 240, 80)).all()
    assert np.flatnonzero(screen[:, 0, 0] == 0).tolist() == list(range(center - 12, center + 14))
    np.testing.assert_array_equal(
        cave.draw_screen(grayscale=True), np.round(screen @ (0.21, 0.72, 0.07))
    )


@pytest.mark.parametrize(
    ("policy", "means", "standard_deviations"),
    [
        (make_random_policy(20), (-0.248, 2.439), (0.570, 1.818)),
        (lambda _: 10, (-1, 10.987), (0, 1.630)),
    ],
)
def test_copy_statistics(policy, means, standard_deviations):
    env = gymnasium.make("rdqn_tf/Copy-v0")
    assert_means_match_original(run_episodes(env, policy, 5000), means, standard_deviations)
    assert env.unwrapped.level == 2


def test_copy_curriculum():
    env, levels = gymnasium.make("rdqn_tf/Copy-v0"), []

    def copy_symbol(symbol):
        levels.append(env.unwrapped.level)
        return 15 + symbol

    results = run_episodes(env, copy_symbol, 500)
    episode_levels = np.array(levels)[results[:, 1].cumsum().astype(int) - 1]
    assert (np.argmax(episode_levels == 3) + 1, np.argmax(episode_levels == 30) + 1) == (11, 281)
    np.testing.assert_array_equal(results[:, 0], results[:, 1])
    assert set(results[280:, 0]) == {30, 31, 32}
    assert pickle.loads(pickle.dumps(env)).unwrapped.level == 30


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("Copy", {"level": 31}, r"CopyEnv\.level must be .* 2 to 30, not 31"),
        ("Recall", {"delay": (5, 4)}, r"RecallEnv\.delay\[1\] must be .* not 4"),
    ],
)
def test_out_of_range_argument_raises(env_id, kwargs, message):
    with pytest.raises(rdqn_tf.UsageError, match=message):
        gymnasium.make(f"rdqn_tf/{env_id}-v0", **kwargs)
