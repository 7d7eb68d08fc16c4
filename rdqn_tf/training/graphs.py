"""Traces the graphs of a configuration, and caches them for later runs in the same process."""

from __future__ import annotations

import atexit
import contextlib
import json
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rdqn_tf.collection.behavior_policy import BehaviorPolicy
from rdqn_tf.config import gin_state
from rdqn_tf.config.run_config import Config
from rdqn_tf.envs.spec import EnvSpec
from rdqn_tf.inference.policy import GreedyNetwork
from rdqn_tf.inference.saved_model import Exporter
from rdqn_tf.networks import inspection
from rdqn_tf.tf_compat import placement
from rdqn_tf.training import memory_estimate
from rdqn_tf.training.diagnostics import Diagnostics
from rdqn_tf.training.model import Model
from rdqn_tf.training.train_step import CompiledTrainStep
from rdqn_tf.utils.variables import assign_values


class TracedGraphs(NamedTuple):
    """A model, and the graphs that train, diagnose, act, export and evaluate with it."""

    model: Model
    train_step: CompiledTrainStep
    diagnostics: Diagnostics
    behavior_policy: BehaviorPolicy
    exporter: Exporter
    greedy_network: GreedyNetwork


def trace_graphs(
    config: Config, env_spec: EnvSpec, strategy: tf.distribute.Strategy | None = None
) -> TracedGraphs:
    """Builds a model and traces its graphs, which takes several seconds."""
    model = Model(config, env_spec, strategy)
    memory_estimate.check_memory(model)
    if config.run.deterministic and model.device == "GPU":
        tf.config.experimental.enable_op_determinism()
    behavior_policy = trace_behavior_policy(model)
    action_table = env_spec.action.codec.table
    exporter = Exporter(model.inference_q_function, model.observation_spec, action_table)
    greedy_network = GreedyNetwork(exporter.functions)
    train_step, diagnostics = CompiledTrainStep(model), Diagnostics(model)
    return TracedGraphs(model, train_step, diagnostics, behavior_policy, exporter, greedy_network)


def trace_behavior_policy(model: Model) -> BehaviorPolicy:
    """Returns the policy that explores, which holds its own copy of the weights."""
    q_function = model.inference_q_function
    return BehaviorPolicy(q_function, model.observation_spec, model.agent.exploration)


class GraphCache:
    """Keeps the most recently used graphs, for runs that follow each other in one process.

    Graphs are cached only if a seed changes nothing in them but the initial weights. That is known
    only of `q_network`, and only if no operation draws random numbers.

    Args:
        max_size: The number of configurations to keep.
        is_shared: Whether the process belongs to the user's program. That may redefine its
            functions between runs, and expects its memory back, so the cache then keeps only small
            networks whose graphs contain no user code.

    Attributes:
        miss_count: The number of cache misses.
    """

    def __init__(self, max_size: int, is_shared: bool = False) -> None:
        self.max_size, self._is_shared = max_size, is_shared
        self._entries: dict[Hashable, _CacheEntry] = {}
        self.miss_count = 0

    @contextlib.contextmanager
    def acquire(
        self, config: Config, env_spec: EnvSpec, strategy: tf.distribute.Strategy
    ) -> Iterator[TracedGraphs]:
        """Yields graphs in their initial state for `Run.seed`, for exclusive use in the block."""
        key = (_make_cache_key(config, env_spec), strategy)
        entry = self._entries.pop(key, None)
        graphs = entry.reset(config, env_spec) if entry else None
        if graphs is None:
            self.miss_count += 1
            earlier_calls = gin_state.get_operative_config()
            graphs = trace_graphs(config, env_spec, strategy)
            entry = _CacheEntry(graphs, earlier_calls) if self._is_cacheable(graphs) else None
        try:
            yield graphs
        finally:
            if entry:
                self._entries[key] = entry
            if len(self._entries) > self.max_size:
                del self._entries[next(iter(self._entries))]

    def clear(self) -> None:
        """Frees all cached graphs."""
        self._entries.clear()

    def _is_cacheable(self, graphs: TracedGraphs) -> bool:
        model = graphs.model
        is_allowed = not self._is_shared or (
            placement.is_small(model.agent.q_function.network.trainable_variables)
            and model.strategy.num_replicas_in_sync == 1
            and not model.config.has_user_code_in_graphs()
        )
        if not self.max_size or not is_allowed or model.has_custom_network:
            return False
        # This check serializes the graph, so it comes last.
        return not inspection.has_unseeded_random_ops(graphs.train_step.graph)


class _CacheEntry:
    """Untrained graphs, with the values of their variables and the gin calls that built them."""

    def __init__(self, graphs: TracedGraphs, earlier_calls: dict[Any, Any]) -> None:
        self._graphs = graphs
        # A graph does not list the optimizer's variables if only a subgraph uses them.
        variables = (*graphs.train_step.graph.variables, *graphs.model.agent.optimizer.variables())
        self._variables: list[tf.Variable] = list({id(x): x for x in variables}.values())
        self._initial_values = [np.asarray(variable.numpy()) for variable in self._variables]
        calls = gin_state.get_operative_config().items()
        self._gin_calls = {key: values for key, values in calls if key not in earlier_calls}

    def reset(self, config: Config, env_spec: EnvSpec) -> TracedGraphs | None:
        """Returns the graphs as `trace_graphs` would, or None if `config` needs other shapes."""
        assign_values(self._variables, self._initial_values)
        model = self._graphs.model.reseed(config, env_spec)
        if model.plan.graph_shapes != self._graphs.model.plan.graph_shapes:
            return None
        memory_estimate.check_memory(model)
        gin_state.merge_operative_config(self._gin_calls)
        return self._graphs._replace(model=model)


def _make_cache_key(config: Config, env_spec: EnvSpec) -> Hashable:
    keras_dtype = tf.keras.mixed_precision.global_policy().name
    return config.get_graph_settings(), json.dumps(env_spec.to_json()), keras_dtype


DEFAULT_GRAPH_CACHE = GraphCache(max_size=8, is_shared=True)
atexit.register(DEFAULT_GRAPH_CACHE.clear)  # Graphs must be freed before TensorFlow shuts down.
