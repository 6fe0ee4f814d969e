"""95% confidence intervals from a few samples that may be serially correlated.

A margin is the half-width of such an interval. It is the only quantity that follows a "±".
"""

from math import ceil, isfinite

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

CONFIDENCE = 0.95
MIN_SAMPLE_COUNT = 4
"""The fewest samples of a series from which its variance and correlation are estimated."""

type Samples = Float[np.ndarray, "sample *shape"]
type Statistic = Float[np.ndarray, " *shape"]


def compute_margin(samples: Samples, independent: bool = False) -> Statistic:
    """Return the margin of the mean along the first axis, from Student's t distribution.

    With lag-1 autocorrelation r, n samples count as n (1 − r) / (1 + r), and as at least 2.

    Args:
        samples: A series in time order.
        independent: Whether the samples are independent by construction, as seeds are.

    Returns:
        The margin, or NaN for fewer than `MIN_SAMPLE_COUNT` samples (2 if `independent`).
    """
    count = len(samples)
    if count < (2 if independent else MIN_SAMPLE_COUNT):
        return np.full(samples.shape[1:], np.nan)
    variance, effective_count = samples.var(axis=0), count
    if not independent:
        # Von Neumann's estimator, whose mean is zero for independent samples at any count.
        square_steps = np.square(np.diff(samples, axis=0)).sum(axis=0)
        correlation = 1 - square_steps / (2 * count * np.where(variance, variance, 1))
        # In a short series it is biased towards zero, roughly in proportion to 1 / count.
        correlation = (correlation * (1 + 4 / count)).clip(0, 1)
        effective_count = (count * (1 - correlation) / (1 + correlation)).clip(2)
    degrees_of_freedom = effective_count - 1
    quantile = stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)
    return quantile * np.sqrt(variance / degrees_of_freedom)


def compute_pseudovalues(replicates: Samples) -> Samples:
    """Return zero-mean jackknife pseudovalues from the leave-one-out `replicates` of a statistic.

    Their mean has the statistic's variance, so `compute_margin` of them is its margin.
    """
    return (len(replicates) - 1) * (replicates.mean(axis=0) - replicates)


def compute_rmse_interval(
    square_errors: Float[np.ndarray, " start"], baseline: Float[np.ndarray, " start"] | None = None
) -> list[float] | None:
    """Return the interval of an RMSE, or of its ratio to a baseline's on the same starts.

    Args:
        square_errors: The mean square error of each forecast, in time order.
        baseline: The same for the baseline.

    Returns:
        The bounds, which are symmetric in the logarithm, or None if there are too few starts.
    """
    count = len(square_errors)
    if count < MIN_SAMPLE_COUNT:
        return None
    baseline = np.ones(count) if baseline is None else baseline
    with np.errstate(all="ignore"):
        ratios = (square_errors.sum() - square_errors) / (baseline.sum() - baseline)
        margin = compute_margin(compute_pseudovalues(np.log(ratios) / 2))
        bounds = np.sqrt(square_errors.sum() / baseline.sum()) * np.exp([-margin, margin])
    return bounds.tolist() if np.isfinite(bounds).all() else None


def format_with_margin(mean: float, margin: float, digits: int) -> str:
    """Return "mean ± margin" with the margin rounded up, or only the mean if `margin` is NaN."""
    if not isfinite(margin):
        return f"{mean:.{digits}f}"
    return f"{mean:.{digits}f} ± {ceil(round(margin * 10**digits, 6)) / 10**digits:.{digits}f}"
