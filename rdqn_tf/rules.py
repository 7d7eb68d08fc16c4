"""Trace rules: the off-policy corrections that `returns.unified_return` applies to n-step returns.

A rule defines a state value Z, a baseline and a trace coefficient C. With a horizon of k, the
target at timestep t is

    Y_t = r_t + γ Z(x_{t+1}) + Σ_{j=1}^{k-1} γ^j w_j δ_{t+j}
    δ_s = r_s + γ Z(x_{s+1}) − baseline_s
    w_j = w_{j-1} C_{t+j},  w_0 = 1

A trajectory-aware rule replaces the recurrence for the trace weight w_j.

π is the target policy, μ the behavior policy, and ρ = π(a|x) / μ(a|x) the importance ratio. Unless
a rule's description says otherwise, Z is E_π Q(x, ·) and the baseline is Q(x, a). In the shapes, B
is the number of sequences, T their length and A the number of actions.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import gin
import tensorflow as tf

from rdqn_tf.utils import checks
from rdqn_tf.utils.constraints import NonNegativeFloat, Probability, check_arguments


@dataclasses.dataclass
class Steps:
    """The inputs of a rule. Each property has shape [B, T], and is computed on first use.

    Attributes:
        lambda_: The trace decay λ, a scalar.
        q: [B, T, A] action values, usually the target network's.
        target_probs: [B, T, A], π(·|x).
        behavior_probs: [B, T, A], μ(·|x) when the action was taken.
        actions: [B, T] integers, the actions taken.
        greedy_actions: [B, T] integers, the actions that replace the arg max of `q` under double
            Q-learning or an action mask. None means that arg max.
    """

    lambda_: tf.Tensor
    q: tf.Tensor
    target_probs: tf.Tensor
    behavior_probs: tf.Tensor
    actions: tf.Tensor
    greedy_actions: tf.Tensor | None = None

    @cached_property
    def q_taken(self) -> tf.Tensor:
        """Q(x, a), the value of the action taken."""
        return gather_action_values(self.q, self.actions)

    @cached_property
    def q_greedy(self) -> tf.Tensor:
        """max Q(x, ·), or the value of `greedy_actions` if that is set."""
        if self.greedy_actions is None:
            return tf.reduce_max(self.q, axis=-1)
        return gather_action_values(self.q, self.greedy_actions)

    @cached_property
    def q_expected(self) -> tf.Tensor:
        """E_π Q(x, ·), the expected value under the target policy."""
        return tf.reduce_sum(self.target_probs * self.q, axis=-1)

    @cached_property
    def pi(self) -> tf.Tensor:
        """π(a|x), the target policy's probability of the action taken."""
        return gather_action_values(self.target_probs, self.actions)

    @cached_property
    def mu(self) -> tf.Tensor:
        """μ(a|x), the behavior policy's probability of the action taken."""
        return gather_action_values(self.behavior_probs, self.actions)

    @cached_property
    def ratio(self) -> tf.Tensor:
        """The importance ratio ρ = π/μ. It is always finite, and 0 where μ is 0, as in padding."""
        return tf.minimum(tf.math.divide_no_nan(self.pi, self.mu), self.q.dtype.max)

    @cached_property
    def is_greedy(self) -> tf.Tensor:
        """1 where the action taken has the value of the greedy action, and 0 elsewhere."""
        return tf.cast(tf.equal(self.q_taken, self.q_greedy), self.q.dtype)

    @cached_property
    def beta(self) -> tf.Tensor:
        """β = ‖π(·|x) − μ(·|x)‖₁, the discrepancy between the two distributions."""
        return tf.reduce_sum(tf.abs(self.target_probs - self.behavior_probs), axis=-1)

    @cached_property
    def eta(self) -> tf.Tensor:
        """η = |π(a|x) − μ(a|x)|, the discrepancy at the action taken."""
        return tf.abs(self.pi - self.mu)


class History(NamedTuple):
    """The inputs of `Rule.weight`: the trace from each timestep t, on reaching timestep t + j.

    Attributes:
        weight: [B, T − horizon], the previous trace weight w_{j-1}.
        trace: [B, T − horizon], the trace coefficient C_{t+j}.
        product: [B, T − horizon], the product C_{t+1} ⋯ C_{t+j}.
        lambda_: The trace decay λ, a scalar.
        offset: j, from 1 to horizon − 1.
    """

    weight: tf.Tensor
    trace: tf.Tensor
    product: tf.Tensor
    lambda_: tf.Tensor
    offset: int


# Computes one value for each timestep, as [B, T].
PerStep = Callable[[Steps], tf.Tensor]


def gather_action_values(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns the [...] elements of [..., A] `values` at the [...] indices `actions`."""
    return tf.reduce_sum(values * tf.one_hot(actions, tf.shape(values)[-1], dtype=values.dtype), -1)


def compute_action_weights(value: PerStep, steps: Steps) -> tf.Tensor:
    """Computes each action's weight in a state value, as its gradient with respect to `steps.q`.

    Args:
        value: A weighted mean of the Q-values, such as `Rule.value` or `Rule.baseline`.
        steps: [B, T] timesteps.

    Returns:
        [B, T, A] weights.
    """
    q = tf.identity(steps.q)
    with tf.GradientTape() as tape:
        tape.watch(q)
        result = value(dataclasses.replace(steps, q=q))
    return tape.gradient(result, q, unconnected_gradients="zero")


def max_q(steps: Steps) -> tf.Tensor:
    """Returns the greedy state value max Q(x, ·), as [B, T]."""
    return steps.q_greedy


def expected_q(steps: Steps) -> tf.Tensor:
    """Returns the state value E_π Q(x, ·), as [B, T]."""
    return steps.q_expected


def taken_q(steps: Steps) -> tf.Tensor:
    """Returns the value Q(x, a) of the action taken, as [B, T]."""
    return steps.q_taken


@dataclasses.dataclass(frozen=True)
class Rule:
    """Defines the TD errors that follow a timestep, and their weights in its target.

    Attributes:
        name: Identifies the rule in logs, summaries and reports.
        trace: Maps `Steps` to the trace coefficient C, as [B, T] or a scalar.
        value: Maps `Steps` to the state value Z that targets bootstrap from, as [B, T].
        baseline: Maps `Steps` to the value that each TD error subtracts, as [B, T].
        weight: Maps a `History` to the trace weight w_j, as [B, T − horizon]. The default is the
            product of the coefficients. A trajectory-aware rule replaces it.
    """

    name: str
    trace: PerStep
    value: PerStep = expected_q
    baseline: PerStep = taken_q
    weight: Callable[[History], tf.Tensor] = lambda history: history.product


def check_rule(name: str, rule: object) -> None:
    """Raises a `UsageError` that names the parameter `name`, unless `rule` is a `Rule`."""
    checks.require(isinstance(rule, Rule), name, "a rule, such as @retrace() in gin", rule)


@gin.configurable
def dqn() -> Rule:
    """Returns one-step Q-learning (Mnih et al. 2015): C = 0, and Z = max Q."""
    return Rule("dqn", lambda s: 0.0, max_q)


@gin.configurable
def n_step() -> Rule:
    """Returns the uncorrected n-step return: C = 1 whatever λ is, and Z = baseline = max Q."""
    return Rule("n_step", lambda s: 1.0, max_q, max_q)


@gin.configurable
def watkins() -> Rule:
    """Returns Watkins's Q(λ): C = λ for a greedy action and otherwise 0, and Z = max Q."""
    return Rule("watkins", lambda s: s.lambda_ * s.is_greedy, max_q)


@gin.configurable
def q_star() -> Rule:
    """Returns Q*(λ) (Harutyunyan et al. 2016): C = λ, and Z = max Q."""
    return Rule("q_star", lambda s: s.lambda_, max_q)


@gin.configurable
def peng() -> Rule:
    """Returns Peng and Williams's Q(λ): C = λ, and Z = baseline = max Q."""
    return Rule("peng", lambda s: s.lambda_, max_q, max_q)


@gin.configurable
def general_q() -> Rule:
    """Returns General Q(λ): C = λ, and Z = baseline = E_π Q."""
    return Rule("general_q", lambda s: s.lambda_, expected_q, expected_q)


@gin.configurable
def importance_sampling() -> Rule:
    """Returns per-decision importance sampling: C = λρ."""
    return Rule("importance_sampling", lambda s: s.lambda_ * s.ratio)


@gin.configurable
def tree_backup() -> Rule:
    """Returns Tree backup (Precup et al. 2000): C = λπ(a|x)."""
    return Rule("tree_backup", lambda s: s.lambda_ * s.pi)


@gin.configurable
def q_pi() -> Rule:
    """Returns Q^π(λ) (Harutyunyan et al. 2016): C = λ."""
    return Rule("q_pi", lambda s: s.lambda_)


@gin.configurable
def retrace() -> Rule:
    """Returns Retrace(λ) (Munos et al. 2016): C = λ min(1, ρ)."""
    return Rule("retrace", lambda s: s.lambda_ * tf.minimum(s.ratio, 1.0))


@gin.configurable
def q_sigma(sigma: Probability = 0.5) -> Rule:
    """Returns Q(σ) (De Asis et al. 2018): C = λ (σρ + (1 − σ) π(a|x)).

    Args:
        sigma: σ, from 0 (Tree backup) to 1 (importance sampling).
    """
    check_arguments(q_sigma, locals())
    return Rule("q_sigma", lambda s: s.lambda_ * (sigma * s.ratio + (1 - sigma) * s.pi))


@gin.configurable
def alpha_retrace(alpha: Probability = 0.5) -> Rule:
    """Returns α-Retrace (Rowland et al. 2020): Retrace for the target policy απ + (1 − α)μ.

    Args:
        alpha: α, from 0 (on-policy evaluation of μ) to 1 (Retrace).
    """
    check_arguments(alpha_retrace, locals())

    def mixed(steps: Steps) -> Steps:  # Stored runs' fingerprints include this function's name.
        weighted_mu = (1 - alpha) * steps.behavior_probs
        # This is α, or 1 at a boundary timestep whose μ is all zeros.
        pi_weight = 1 - tf.reduce_sum(weighted_mu, -1, keepdims=True)
        return dataclasses.replace(steps, target_probs=pi_weight * steps.target_probs + weighted_mu)

    trace = retrace().trace
    return Rule("alpha_retrace", lambda s: trace(mixed(s)), lambda s: mixed(s).q_expected)


@gin.configurable
def gated(chi: Probability = 0.5) -> Rule:
    """Returns gated Q-learning (Daley 2026): C = λ for a greedy action and otherwise λχ.

    Z and the baseline are both max Q.

    Args:
        chi: χ, from 0 (Watkins's rule) to 1 (Peng's rule).
    """
    check_arguments(gated, locals())
    return Rule("gated", lambda s: s.lambda_ * (chi + (1 - chi) * s.is_greedy), max_q, max_q)


@gin.configurable
def soft_watkins(kappa: NonNegativeFloat = 0.01) -> Rule:
    """Returns soft Watkins (Kapturowski et al. 2022), which tolerates near-greedy actions.

    C = λ E_{b∼π} [Q(x, a) ≥ Q(x, b) − κ |Q(x, b)|], and Z = max Q.

    Args:
        kappa: The relative tolerance κ, 0 or more.
    """
    check_arguments(soft_watkins, locals())

    def trace(steps: Steps) -> tf.Tensor:  # Stored runs' fingerprints include this function's name.
        is_within_tolerance = steps.q_taken[..., None] >= steps.q - kappa * tf.abs(steps.q)
        probs = steps.target_probs * tf.cast(is_within_tolerance, steps.q.dtype)
        return steps.lambda_ * tf.reduce_sum(probs, -1)

    return Rule("soft_watkins", trace, max_q)


@gin.configurable
def beta(steps: Steps) -> tf.Tensor:
    """Returns [B, T] flags that classify a timestep as near on-policy if `Steps.beta` < 1."""
    return steps.beta < 1.0


@gin.configurable
def eta(steps: Steps) -> tf.Tensor:
    """Returns [B, T] flags that classify a timestep as near on-policy if `Steps.eta` < ½."""
    return steps.eta < 0.5


@gin.configurable
def qm(base: Rule | None = None, measurement: PerStep = eta) -> Rule:
    """Returns QM(λ) (Meng et al. 2018): C = λ min(1, ρ) near on-policy, and otherwise λπ(a|x).

    Args:
        base: The rule that supplies Z and the baseline. None means Retrace.
        measurement: Maps `Steps` to [B, T] flags that are true near on-policy: `beta` or `eta`.
    """
    near_rule, far_rule = retrace(), tree_backup()
    base = near_rule if base is None else base
    check_rule("qm.base", base)
    checks.check_callable("qm.measurement", measurement, 1, "@beta or @eta")
    return Rule(
        f"qm_{base.name}_{getattr(measurement, '__name__', 'custom')}",
        lambda s: tf.where(measurement(s), near_rule.trace(s), far_rule.trace(s)),
        base.value,
        base.baseline,
    )


@gin.configurable
def rbis() -> Rule:
    """Returns recency-bounded importance sampling (Daley et al. 2023).

    The trace weight is w_j = min(λ^j, w_{j-1} ρ_{t+j}).
    """
    return _on_ratios("rbis", lambda h: tf.minimum(h.lambda_**h.offset, h.weight * h.trace))


@gin.configurable
def recursive_retrace() -> Rule:
    """Returns recursive Retrace (Daley et al. 2023): w_j = λ min(1, w_{j-1} ρ_{t+j})."""
    return _on_ratios("recursive_retrace", lambda h: h.lambda_ * tf.minimum(h.weight * h.trace, 1))


@gin.configurable
def truncated_is() -> Rule:
    """Returns truncated importance sampling (Daley et al. 2023), which can diverge.

    The trace weight is w_j = λ^j min(1, ρ_{t+1} ⋯ ρ_{t+j}).
    """
    return _on_ratios("truncated_is", lambda h: h.lambda_**h.offset * tf.minimum(h.product, 1))


def _on_ratios(name: str, weight: Callable[[History], tf.Tensor]) -> Rule:
    """Returns a trajectory-aware rule with C = ρ. Stored runs' fingerprints include this name."""
    return Rule(name, lambda s: s.ratio, weight=weight)
