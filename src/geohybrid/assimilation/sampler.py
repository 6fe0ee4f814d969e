"""A window's observations, as a linear operator on one diagnostic of a model."""

from math import ceil, log2
from typing import NamedTuple

import numpy as np
import pandas as pd
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from geohybrid.assimilation.offsets import group_days

type Field = Float[Array | np.ndarray, "..."]


class Sampler(NamedTuple):
    """The observations of each day of a window, padded with rows of zero precision.

    Attributes:
        cells: The flat indices into the diagnostic that each observation depends on.
        weights: The interpolation weight of each of those.
        day_fractions: The time of each observation within its day, from 0 to 1.
        values: The observed values.
        precisions: The reciprocals of the observation errors.
        groups: Days with the same index share an offset.
    """

    cells: Int[Array | np.ndarray, "*day row point"]
    weights: Float[Array | np.ndarray, "*day row point"]
    day_fractions: Float[Array | np.ndarray, "*day row"]
    values: Float[Array | np.ndarray, "*day row"]
    precisions: Float[Array | np.ndarray, "*day row"]
    groups: Int[Array | np.ndarray, " *day"]

    def compute_misfits(self, before: Field, after: Field) -> Float[Array | np.ndarray, " row"]:
        """Return one day's (prediction − observation) / error, from the fields at its two ends."""
        start, end = ((x.ravel()[self.cells] * self.weights).sum(-1) for x in (before, after))
        return (start + self.day_fractions * (end - start) - self.values) * self.precisions


def select_window(table: pd.DataFrame, start: int, days: int) -> pd.DataFrame:
    """Return the rows in (`start`, `start` + `days`], timed from `start`. Day 0 is included."""
    inside = table["time"].between(start, start + days, "right" if start else "both")
    return table.loc[inside].assign(time=table["time"][inside] - start)


def locate_rows(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return each observation's indices along the `day` and `row` axes of a `Sampler`."""
    day = (np.ceil(table["time"].to_numpy(float)).astype(int) - 1).clip(0)
    return day, np.asarray(pd.Series(day).groupby(day).cumcount())


def pack_observations(
    table: pd.DataFrame,
    cells: Int[np.ndarray, "observation point"],
    weights: Float[np.ndarray, "observation point"],
    days: int,
    dtype: DTypeLike,
) -> Sampler:
    """Return the sampler of one window, with a row count that is a power of two.

    Args:
        table: The columns `time`, in days from the window's start, `value` and `error`.
        cells: The flat indices into the diagnostic for each row of `table`.
        weights: The interpolation weights of those indices.
        days: The length of the window.
        dtype: The precision of the model.
    """
    time, values, errors = np.asarray(table[["time", "value", "error"]], float).T
    day, row = locate_rows(table)
    width = 2 ** ceil(log2(row.max(initial=0) + 1))  # Most windows then share one compilation.

    def pad_column(column: np.ndarray) -> np.ndarray:
        padded = np.zeros((days, width, *column.shape[1:]), np.int32 if column is cells else dtype)
        padded[day, row] = column
        return padded

    columns = cells, weights, time - day, values, 1 / errors
    return Sampler._make([*map(pad_column, columns), group_days(np.bincount(day, minlength=days))])
