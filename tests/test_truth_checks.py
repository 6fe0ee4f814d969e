"""A truth that does not fit the physics is repaired or refused, and a valid one is accepted."""

import os

import netCDF4
import numpy as np
import pytest
import xarray as xr
from helpers import DATA
from numpy.testing import assert_allclose, assert_array_equal

from geohybrid.errors import InputError
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.ocean.domain import get_domain
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.labels import to_dataset
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.source import FileSource

CLEAN = xr.load_dataset(DATA / "gyre_8km_truth.nc").isel(time=slice(3)).drop_encoding()
CLEAN = CLEAN.coarsen(x=2, y=2).mean()
PLANETARY = Physics().compute_planetary_vorticity(64)
LAYERS = {"thicknesses": (400, 1100), "reduced_gravities": (0.025,)}


def read_file(path, physics=Physics(), **keys):
    return FileSource(DataSettings(str(path), **keys), physics, 64).q


def read_dataset(dataset, directory, physics=Physics(), **keys):
    path = directory / f"{len(list(directory.iterdir()))}.nc"
    dataset.to_netcdf(path)
    return read_file(path, physics, **keys)


@pytest.mark.parametrize("snapshot_count", [1, 3])
@pytest.mark.parametrize(
    ("values", "message", "keys"),
    [
        (CLEAN["q"].values - PLANETARY, "DataSettings.anomaly=true", {"anomaly": True}),
        (CLEAN["q"].values + 9.4e-5, "DataSettings.offset=9.4e-05", {"offset": 9.4e-5}),
        (CLEAN["q"].values + 8.96e-6, "DataSettings.offset=8.96e-06", {"offset": 8.96e-6}),
        (CLEAN["q"].values * 86400, "DataSettings.units=day-1", {"units": "day-1"}),
    ],
)
def test_the_error_names_the_key_that_resolves_it(values, message, keys, snapshot_count, tmp_path):
    dataset = CLEAN.assign(q=(CLEAN["q"].dims, values)).isel(time=slice(snapshot_count))
    with pytest.raises(InputError, match=message):
        read_dataset(dataset, tmp_path)
    assert_allclose(
        read_dataset(dataset, tmp_path, **keys), CLEAN["q"][:snapshot_count], atol=2e-11
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"deformation_radius": 25e3}, r"physics.deformation_radius near (29|30)\d00 "),
        ({"deformation_radius": 120e3}, r"physics.deformation_radius near (29|30)\d00 "),
        ({"beta": 2.4e-11}, r"physics.beta near 1.[78]"),
    ],
)
def test_other_physics_is_refused_with_an_estimate(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_dataset(CLEAN, tmp_path, Physics(**keys))


@pytest.mark.parametrize("fill_value", [-999.0, 0.0, 9.969209968386869e36])
def test_an_undeclared_fill_value_is_refused_only_on_water(fill_value, tmp_path):
    cape = get_domain(Physics(basin=Basin("cape")), 64)
    dataset = CLEAN.isel(time=[0]).copy(deep=True)
    dataset["q"].values[:, ~cape.wet] = fill_value
    with pytest.raises(InputError, match=r"basin\.path"):
        read_dataset(dataset, tmp_path)
    assert_array_equal(read_dataset(dataset, tmp_path, cape.physics), CLEAN["q"][:1] * cape.wet)


@pytest.mark.parametrize("fill_value", [None, np.nan])
@pytest.mark.parametrize("written", ["time", "q"])
def test_an_incomplete_last_record_is_skipped(written, fill_value, tmp_path):
    encoding = {name: {"_FillValue": fill_value} for name in ("q", "time")}
    CLEAN.to_netcdf(tmp_path / "truth.nc", unlimited_dims=["time"], encoding=encoding)
    with netCDF4.Dataset(tmp_path / "truth.nc", "a") as file:
        file[written][3] = 6.0 if written == "time" else CLEAN["q"].values[0]
    assert_array_equal(read_file(tmp_path / "truth.nc"), CLEAN["q"])


@pytest.mark.parametrize("variant", ["CLASSIC", "64BIT", "64BIT_DATA"])
def test_a_truncated_file_is_refused(variant, tmp_path):
    path, dataset = tmp_path / "truth.nc", xr.Dataset(coords=CLEAN.coords).assign(q=CLEAN["q"])
    dataset.to_netcdf(path, format=f"NETCDF3_{variant}", engine="netcdf4", unlimited_dims=["time"])
    assert_array_equal(read_file(path), CLEAN["q"])
    os.truncate(path, path.stat().st_size - 2000)
    with pytest.raises(InputError, match="is truncated"):
        read_file(path)


@pytest.mark.parametrize(
    "times",
    [
        ["2000-02-28", "2000-03-01", "2000-03-03"],
        ["2000-02-28T06:00:00Z", "2000-03-01 06:00", "2000-03-03T08:00:00+02:00"],
        [b"0001-01-01_00:00:00", b"0001-01-03_00:00:00", b"0001-01-05_00:00:00"],
        ["20001230", "20010101", "20010103"],
        ["0", "2.0", "4"],
    ],
)
def test_times_as_text(times, tmp_path):
    assert_allclose(read_dataset(CLEAN.assign_coords(time=times), tmp_path)["time"], [0, 2, 4])


def test_ambiguous_dates_are_refused(tmp_path):
    dataset = CLEAN.assign_coords(time=["01/02/2000", "03/02/2000", "05/02/2000"])
    with pytest.raises(InputError, match="neither numbers nor dates"):
        read_dataset(dataset, tmp_path)


@pytest.mark.parametrize(
    "physics",
    [
        Physics(tau0=-0.15, deformation_radius=50e3, beta=1e-11),
        pytest.param(Physics(**LAYERS, tau0=0.05, basin=Basin("island")), marks=pytest.mark.slow),
    ],
)
@pytest.mark.compute_bound
def test_a_valid_truth_is_accepted_from_rest_onwards(physics, tmp_path):
    model = QGModel(Weno5(), physics, Grid(32e3, 14400.0))
    states = [model.encode(np.broadcast_to(model.domain.rest, model.domain.state_shape))]
    for _ in range(100):
        states.append(model.advance(states[-1], 5.0))
    dataset = to_dataset(model.domain, ["time"], q=np.stack(states))
    dataset = dataset.assign_coords(time=5.0 * np.arange(len(states)))
    for indices in ([0], [0, 1], [100], [98, 99, 100], [20, 60, 100]):
        assert len(read_dataset(dataset.isel(time=indices), tmp_path, physics)) == len(indices)


def test_an_accurate_forecast_overrules_the_coastal_check(tmp_path):
    model = QGModel(Weno5(), Physics(), Grid(16e3, 14400.0))
    start = model.encode(CLEAN["q"].values[0] - PLANETARY)  # Valid, though unusual.
    dataset = CLEAN.isel(time=[0, 1]).copy(data={"q": np.stack([start, model.advance(start, 2.0)])})
    assert len(read_dataset(dataset, tmp_path)) == 2
