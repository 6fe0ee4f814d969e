"""Compact distributions, which can be pooled and compared by their Wasserstein distance.

A distribution is stored as the mean of its quantile function over each of a fixed set of bins of
probability. The bins are narrowest in the tails, where that function is steepest.
"""

import numpy as np
from jaxtyping import Float

BIN_COUNT = 1024
_EDGES = (1 - np.cos(np.linspace(0, np.pi, BIN_COUNT + 1))) / 2
_WIDTHS = np.diff(_EDGES)

type Quantiles = Float[np.ndarray, " bin"]


def compute_quantiles(samples: Float[np.ndarray, " sample"]) -> Quantiles:
    """Return the distribution of equally probable `samples`."""
    return _average_over_bins(np.sort(samples), np.full(len(samples), 1 / len(samples)))


def pool_quantiles(distributions: Float[np.ndarray, "member bin"]) -> Quantiles:
    """Return the mixture of equally probable `distributions`."""
    order = np.argsort(distributions, axis=None)
    probabilities = _WIDTHS[order % BIN_COUNT] / len(distributions)
    return _average_over_bins(distributions.ravel()[order], probabilities)


def compute_wasserstein_distance(first: Quantiles, second: Quantiles) -> float:
    """Return the 1-Wasserstein distance of two distributions, in the units of their samples.

    It omits only what cancels within a bin in which the two quantile functions cross.
    """
    return float(abs(first - second) @ _WIDTHS)


def _average_over_bins(ordered: np.ndarray, probabilities: np.ndarray) -> Quantiles:
    cumulative, integral = (
        np.cumulative_sum(x, include_initial=True) for x in (probabilities, probabilities * ordered)
    )
    return np.diff(np.interp(_EDGES, cumulative, integral)) / _WIDTHS
