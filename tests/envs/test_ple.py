"""The adapter for the PyGame Learning Environment, tested against a stand-in for that package."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rdqn_tf
from rdqn_tf.envs.builtin.ple import PLEEnv
from tests import support
from tests.envs import fake_ple

FEATURE_GAME, PIXEL_GAME = {"game": "Catcher"}, {"game": "Pixelcopter", "pixels": True}


@pytest.fixture(autouse=True)
def ple_modules(monkeypatch):
    monkeypatch.setitem(sys.modules, "ple", fake_ple)
    monkeypatch.setitem(sys.modules, "ple.games", fake_ple.games)
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.setenv(name, "dummy")


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("kwargs", [FEATURE_GAME, PIXEL_GAME])
def test_passes_gymnasiums_checks(kwargs):
    check_env(gymnasium.make("rdqn_tf/PLE-v0", **kwargs).unwrapped)


def test_features_actions_rewards_and_termination_follow_the_game():
    env = PLEEnv("Catcher")
    fruit_x, fruit_y, paddle_x = env.reset(seed=0)[0]
    assert (fruit_y, paddle_x) == (1, fake_ple.WIDTH // 2)  # After the no-op of `reset`.
    outcomes = []
    for _ in range(fake_ple.HEIGHT - 2):
        action = 2 if paddle_x == fruit_x else int(paddle_x < fruit_x)
        (_, _, paddle_x), *outcome, _ = env.step(action)
        outcomes.append(outcome)
    assert outcomes == [[0, False, False]] * (fake_ple.HEIGHT - 3) + [[1, True, False]]


def test_seed_and_game_kwargs_reach_the_game():
    env = PLEEnv("Catcher", paddle_speed=3)
    fruit_xs = [env.reset(seed=seed)[0][0] for seed in [*range(5), *range(5)]]
    assert fruit_xs[:5] == fruit_xs[5:]
    assert len(set(fruit_xs)) > 1
    assert env.step(1)[0][2] == fake_ple.WIDTH // 2 + 3


def test_screen_is_drawn_at_reset_and_not_shared_between_instances():
    env, other_env = PLEEnv(**PIXEL_GAME), PLEEnv(**PIXEL_GAME)
    observation = env.reset(seed=0)[0]
    assert observation.shape == (fake_ple.HEIGHT, fake_ple.WIDTH, 3)
    assert np.argwhere(observation)[:, [0, 2]].tolist() == [[1, 0]]  # One red pixel, in row 1.
    other_env.reset(seed=1)
    other_env.step(0)
    np.testing.assert_array_equal(env.render(), observation)


@pytest.mark.parametrize(
    ("game", "message"),
    [
        ("Cacher", "Did you mean 'Catcher'"),
        ("Pixelcopter", "has no state features"),
        ("Snake", r"changed from \(1,\) to \(2,\)"),
    ],
)
def test_unusable_game_raises(game, message):
    with pytest.raises(rdqn_tf.UsageError, match=message):
        PLEEnv(game).reset()


def test_missing_package_raises_with_instructions(monkeypatch):
    monkeypatch.setitem(sys.modules, "ple.games", None)
    with pytest.raises(rdqn_tf.UsageError, match=r"PLE is not installed.*pip install -e"):
        PLEEnv()


@pytest.mark.slow
@pytest.mark.parametrize("kwargs", [FEATURE_GAME, PIXEL_GAME])
def test_trains_on_a_game(kwargs, tmp_path):
    bindings = ("Task.env = 'rdqn_tf/PLE-v0'", f"Task.kwargs = {kwargs}", "Task.time_limit = 100")
    result = support.train(tmp_path, *support.TINY, *bindings, steps=400, batch_size=4)
    assert result.summary["updates"] > 0
