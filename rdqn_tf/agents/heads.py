"""Heads, which convert a network's outputs to Q-values, targets and a loss."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf

from rdqn_tf import returns, rules
from rdqn_tf.agents import optimizers
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError


class Head(Protocol):
    """Defines what a network's outputs represent, such as Q-values or quantiles of the return.

    Outputs must be proportional to the rewards, since the agent multiplies them by the value scale.

    In the shapes, B is the number of sequences, T their length, A the number of actions, and O is
    `num_outputs(A)`. N stands for a minibatch's dimensions: one, or two for a recurrent network.
    """

    def num_outputs(self, num_actions: int) -> int:
        """Returns O, the size of the network's output for one observation."""

    def target_size(self, num_actions: int, horizon: int) -> int:
        """Returns the number of elements in one example's target and intermediate loss tensors.

        The trainer uses it to limit memory use.

        Args:
            num_actions: A.
            horizon: The maximum number of rewards in one target.
        """

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        """Returns the [..., A] Q-values of [..., O] `outputs`."""

    def targets(self, outputs: tf.Tensor, sequences: returns.Sequences) -> tf.Tensor:
        """Computes the regression targets.

        Args:
            outputs: [B, T, O], the target network's outputs in units of reward.
            sequences: The rule, and the [B, T] timesteps that it applies to.

        Returns:
            [B, T − horizon, ...] targets without a gradient. The head defines the trailing axes.
        """

    def scaled(self, targets: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        """Returns [N, ...] `targets` as if each reward were multiplied by the scalar `factor`."""

    def mean(self, targets: tf.Tensor) -> tf.Tensor:
        """Returns the [N] expected returns of [N, ...] `targets`, which define the TD errors."""

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Computes each example's loss.

        Args:
            targets: [N, ...], with the same value scale as `outputs`.
            outputs: [N, O], the online network's outputs.
            actions: [N], the int32 actions taken.

        Returns:
            [N] losses.
        """


@dataclasses.dataclass(frozen=True)
class ScalarHead:
    """The default `Head`, in which each output is one action's Q-value.

    Attributes:
        error_loss: Maps [N] targets and [N] Q-values to [N] losses.
    """

    error_loss: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

    def num_outputs(self, num_actions: int) -> int:
        return num_actions

    def target_size(self, num_actions: int, horizon: int) -> int:
        return 1

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def targets(self, outputs: tf.Tensor, sequences: returns.Sequences) -> tf.Tensor:
        return returns.compute_targets(*sequences)

    def scaled(self, targets: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        return targets * factor

    def mean(self, targets: tf.Tensor) -> tf.Tensor:
        return targets

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return self.error_loss(targets, rules.gather_action_values(outputs, actions))


def resolve_head(head: Head | None, error_loss: Any) -> Head:
    """Returns the head that two arguments of `RDQNAgent` select.

    Args:
        head: `RDQNAgent.head`. None means a `ScalarHead` with the squared error.
        error_loss: `RDQNAgent.td_errors_loss_fn`. If it is not None, it replaces the head's loss.

    Raises:
        UsageError: If `head` is not a head, or `error_loss` is set and `head` is no `ScalarHead`.
    """
    head = ScalarHead(optimizers.squared_loss) if head is None else head
    checks.require(
        hasattr(head, "q_values"), "RDQNAgent.head", "a head, such as @quantiles()", head
    )
    if error_loss is None:
        return head
    if not isinstance(head, ScalarHead):
        raise UsageError(
            f"RDQNAgent.td_errors_loss_fn has no effect with a {type(head).__name__}. "
            "Set it to None."
        )
    checks.check_callable("RDQNAgent.td_errors_loss_fn", error_loss, 2, "@huber_loss")
    return dataclasses.replace(head, error_loss=error_loss)
