"""Find a series of sea surface height maps in a user's files, and the cells that have data."""

from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr
from jaxtyping import Bool
lazy from scipy import ndimage

from geohybrid.errors import InputError
from geohybrid.io.datasets import find_first_variable
from geohybrid.ocean.geographic_axes import select_field

HEIGHT_NAMES = (
    ("adt", "sea_surface_height_above_geoid"),
    ("zos",),
    ("ssh", "sea_surface_height", "sossheig"),
    ("sla", "sea_surface_height_above_sea_level", "sea_surface_height_above_mean_sea_level"),
)
"""The names and CF standard names of the height, in order of preference."""


def find_height_variable(dataset: xr.Dataset) -> str | None:
    """Return the name of the sea surface height in `dataset`, or None if it has none."""
    return find_first_variable(dataset, HEIGHT_NAMES)


def select_height_series(datasets: Sequence[xr.Dataset], name: str) -> list[xr.DataArray]:
    """Return variable `name` of each dataset, with a leading time axis.

    Raises:
        InputError: If a variable has another dimension, or the datasets have different grids.
    """
    parts = [select_field(dataset, name) for dataset in datasets]
    for index, part in enumerate(parts):
        if set(part.dims[:-2]) - {"time"} or part.size == 0:
            raise InputError(f"{name} must be a series of maps, not {dict(part.sizes)}")
        if part.shape[-2:] != parts[0].shape[-2:] or not all(
            axis in part.dims and np.allclose(part[axis], parts[0][axis], rtol=1e-6, atol=1e-4)
            for axis in parts[0].dims[-2:]
        ):
            raise InputError(f"the files have different grids for {name}")
        if "time" not in part.dims:
            parts[index] = part.expand_dims("time" if "time" in part.coords else {"time": [0.0]})
    return parts


def find_valid_cells(records: Iterable[np.ndarray]) -> Bool[np.ndarray, "row column"]:
    """Return the cells with a height in every written record.

    If an area is zero in every record, zero is taken to be the fill value of land.

    Raises:
        InputError: If there is no such cell.
    """
    is_valid = is_zero = None
    for values in records:
        if np.isfinite(values).any():
            is_valid = np.isfinite(values) & (True if is_valid is None else is_valid)
            is_zero = (values == 0) & (True if is_zero is None else is_zero)
    if is_valid is None or is_zero is None or not is_valid.any():
        raise InputError("no cell has a sea surface height in every record")
    has_zero_fill = ndimage.binary_erosion(is_zero, np.ones((3, 3))).any()
    return is_valid & ~is_zero if has_zero_fill and not is_zero[is_valid].all() else is_valid
