"""Builds and traces the components of a configuration, without writing anything to disk."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from rdqn_tf.collection.behavior_policy import BehaviorPolicy
from rdqn_tf.config import differences
from rdqn_tf.config.run_config import Config
from rdqn_tf.config.settings import RandomStream
from rdqn_tf.envs.run_envs import RunEnvs
from rdqn_tf.envs.vector import get_env_spec
from rdqn_tf.inference.policy import GreedyNetwork
from rdqn_tf.inference.saved_model import Exporter
from rdqn_tf.training.distributed import strategies
from rdqn_tf.training.graphs import GraphCache
from rdqn_tf.training.learner import Learner
from rdqn_tf.training.model import Model
from rdqn_tf.utils import system
from rdqn_tf.utils.errors import UsageError


class TrainingComponents(NamedTuple):
    """What trains, acts and exports. `model.config` includes the results of the probe."""

    model: Model
    learner: Learner
    behavior_policy: BehaviorPolicy
    exporter: Exporter
    greedy_network: GreedyNetwork
    envs: RunEnvs


def build_components(
    config: Config, cleanup: contextlib.ExitStack, graph_cache: GraphCache | None = None
) -> TrainingComponents:
    """Builds the components, and raises for any error in the environment or the settings.

    Args:
        config: An open configuration.
        cleanup: Closes the components, and returns their graphs to `graph_cache`.
        graph_cache: By default the graphs are traced, and not cached.
    """
    # Collection and the targets have a core each. A sum that is split over threads rounds
    # differently, so a deterministic run would depend on the number of cores.
    intra_op_threads = 1 if config.run.deterministic else max(system.get_core_count() - 2, 1)
    strategies.limit_threads(intra_op_threads, 2)
    strategy = strategies.create_strategy(config.devices)
    config, envs = probe_env(config, cleanup)
    graph_cache = graph_cache or GraphCache(max_size=0)
    graphs = cleanup.enter_context(graph_cache.acquire(config, envs.spec, strategy))
    config.check_effects()
    learner = Learner(graphs.model, graphs.train_step, graphs.diagnostics)
    cleanup.callback(learner.close)
    graphs.behavior_policy.start_warmup(learner.get_weights())
    return TrainingComponents(
        graphs.model, learner, graphs.behavior_policy, graphs.exporter, graphs.greedy_network, envs
    )


def probe_env(config: Config, cleanup: contextlib.ExitStack) -> tuple[Config, RunEnvs]:
    """Opens the environment, and returns the configuration with its automatic settings resolved."""
    task, run = config.task, config.run
    if task.is_instance and run.num_envs > 1:
        raise UsageError(
            f"Run.num_envs is {run.num_envs}, but Task.env is one environment instance. Pass a "
            "function that makes an environment."
        )
    evaluation_spaces = None
    if task.eval_kwargs:
        with contextlib.closing(task.make_env(evaluation=True)) as env:
            evaluation_spaces = get_env_spec(env).describe(bounds=False)
    seed = run.get_seed(RandomStream.ENV_CONSTRUCTION)
    allows_statistics = config.compatibility.allows_running_statistics
    envs = cleanup.enter_context(RunEnvs(task, config.requested_env_count, seed, allows_statistics))
    spaces = envs.spec.describe(bounds=False)
    heading = "Task.eval_kwargs changes the spaces:"
    differences.require_same(spaces, evaluation_spaces or spaces, heading)
    config = config.add_probe_results(envs.task, envs.bindings)
    envs.task = config.task
    return config, envs
