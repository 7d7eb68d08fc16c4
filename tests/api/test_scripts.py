"""Scripts that call `learn` and `compare` in a new Python process."""

import pytest

import rdqn_tf
from tests import support
from tests.cue_envs import CUE_OBSERVATIONS, MAX_RETURN

pytestmark = pytest.mark.slow

SCRIPT_WITH_CUSTOM_OBJECTS = """
import gymnasium, numpy as np, tensorflow as tf
tf.ones(2) * 2
import rdqn_tf
from rdqn_tf import rules
from tests.cue_envs import QUICK_RUN, BinaryCueEnv

class InvertedCueEnv(BinaryCueEnv):
    def get_correct_action(self):
        return 1 - self.cue

class DoublingLayer(tf.keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs

dense = tf.keras.layers.Dense
model = tf.keras.Sequential([tf.keras.Input([1]), DoublingLayer(), dense(32, "tanh"), dense(2)])
rule = rules.Rule("half", trace=lambda steps: 0.5 * tf.minimum(steps.ratio, 1.0))
gymnasium.register("InvertedCue-v0", InvertedCueEnv)
rdqn_tf.learn(lambda: InvertedCueEnv(), rule=rule, network=model, **QUICK_RUN).save("factory")
rdqn_tf.learn("InvertedCue-v0", root_dir="id", **QUICK_RUN)
rdqn_tf.learn(InvertedCueEnv(), root_dir="instance", **QUICK_RUN)
table = rdqn_tf.compare(
    [InvertedCueEnv], ["dqn", rule], seeds=1, workers=1, root_dir="sweep", **QUICK_RUN
)
table.to_csv("table.csv")
"""

WIDE_NETWORK_SCRIPT = """
import {modules}
bindings = ["q_network.hidden = [400, 400]", "Run.evaluations = 0", "Run.final_episodes = 1"]
settings = dict(steps=300, deterministic=True, verbose=False, gin_params=bindings)
rdqn_tf.learn("CartPole-v1", root_dir="{root}", **settings)
"""


def test_objects_that_a_script_defines_load_in_another_process(tmp_path):
    """The script has no `__main__` guard, and uses TensorFlow before it imports the package."""
    support.run_program(SCRIPT_WITH_CUSTOM_OBJECTS, tmp_path)
    for name in ("factory", "id", "instance", "sweep/InvertedCueEnv/half/seed_0"):
        policy = rdqn_tf.load(tmp_path / name).policy
        assert policy.action(CUE_OBSERVATIONS).tolist() == [1, 0]
        assert policy.evaluate(episodes=2).tolist() == [MAX_RETURN] * 2
    rows = (tmp_path / "table.csv").read_text().splitlines()[1:]
    assert [row.split(",")[1:7] for row in rows] == [
        ["InvertedCueEnv", rule, "", "0", "finished", "8.0"] for rule in ("dqn", "half")
    ]
    assert (tmp_path / "sweep/report/index.html").is_file()

    root = tmp_path / "factory"
    extended = rdqn_tf.learn(gin_files=[root / "config.gin"], root_dir=root, steps=1600)
    assert (extended.summary["rule"], extended.summary["env_steps"] // 100) == ("half", 16)


def test_a_deterministic_run_of_a_wide_network_is_independent_of_import_order(tmp_path):
    for root, modules in (("first", "rdqn_tf, tensorflow"), ("last", "tensorflow, rdqn_tf")):
        support.run_program(WIDE_NETWORK_SCRIPT.format(modules=modules, root=root), tmp_path)
    support.assert_same_run(tmp_path / "first", tmp_path / "last")
