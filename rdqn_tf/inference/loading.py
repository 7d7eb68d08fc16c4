"""Loads the policy or the weights of a run directory, whether or not the run has finished."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rdqn_tf.agents.q_function import QFunction
from rdqn_tf.config import differences, factories, run_config
from rdqn_tf.envs.spec import EnvSpec
from rdqn_tf.envs.vector import read_env_spec
from rdqn_tf.inference import export_migration, saved_model
from rdqn_tf.inference.policy import (
    GreedyNetwork,
    Policy,
    TrainingEnvInfo,
    check_spaces,
    describe_spaces,
)
from rdqn_tf.inference.saved_model import Exporter, GreedyFunctions
from rdqn_tf.runs import checkpoints, episodes, warm_start
from rdqn_tf.runs.run_directory import RunDirectory
from rdqn_tf.tf_compat.forks import check_not_forked
from rdqn_tf.utils import files, global_random
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.variables import check_shapes, get_values, upgrade_weights


class LoadedPolicy(NamedTuple):
    """A policy, with the step of its checkpoint, or None if it comes from an export."""

    policy: Policy
    step: int | None


def load_policy(directory: RunDirectory, best: bool = False) -> LoadedPolicy:
    """Loads the latest or the best policy, from a finished run's export or else a checkpoint."""
    if checkpoint := directory.load_unfinished_checkpoint():
        functions = _build_exporter(directory).functions
        weights = _get_checkpoint_weights(functions, checkpoint.state, best)
    else:
        functions = saved_model.load_export(directory.best_policy if best else directory.policy)
        weights = get_values(functions.weights)
    env_info = TrainingEnvInfo(
        directory.read_statements(),
        directory.read_spaces(),
        export_migration.read_action_spec(directory, functions),
        int(max(episodes.read_column(directory.episodes, "length"), default=0)),
    )
    policy = Policy(GreedyNetwork(functions), weights, env_info)
    return LoadedPolicy(policy, checkpoint.state["source"]["steps"] if checkpoint else None)


def load_initial_weights(
    config: run_config.Config, env_spec: EnvSpec, q_function: QFunction
) -> list[np.ndarray] | None:
    """Returns the latest online weights of the run in `Run.init_from`, or None if it is unbound.

    Raises:
        UsageError: If that run has other spaces than `env_spec`, or another network.
    """
    source = warm_start.find_source_run(config.statements)
    if source is None:
        return None
    spaces = source.read_spaces() or describe_spaces(source.read_statements())
    check_spaces(spaces, env_spec, f"Cannot start from {source.path}, which has other spaces:")
    warm_start.check_same_network(source, config)
    if checkpoint := source.load_unfinished_checkpoint():
        weights = checkpoint.state["learner"]["variables"]["online"]
    else:
        weights = get_values(saved_model.load_export(source.policy).weights)
    weights = upgrade_weights(q_function.weights, weights)
    check_shapes(q_function.weights, weights)
    return weights


def export_checkpoint(directory: RunDirectory) -> int:
    """Writes `policy/` and `best_policy/` from the latest checkpoint, and returns its step."""
    with files.lock_directory(directory.path):
        checkpoint = checkpoints.load_latest_checkpoint(directory.checkpoints)
        if checkpoint is None:
            raise UsageError(f"{directory.path} has no checkpoint.")
        exporter = _build_exporter(directory)
        for path, best in ((directory.policy, False), (directory.best_policy, True)):
            exporter.save(path, _get_checkpoint_weights(exporter.functions, checkpoint.state, best))
    return int(checkpoint.state["source"]["steps"])


def _get_checkpoint_weights(
    functions: GreedyFunctions, state: dict[str, Any], best: bool
) -> list[np.ndarray]:
    stored = (best and state["evaluator"]["best_weights"]) or state["learner"]["variables"][
        "online"
    ]
    weights = upgrade_weights(functions.weights, stored)
    check_shapes(functions.weights, weights)
    return weights


def _build_exporter(directory: RunDirectory) -> Exporter:
    """Rebuilds the run's network. It opens the environment only if no spec is stored."""
    check_not_forked()
    statements = directory.read_statements()
    with global_random.preserve_state(), run_config.open_config(statements) as config:
        if stored_spec := directory.read_env_record().get("env_spec"):
            env_spec = EnvSpec.from_json(stored_spec)
        else:
            env_spec = read_env_spec(config.task)
            spaces, heading = env_spec.describe(), "The environment's spaces have changed:"
            differences.require_same(directory.read_spaces() or spaces, spaces, heading)
        q_function = factories.build_q_function(config, env_spec)
        observation_spec = factories.make_observation_spec(env_spec)
        return Exporter(q_function, observation_spec, env_spec.action.codec.table)
