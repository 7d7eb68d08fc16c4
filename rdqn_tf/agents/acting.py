"""One step from an observation to Q-values and action probabilities.

The TF-Agents policies, the behavior policy and the exported policy all call `compute_acting_step`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from rdqn_tf.agents import validation
from rdqn_tf.agents.exploration import Exploration, PolicyInputs
from rdqn_tf.agents.q_function import QFunction
from rdqn_tf.utils import checks


class ActingStep(NamedTuple):
    """The results of one timestep in N environments.

    Attributes:
        outputs: The network's [N, outputs], in units of the environment's reward.
        inputs: Holds the Q-values, and gives the masked Q-values and the greedy actions.
        probs: μ as [N, A], or None without an exploration.
        state: The next policy state, in which the last action is not yet recorded.
    """

    outputs: tf.Tensor
    inputs: PolicyInputs
    probs: tf.Tensor | None
    state: list[tf.Tensor]


def get_state_specs(
    q_function: QFunction, exploration: Exploration | None
) -> tuple[tf.TensorSpec, ...]:
    """Returns the specs of the policy state: the network's, followed by the exploration's."""
    return (*q_function.state_specs, *(() if exploration is None else exploration.state_specs))


def compute_acting_step(
    q_function: QFunction,
    observation: Any,
    state: Sequence[tf.Tensor],
    exploration: Exploration | None = None,
    progress: Any = None,
) -> ActingStep:
    """Runs the network, and then any exploration, for one timestep.

    Args:
        q_function: The network and its head.
        observation: A nest of [N, ...] tensors, with any action mask.
        state: One [N, ...] tensor for each spec of `get_state_specs`.
        exploration: Gives μ. None for a greedy policy.
        progress: The completed fraction of the run.
    """
    array_count = len(q_function.state_specs)
    outputs, action_mask, network_state = q_function.step(observation, list(state[:array_count]))
    q_values = q_function.head.q_values(outputs)
    inputs = PolicyInputs(q_function.strip_mask(observation), q_values, action_mask, progress)
    if exploration is None:
        return ActingStep(outputs, inputs, None, network_state)

    previous_state = list(state[array_count:])
    probs, next_state = exploration.step(inputs, list(previous_state))
    name, expected = "RDQNAgent.exploration", f"a list of length {len(previous_state)}"
    is_complete = isinstance(next_state, list | tuple) and len(next_state) == len(previous_state)
    checks.require(is_complete, f"The state from {name}", expected, next_state)
    next_state = [
        validation.convert_like(f"State {index} from {name}", array, previous_state[index])
        for index, array in enumerate(next_state)
    ]
    probs = validation.convert_like(f"The probabilities from {name}", probs, q_values)
    return ActingStep(outputs, inputs, probs, [*network_state, *next_state])
