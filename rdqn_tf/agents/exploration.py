"""The behavior policy μ and the target policy π: their protocols, and the default for both."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import tensorflow as tf

from rdqn_tf.agents import schedules
from rdqn_tf.agents.policy_state import LAST_ACTION_SPEC as LAST_ACTION_SPEC


class PolicyInputs(NamedTuple):
    """What a policy may read about a batch of timesteps. "..." stands for the batch dimensions.

    Attributes:
        observation: A nest of [..., *shape] tensors, as the Q-network receives them: not
            normalized, and without the action mask.
        q_values: [..., A], finite even for invalid actions.
        action_mask: [..., A], true for valid actions. None if the environment has no mask.
        progress: The completed fraction of the run, a scalar. None if the agent has no `progress`.
    """

    observation: Any
    q_values: tf.Tensor
    action_mask: tf.Tensor | None = None
    progress: Any = None

    @property
    def masked_q_values(self) -> tf.Tensor:
        """[..., A] Q-values, with −∞ for invalid actions."""
        if self.action_mask is None:
            return self.q_values
        return tf.where(self.action_mask, self.q_values, float("-inf"))

    @property
    def greedy_actions(self) -> tf.Tensor:
        """[...] int32 indices of the best valid action. A tie goes to the lowest index."""
        return tf.argmax(self.masked_q_values, axis=-1, output_type=tf.int32)

    @property
    def uniform_probs(self) -> tf.Tensor:
        """[..., A] probabilities of the uniform distribution over the valid actions."""
        if self.action_mask is None:
            return tf.ones_like(self.q_values) / self.q_values.shape[-1]
        is_valid = tf.cast(self.action_mask, self.q_values.dtype)
        return is_valid / tf.reduce_sum(is_valid, axis=-1, keepdims=True)


class TargetPolicy(Protocol):
    """The policy π whose action values the agent learns. A plain function will do."""

    def __call__(self, inputs: PolicyInputs, /) -> tf.Tensor:
        """Returns π(·|x) as [B, T, A] probabilities, which are 0 for invalid actions.

        Args:
            inputs: [B, T] timesteps. The Q-values are the target network's, or the online
                network's under `double_q`. π need not depend on them.
        """


@runtime_checkable
class Exploration(Protocol):
    """The behavior policy μ, which may have a state for each environment.

    It returns probabilities and never an action. The caller samples from them and stores them, so
    the μ in the replay buffer is exactly the distribution of the action taken.
    """

    @property
    def state_specs(self) -> Sequence[tf.TensorSpec]:
        """The arrays of one environment's state. Each is zero at the start of an episode.

        The caller writes the sampled action plus 1 to an array whose spec is `LAST_ACTION_SPEC`.
        """

    def step(
        self, inputs: PolicyInputs, state: list[tf.Tensor]
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Computes μ for one timestep of N environments.

        Args:
            inputs: [N] timesteps, with the online network's Q-values.
            state: One [N, ...] tensor for each of `state_specs`.

        Returns:
            μ as [N, A] probabilities, which are 0 for invalid actions, and the next state.
        """

    def get_metrics(self, progress: Any) -> dict[str, tf.Tensor]:
        """Returns scalars to log, by TensorBoard tag, at the completed fraction `progress`."""


@dataclasses.dataclass(frozen=True)
class UndirectedExploration:
    """An ε-greedy or Boltzmann policy. It is a stateless `Exploration`, and a `TargetPolicy`.

    Attributes:
        epsilon: The probability of a uniformly random valid action. None means 0.
        temperature: If set, the policy is softmax(Q / temperature), and `epsilon` is ignored.
    """

    epsilon: schedules.Scalar | None = None
    temperature: schedules.Scalar | None = None
    state_specs: ClassVar[Sequence[tf.TensorSpec]] = ()

    def __call__(self, inputs: PolicyInputs) -> tf.Tensor:
        """Returns the [..., A] action probabilities."""
        level, q_values = self._get_level(inputs.progress), inputs.q_values
        if self.temperature is not None:
            logits = inputs.masked_q_values
            return tf.nn.softmax((logits - tf.reduce_max(logits, -1, keepdims=True)) / level)
        greedy_probs = tf.one_hot(inputs.greedy_actions, q_values.shape[-1], dtype=q_values.dtype)
        return (1 - level) * greedy_probs + level * inputs.uniform_probs

    def step(
        self, inputs: PolicyInputs, state: list[tf.Tensor]
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the [N, A] action probabilities, and `state` unchanged."""
        return self(inputs), state

    def get_metrics(self, progress: Any) -> dict[str, tf.Tensor]:
        """Returns the current "learning/epsilon" or "learning/temperature"."""
        name = "epsilon" if self.temperature is None else "temperature"
        return {f"learning/{name}": self._get_level(progress)}

    def _get_level(self, progress: Any) -> tf.Tensor:
        """Returns the temperature, or else ε, at the completed fraction `progress` of the run."""
        value = self.epsilon if self.temperature is None else self.temperature
        return schedules.get_current_value(0.0 if value is None else value, progress)
