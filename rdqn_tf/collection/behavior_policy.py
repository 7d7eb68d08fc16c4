"""The behavior policy μ, on a copy of the weights that is independent of the learner's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rdqn_tf.agents import acting
from rdqn_tf.agents.exploration import Exploration
from rdqn_tf.agents.q_function import QFunction
from rdqn_tf.collection.stepper import Stepper
from rdqn_tf.tf_compat import functions
from rdqn_tf.utils.variables import check_shapes, get_values

# The value of `progress` that selects the uniform policy. Checkpoints and remote actors carry it.
_WARMUP_PROGRESS = -1.0


class BehaviorPolicy:
    """Computes μ: uniform over the valid actions during the warm-up, and then the exploration's.

    Args:
        q_function: The network to trace. Its variables are copied, and not modified.
        observation_spec: The specs of one observation.
        exploration: Computes μ after the first call of `load`.
    """

    def __init__(
        self, q_function: QFunction, observation_spec: Any, exploration: Exploration
    ) -> None:
        self._variables = q_function.weights
        self._state_specs = acting.get_state_specs(q_function, exploration)
        progress = tf.Variable(_WARMUP_PROGRESS, trainable=False)

        def compute_probs(observation: Any, state: list[tf.Tensor]) -> list[tf.Tensor]:
            step = acting.compute_acting_step(
                q_function, observation, state, exploration, tf.maximum(progress, 0)
            )
            return [tf.where(progress < 0, step.inputs.uniform_probs, step.probs), *step.state]

        self._session = functions.InlineSession([*self._variables, progress])
        self._compute_probs = self._session.wrap_batch_function(
            compute_probs, observation_spec, self._state_specs
        )
        self._weights = get_values(self._variables)
        self._progress = _WARMUP_PROGRESS

    def make_stepper(self, env_count: int) -> Stepper:
        """Returns a stepper that computes μ as [env_count, A] with the latest weights.

        Its state is the network's recurrent state, followed by the exploration's state.
        """
        return Stepper(self._compute_probs, self._state_specs, env_count)

    def load(self, weights: Sequence[np.ndarray], progress: float) -> None:
        """Sets the weights, and the completed fraction of the run that schedules read."""
        self._weights, self._progress = list(weights), progress
        self._session.load(*weights, np.float32(progress))

    def start_warmup(self, weights: Sequence[np.ndarray]) -> None:
        """Makes μ uniform. `weights` still determine a recurrent network's state."""
        self.load(weights, _WARMUP_PROGRESS)

    def get_state(self) -> dict[str, Any]:
        """Returns the weights and the progress, for `set_state`."""
        return {"weights": self._weights, "progress": np.array(self._progress, np.float32)}

    def set_state(self, state: dict[str, Any]) -> None:
        """Loads a result of `get_state`, from a checkpoint or from a remote learner."""
        check_shapes(self._variables, state["weights"])
        self.load([np.asarray(value) for value in state["weights"]], float(state["progress"]))
