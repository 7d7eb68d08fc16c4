"""Computes the contraction rate, bias and variance of a return operator at its fixed point."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from rdqn_tf.analysis.return_operator import Linearization, ReturnOperator

_RELATIVE_TOLERANCE = 2e-6  # Exceeds the rounding error of a rule that is evaluated in float32.
_MAX_NEWTON_STEPS = 25
_POWER_ITERATION_COUNT = 400


class TradeOff(NamedTuple):
    """The properties of a return operator, over the nonterminal state-action pairs.

    Attributes:
        contraction: The sup norm of the operator's Jacobian at the fixed point.
        bias: The sup-norm distance between the fixed point and Q^π.
        bias_optimal: The sup-norm distance between the fixed point and Q*.
        variance: The mean variance of the target at the fixed point.
        verdict: Whether repeated application of the operator converges, and to which values.
    """

    contraction: float
    bias: float
    bias_optimal: float
    variance: float
    verdict: str


def compute_trade_off(operator: ReturnOperator) -> TradeOff:
    """Analyzes `operator` at its fixed point. Newton's method finds an unstable one too."""
    mdp = operator.mdp

    def compute_sup_norm(values: np.ndarray) -> float:
        return float(np.abs(values[mdp.is_nonterminal]).max())

    def apply_operator(q: np.ndarray) -> tuple[Linearization, np.ndarray, np.ndarray]:
        """Returns the linearization at `q`, the residual RQ − Q, and the target variances."""
        linearization = operator.linearize(q)
        means, variances = operator.compute_moments(linearization)
        return linearization, means - q, variances

    references = {"Q^π": mdp.evaluate_policy(operator.target_probs), "Q*": mdp.optimal_values}
    tolerance = _RELATIVE_TOLERANCE * max(map(compute_sup_norm, references.values()))
    # For most rules one of the references is the fixed point, and no Newton step is needed.
    q = min(references.values(), key=lambda values: compute_sup_norm(apply_operator(values)[1]))
    for _ in range(_MAX_NEWTON_STEPS):
        linearization, residual, variances = apply_operator(q)
        if not np.isfinite(residual).all():
            return TradeOff(np.nan, np.nan, np.nan, np.nan, "gives targets that are not finite")
        jacobian = operator.compute_jacobian(linearization)
        contraction = compute_sup_norm(abs(jacobian).sum(1))
        if is_fixed_point := compute_sup_norm(residual) <= tolerance * max(contraction, 1):
            break
        q = q + linalg.spsolve((sparse.eye_array(len(q)) - jacobian).tocsc(), residual)

    biases = {name: compute_sup_norm(q - values) for name, values in references.items()}
    matching_references = [name for name, bias in biases.items() if bias <= tolerance]
    if contraction >= 1 and _estimate_spectral_radius(jacobian) >= 1:
        verdict = "diverges"
    elif not is_fixed_point:
        verdict = "does not settle: no fixed point was found"
    else:
        verdict = f"converges to {' = '.join(matching_references) or 'the wrong values'}"
        if contraction >= 1:
            verdict += ", though an error may grow at first"
    # A bias or a variance within the rounding error is reported as 0.
    bias, bias_optimal = (0.0 if bias <= tolerance else bias for bias in biases.values())
    variance = float(variances[mdp.is_nonterminal].mean())
    variance = 0.0 if variance <= tolerance**2 else variance
    return TradeOff(contraction, bias, bias_optimal, variance, verdict)


def _estimate_spectral_radius(matrix: Any) -> float:
    """Returns the asymptotic growth factor of a random vector under power iteration."""
    vector, norms = np.random.default_rng(0).normal(size=matrix.shape[0]), []
    for _ in range(_POWER_ITERATION_COUNT):
        vector = matrix @ vector
        norms.append(np.abs(vector).max() or np.finfo(float).tiny)
        vector /= norms[-1]
    return float(np.exp(np.log(norms[_POWER_ITERATION_COUNT // 2 :]).mean()))
