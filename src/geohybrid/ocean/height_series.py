"""Read a user's maps of sea surface height as heights and states on a model's grid."""

import logging
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import xarray as xr
from jaxtyping import Float
lazy from scipy import ndimage

from geohybrid.errors import InputError
from geohybrid.io.datasets import find_variable, is_length_unit, make_unit_converter, open_datasets
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.ocean import height_files
from geohybrid.ocean.domain import Domain
from geohybrid.ocean.extrapolation import make_smooth_extrapolator
from geohybrid.ocean.geographic_axes import is_geographic, select_field
from geohybrid.ocean.height_conversion import convert_height_to_state, smooth_height
from geohybrid.ocean.map_files import check_spans, is_one_of
from geohybrid.ocean.physics import Physics
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.snapshots import Q_NAMES, TIME_TOLERANCE, Snapshots, check_times
from geohybrid.ocean.source_grid import (
    SourceGrid,
    average_values,
    interpolate_values,
    make_geographic_grid,
    make_metric_grid,
)
from geohybrid.ocean.stream import MAX_IN_MEMORY_BYTES
from geohybrid.ocean.times import convert_to_days, find_calendar_shift, parse_text_times

MAX_HEIGHT_RANGE = 5.0
"""In metres. No sea's dynamic topography spans more in one map."""
MAX_UNOBSERVED_FRACTION = 0.1
"""The largest fraction of a basin's water over which the height is extrapolated."""

logger = logging.getLogger(__name__)


def find_height_field(settings: DataSettings) -> xr.DataArray | None:
    """Return the height in the first file of `settings.path`, or None if the data is q.

    A file with both is read as q, unless `settings.variable` names the height.

    Raises:
        InputError: If the file cannot be read.
    """
    if settings.path is None:
        return None
    dataset, name = open_datasets(settings.path, max_count=1)[0], settings.variable
    try:
        if name is None:
            if (name := height_files.find_height_variable(dataset)) is None:
                return None
            is_height = find_variable(dataset, "q", Q_NAMES) is None
        elif name not in dataset.data_vars or is_one_of(dataset[name], ("q", *Q_NAMES)):
            return None
        else:
            is_height = is_length_unit(settings.units or dataset[name].attrs.get("units"))
            is_height |= is_one_of(dataset[name], sum(height_files.HEIGHT_NAMES, ()))
        return select_field(dataset, name) if is_height else None
    except InputError as error:
        raise InputError(f"{settings.path}: {error}") from None
    finally:
        dataset.close()


def adapt_physics_to_data(physics: Physics, settings: DataSettings) -> Physics:
    """Return `physics` with the defaults for a `settings.path` that holds sea surface height.

    The basin is the file's wet cells, unless `physics` has a coast. Heights in degrees are of a
    real sea, so they turn the double gyre's wind off, unless `physics.tau0` is given.
    """
    if not physics.converts_heights or (field := find_height_field(settings)) is None:
        return physics
    if physics.basin.path is None and physics.basin.name == "square":
        source = {"path": settings.path, "variable": str(field.name), "kind": "height"}
        physics = replace(physics, basin=replace(physics.basin, **source))
    if is_geographic(field) and physics.is_inferred("tau0"):
        physics = replace(physics, tau0=0.0, wind_tilt=0.0)
    return physics


class HeightSeries:
    """Maps of sea surface height on the grid of a domain, which are read as they are needed.

    Args:
        settings: The path and the units of the maps, and the smoothing of their states.
        name: The name of the height in the files.
        domain: A closed basin that the maps cover.

    Attributes:
        days: The time of each map, in model days. Dates keep their year and day of the year.
        is_observed: The wet cells that have data. The height in the others is extrapolated.

    Raises:
        InputError: If the maps do not cover the basin, or their times or values are invalid.
    """

    def __init__(self, settings: DataSettings, name: str, domain: Domain) -> None:
        if settings.anomaly is not None or settings.offset is not None:
            raise InputError("DataSettings.anomaly and DataSettings.offset apply to q, not height")
        parts = height_files.select_height_series(open_datasets(str(settings.path)), name)
        self.domain, self._name, self._grid = domain, name, _make_grid(parts[0], domain)
        self._smoothing = settings.smoothing
        if is_one_of(parts[0], height_files.HEIGHT_NAMES[-1]):
            logger.info("%s is an anomaly, so the forecasts lack the mean flow", name)
        self._subcells = self._grid.locate_subcells(domain.extent, domain.shape)
        self._records = [
            (record, make_unit_converter(name, settings.units or part.attrs.get("units"), "m"))
            for part in parts
            for record in part.variable
        ]
        days, is_written = _read_days(parts), []

        def read_and_check(index: int) -> np.ndarray:
            values = self._read_record(index)
            is_written.append(np.isfinite(values).any())
            return values

        self._is_valid = height_files.find_valid_cells(map(read_and_check, range(len(days))))
        if skipped_count := len(days) - sum(is_written):
            logger.info("Skipping %d of %d maps, which are unwritten", skipped_count, len(days))
        self._indices = np.flatnonzero(is_written)[np.argsort(days[is_written])]
        self.days = days[self._indices]
        check_times(self.days)
        self.is_observed = self._find_observed_cells()
        self._extrapolate = make_smooth_extrapolator(self._is_valid)
        capacity = int(MAX_IN_MEMORY_BYTES // (4 * domain.wet.size))
        self._read_height = lru_cache(capacity)(self._resample_record)

    def read_heights(self, days: np.ndarray) -> Float[np.ndarray, "time y x"]:
        """Return the heights in metres at `days`, which are among `self.days`. Land is zero."""
        indices = self._indices[np.searchsorted(self.days, days - TIME_TOLERANCE)]
        return np.stack([self._read_height(index) for index in indices.tolist()])

    def make_snapshots(self) -> Snapshots:
        """Return the potential vorticity of each map, as `convert_height_to_state` gives it."""
        readers = [partial(self._read_state, index) for index in self._indices.tolist()]
        return Snapshots(self.days, list(readers), self.domain.shape, None, 0.0)

    def _read_state(self, index: int) -> np.ndarray:
        height = smooth_height(self._read_height(index).astype(float), self.domain, self._smoothing)
        return convert_height_to_state(height, self.domain).astype(np.float32)

    def _read_record(self, index: int) -> np.ndarray:
        record, convert = self._records[index]
        return convert(self._grid.read_values(record))

    def _resample_record(self, index: int) -> np.ndarray:
        values = self._read_record(index)
        if np.ptp(valid := values[self._is_valid]) > MAX_HEIGHT_RANGE:
            raise InputError(
                f"{self._name} runs from {valid.min():g} to {valid.max():g} m in one map; declare "
                "missing data as _FillValue, or set DataSettings.units to the true units"
            )
        height = average_values(self._extrapolate(values), self._subcells, self.domain.shape, 3)
        return (height * self.domain.wet).astype(np.float32)

    def _find_observed_cells(self) -> np.ndarray:
        """Return the wet cells with data, or raise `InputError` if too many are far from any."""

        def find_cells(is_valid: np.ndarray) -> np.ndarray:
            weights = interpolate_values(1.0 * is_valid, self._subcells, 1).clip(0, 1)
            weights *= self._grid.is_covered(self._subcells)
            return coarsen_field(weights, self.domain.shape) > 0.5 - 1e-6

        wet = self.domain.wet
        is_near_data = find_cells(ndimage.binary_dilation(self._is_valid))
        if (fraction := 1 - is_near_data[wet].mean()) > MAX_UNOBSERVED_FRACTION:
            raise InputError(
                f"{self._name} has no data over {fraction:.0%} of the basin's water, and the limit "
                f"is {MAX_UNOBSERVED_FRACTION:.0%}; remove basin.path to use the file's own wet "
                "cells, or select a smaller region"
            )
        return wet & find_cells(self._is_valid)


def _make_grid(field: xr.DataArray, domain: Domain) -> SourceGrid:
    if is_geographic(field):
        return make_geographic_grid(field, domain.projection, domain.dx)
    if not {"y", "x"} <= set(field.coords):
        raise InputError(
            f"{field.name} needs the coordinates x and y, or one-dimensional longitude and latitude"
        )
    check_spans(field, domain.physics.basin.file_extent or domain.extent)
    return make_metric_grid(field)


def _read_days(parts: list[xr.DataArray]) -> Float[np.ndarray, " time"]:
    if any("time" not in part.coords for part in parts):
        raise InputError("the dimension time has no coordinate values")
    times = [xr.DataArray(parse_text_times(part["time"])) for part in parts]
    days = np.concatenate([convert_to_days(time, times[0].attrs.get("units")) for time in times])
    return days + find_calendar_shift(times[0], days)
