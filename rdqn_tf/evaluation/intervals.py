"""A 95% confidence interval for a mean return that allows for rare and for skewed outcomes."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

_TAIL_PROBABILITY = 0.025
_MIN_SKEWNESS = 1e-3

ReturnRange = tuple[float, float]


def compute_interval(returns: np.ndarray, known_range: ReturnRange | None) -> list[float] | None:
    """Returns the interval's bounds, or None if the sample gives no estimate of the variance.

    Each bound is the wider of two. One is that of Student's t interval. The other is Gaffke's
    (2005): a quantile of the Bayesian bootstrap of the returns together with one extra return at
    that extreme. It allows for an outcome that a sample of this size may have missed.

    Args:
        returns: The [N] returns of independent episodes.
        known_range: The minimum and maximum return of other episodes in the same environment.
    """
    candidates = [returns.min(), returns.max(), *(known_range or ())]
    min_return, max_return = min(candidates), max(candidates)
    if len(returns) < 2 or (min_return == max_return and known_range is None):
        return None
    mean, standard_error = returns.mean(), returns.std(ddof=1) / math.sqrt(len(returns))
    margin = special.stdtrit(len(returns) - 1, 1 - _TAIL_PROBABILITY) * standard_error
    low = min(mean - margin, -_compute_upper_quantile(-np.append(returns, min_return)))
    high = max(mean + margin, _compute_upper_quantile(np.append(returns, max_return)))
    if known_range:
        low, high = max(low, min_return), min(high, max_return)
    return [float(low), float(high)]


def _compute_upper_quantile(values: np.ndarray) -> float:
    """Returns the 97.5% quantile of the mean of `values` under uniform Dirichlet weights.

    The distribution of that mean is approximated from its first three moments.
    """
    sample_count, deviations = len(values), values - values.mean()
    if values.min() == values.max():
        return float(values[0])
    standardized = deviations / deviations.std()
    skewness = 2 * np.mean(standardized**3) * math.sqrt(sample_count + 1) / (sample_count + 2)
    quantile = special.ndtri(1 - _TAIL_PROBABILITY)
    if abs(skewness) > _MIN_SKEWNESS:  # A shifted gamma distribution has these moments.
        shape = 4 / skewness**2
        probability = 1 - _TAIL_PROBABILITY if skewness > 0 else _TAIL_PROBABILITY
        quantile = (special.gammaincinv(shape, probability) - shape) * skewness / 2
    standard_deviation = deviations.std() / math.sqrt(sample_count + 1)
    return float(min(values.mean() + quantile * standard_deviation, values.max()))
