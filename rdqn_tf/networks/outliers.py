"""Estimates the range of a feature's values without its outliers, independently of its units.

N counts samples and F features. Every feature is handled separately.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# A value is in the tail if it is this many mean absolute deviations from the mean, which is 6.4
# standard deviations of a normal distribution.
_MAX_DEVIATIONS = 8.0
# Values are sentinels beyond a gap of this many times the range of the others.
_MAX_GAP_RATIO = 30.0
_MAX_CLUSTER_FRACTION = 0.25  # The largest fraction of samples that a far cluster may hold.
_MAX_ITERATIONS = 32
RANGE_MARGIN = 0.5  # Values count as inliers this many widths beyond the known inlier range.
# Provisional statistics restart if a batch's range, divided by their scale, is outside these.
_MIN_BATCH_RANGE, _MAX_BATCH_RANGE = 1 / 3, 30.0
_MAX_BATCH_SHIFT = 5.0


class InlierRange(NamedTuple):
    """The [F] extremes of the inliers so far. The range is empty while `low` exceeds `high`.

    Attributes:
        is_provisional: True until the feature has shown three distinct inliers, since one of only
            two values might be an outlier.
    """

    low: np.ndarray
    high: np.ndarray
    is_provisional: np.ndarray


def update_range(
    previous: InlierRange, batch: np.ndarray, offset: np.ndarray, scale: np.ndarray
) -> tuple[InlierRange, np.ndarray]:
    """Extends a range by the inliers of a batch.

    Args:
        previous: The range so far.
        batch: [N, F] samples, or [N, pixels, F] images.
        offset: The [F] offsets of the current normalization.
        scale: The [F] scales of the current normalization.

    Returns:
        The new range, and an [F] mask of the features whose statistics must restart, because they
        are provisional and the batch is in other units.
    """
    if not _can_change_range(previous, batch):
        return previous, np.zeros_like(previous.is_provisional)
    has_range, is_image = previous.low <= previous.high, batch.ndim == 3
    if is_image:
        batch = _extract_image_extremes(batch) + np.zeros_like(offset)
    # The earlier extremes join the sample, so that a batch in which a feature happens to be
    # constant still distinguishes outliers from inliers.
    samples = np.vstack([batch, np.where(has_range, [previous.low, previous.high], batch[0])])
    low, high = _compute_range(samples, find_inliers(samples, removes_gaps=not is_image))
    has_inner_values = ((samples > low) & (samples < high)).any(0)

    width, shift = high - low, np.maximum(low - offset, offset - high)
    is_rescaled = (width < _MIN_BATCH_RANGE * scale) | (width > _MAX_BATCH_RANGE * scale)
    is_shifted = shift > _MAX_BATCH_SHIFT * np.maximum(scale, width)
    restarts = previous.is_provisional & (width > 0) & ((is_rescaled & (scale > 0)) | is_shifted)

    extends = has_range & ~restarts
    low = np.where(extends, np.minimum(low, previous.low), low)
    high = np.where(extends, np.maximum(high, previous.high), high)
    return InlierRange(low, high, previous.is_provisional & ~has_inner_values), restarts


def find_inliers(samples: np.ndarray, removes_gaps: bool = True) -> np.ndarray:
    """Returns an [N, F] mask that is false for the outliers among [N, F] `samples`.

    The inliers of a feature that varies always have two distinct values or more, so a flag that is
    rarely set is not an outlier. Without `removes_gaps`, only rare values can be outliers.
    """
    removers = [_remove_sentinels, _remove_far_cluster] * removes_gaps + [_remove_tails]
    inliers = np.ones(samples.shape, bool)
    for _ in range(_MAX_ITERATIONS):
        previous = inliers
        for remove_outliers in removers:
            inliers = remove_outliers(samples, inliers)
        if np.array_equal(inliers, previous):
            break
    return inliers


def _can_change_range(inlier_range: InlierRange, batch: np.ndarray) -> bool:
    """Returns whether a batch can change the range or end its provisional state.

    The outlier search competes with collection for the GIL, so it is skipped where possible.
    """
    low, high, is_provisional = inlier_range
    margin = RANGE_MARGIN * (high - low)
    is_outside = (batch < low - margin) | (batch > high + margin)
    is_third_value = is_provisional & (batch != low) & (batch != high)
    return bool((is_outside | is_third_value).any())


def _extract_image_extremes(images: np.ndarray) -> np.ndarray:
    """Returns the [2N, F] minima and maxima of [N, pixels, F] images, without their sentinels.

    A small bright object is rare among pixels but not among these samples.
    """
    pixels = np.ascontiguousarray(images.transpose(0, 2, 1)).T  # [pixels, F, N]
    inliers = _remove_sentinels(pixels, np.ones_like(pixels, bool))
    return np.hstack(_compute_range(pixels, inliers)).T


def _remove_sentinels(samples: np.ndarray, inliers: np.ndarray) -> np.ndarray:
    """Removes the lowest or highest distinct value if a large gap separates it from the rest."""
    low, high = _compute_range(samples, inliers)
    inner_low, inner_high = _compute_range(samples, (samples > low) & (samples < high))
    low_gap, high_gap = inner_low - low, high - inner_high
    for extreme, gap, other_gap in ((low, low_gap, high_gap), (high, high_gap, low_gap)):
        # With a single inner value, the gaps on its two sides are compared with each other.
        width = np.where(inner_low < inner_high, inner_high - inner_low, other_gap)
        inliers = inliers & ~((samples == extreme) & (gap > _MAX_GAP_RATIO * width))
    return inliers


def _remove_far_cluster(samples: np.ndarray, inliers: np.ndarray) -> np.ndarray:
    """Removes a minority on one side of the mean if a large gap separates it from the rest."""
    is_above = samples > samples.mean(0, where=inliers)
    majority = inliers & (is_above == (is_above.mean(0, where=inliers) > 0.5))
    is_small = 1 - majority.mean(0, where=inliers) <= _MAX_CLUSTER_FRACTION
    low, high = _compute_range(samples, majority)
    other_low, other_high = _compute_range(samples, inliers & ~majority)
    gap = np.maximum(other_low - high, low - other_high)
    is_far = is_small & (low < high) & (gap > _MAX_GAP_RATIO * (high - low))
    return np.where(is_far, majority, inliers)


def _remove_tails(samples: np.ndarray, inliers: np.ndarray) -> np.ndarray:
    deviations = np.abs(samples - samples.mean(0, where=inliers))
    remaining = inliers & (deviations <= _MAX_DEVIATIONS * deviations.mean(0, where=inliers))
    # A sparse feature is nearly always at its mode, which is then its median, and its tail is its
    # signal. So the tail stays if it holds most of the values that differ from the median.
    sorted_samples = np.sort(np.where(inliers, samples, np.inf), axis=0)
    median = np.take_along_axis(sorted_samples, inliers.sum(0, keepdims=True) // 2, axis=0)
    varied_count = (remaining & (samples != median)).sum(0)
    return np.where((inliers & ~remaining).sum(0) <= varied_count, remaining, inliers)


def _compute_range(samples: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the [F] minima and maxima where `mask` is true, or (∞, −∞) if it never is."""
    return samples.min(0, where=mask, initial=np.inf), samples.max(0, where=mask, initial=-np.inf)
