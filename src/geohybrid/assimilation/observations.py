"""The ocean's observation operator, for sea surface height."""

import numpy as np
import pandas as pd

from geohybrid.assimilation.sampler import Sampler, pack_observations
from geohybrid.ocean.domain import Domain

COLUMNS = ("time", "x", "y", "value", "error")
"""Time is in days from the first window's start. The others are in metres, from the south-west."""


def _locate_cells(positions: np.ndarray, domain: Domain) -> np.ndarray:
    """Return the flat index of the cell nearest to each (y, x), given in cell widths."""
    return positions.clip(0, np.subtract(domain.shape, 1)).astype(int) @ [domain.shape[1], 1]


def is_in_water(table: pd.DataFrame, domain: Domain) -> np.ndarray:
    """Return whether the `x` and `y` of each row of `table` lie in a wet cell."""
    positions = table[["y", "x"]].to_numpy() / domain.dx
    inside = ((positions >= 0) & (positions <= domain.shape)).all(axis=1)
    return inside & domain.wet.ravel()[_locate_cells(positions, domain)]


def make_sampler(table: pd.DataFrame, domain: Domain, days: int, dtype: np.dtype) -> Sampler:
    """Return the operator that interpolates a height field to one window's observations.

    It is bilinear, also across a periodic boundary, and takes the nearest cell beside land.

    Args:
        table: The observations, with `COLUMNS`. Each must satisfy `is_in_water`.
        domain: The model's grid.
        days: The length of the window.
        dtype: The precision of the model.
    """
    positions = np.asarray(table[["y", "x"]], float) / domain.dx
    margin = np.array([axis in domain.periodic for axis in "yx"], int)
    corner = np.floor(positions - 0.5).clip(-margin, margin + domain.shape - 2).astype(int)
    offsets = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    fractions = (positions - 0.5 - corner)[:, None]
    stencil = (corner[:, None] + offsets) % domain.shape
    weights = np.prod(np.where(offsets, fractions, 1 - fractions), axis=-1)
    cells: np.ndarray = stencil[..., 0] * domain.shape[1] + stencil[..., 1]
    coastal = ~domain.wet.ravel()[cells].all(axis=1)
    weights[coastal] = cells[coastal] == _locate_cells(positions[coastal], domain)[:, None]
    return pack_observations(table, cells, weights, days, dtype)
