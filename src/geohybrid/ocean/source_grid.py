"""The grid of a user's file, in degrees or in metres, and interpolation from it to a domain."""

from dataclasses import dataclass
from math import ceil, cos, isqrt, prod, radians

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float, Int
lazy from scipy import ndimage
lazy from scipy.interpolate import make_interp_spline

from geohybrid.errors import InputError
from geohybrid.numerics.regrid import Shape, coarsen_field
from geohybrid.ocean.layout import measure_span
from geohybrid.ocean.map_files import read_whole_variable
from geohybrid.ocean.projection import EARTH_RADIUS, Projection, Region

type Map = Float[np.ndarray, "_ _"]
type Indices = Float[np.ndarray, "2 _ _"]
"""Fractional row and column indices into the result of `SourceGrid.read_values`."""

MARGIN_CELLS = 4
"""The cells that are read beyond each edge of a region, for the interpolation."""
MAX_SUBCELLS = 8
"""The most samples along each axis of a model's cell. A finer file is read with a stride."""
MAX_SAMPLE_COUNT = 4_000_000
_METRES_PER_DEGREE = radians(EARTH_RADIUS)


@dataclass(frozen=True)
class SourceGrid:
    """The rows and columns of a file that cover a domain.

    Attributes:
        indices: The file's row and column indices, in ascending order of coordinate.
        coordinates: Their latitudes and longitudes, or without a projection their y and x.
        spacing: The shorter side of a cell, in metres.
        projection: The domain's projection, if the file is in degrees.
    """

    indices: tuple[Int[np.ndarray, " row"], Int[np.ndarray, " column"]]
    coordinates: tuple[Float[np.ndarray, " row"], Float[np.ndarray, " column"]]
    spacing: float
    projection: Projection | None

    @property
    def shape(self) -> Shape:
        """The row and column counts."""
        return tuple(map(len, self.indices))

    def read_values(self, variable: xr.Variable) -> Float[np.ndarray, "*batch row column"]:
        """Read these rows and columns of the last two axes, and no others. Missing data is NaN."""
        (row_slices, row_order), (column_slices, column_order) = map(_split_indices, self.indices)
        blocks = [
            [read_whole_variable(variable[..., rows, columns]) for columns in column_slices]
            for rows in row_slices
        ]
        return np.block(blocks)[..., row_order, :][..., column_order]

    def locate_points(self, y: Float[np.ndarray, " y"], x: Float[np.ndarray, " x"]) -> Indices:
        """Return the indices of a lattice of the domain, whose coordinates are in metres."""
        points = np.meshgrid(y, x, indexing="ij")
        if self.projection is not None:
            points = self.projection.unproject(points[1], points[0])[::-1]
        pairs = zip(self.coordinates, points, strict=True)
        return np.stack([make_interp_spline(old, range(len(old)), k=1)(new) for old, new in pairs])

    def locate_subcells(
        self, extent: tuple[float, float], shape: Shape, min_count: int = 1
    ) -> Indices:
        """Return the indices of a lattice that divides each of `shape` cells to match this grid."""
        ratio = max(min_count, ceil(extent[1] / shape[1] / self.spacing - 1e-3))
        count = max(1, min(ratio, MAX_SUBCELLS, isqrt(MAX_SAMPLE_COUNT // prod(shape))))
        y, x = (
            (np.arange(n * count) + 0.5) * length / (n * count)
            for length, n in zip(extent, shape, strict=True)
        )
        return self.locate_points(y, x)

    def is_covered(self, indices: Indices) -> Bool[np.ndarray, "_ _"]:
        """Return whether each point lies in one of these cells."""
        limits = np.reshape(self.shape, (2, 1, 1)) - 0.5
        return ((indices >= -0.5) & (indices <= limits)).all(axis=0)

    def sample_domain_mask(self, mask: np.ndarray) -> Bool[np.ndarray, "row column"]:
        """Return a `mask` of the domain at the centres of these cells, and False outside it."""
        assert self.projection is not None
        x, y = self.projection.project(*np.meshgrid(*self.coordinates[::-1]))
        cell_width = self.projection.extent[1] / mask.shape[1]
        rows, columns = (
            np.floor((position / cell_width).clip(-1, n)).astype(int) + 1
            for position, n in zip((y, x), mask.shape, strict=True)
        )
        return np.pad(mask, 1)[rows, columns]


def make_metric_grid(field: xr.DataArray) -> SourceGrid:
    """Return the whole grid of a `field` whose x and y are lengths from the south-west corner."""
    spacings = [measure_span(field, axis) / field.sizes[axis] for axis in "yx"]
    rows, columns = (np.arange(field.sizes[axis]) for axis in "yx")
    centres = (rows + 0.5) * spacings[0], (columns + 0.5) * spacings[1]
    return SourceGrid((rows, columns), centres, min(spacings), None)


def make_geographic_grid(
    field: xr.DataArray, projection: Projection | None, cell_width: float
) -> SourceGrid:
    """Return the part of a `field` in degrees that covers the region of `projection`.

    Args:
        field: A result of `select_field`, with the dimensions latitude and longitude.
        projection: The domain's projection.
        cell_width: The domain's cell width in metres, which limits the resolution that is read.

    Raises:
        InputError: If there is no projection, or the field does not overlap its region.
    """
    if projection is None:
        raise InputError(
            f"{field.name} is in degrees, and the basin is not; set basin.path to a mask or a "
            "relief in degrees"
        )
    region, latitudes = projection.region, field["latitude"].values.astype(float)
    longitudes = region.wrap_longitude(field["longitude"].values.astype(float))
    scales = _METRES_PER_DEGREE, _METRES_PER_DEGREE * cos(radians(region.central_latitude))
    min_steps = [cell_width / MAX_SUBCELLS / scale for scale in scales]
    rows = _select_indices(latitudes, region.south, region.north, min_steps[0])
    columns = _select_indices(longitudes, region.west, region.east, min_steps[1])
    if min(len(rows), len(columns)) < 2:
        raise InputError(f"{field.name} covers {find_region(field)}, and not {region}")
    coordinates = latitudes[rows], longitudes[columns]
    spacing = min(scale * _find_step(x) for scale, x in zip(scales, coordinates, strict=True))
    return SourceGrid((rows, columns), coordinates, spacing, projection)


def find_region(field: xr.DataArray) -> Region:
    """Return the box around the cells of a `field` in degrees."""
    latitudes = np.unique(field["latitude"].values.astype(float))
    longitudes = np.unique(field["longitude"].values.astype(float) % 360)
    gaps = np.diff(longitudes, append=longitudes[0] + 360)
    west, width = longitudes[(gaps.argmax() + 1) % len(gaps)], 360 - gaps.max()
    zonal, meridional = _find_step(longitudes) / 2, _find_step(latitudes) / 2
    west, width = (west - zonal + 180) % 360 - 180, min(360, width + 2 * zonal)
    edges = west, west + width, latitudes[0] - meridional, latitudes[-1] + meridional
    return Region(*(round(float(edge), 4) for edge in edges))


def interpolate_values(values: Map, indices: Indices, order: int) -> Map:
    """Return a spline of `order` through the finite `values`, which is linear at their edges."""
    padded = np.pad(values, MARGIN_CELLS, "reflect", reflect_type="odd")
    return ndimage.map_coordinates(padded, indices + MARGIN_CELLS, order=order, mode="nearest")


def average_values(values: Map, subcells: Indices, shape: Shape, order: int) -> Map:
    """Return the mean of that spline in each of `shape` cells, given their `locate_subcells`."""
    return coarsen_field(interpolate_values(values, subcells, order), shape)


def _find_step(coordinates: np.ndarray) -> float:
    return float(np.median(np.diff(np.unique(coordinates))))


def _select_indices(
    coordinates: np.ndarray, low: float, high: float, min_step: float
) -> Int[np.ndarray, " selected"]:
    """Return the indices of the cells from `low` to `high` and of a margin, by coordinate."""
    step = _find_step(coordinates)
    stride = max(1, int(min_step / step))
    order = np.argsort(coordinates, kind="stable")
    # A global file may repeat its first column, with round-off.
    order = order[np.diff(coordinates[order], prepend=-np.inf) > 0.01 * step]
    distances = np.maximum(low - coordinates[order], coordinates[order] - high)
    if distances.min() >= step / 2:
        return order[:0]
    return order[distances < MARGIN_CELLS * stride * step][::stride]


def _split_indices(indices: Int[np.ndarray, " selected"]) -> tuple[list[slice], np.ndarray]:
    """Return slices that read `indices` in ascending order, and the order that restores them."""
    ascending, order = np.unique(indices, return_inverse=True)
    stride = int(np.median(np.diff(ascending)).round())
    runs = np.split(ascending, np.flatnonzero(np.diff(ascending) != stride) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1, stride) for run in runs], order
