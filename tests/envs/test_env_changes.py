"""The fingerprint detects changes to an environment, and ignores edits that have no effect."""

import functools
import sys
import types

import numpy as np
import pytest

import rdqn_tf
from rdqn_tf.envs.run_envs import RunEnvs
from rdqn_tf.envs.task import Task
from tests import support
from tests.cue_envs import QUICK_RUN, BinaryCueEnv

SHORT_RUN = {**QUICK_RUN, "steps": 400, "gin_params": ["Run.evaluations = 2"]}
# Only episode 100 reads the bonus, so no short rollout can show a change to it.
SOURCE = '''
import time
import numpy as np
from tests.cue_envs import BinaryCueEnv

BONUS = {"size": 1.0}

def compute_bonus(scale=2):
    return scale * BONUS["size"]

class Shop(BinaryCueEnv):
    """A shop."""
    episode_count = 0

    def __init__(self, prices):
        super().__init__()
        self.prices, self.created_at = prices, time.time()
        self.demand = np.loadtxt(DEMAND_PATH)

    def step(self, action):
        observation, reward, *others = super().step(action)
        Shop.episode_count += others[0]
        bonus = compute_bonus() + self.prices[1] if self.episode_count == 100 else 0
        return observation, reward + bonus, *others

    def render(self):
        return "shop"

def make_factory(prices):
    return lambda: Shop(prices)

factory = make_factory([1.0, 2.0])
'''


@pytest.fixture
def compute_fingerprint(tmp_path, monkeypatch):
    def compute_for_source(source, demand=(1, 2, 3)):
        np.savetxt(tmp_path / "demand.txt", demand)
        module = types.ModuleType("shop")
        vars(module).update(__file__="shop.py", DEMAND_PATH=str(tmp_path / "demand.txt"))
        monkeypatch.setitem(sys.modules, "shop", module)
        exec(compile(source, "shop.py", "exec"), vars(module))
        with RunEnvs(Task(module.factory), None) as envs:
            return envs.fingerprint

    return compute_for_source


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("[1.0, 2.0]", "[1.0, 2.5]", "env.prices[1] has changed"),
        ('"size": 1.0', '"size": 3.0', "BONUS['size'] has changed"),
        ("scale=2", "scale=3", "compute_bonus.defaults[0] has changed"),
        ("scale * BONUS", "scale + BONUS", "compute_bonus has changed"),
        ("== 100", "== 101", "Shop.step has changed"),
        (
            'def render(self):\n        return "shop"',
            "sample_cue = lambda self: 1",
            "different rewards",
        ),
    ],
)
def test_code_change_is_detected(old, new, expected, compute_fingerprint):
    stored = compute_fingerprint(SOURCE).to_json()
    changes = compute_fingerprint(SOURCE.replace(old, new)).list_changes(stored)
    assert any(expected in change for change in changes), changes


def test_data_file_change_is_detected(compute_fingerprint):
    stored = compute_fingerprint(SOURCE).to_json()
    changes = compute_fingerprint(SOURCE, (1, 2, 4)).list_changes(stored)
    assert changes == ["instance.demand has changed"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("        bonus =", "        # A comment.\n\n        bonus ="),
        ('"""A shop."""', '"""A store."""'),
        ("action):\n", 'action: int) -> tuple:\n        """A docstring."""\n'),
        ("others", "remaining"),
        ('return "shop"', 'return "store"'),
        ("    def render", "    def describe(self):\n        return 1\n\n    def render"),
        ("BONUS =", "UNUSED = 5\nBONUS ="),
    ],
)
def test_edit_without_effect_is_ignored(old, new, compute_fingerprint):
    stored = compute_fingerprint(SOURCE).to_json()
    assert old in SOURCE
    assert compute_fingerprint(SOURCE.replace(old, new)).list_changes(stored) == []


class PricedCueEnv(BinaryCueEnv):
    def __init__(self, prices):
        super().__init__(reward_scale=prices[0])
        self.total_reward = 0

    def step(self, action):
        result = super().step(action)
        self.total_reward += result[1]
        return result


@pytest.mark.slow
def test_learn_resumes_a_used_instance_and_raises_for_a_changed_one(tmp_path):
    env = PricedCueEnv([1.0])
    first_result = rdqn_tf.learn(env, root_dir=tmp_path, **SHORT_RUN)
    assert rdqn_tf.learn(env, root_dir=tmp_path, **SHORT_RUN).summary == first_result.summary
    env.reward_scale, file_hashes = 9.0, support.hash_directory(tmp_path)
    with pytest.raises(
        rdqn_tf.UsageError, match=r"different environment: env\.reward_scale has changed"
    ):
        rdqn_tf.learn(env, root_dir=tmp_path, **SHORT_RUN)
    assert support.hash_directory(tmp_path) == file_hashes
    overrides = {
        "steps": 600,
        "gin_params": ["Run.evaluations = 2", "Run.allow_env_changes = True"],
    }
    run = rdqn_tf.learn(env, root_dir=tmp_path, **SHORT_RUN | overrides)
    assert run.episodes["return"].max() > 9


@pytest.mark.slow
def test_compare_does_not_pool_the_seeds_of_two_environments(tmp_path):
    def run_comparison(price, seeds):
        factory = functools.partial(PricedCueEnv, prices=[price])
        return rdqn_tf.compare(factory, seeds=seeds, workers=1, root_dir=tmp_path, **SHORT_RUN)

    first_result = run_comparison(1.0, 1)
    assert first_result["eval_capped_episodes"].tolist() == [0]
    with pytest.raises(rdqn_tf.UsageError, match=r"env\.keywords\['prices'\]\[0\] has changed"):
        run_comparison(9.0, 2)
    assert run_comparison(1.0, 1).equals(first_result)
