"""Recovers from a run's export what formats 1 and 2 did not store about its environment."""

from __future__ import annotations

import gymnasium
import numpy as np
import tensorflow as tf

from rdqn_tf.config import gin_files
from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.spec import MASK_KEY, ActionSpec
from rdqn_tf.inference.saved_model import GreedyFunctions, load_export
from rdqn_tf.runs.run_directory import RunDirectory
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.variables import assign_values, get_values, upgrade_weights


def read_action_spec(directory: RunDirectory, functions: GreedyFunctions) -> ActionSpec:
    """Returns the stored action spec, or one that is equivalent for a policy of format 1 or 2.

    Those formats had no nested actions, and only nested joint masks.
    """
    if record := directory.read_env_record().get("actions"):
        return ActionSpec.from_json(record)
    has_mask = gin_files.get_literal(directory.read_statements(), "Task.action_mask")
    action_count = functions.observation_spec[MASK_KEY].shape[0] if has_mask else 1
    codec = ActionCodec(gymnasium.spaces.Discrete(action_count))
    return ActionSpec(codec, "nested" if has_mask else None)


def check_unstored_spaces(directory: RunDirectory, rebuilt: GreedyFunctions) -> None:
    """Raises if the spaces of a format-1 run have changed.

    That format stored none, but a change shows in what `rebuilt` computes from the same weights.
    """
    if directory.read_spaces():
        return
    try:
        exported = load_export(directory.policy)
    except UsageError:  # The run has not been exported.
        return
    batch = tf.nest.map_structure(
        lambda spec: tf.ones((1, *spec.shape), spec.dtype), rebuilt.observation_spec
    )
    assign_values(rebuilt.weights, upgrade_weights(rebuilt.weights, get_values(exported.weights)))
    is_unchanged = exported.observation_spec == rebuilt.observation_spec and np.allclose(
        exported.q_values(batch, []), rebuilt.q_values(batch, []), rtol=1e-3, atol=1e-4
    )
    if not is_unchanged:
        raise UsageError(
            f"The environment's observation space has changed since {directory.path} was trained: "
            "its network now gives other Q-values. Restore the space, or choose a new directory."
        )
