"""The TF-Agents policy of a Q-function."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step, time_step

from rdqn_tf.agents import acting
from rdqn_tf.agents.exploration import Exploration
from rdqn_tf.agents.policy_state import record_last_action
from rdqn_tf.agents.q_function import QFunction

# The keys of `policy_info`.
BEHAVIOR_PROBS, STATE = "behavior_probs", "state"


class QPolicy(tf_policy.TFPolicy):
    """Acts greedily, or samples from an exploration and emits μ(·|x) as `info["behavior_probs"]`.

    With an exploration and a recurrent network, `info["state"]` is the recurrent state from before
    the step. The exploration's state is in the policy state only, since training does not read it.
    """

    def __init__(
        self,
        time_step_spec: time_step.TimeStep,
        action_spec: Any,
        q_function: QFunction,
        exploration: Exploration | None = None,
        progress: tf.Variable | None = None,
        emit_log_probability: bool = False,
    ) -> None:
        action_count = int(tf.nest.flatten(action_spec)[0].maximum) + 1
        probs_spec = tensor_spec.BoundedTensorSpec([action_count], tf.float32, 0.0, 1.0)
        info_spec = _make_info(probs_spec, q_function.state_specs)
        super().__init__(
            time_step_spec,
            action_spec,
            policy_state_spec=acting.get_state_specs(q_function, exploration),
            info_spec=() if exploration is None else info_spec,
            clip=False,
            emit_log_probability=emit_log_probability,
            observation_and_action_constraint_splitter=q_function.splitter,
        )
        self._q_function = q_function
        self._exploration = exploration
        self._progress = progress
        # A SavedModel finds a variable, such as ε, only through the attributes of a `tf.Module`.
        # This attribute's name is a key in TensorFlow checkpoints of the agent.
        if not isinstance(exploration, tf.Module):
            self._levels = tuple(getattr(exploration, "__dict__", {}).values())

    def _action(self, time_step: time_step.TimeStep, policy_state: Any, seed: Any = None) -> Any:
        step = super()._action(time_step, policy_state, seed)
        action = tf.nest.flatten(step.action)[0]
        state = record_last_action(step.state, self.policy_state_spec, action)
        return step._replace(state=tuple(state))

    def _distribution(self, time_step: time_step.TimeStep, policy_state: Any) -> Any:
        # `TFPolicy` has already reset the state of each episode that starts at this timestep.
        step = acting.compute_acting_step(
            self._q_function, time_step.observation, policy_state, self._exploration, self._progress
        )
        dtype = tf.nest.flatten(self.action_spec)[0].dtype
        info: Any = ()
        if step.probs is None:
            action = tfp.distributions.Deterministic(tf.cast(step.inputs.greedy_actions, dtype))
        else:
            action = tfp.distributions.Categorical(probs=step.probs, dtype=dtype)
            info = _make_info(step.probs, policy_state[: len(self._q_function.state_specs)])
        action = tf.nest.pack_sequence_as(self.action_spec, [action])
        return policy_step.PolicyStep(action, tuple(step.state), info)


def _make_info(probs: Any, recurrent_state: Any) -> dict[str, Any]:
    """Returns a `policy_info` of tensors, or of their specs."""
    return {BEHAVIOR_PROBS: probs} | ({STATE: tuple(recurrent_state)} if recurrent_state else {})
