"""Interpolate wind stress and bottom topography from NetCDF files, in metres or in degrees."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float
lazy from scipy.interpolate import RectBivariateSpline

from geohybrid.errors import InputError
from geohybrid.io.datasets import make_unit_converter
from geohybrid.numerics.regrid import Shape, average_by_overlap, coarsen_field
from geohybrid.ocean.extrapolation import extrapolate_nearest, make_smooth_extrapolator
from geohybrid.ocean.geographic_axes import is_geographic
from geohybrid.ocean.layout import check_span, measure_span
from geohybrid.ocean.map_files import (
    RELIEF_NAMES,
    Map,
    find_fields,
    find_relief_sign,
    open_map_files,
    read_whole_variable,
    require_map,
)
from geohybrid.ocean.monthly_means import compute_monthly_means
from geohybrid.ocean.physics import Physics
from geohybrid.ocean.source_grid import find_region, interpolate_values, make_geographic_grid

type Mask = Bool[np.ndarray, "_ _"]
_STRESSES = (
    ("taux", "tau_x", "tauuo", "surface_downward_eastward_stress", "surface_downward_x_stress"),
    ("tauy", "tau_y", "tauvo", "surface_downward_northward_stress", "surface_downward_y_stress"),
)
_STRESS_ALIASES = ("eastward_stress", "metss", "iews"), ("northward_stress", "mntss", "inss")
_MAX_MAGNITUDES = {"N m-2": 50.0, "m": 12_000.0}
"""Upper bounds on plausible wind stress and depth, by unit."""
MAX_COASTAL_SPACING = 150e3
"""A wind in degrees with wider cells, in metres, does not resolve a coast."""


class _Layout(NamedTuple):
    """The position of a file's samples in the domain.

    Attributes:
        read: Reads the samples that are needed from a variable.
        is_wet: Whether each sample lies on the basin's water.
        interpolate: Maps a stack of finite maps, and y and x as fractions of the domain, to the
            values on that lattice.
        shape: The row and column counts that the whole domain has at the file's resolution.
    """

    read: Callable[[xr.Variable], np.ndarray]
    is_wet: Mask
    interpolate: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    shape: Shape


def _get_sample_positions(field: xr.DataArray, physics: Physics) -> list[np.ndarray]:
    """Return y and x as fractions of the domain: cell centres, or nodes from edge to edge."""
    positions, file_extent = [], physics.basin.file_extent or physics.extent
    for axis, length, mask_length in zip("yx", physics.extent, file_extent, strict=True):
        n = field.sizes[axis]
        centres = (np.arange(n) + 0.5) / n
        if axis not in field.coords:
            positions.append(centres * (mask_length / length))
            continue
        span = measure_span(field, axis)
        matches = [
            fractions * (covered / length)
            for covered in (length, mask_length)
            for fractions, size in ((np.linspace(0, 1, n), span * (n - 1) / n), (centres, span))
            if np.isclose(size, covered, rtol=1e-4)
        ]
        if not matches:
            check_span(field, axis, mask_length)
        positions.append(matches[0])
    return positions


def _find_wet_samples(positions: list[np.ndarray], wet: Mask) -> Bool[np.ndarray, "y x"]:
    """Return the samples that touch no land, and whose cell is at least half water."""
    rows, columns = (
        [(position * n + shift).astype(int).clip(0, n - 1) for shift in (-1e-6, 1e-6)]
        for position, n in zip(positions, wet.shape, strict=True)
    )
    is_wet = np.all([wet[np.ix_(row, column)] for row in rows for column in columns], axis=0)
    if all(position[0] > 0 for position in positions):
        coverage = tuple(round(1 / (position[0] + position[-1]), 9) for position in positions)
        is_wet &= average_by_overlap(wet, is_wet.shape, coverage) > 0.5 - 1e-9
    return is_wet


def _make_metric_layout(field: xr.DataArray, physics: Physics, finest_wet: Mask) -> _Layout:
    positions, shape = _get_sample_positions(field, physics), field.shape[-2:]
    kx, ky = (min(3, n - 1) for n in shape)

    def interpolate(maps: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        splines = (
            RectBivariateSpline(positions[0], positions[1], values, [0, 1, 0, 1], kx, ky)
            for values in maps
        )
        return np.stack([spline(y, x) for spline in splines])

    return _Layout(
        read_whole_variable, _find_wet_samples(positions, finest_wet), interpolate, shape
    )


def _make_geographic_layout(field: xr.DataArray, physics: Physics, finest_wet: Mask) -> _Layout:
    extent, cell_width = physics.extent, physics.length / finest_wet.shape[1]
    grid = make_geographic_grid(field, physics.basin.projection, cell_width)
    indices = grid.locate_points(*((np.arange(n) + 0.5) * cell_width for n in finest_wet.shape))
    # A file may end at the centres of the outermost cells, or half a cell short of them.
    overshoot = np.maximum(-indices, indices + 1 - np.reshape(grid.shape, (2, 1, 1))).max(axis=0)
    if (overshoot[finest_wet] > 1.5).any():
        raise InputError(
            f"{field.name} covers {find_region(field)}, which leaves out "
            f"{(overshoot[finest_wet] > 1.5).mean():.1%} of the basin's water"
        )

    def interpolate(maps: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        points = grid.locate_points(y * extent[0], x * extent[1])
        return np.stack([interpolate_values(values, points, 3) for values in maps])

    shape = tuple(ceil(length / grid.spacing) for length in extent)
    return _Layout(grid.read_values, grid.sample_domain_mask(finest_wet), interpolate, shape)


def _make_layout(field: xr.DataArray, physics: Physics, finest_wet: Mask) -> _Layout:
    make_layout = _make_geographic_layout if is_geographic(field) else _make_metric_layout
    return make_layout(field, physics, finest_wet)


def _check_samples(name: object, maps: np.ndarray, is_valid: Mask, units: str) -> None:
    """Raise `InputError` unless the valid samples of a stack of `maps` are plausible."""
    if not is_valid.any():
        raise InputError(f"{name} has no finite value on the water")
    largest = max(maps[:, is_valid].min(), maps[:, is_valid].max(), key=abs)
    if abs(largest) > _MAX_MAGNITUDES[units]:
        raise InputError(
            f"{name} reaches {largest:g} {units} on the water; declare it as _FillValue if "
            "it marks missing data, or correct the units attribute"
        )


def _make_stress_interpolant(
    parts: Sequence[xr.DataArray], physics: Physics, finest_wet: Mask
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a function from fractions of the domain to one component's (month, y, x) in N/m²."""
    field = parts[0]
    layout = _make_layout(field, physics, finest_wet)
    convert = make_unit_converter(field.name, field.attrs.get("units"), "N m-2")
    maps = convert(compute_monthly_means(parts, layout.read))
    if physics.basin.average_wind:
        maps = maps.mean(axis=0, keepdims=True)
    is_coarse = is_geographic(field) and physics.length / layout.shape[1] > MAX_COASTAL_SPACING
    is_valid = np.isfinite(maps).all(axis=0)
    is_valid &= (maps.any(axis=0) | ~maps.any()) if is_coarse else layout.is_wet
    _check_samples(field.name, maps, is_valid, "N m-2")
    filled = np.stack(list(map(make_smooth_extrapolator(is_valid), maps)))
    return lambda y, x: layout.interpolate(filled, y, x)


def read_wind_stress(physics: Physics, finest_wet: Mask) -> list[Callable]:
    """Return the stress along x and along y in N/m², as functions of fractions of y and of x.

    Each gives one map on that lattice, or for a seasonal wind one for each month. The arguments
    and errors are those of `read_wind_curl`.
    """
    with open_map_files(physics.basin.wind_path) as datasets:
        components = [
            find_fields(datasets, names + aliases)
            for names, aliases in zip(_STRESSES, _STRESS_ALIASES, strict=True)
        ]
        east, north = (_make_stress_interpolant(each, physics, finest_wet) for each in components)
    projection = physics.basin.projection if is_geographic(components[0][0]) else None

    def compute_component(index: int, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        stress = np.broadcast_arrays(east(y, x), north(y, x))
        if projection is not None:
            points = x * physics.length, y[:, None] * physics.extent[0]
            stress = projection.rotate_vectors(stress[0], stress[1], *points)
        return np.array(stress[index] if len(stress[index]) > 1 else stress[index][0])

    return [partial(compute_component, index) for index in range(2)]


def read_wind_curl(
    physics: Physics, shape: Shape, finest_wet: Mask
) -> Float[np.ndarray, "*month y x"]:
    """Return the curl of the wind stress in N/m³: each cell's line integral over its area.

    Args:
        physics: Resolved physics whose `basin.wind_path` is set.
        shape: The row and column counts of the result.
        finest_wet: The wet mask at the coastline's resolution. Samples on land are ignored.

    Returns:
        One map for a steady or averaged wind, and else one for each month from January.

    Raises:
        InputError: If a stress component is missing, implausible or of another extent.
    """
    compute_x_stress, compute_y_stress = read_wind_stress(physics, finest_wet)
    y, x = (np.linspace(0, 1, 2 * n + 1) for n in shape)
    along_x, along_y = compute_x_stress(y[::2], x[1::2]), compute_y_stress(y[1::2], x[::2])
    if "x" in (periodic := physics.basin.periodic):
        along_y[..., [0, -1]] = along_y[..., [0, -1]].mean(axis=-1, keepdims=True)
        # A channel's walls keep their circulation, so their stress acts on the cells beside them.
        seam = along_x[..., [0, -1], :].mean(axis=-2, keepdims=True)
        along_x[..., [0, -1], :] = seam if "y" in periodic else 0
    return (np.diff(along_y, axis=-1) - np.diff(along_x, axis=-2)) * shape[1] / physics.length


def read_topography(physics: Physics, wet: Mask, finest_wet: Mask) -> Map:
    """Return the bottom's height in metres above its mean under water, and zero on land.

    Args:
        physics: Resolved physics whose `basin.topography_path` is set.
        wet: The wet mask on the grid of the result.
        finest_wet: The wet mask at the coastline's resolution. Samples on land are ignored.

    Raises:
        InputError: If the variable is missing or implausible, or exceeds the lowest layer.
    """
    with open_map_files(physics.basin.topography_path) as datasets:
        field, shape = require_map(find_fields(datasets, RELIEF_NAMES)[0]), wet.shape
        layout = _make_layout(field, physics, finest_wet)
        convert = make_unit_converter(field.name, field.attrs.get("units"), "m")
        values = convert(layout.read(field.variable))
        is_valid = layout.is_wet & np.isfinite(values)
        _check_samples(field.name, values[None], is_valid, "m")
        finest = np.maximum(layout.shape, finest_wet.shape)
        sizes = tuple(
            n * ceil(finest_count / n) for n, finest_count in zip(shape, finest, strict=True)
        )
        y, x = ((np.arange(n) + 0.5) / n for n in sizes)
        samples = layout.interpolate(extrapolate_nearest(values, is_valid)[None], y, x)[0]
        weights = average_by_overlap(finest_wet, sizes)
        mean, water_fraction = np.average(samples, weights=weights), coarsen_field(weights, shape)
        height = coarsen_field(weights * (samples - mean), shape) / water_fraction.clip(1e-9)
        height = find_relief_sign(field, float(mean)) * height * wet
        if height.max() >= physics.thicknesses[-1]:
            raise InputError(
                f"the bottom rises {height.max():.0f} m above its mean, through the whole lowest "
                f"layer of {physics.thicknesses[-1]:g} m"
            )
        return height
