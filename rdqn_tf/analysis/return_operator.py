"""The return operator R of a rule, (RQ)(x, a) = E_μ[Y | x, a], after Rowland et al. 2020."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from rdqn_tf import rules
from rdqn_tf.analysis.tabular_mdp import TabularMDP
from rdqn_tf.analysis.trace_paths import TraceLayer, build_trace_layers


class Linearization(NamedTuple):
    """The terms of a rule and their derivatives at one table of Q-values.

    Attributes:
        value: [pairs]. The bootstrap value Z.
        baseline: [pairs]. The value that a TD error subtracts.
        value_jacobian: Sparse [pairs, pairs]. The derivative of `value` with respect to Q.
        baseline_jacobian: Sparse [pairs, pairs]. The derivative of `baseline` with respect to Q.
        trace_layers: The trace weights at each offset.
    """

    value: np.ndarray
    baseline: np.ndarray
    value_jacobian: Any
    baseline_jacobian: Any
    trace_layers: list[TraceLayer]


@dataclasses.dataclass(frozen=True)
class ReturnOperator:
    """The expected update of a rule, for target and behavior policies that do not depend on Q.

    Attributes:
        target_probs: [states, actions]. The target policy π.
        behavior_probs: [states, actions]. The behavior policy μ.
    """

    mdp: TabularMDP
    rule: rules.Rule
    lambda_: float
    horizon: int
    target_probs: np.ndarray
    behavior_probs: np.ndarray

    def linearize(self, q: np.ndarray) -> Linearization:
        """Evaluates the rule at the [pairs] values `q`, in float32 as in training."""
        mdp, rule, pairs = self.mdp, self.rule, np.arange(len(q))
        states, actions = np.divmod(pairs, mdp.action_count)
        # Each state-action pair is a sequence of one timestep: B = pairs and T = 1.
        q_values, target_probs, behavior_probs = (
            tf.constant(table[states, None], tf.float32)
            for table in (mdp.round_ties(q), self.target_probs, self.behavior_probs)
        )
        steps = rules.Steps(
            tf.constant(self.lambda_, tf.float32),
            q_values,
            target_probs,
            behavior_probs,
            tf.constant(actions[:, None], tf.int32),
        )

        def evaluate_term(term: rules.PerStep) -> np.ndarray:
            return np.broadcast_to(np.asarray(term(steps), float), (len(q), 1))[:, 0]

        def differentiate_term(term: rules.PerStep) -> Any:
            weights = rules.compute_action_weights(term, steps).numpy().astype(float).ravel()
            columns = (states[:, None] * mdp.action_count + np.arange(mdp.action_count)).ravel()
            return sparse.csr_array((weights, (pairs.repeat(mdp.action_count), columns)))

        return Linearization(
            evaluate_term(rule.value),
            evaluate_term(rule.baseline),
            differentiate_term(rule.value),
            differentiate_term(rule.baseline),
            build_trace_layers(rule, self.lambda_, self.horizon, evaluate_term(rule.trace)),
        )

    def compute_jacobian(self, linearization: Linearization) -> Any:
        """Returns the sparse [pairs, pairs] matrix ∂RQ/∂Q, treating the traces as constants."""
        mdp, pair_count = self.mdp, len(linearization.value)
        transitions = mdp.discounted_transitions
        td_error_jacobian = (
            transitions @ mdp.make_policy_matrix(self.behavior_probs) @ linearization.value_jacobian
            - linearization.baseline_jacobian
        )
        # [classes * states, pairs]: the expected coefficient of each pair's TD error, given the
        # class and the next state. The recursion runs backwards from the last offset.
        coefficients = sparse.csr_array((mdp.state_count, pair_count))
        for next_layer, layer in itertools.pairwise(reversed(linearization.trace_layers)):
            next_class_count = len(next_layer.weights)
            classes, pairs = np.indices(layer.factors.shape)
            rows = classes * mdp.state_count + pairs // mdp.action_count
            columns = layer.successors * pair_count + pairs
            edge_weights = layer.factors * self.behavior_probs.ravel()
            edges = sparse.csr_array(
                (edge_weights.ravel(), (rows.ravel(), columns.ravel())),
                (len(layer.weights) * mdp.state_count, next_class_count * pair_count),
            )
            edges.eliminate_zeros()
            immediate = sparse.kron(
                next_layer.weights[:, None], sparse.eye_array(pair_count), "csr"
            )
            class_transitions = sparse.kron(sparse.eye_array(next_class_count), transitions, "csr")
            future = (edges @ class_transitions) @ coefficients if coefficients.nnz else 0
            coefficients = edges @ immediate + future
        future_jacobian = transitions @ (coefficients @ td_error_jacobian)
        return linearization.baseline_jacobian + td_error_jacobian + future_jacobian

    def compute_moments(self, linearization: Linearization) -> tuple[np.ndarray, np.ndarray]:
        """Returns the [pairs] mean and the [pairs] variance of the target Y."""
        mdp = self.mdp
        # [classes, pairs]: the moments of the weighted sum of TD errors from an offset onwards.
        mean = variance = np.zeros((1, len(linearization.value)))
        for weights, factors, successors in reversed(linearization.trace_layers):
            mean = np.take_along_axis(mean, successors, 0) * factors
            variance = np.take_along_axis(variance, successors, 0) * factors**2
            mean = mean + weights[:, None] * linearization.value
            # Marginalize over the next action, and then over the outcome of the transition.
            shape = (len(weights), mdp.state_count, mdp.action_count)
            mean, variance = _compute_mixture_moments(
                self.behavior_probs, mean.reshape(shape), variance.reshape(shape)
            )
            immediate = weights[:, None, None] * (mdp.rewards - linearization.baseline[:, None])
            mean, variance = _compute_mixture_moments(
                mdp.transition_probs,
                immediate + mdp.discounts * mean[:, mdp.next_states],
                mdp.discounts**2 * variance[:, mdp.next_states],
            )
        return mean[0] + linearization.baseline, variance[0]


def _compute_mixture_moments(
    probs: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the variance of a mixture whose components are on the last axis."""
    mean = (probs * means).sum(-1)
    return mean, (probs * (variances + (means - mean[..., None]) ** 2)).sum(-1)
