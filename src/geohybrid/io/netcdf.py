"""The CF layout of every NetCDF file that geohybrid writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

from geohybrid.errors import InputError
from geohybrid.files import write_atomically

FORMAT_VERSION = 1
GRID_MAPPING = "crs"
"""The name of the scalar coordinate that describes a projection."""
TIME_UNITS = "days since 0001-01-01"

_VARIABLES = {
    "x": ("m", "eastward distance of the cell centre"),
    "y": ("m", "northward distance of the cell centre"),
    "x_face": ("m", "eastward distance of the cell face"),
    "y_face": ("m", "northward distance of the cell face"),
    "x_corner": ("m", "eastward distance of the cell corner"),
    "y_corner": ("m", "northward distance of the cell corner"),
    "time": (TIME_UNITS, "model time"),
    "start": ("days", "model time at the start of the forecast"),
    "lead": ("days", "time since the start of the forecast"),
    "wavelength": ("m", "wavelength of the shell of sine modes"),
    "q": ("s-1", "potential vorticity"),
    "restart": ("s-1", "potential vorticity on the fine grid where the next file begins"),
    "layer": ("1", "layer, counted from the top"),
    "circulation": ("m2 s-1", "anticlockwise circulation round each island"),
    "kappa_scale": ("1", "estimated factor on kappa"),
    "h": ("m", "layer thickness"),
    "psi": ("m2 s-1", "streamfunction"),
    "u": ("m s-1", "eastward velocity"),
    "v": ("m s-1", "northward velocity"),
    "ssh": ("m", "sea surface height"),
    "crs": (None, "projection of the grid"),
    "block_of": ("1", "index of the block of time that each sample belongs to"),
    "energy_map": ("m2 s-2", "kinetic energy in each cell"),
    "pv_quantile": ("s-1", "potential vorticity that a fraction of the basin lies below"),
    "roughness": ("1", "fraction of the squared gradient of q that is at the grid scale"),
    "kinetic_energy": ("m2 s-2", "basin-mean kinetic energy"),
    "band_energy": ("m2 s-2", "kinetic energy in a band of wavelengths"),
    "spectrum": ("m2 s-2", "kinetic energy in each shell"),
    "energy_transfer": ("m2 s-3", "basin-mean gain of energy by advection in each shell"),
    "enstrophy_transfer": ("s-3", "basin-mean gain of enstrophy by advection in each shell"),
    "omega": ("1", "weight of each candidate stencil"),
    "entropy": ("1", "entropy of the candidates' weights"),
    "kappa": ("1", "added diffusivity over |u| dx"),
    "kernel": ("1", "weight of each cell in the face value"),
    "damping": ("1", "growth rate of one wave under the kernel, over |u|/dx"),
    "separation": ("m", "northward distance at which the jet leaves the western wall"),
    "level": ("hPa", "pressure"),
    "longitude": ("degrees_east", "longitude"),
    "latitude": ("degrees_north", "latitude"),
    "cell": ("1", "cells downstream of the upwind one"),
    "quantile": ("1", "fraction of the basin"),
    "wavenumber": ("1", "radians in each cell"),
    "frequency": ("1", "frequency of a wave, over |u|/dx"),
    "growth": ("1", "growth rate of a wave, over |u|/dx"),
    "acc": ("1", "anomaly correlation"),
    "square_error": (None, "mean square error"),
    "bias": (None, "mean error"),
    "crps": (None, "fair continuous ranked probability score"),
    "variance": (None, "variance of the members"),
    "power": (None, "mean square at each total wavenumber"),
}
_PROJECTED_NAMES = {
    "x": "x of the cell centre",
    "y": "y of the cell centre",
    "u": "velocity along x",
    "v": "velocity along y",
}
"""The long names that differ on a projection, whose axes do not point east and north."""
_CF_COORDINATE_ATTRIBUTES = {
    "time": {"standard_name": "time", "calendar": "365_day"},
    "x": {"standard_name": "projection_x_coordinate", "axis": "X"},
    "y": {"standard_name": "projection_y_coordinate", "axis": "Y"},
    "x_face": {"standard_name": "projection_x_coordinate", "axis": "X"},
    "y_face": {"standard_name": "projection_y_coordinate", "axis": "Y"},
    "level": {"standard_name": "air_pressure"},
    "longitude": {"standard_name": "longitude"},
    "latitude": {"standard_name": "latitude"},
}


def add_cf_attributes(dataset: xr.Dataset, title: str, **attributes: str | float) -> xr.Dataset:
    """Return a copy of `dataset` with CF metadata, and `title` and `attributes` as global ones."""
    dataset = dataset.copy()
    for name in _VARIABLES.keys() & dataset.variables.keys():
        units, long_name = _VARIABLES[name]
        defaults = {"long_name": long_name} | ({"units": units} if units else {})
        dataset[name].attrs = (
            defaults | _CF_COORDINATE_ATTRIBUTES.get(name, {}) | dataset[name].attrs
        )
    for name in dataset.coords:
        if np.issubdtype(dataset[name].dtype, np.floating):
            dataset[name].encoding["_FillValue"] = None
    if GRID_MAPPING in dataset.coords:
        dataset = dataset.reset_coords(GRID_MAPPING)
        for name, variable in dataset.data_vars.items():
            if {"y", "x"} <= set(variable.dims):
                dataset[name].attrs["grid_mapping"] = GRID_MAPPING
        for name in _PROJECTED_NAMES.keys() & dataset.variables.keys():
            dataset[name].attrs["long_name"] = _PROJECTED_NAMES[name]
    origin = {"Conventions": "CF-1.11", "title": title, "history": "Written by geohybrid"}
    return dataset.assign_attrs(origin, format_version=FORMAT_VERSION, **attributes)


def write_dataset(dataset: xr.Dataset, path: Path, title: str, **attributes: str | float) -> None:
    """Write `dataset` atomically with `add_cf_attributes`. Raise `OSError` if the write fails."""
    write_file(add_cf_attributes(dataset, title, **attributes), path)


def write_file(content: xr.Dataset | xr.DataTree, path: Path) -> None:
    """Write `content` atomically as it is. Raise `OSError` if the write fails."""
    with write_atomically(path) as temporary:
        try:
            content.to_netcdf(temporary, engine="netcdf4")
        except RuntimeError as error:  # How netCDF4 reports a full disk.
            raise OSError(error) from None


def open_dataset(path: Path) -> xr.Dataset:
    """Open `path` lazily without decoding times. Raise `InputError` if it is unreadable."""
    try:
        return xr.open_dataset(
            path, engine="netcdf4", cache=False, decode_times=False, decode_timedelta=False
        )
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except OSError as error:
        raise InputError(f"{path} is not a readable NetCDF file ({error.strerror})") from None


class Appender:
    """A file that grows along one dimension, and is valid after every appended record.

    It is NetCDF 3, which counts a record only once it is written. SIGKILL can corrupt NetCDF 4.

    Args:
        path: The file. The first `append` replaces it, unless records were recovered.
        dimension: The name of the unlimited dimension.
        title: The global `title` attribute.
        attributes: The attributes of the coordinate of `dimension`.
    """

    def __init__(
        self, path: Path, dimension: str, title: str, attributes: dict[str, str] | None = None
    ) -> None:
        self.path, self.dimension, self.title, self.attributes = path, dimension, title, attributes
        self.count = 0

    def recover_records(self, positions: Sequence[float] | np.ndarray) -> Iterator[xr.Dataset]:
        """Yield the existing records at `positions`. The next append follows the last of them."""
        if self.path.exists():
            with open_dataset(self.path) as dataset:
                for stored, expected in zip(
                    dataset[self.dimension].values, positions, strict=False
                ):
                    if stored != expected:
                        return
                    self.count += 1
                    yield dataset.isel({self.dimension: self.count - 1})

    def append(self, position: float, record: xr.Dataset) -> None:
        """Append `record`, which lacks the unlimited dimension, at the coordinate `position`."""
        if self.count == 0:
            coordinate = (self.dimension, [float(position)], self.attributes)
            first = record.expand_dims(self.dimension).assign_coords({self.dimension: coordinate})
            first.encoding["unlimited_dims"] = {self.dimension}
            first = add_cf_attributes(first, self.title)
            # SciPy's writer puts a scalar, such as a grid mapping, after the record variables.
            engine = "netcdf4" if GRID_MAPPING in first else "scipy"
            content = bytes(first.to_netcdf(format="NETCDF3_64BIT", engine=engine))
            with write_atomically(self.path) as temporary:
                temporary.write_bytes(content)
        else:
            self._allocate_space(sum(x.nbytes for x in record.data_vars.values()) + 8)
            with netCDF4.Dataset(self.path, "a") as file:
                for name, variable in record.data_vars.items():
                    file[str(name)][self.count] = variable.values
                file[self.dimension][self.count] = position
        self.count += 1

    def _allocate_space(self, size: int) -> None:
        """Preallocate `size` bytes: a full disk raises `OSError` here, but would crash netCDF4."""
        try:
            with self.path.open("ab") as file:
                file.write(bytes(size))
        except OSError as error:
            raise OSError(f"cannot write {self.path}: {error}") from None
