"""Maps of sea surface height as data, and their conversion to potential vorticity."""

import equinox as eqx
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from seas import GRID, compute_degrees, compute_height, make_altimetry, write_file

from geohybrid.errors import InputError
from geohybrid.numerics.schemes.linear import Upwind1
from geohybrid.ocean.domain import get_domain
from geohybrid.ocean.height_conversion import convert_height_to_state
from geohybrid.ocean.height_series import adapt_physics_to_data
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.source import FileSource

MAPS = make_altimetry(4)
compute_model_height = eqx.filter_jit(QGModel.height)


def open_heights(path, physics=Physics(), **options):
    settings = DataSettings(str(path), **options)
    domain = get_domain(adapt_physics_to_data(physics, settings), GRID)
    return FileSource(settings, domain.physics, domain.shape[1])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return open_heights(write_file(MAPS, tmp_path_factory.mktemp("maps") / "maps.nc"))


@pytest.mark.parametrize(
    "options", [{"f0": -9e-5}, {"thicknesses": (400, 1100), "reduced_gravities": (0.025,)}]
)
def test_a_model_height_returns_as_it_was_and_a_slope_is_left_out(options):
    physics = Physics(**options, basin=Basin("island", resolution=32e3))
    domain, model = get_domain(physics, GRID), QGModel(Upwind1(), physics, GRID)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=domain.shape), 2.5)
    first = np.asarray(
        compute_model_height(model, model.encode(convert_height_to_state(noise, domain)))
    )
    state = convert_height_to_state(first, domain)
    second = np.asarray(compute_model_height(model, model.encode(state)))
    assert np.std((second - first)[domain.wet]) < 0.02 * np.std(first[domain.wet])
    assert np.corrcoef(first[8:-8, 16:-8].ravel(), noise[8:-8, 16:-8].ravel())[0, 1] > 0.9
    if physics.layers > 1:
        top, lower = np.asarray(
            eqx.filter_jit(lambda m, q: m.inversion(q))(model, model.encode(state))
        )
        assert abs(lower).max() < 0.02 * abs(top).max()

    y, x = np.indices(domain.shape) / 32
    tilted = convert_height_to_state(first + first.std() * (x - 2 * y + 5), domain)
    assert_allclose(tilted, state, atol=1e-3 * abs(state - domain.rest).max())


def test_an_eddy_has_its_analytic_potential_vorticity():
    domain, radius = get_domain(Physics(), 64), 80e3
    y, x = domain.cell_centres
    square_distance = ((x - 512e3) ** 2 + (y[:, None] - 512e3) ** 2) / radius**2
    height = 0.1 * np.exp(-square_distance)
    psi = 9.81 / 9.4e-5 * height
    expected = 4 * (square_distance - 1) * psi / radius**2 - (psi - psi.mean()) / 30e3**2
    anomaly = convert_height_to_state(height, domain) - domain.rest
    assert_allclose(anomaly, expected, atol=0.05 * abs(expected).max())


def test_the_maps_set_the_basin_and_are_interpolated_to_it(source):
    domain, heights = source.domain, source.heights
    assert (len(domain.islands), domain.physics.tau0) == (1, 0)
    assert_array_equal(heights.days, 2004 * 365 + 90 + np.arange(4))
    expected = compute_height(*compute_degrees(domain), 3)
    assert_allclose(heights.read_heights(heights.days[3:])[0], expected * domain.wet, atol=3e-3)


def test_smoothing_weakens_the_eddy_in_q_and_keeps_the_maps(source):
    smoothed, days = open_heights(source.path, smoothing=40e3), source.heights.days
    assert_array_equal(smoothed.heights.read_heights(days), source.heights.read_heights(days))
    peaks = [float((each.domain.rest - each.q[0]).max()) for each in (smoothed, source)]
    assert 0.4 < peaks[0] / peaks[1] < 0.8


def write_daily_files(maps, directory):
    for day in range(4):
        record = maps.isel(time=day).assign_coords(
            time=((), 0, {"units": f"days since 2005-04-0{day + 1}"})
        )
        write_file(record, directory / f"{3 - day}.nc")
    return directory / "*.nc"


def use_positive_longitudes(maps):
    return maps.assign_coords(longitude=maps["longitude"] % 360).sortby("longitude")


@pytest.mark.parametrize(
    "change",
    [
        use_positive_longitudes,
        lambda maps: maps.rename(adt="zos", longitude="lon").isel(latitude=slice(None, None, -1)),
        lambda maps: maps.assign(sla=0 * maps["adt"] + 0.1).transpose().expand_dims(depth=[0.5]),
        lambda maps: (100 * maps["adt"]).assign_attrs(units="cm").rename("SSH").fillna(0),
        lambda maps: maps.reindex(time=[*maps["time"].values, 20183]),
        None,
    ],
)
def test_other_layouts_give_the_same_states(change, source, tmp_path):
    path = (
        write_file(change(MAPS), tmp_path / "a.nc") if change else write_daily_files(MAPS, tmp_path)
    )
    q = open_heights(path).q
    assert_array_equal(q["time"], source.q["time"])
    assert_allclose(q, source.q, atol=1e-8)


def test_heights_in_metres_keep_the_gyre(tmp_path):
    centres = (np.arange(64) + 0.5) * 16
    height = 0.1 * np.sin(np.pi * centres / 512) * np.sin(np.pi * centres[:, None] / 1024)
    coordinates = {axis: (axis, centres, {"units": "km"}) for axis in "yx"}
    dataset = xr.Dataset({"eta": (("y", "x"), height, {"units": "m"})}, coordinates)
    source = open_heights(write_file(dataset, tmp_path / "a.nc"), variable="eta")
    assert (source.physics.tau0, source.domain.projection) == (Physics.tau0, None)
    expected = height.reshape(32, 2, 32, 2).mean((1, 3))
    assert_allclose(source.heights.read_heights(np.zeros(1))[0], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("maps", "physics", "cause"),
    [
        (MAPS.fillna(-999), Physics(), "_FillValue"),
        (100 * MAPS.drop_attrs(), Physics(), "DataSettings.units"),
        (MAPS.isel(time=[0, 1, 1]), Physics(), "repeated"),
        (MAPS.expand_dims(member=2), Physics(), "series of maps"),
        (MAPS * np.nan, Physics(), "no cell has"),
        (MAPS, Physics(basin=Basin("cape")), "in degrees, and the basin is not"),
    ],
)
def test_unusable_maps_name_the_cause(maps, physics, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        open_heights(write_file(maps, tmp_path / "a.nc"), physics)


def test_a_given_basin_is_scored_only_where_there_is_data(source, tmp_path):
    physics = Physics(basin=Basin(path=source.path))
    heights = open_heights(write_file(MAPS.sel(longitude=slice(-4, 5)), tmp_path / "a.nc"), physics)
    longitude, is_observed = compute_degrees(source.domain)[0], heights.heights.is_observed
    assert_array_equal(is_observed[longitude > -3.8], source.domain.wet[longitude > -3.8])
    assert source.domain.wet[longitude < -4.15].any() > is_observed[longitude < -4.15].any()
    with pytest.raises(InputError, match="no data over"):
        open_heights(write_file(MAPS.sel(longitude=slice(0, 5)), tmp_path / "b.nc"), physics)
