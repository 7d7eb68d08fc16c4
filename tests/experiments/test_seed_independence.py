"""A run does not depend on the runs that its worker trained before it."""

import numpy as np
import pytest

from rdqn_tf.config import gin_files
from rdqn_tf.inference import saved_model
from rdqn_tf.training.graphs import GraphCache
from rdqn_tf.training.session import Session
from tests import support

CASES = {
    "prioritized": ["RDQNAgent.td_errors_loss_fn = @huber_loss", "Replay.priority_exponent = 0.5"],
    "pixels": ["Task.env = 'rdqn_tf/Pixelcopter-v0'", "Run.updates_per_step = 0.1"],
    "recurrent": ["include 'gin/recurrent.gin'", "Run.warmup_steps = 700"],
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_the_same_run_on_cached_graphs_as_on_new_ones(case, tmp_path):
    bindings = ["Task.env = 'CartPole-v1'", *support.TINY, "Replay.capacity = 2000", *CASES[case]]
    bindings += ["Run.steps = 1500", "Run.deterministic = True"]

    def train_seed(name, seed, graph_cache):
        statements = gin_files.read_config([], [*bindings, f"Run.seed = {seed}"])
        Session(statements, tmp_path / name, verbose=False, graph_cache=graph_cache).train()
        return tmp_path / name

    shared_cache = GraphCache(2)
    train_seed("first", 0, shared_cache)
    actual, expected = train_seed("cached", 1, shared_cache), train_seed("new", 1, GraphCache(1))
    assert shared_cache.miss_count == 1
    support.assert_same_run(actual, expected)
    assert (actual / "config.gin").read_text() == (expected / "config.gin").read_text()
    weights = (saved_model.load_export(root / "policy").weights for root in (actual, expected))
    for actual_weight, expected_weight in zip(*weights, strict=True):
        np.testing.assert_array_equal(actual_weight, expected_weight)
