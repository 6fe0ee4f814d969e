"""Estimate the basin mean of the observed heights, which a quasi-geostrophic model lacks.

It is estimated for each group of consecutive days, since it changes with the season and the wind.
"""

import numpy as np
from jaxtyping import Array, Float, Int

MIN_GROUP_SIZE = 100
"""The fewest observations that share an offset, unless the whole window has fewer."""


def group_days(row_counts: Int[np.ndarray, " day"]) -> Int[np.ndarray, " day"]:
    """Return a group index per day, such that each group has at least `MIN_GROUP_SIZE` rows."""
    groups, group_index, size = np.zeros(len(row_counts), np.int32), 0, 0
    for day, count in enumerate(row_counts):
        groups[day], size = group_index, size + count
        if size >= MIN_GROUP_SIZE:
            group_index, size = group_index + 1, 0
    return groups.clip(max=max(0, group_index - 1))


def fit_offsets(
    misfits: Float[Array | np.ndarray, "day row"],
    precisions: Float[Array | np.ndarray, "day row"],
    groups: Int[Array | np.ndarray, " day"],
) -> Float[Array | np.ndarray, "day 1"]:
    """Return the least-squares offset of each day's group: observed minus predicted, in metres.

    Args:
        misfits: The predictions minus the observations, times `precisions`.
        precisions: The reciprocals of the observation errors, or zero for padding.
        groups: The result of `group_days`.
    """
    is_same_group = groups[:, None] == groups[None]
    total = (is_same_group * (misfits * precisions).sum(axis=1)[None]).sum(axis=1, keepdims=True)
    weight = (is_same_group * (precisions**2).sum(axis=1)[None]).sum(axis=1, keepdims=True)
    return -total / (weight + (weight == 0))
