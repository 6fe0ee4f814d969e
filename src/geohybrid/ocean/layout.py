"""Map the dimensions of a NetCDF variable to the model's axes."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from geohybrid.errors import InputError
from geohybrid.io.datasets import convert_units, find_variable

AXES = {
    "time": ("T", ("t", "day", "days", "lead")),
    "layer": ("Z", ("z", "lev", "level", "depth")),
    "y": ("Y", ("yc", "y_t", "yt", "projection_y_coordinate")),
    "x": ("X", ("xc", "x_t", "xt", "projection_x_coordinate")),
}
"""The CF axis and the alternative names of each model axis."""


def normalise_axes(dataset: xr.Dataset, name: str, roles: Sequence[str]) -> xr.DataArray:
    """Return variable `name` with the axes `roles`, y and x ascending, and no axis of size one."""
    coordinate_names = [
        key for key, value in dataset.data_vars.items() if value.ndim <= 1 and key != name
    ]
    subset = dataset.set_coords(coordinate_names)[name].to_dataset(name="field")
    for role in roles:
        found = find_variable(subset, role, AXES[role][1], AXES[role][0])
        subset = subset.rename({found: role}) if found not in (None, role) else subset
        if role in subset.coords and subset[role].ndim == 1:
            subset = subset.swap_dims({subset[role].dims[0]: role})
    field = subset["field"].squeeze([dim for dim, size in subset.sizes.items() if size == 1])
    for axis in {"y", "x"}.intersection(field.indexes):
        if (np.diff(field[axis].values.astype(float)) < 0).any():
            field = field.sortby(axis)
    return field.rename(name)


def get_vertical_sign(field: xr.DataArray) -> int | None:
    """Return 1 if the `positive` attribute is "up", −1 if it is "down", and None if it is absent.

    Raises:
        InputError: If the attribute has another value.
    """
    if "positive" not in field.attrs:
        return None
    direction = str(field.attrs["positive"]).strip().lower()
    if direction not in ("up", "down"):
        raise InputError(f"{field.name} has positive={direction!r}; expected 'up' or 'down'")
    return 1 if direction == "up" else -1


def measure_span(field: xr.DataArray, axis: str) -> float:
    """Return the extent in metres along `axis`, or raise `InputError` if the spacing is uneven."""
    steps = np.diff(convert_units(field[axis].astype(float), "m"))
    if len(steps) == 0 or not (steps.all() and np.allclose(steps, steps.mean(), rtol=1e-2)):
        raise InputError(f"the cells are not evenly spaced in {axis}")
    return float(steps.mean() * field.sizes[axis])


def check_span(field: xr.DataArray, axis: str, length: float) -> None:
    """Raise `InputError` unless the cells of `field` span `length` metres along `axis`."""
    if not np.isclose(found := measure_span(field, axis), length, rtol=1e-4):
        raise InputError(
            f"its domain is {found / 1e3:g} km in {axis} ({field.sizes[axis]} cells), "
            f"but physics.length{'_y' * (axis == 'y')} is {length / 1e3:g} km"
        )
