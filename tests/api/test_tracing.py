"""Training traces and compiles each graph once, and later runs leak no graphs."""

import gc

import pytest
import tensorflow as tf

import rdqn_tf
from rdqn_tf.tf_compat import function_cache
from rdqn_tf.tf_compat.functions import CompiledFunction
from rdqn_tf.training.graphs import DEFAULT_GRAPH_CACHE
from tests.cue_envs import QUICK_RUN, BinaryCueEnv


@pytest.mark.slow
def test_nothing_is_traced_after_the_warmup(monkeypatch):
    """Every traced function constructs a `FuncGraph`."""
    graph_names, graph_counts_by_step = [], {}
    initialize_graph = tf.__internal__.FuncGraph.__init__

    def record_graph(graph, name, *args, **kwargs):
        graph_names.append(name)
        initialize_graph(graph, name, *args, **kwargs)

    monkeypatch.setattr(tf.__internal__.FuncGraph, "__init__", record_graph)
    rdqn_tf.learn(
        "CartPole-v1",
        steps=3000,
        callbacks=lambda event: graph_counts_by_step.update({event.step: len(graph_names)}),
        gin_params=["Replay.priority_exponent = 0.5", "Run.checkpoint_seconds = 0.2"],
        verbose=False,
    )
    graph_counts = [count for step, count in graph_counts_by_step.items() if step > 1000]
    assert len(graph_counts) > 10
    assert 0 < min(graph_counts) == max(graph_counts), graph_names[min(graph_counts) :]


@pytest.mark.slow
def test_a_later_run_retains_no_additional_graph_or_executable():
    def count_graphs_and_executables_after_run(seed):
        rdqn_tf.learn(BinaryCueEnv, seed=seed, **QUICK_RUN | {"steps": 400})
        DEFAULT_GRAPH_CACHE.clear()  # The next run then traces its own graphs.
        for _ in range(2):
            gc.collect()
        graph_count = sum(type(x) is tf.__internal__.FuncGraph for x in gc.get_objects())
        return graph_count, len(function_cache._NAMES_BY_DIGEST)

    first_graph_count, first_executable_count = count_graphs_and_executables_after_run(0)
    graph_count, executable_count = count_graphs_and_executables_after_run(1)
    assert graph_count <= first_graph_count
    assert executable_count == first_executable_count


def test_only_equal_functions_share_an_executable():
    def compile_function(function):
        compiled = CompiledFunction(lambda x: [function(x)], [tf.TensorSpec(())], xla=True)
        compiled.share_executable()
        return compiled

    def make_loop(increment):
        return lambda x: tf.while_loop(lambda y: y < 10, lambda y: [y + increment], [x])[0]

    functions = [make_loop(4), make_loop(3), make_loop(4), lambda x: x - 2, lambda x: 2 - x]
    names, results = [], []
    for function in functions:
        compiled = compile_function(function)
        names.append(compiled._name)
        results.append(float(compiled(1.0)[0]))
        del compiled
        gc.collect()
        tf.random.set_seed(0)  # This clears TensorFlow's kernel cache.
    assert results == [13, 10, 13, -1, 1]
    assert [names.index(name) for name in names] == [0, 1, 0, 3, 4]
