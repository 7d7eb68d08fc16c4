"""Converts TF-Agents experience to a `SequenceBatch`."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tf_agents.trajectories import time_step, trajectory

from rdqn_tf.agents.policies import BEHAVIOR_PROBS, STATE
from rdqn_tf.agents.sequence_batch import RecurrentInputs, SequenceBatch, mark_episode_starts
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError


def convert_trajectory(experience: trajectory.Trajectory, horizon: int) -> SequenceBatch:
    """Returns a [B, T] trajectory as a `SequenceBatch`.

    Raises:
        UsageError: If T is at most `horizon`, or `policy_info` lacks the behavior probabilities.
    """
    experience = tf.nest.map_structure(tf.convert_to_tensor, experience)
    shape = experience.reward.shape
    is_long_enough = shape.rank == 2 and (shape[1] is None or shape[1] > horizon)
    checks.require(is_long_enough, "experience", f"of shape [B, {horizon + 1} or more]", shape)
    info = experience.policy_info
    if not _has_behavior_probs(info):
        raise UsageError(
            f"experience.policy_info has no key {BEHAVIOR_PROBS!r}. Collect the experience with "
            "agent.collect_policy or agent.random_policy."
        )
    # A driver that is reset mid-episode writes no boundary timestep, so its last one becomes one.
    first = time_step.StepType.FIRST
    is_first = experience.step_type[:, 1:] == first
    precedes_reset = is_first & (experience.next_step_type[:, :-1] != first)
    boundary = experience.is_boundary() | tf.pad(precedes_reset, [[0, 0], [0, 1]])
    action, recurrent_inputs = tf.nest.flatten(experience.action)[0], None
    if STATE in info:
        recurrent_inputs = RecurrentInputs(
            experience.observation,
            mark_episode_starts(boundary),
            tf.cast(action, tf.int32),
            [array[:, 0] for array in info[STATE]],
        )
    return SequenceBatch(
        experience.observation,
        action,
        info[BEHAVIOR_PROBS],
        experience.reward,
        experience.discount,
        boundary,
        recurrent_inputs,
    )


def pad_transition(
    transition: trajectory.Transition, horizon: int, action_count: int
) -> trajectory.Trajectory:
    """Returns [B] transitions as [B, horizon + 1] sequences that are truncated after one step.

    A one-step target does not depend on μ, so a uniform μ replaces a missing one.
    """
    step, action_step, next_step = tf.nest.map_structure(tf.convert_to_tensor, transition)
    shape, info = next_step.reward.shape, action_step.info
    checks.require(shape.rank == 1, "A Transition's reward", "of shape [B]", shape)
    if not _has_behavior_probs(info):
        uniform = tf.ones_like(next_step.reward)[:, None] * tf.ones(action_count) / action_count
        info = {BEHAVIOR_PROBS: uniform}
    last_step_type = tf.fill(tf.shape(next_step.reward), tf.constant(time_step.StepType.LAST))
    first_timestep = trajectory.from_transition(step, action_step._replace(info=info), next_step)
    padding_timestep = tf.nest.map_structure(tf.zeros_like, first_timestep)._replace(
        step_type=last_step_type, observation=next_step.observation
    )
    return tf.nest.map_structure(
        lambda first, padding: tf.stack([first, *[padding] * horizon], 1),
        first_timestep,
        padding_timestep,
    )


def _has_behavior_probs(policy_info: Any) -> bool:
    return isinstance(policy_info, dict) and BEHAVIOR_PROBS in policy_info
