"""Extend a field from the water over the land."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
lazy from scipy import ndimage, sparse
lazy from scipy.sparse.linalg import splu

from geohybrid.numerics.coasts import find_nearest_water

type Map = Float[np.ndarray, "_ _"]
BAND_WIDTH = 8
"""The distance in cells up to which a field is extrapolated smoothly."""

_SECOND_DIFFERENCES = (
    {(0, -1): 1.0, (0, 0): -2.0, (0, 1): 1.0},
    {(-1, 0): 1.0, (0, 0): -2.0, (1, 0): 1.0},
    {(0, 0): 1.0, (0, 1): -1.0, (1, 0): -1.0, (1, 1): 1.0},
)


def extrapolate_nearest(
    values: Float[np.ndarray, "y x"], is_valid: Bool[np.ndarray, "y x"]
) -> Float[np.ndarray, "y x"]:
    """Return `values` with each invalid cell replaced by the nearest valid one."""
    return values[find_nearest_water(is_valid)]


def make_difference_operator(
    mask: Bool[np.ndarray, "y x"], slope_weight: float = 1e-3, centres: np.ndarray | None = None
) -> sparse.csc_array:
    """Return the matrix of the second differences, and weak first ones, that lie within `mask`.

    Args:
        mask: The cells that are the matrix's columns, in row-major order.
        slope_weight: The weight of the first differences. They keep a least-squares system regular
            where its data are collinear.
        centres: The mask of the cells on which a difference is centred. It defaults to `mask`.
    """
    indices = np.pad(np.where(mask, mask.cumsum().reshape(mask.shape), 0), 1) - 1
    rows, columns = np.nonzero(mask if centres is None else centres)
    slopes = ({(0, 0): -slope_weight, step: slope_weight} for step in ((0, 1), (1, 0)))
    blocks = []
    for stencil in (*_SECOND_DIFFERENCES, *slopes):
        cells = np.stack([indices[rows + 1 + j, columns + 1 + i] for j, i in stencil], axis=1)
        cells = cells[(cells >= 0).all(axis=1)]
        weights = np.tile(list(stencil.values()), len(cells))
        positions = np.arange(len(cells)).repeat(len(stencil)), cells.ravel()
        blocks.append(sparse.csc_array((weights, positions), (len(cells), mask.sum())))
    return sparse.csc_array(sparse.vstack(blocks))


def factorise_symmetric(matrix: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Return the solver of a sparse, symmetric and positive definite system."""
    options = {"SymmetricMode": True}
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options=options).solve


def make_smooth_extrapolator(is_valid: Bool[np.ndarray, "y x"]) -> Callable[[Map], Map]:
    """Return a function that replaces the invalid cells, preserving the gradient at their boundary.

    Within `BAND_WIDTH` cells of a valid cell, its result minimises the squared second differences.
    Beyond that it is the nearest value.
    """
    if is_valid.all():
        return lambda values: values
    is_covered = ndimage.maximum_filter(is_valid, 2 * BAND_WIDTH + 1)
    is_unknown, nearest = is_covered & ~is_valid, find_nearest_water(is_covered)
    operator = make_difference_operator(is_covered, centres=ndimage.maximum_filter(is_unknown, 3))
    unknown_part = operator[:, np.flatnonzero(is_unknown[is_covered])]
    solve = factorise_symmetric(unknown_part.T @ unknown_part)

    def extrapolate(values: Map) -> Map:
        result = np.where(is_valid, values, 0.0)
        result[is_unknown] = solve(-unknown_part.T @ (operator @ result[is_covered]))
        return result[nearest]

    return extrapolate
