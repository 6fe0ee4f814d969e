"""Coasts, islands, layers, walls and tracers, against known answers."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import load_shipped_scheme
from numpy.testing import assert_allclose, assert_array_equal

from geohybrid.errors import InputError
from geohybrid.numerics.coasts import compute_corner_wet_fraction
from geohybrid.numerics.schemes.arakawa import Arakawa
from geohybrid.numerics.schemes.linear import Upwind5
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.ocean.diagnostics import Diagnostics
from geohybrid.ocean.domain import get_domain
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.inversion import create_inversion
from geohybrid.ocean.labels import to_dataset
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import DAY, Basin, Physics
from geohybrid.ocean.snapshots import read_snapshots
from geohybrid.ocean.tracers import carry

pytestmark = pytest.mark.usefixtures("float64")
LAYERS = {"thicknesses": (400, 1100, 2600), "reduced_gravities": (0.025, 0.0125)}
UNFORCED = {"tau0": 0, "drag": 0, "viscosity": 0}
GRID = Grid(32e3, 43200.0)
advance = eqx.filter_jit(lambda model, q, days: model.advance(q, days))


def average_corners(x):
    return (x[..., 1:, 1:] + x[..., 1:, :-1] + x[..., :-1, 1:] + x[..., :-1, :-1]) / 4


def write_fields(path, dx=32e3, **fields):
    shape = np.shape(next(iter(fields.values())))
    centres = {axis: (np.arange(n) + 0.5) * dx for axis, n in zip("yx", shape, strict=True)}
    xr.Dataset({name: (("y", "x"), x) for name, x in fields.items()}, centres).to_netcdf(path)
    return str(path)


def make_irregular_mask():
    """Two islands, one a cell from the wall, with a dead-end channel and a pond."""
    wet = np.ones((20, 28), bool)
    wet[5:9, 1:6] = wet[12, 15] = wet[14:, 20:] = False
    wet[16, 20:24] = wet[18, 26] = True
    return wet


def make_eddy_state(basin, size=2e-6):
    """A smooth random state, with a circulation round each island."""
    noise = np.random.default_rng(0).normal(size=basin.state_shape)
    for axis in (-1, -2) * 3:
        noise += np.roll(noise, 1, axis)
    return basin.regrid_state(basin.rest + size * noise / noise.std())


@pytest.mark.parametrize(
    ("name", "options", "cells"),
    [
        ("square", {"length_y": 512e3}, 32),
        ("island", {}, 128),
        ("octagon", LAYERS, 32),
        ("cape", {}, 32),
        ("north_atlantic", {"length": 4480e3, "length_y": 3520e3}, 112),
        ("ragged", LAYERS, 28),
    ],
)
def test_inversion_is_exact_and_conserves_mass_and_circulation(name, options, cells, tmp_path):
    mask = write_fields(tmp_path / "mask.nc", mask=make_irregular_mask())
    physics = Physics(**options, basin=Basin(path=mask) if name == "ragged" else Basin(name))
    basin = get_domain(physics, cells)
    q, wet_fraction = make_eddy_state(basin), compute_corner_wet_fraction(basin.wet)
    psi = np.asarray(eqx.filter_jit(create_inversion(physics, cells, "float64"))(q))
    psi, anomaly = (x.reshape(-1, *x.shape[-2:]) for x in (psi, q - basin.rest))
    second_difference = np.diff(psi, 2, axis=1)[..., 1:-1] + np.diff(psi, 2, axis=2)[:, 1:-1]
    stretch = np.einsum("lm,myx->lyx", physics.compute_stretching_matrix(), wet_fraction * psi)[
        :, 1:-1, 1:-1
    ]
    residual = second_difference / basin.dx**2 - stretch - average_corners(anomaly)
    assert abs(residual[:, wet_fraction[1:-1, 1:-1] == 1]).max() < 1e-16
    assert abs((basin.wet * average_corners(psi)).mean((1, 2))).max() < 1e-11 * abs(psi).max()
    coast_masks = compute_corner_wet_fraction(basin.islands) > 0
    for coast_mask in (*coast_masks, (wet_fraction < 1) & ~coast_masks.any(axis=0)):
        assert np.ptp(psi[:, coast_mask], axis=1).max() < 1e-11 * abs(psi).max()
    for coast_mask in coast_masks:
        assert abs(residual[:, coast_mask[1:-1, 1:-1]].sum(axis=1)).max() < 1e-15
    if name == "ragged":
        assert (len(coast_masks), basin.isolated_cell_count) == (2, 1)


def compute_steady_gyre(tmp_path, walls, **friction):
    """Return ψ across a long linear gyre, divided by Sverdrup's value at the western wall."""
    y = (np.arange(256)[:, None] + 0.5) / 256 + np.zeros(64)
    wind = write_fields(tmp_path / "wind.nc", 16e3, taux=-1e-9 * np.cos(np.pi * y), tauy=0 * y)
    basin = Basin(walls=walls, wind_path=wind)
    physics = Physics(length_y=4096e3, deformation_radius=1e6, basin=basin, **friction)
    model = QGModel(Upwind5(), physics, Grid(16e3, 14400.0), "float64")
    psi = np.asarray(
        model.inversion(model.advance(model.encode(np.tile(model.domain.rest, 64)), 500.0))
    )
    return (psi[128] - psi[0, 0]) / (1e-9 * np.pi / 4096e3 / physics.top_mass / physics.beta)


@pytest.mark.parametrize(
    ("walls", "drag", "viscosity"),
    [("free_slip", 1e-6, 0), ("free_slip", 0, 3e3), ("no_slip", 0, 3e3)],
)
@pytest.mark.slow
@pytest.mark.compute_bound
def test_stommel_and_munk(tmp_path, walls, drag, viscosity):
    """ψ = X(x) sin(ly), where X is a constant plus exponentials."""
    actual = compute_steady_gyre(tmp_path, walls, drag=drag, viscosity=viscosity)
    beta, length, l2 = 1.75e-11, 1024e3, (np.pi / 4096e3) ** 2
    equation = [-viscosity, 0, drag + 2 * viscosity * l2, beta, -drag * l2 - viscosity * l2**2]
    rates, constant = np.roots(equation), -beta / equation[-1]
    x = np.linspace(0, length, 65)[:, None]
    waves = np.exp(rates * (x - length * (rates.real > 0)))
    conditions, values = [*waves[[0, -1]]], [-constant] * 2
    if viscosity:
        conditions += [*(waves[[0, -1]] * (1e4 * rates) ** (1 if walls == "no_slip" else 2))]
        values += [0, 0]
    exact = constant + (waves @ np.linalg.solve(conditions, values)).real
    assert_allclose(actual, exact, atol=0.03 * exact.max())


@pytest.mark.parametrize("mode", range(3))
def test_each_vertical_mode_has_its_rossby_wave(mode):
    """A basin mode is sin(kx) sin(ly) exp(−i(μx + ωt)), with μ² = k² + l² + 1/Ld² and ω = β/2μ."""
    physics = Physics(length=256e3, **LAYERS, **UNFORCED)
    model = QGModel(Upwind5(), physics, Grid(4e3, 21600.0), "float64")
    screenings, vectors = np.linalg.eig(physics.compute_stretching_matrix())
    screening, vector = np.sort(screenings)[mode], vectors[:, np.argsort(screenings)[mode]]
    assert 1e-3 / np.sqrt(screening) == pytest.approx([2141, 41.4, 25.5][mode], rel=0.01)
    k, x = np.pi / 256e3, physics.compute_cell_centres(64)
    mu = np.sqrt(5 * k**2 + screening)
    wave = np.sin(2 * k * x[:, None]) * np.sin(k * x) * np.exp(-1j * mu * x)
    pattern = np.multiply.outer(vector, -2 * mu * (mu * wave + 1j * k * wave / np.tan(k * x)))
    advanced = advance(model, model.domain.rest + 1e-3 * pattern.real, 20.0) - model.domain.rest
    parts = np.linalg.lstsq(np.c_[pattern.real.ravel(), pattern.imag.ravel()], np.ravel(advanced))[
        0
    ]
    assert np.arctan2(*parts[::-1]) == pytest.approx(20 * DAY * physics.beta / (2 * mu), rel=0.02)


def test_pv_and_tracers_are_conserved_and_zero_on_land(tmp_path):
    basin = Basin(path=write_fields(tmp_path / "mask.nc", mask=make_irregular_mask()))
    model = QGModel(
        load_shipped_scheme(), Physics(**LAYERS, **UNFORCED, basin=basin), GRID, "float64"
    )
    q, wet = make_eddy_state(model.domain, 5e-7), model.domain.wet
    dye = np.broadcast_to([wet & (np.indices(wet.shape)[1] < 9), wet], (3, 2, *wet.shape))
    advanced, advected = map(np.asarray, eqx.filter_jit(carry)(model, Upwind5(), q, dye, 6.0, True))
    assert abs(advanced - q).max() > 1e-7
    assert_array_equal(advanced[:, ~wet], q[:, ~wet])
    assert_allclose(advanced.sum((1, 2)), q.sum((1, 2)), atol=1e-17)
    assert_allclose(advected.sum((2, 3)), dye.sum((2, 3)), rtol=1e-13)
    assert advected.min() == 0 == abs(advected[..., ~wet]).max()
    assert abs(advected - dye)[:, 0].max() > 0.1


@pytest.mark.parametrize("walls", ["free_slip", "no_slip"])
def test_an_island_obeys_kelvins_theorem(walls):
    """Wind and drag set its circulation, and viscosity only exchanges vorticity with the water."""
    physics = Physics(viscosity=100, basin=Basin("island", walls=walls))
    model = QGModel(Weno5(), physics, GRID, "float64")
    island, q = model.domain.islands[0], make_eddy_state(model.domain)
    flow, near_island = model.flow(q), np.pad(np.ones((14, 14)), ((6, 12), (2, 16)))
    u, v = (
        flow.u * np.pad(near_island, ((0, 0), (0, 1))),
        flow.v * np.pad(near_island, ((0, 1), (0, 0))),
    )
    flow = flow._replace(zeta=near_island * flow.zeta, u=u, v=v)
    viscous = np.asarray(model.sources(flow) - model.sources.wind + physics.drag * flow.zeta)
    assert abs(viscous.sum()) < 1e-10 * abs(viscous[island].sum())
    forced = physics.compute_wind_forcing(32)[island] - physics.drag * q[island] + viscous[island]
    assert_allclose(eqx.filter_jit(QGModel.compute_tendency)(model, q)[island], forced, rtol=1e-9)


def test_coarsening_counts_wet_cells_and_keeps_circulation():
    physics = Physics(basin=Basin("island"))
    fine, coarse = get_domain(physics, 128), get_domain(physics, 32)
    q = fine.with_circulation(np.full(fine.shape, 3.0), np.array([5e4]))
    for advected, basin in (
        (coarse.regrid_state(q), coarse),
        (fine.regrid_state(coarse.regrid_state(q)), fine),
    ):
        assert_allclose(advected[basin.wet], 3.0, rtol=1e-9)
        assert_allclose(basin.compute_circulation(advected), [5e4])
    assert_allclose(coarse.average_field(np.where(fine.wet, 1.0, np.nan)), coarse.wet)


def test_separation_follows_a_slanting_coast():
    diagnostics = Diagnostics(Physics(basin=Basin("cape")), 128, "float64")
    in_water = compute_corner_wet_fraction(diagnostics.domain.wet) == 1
    y = np.linspace(0, 1024e3, 129)[:, None]
    for meeting in (250e3, 700e3):
        actual = diagnostics.compute_separation(in_water * (meeting - y))
        assert float(actual) == pytest.approx(meeting, abs=9e3)


def test_a_gradient_passes_through_coasts_and_layers():
    model = QGModel(Weno5(), Physics(**LAYERS, basin=Basin("island")), Grid(64e3), "float64")
    q = make_eddy_state(model.domain, 5e-7)
    direction = 1e-6 * np.random.default_rng(1).normal(size=q.shape)
    cost = eqx.filter_jit(
        jax.value_and_grad(lambda q: jnp.sum(model.height(model.advance(q, 1.0)) ** 2))
    )
    difference = (cost(q + 1e-6 * direction)[0] - cost(q - 1e-6 * direction)[0]) / 2e-6
    assert float(jnp.vdot(cost(q)[1], direction)) == pytest.approx(float(difference), rel=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.rename(mask="WET", x="X").transpose("X", "y"),
        lambda d: (1 - d).rename(mask="land").isel(y=slice(None, None, -1)),
        lambda d: d.where(d["mask"] > 0).assign_coords(
            x=("x", d["x"].values / 1e3, {"units": "km"})
        ),
    ],
)
def test_mask_layouts_give_the_same_domain(change, tmp_path):
    clean = write_fields(tmp_path / "clean.nc", mask=make_irregular_mask().astype(int))
    change(xr.load_dataset(clean)).to_netcdf(tmp_path / "other.nc")
    one, other = (Physics(basin=Basin(path=str(tmp_path / f"{n}.nc"))) for n in ("clean", "other"))
    assert get_domain(one, 28).extent == get_domain(other, 28).extent == (640e3, 896e3)
    assert_array_equal(get_domain(one, 28).wet, get_domain(other, 28).wet)


def test_a_file_requires_island_circulations(tmp_path):
    physics = Physics(**LAYERS, basin=Basin("island"))
    q = make_eddy_state(get_domain(physics, 32))
    full_result = to_dataset(get_domain(physics, 32), q=q).isel(layer=[2, 0, 1])
    full_result.to_netcdf(tmp_path / "whole.nc")
    assert_allclose(read_snapshots(tmp_path / "whole.nc", physics, 32)[0], q, atol=1e-18)
    full_result[["q"]].to_netcdf(tmp_path / "bare.nc")
    with pytest.raises(InputError, match=r"circulation\(time, layer, island\)"):
        read_snapshots(tmp_path / "bare.nc", physics, 32)


def test_a_bottom_adds_its_height_to_the_lowest_layer(tmp_path):
    ramp = np.tile(np.linspace(-100, 100, 32), (32, 1))
    for name, values in (("elevation", ramp), ("depth", 4100 - ramp)):
        basin = Basin(topography_path=write_fields(tmp_path / f"{name}.nc", **{name: values}))
        extra = get_domain(
            Physics(**LAYERS, basin=basin), 32
        ).rest - Physics().compute_planetary_vorticity(32)
        assert_allclose(extra, [0 * ramp, 0 * ramp, 9.4e-5 * ramp / 2600], atol=1e-15)


def test_invalid_settings_name_the_cause(tmp_path):
    path = write_fields(tmp_path / "f.nc", mask=np.full((32, 32), 2), taux=np.zeros((32, 32)))
    cases = {
        "between 0 and 1": lambda: Physics(basin=Basin(path=path)),
        "no variable is named tauy": lambda: Physics(basin=Basin(wind_path=path)),
        "physics.length_y is 512": lambda: Physics(length_y=512e3, basin=Basin(path=path)),
        "needs a bottom": lambda: Physics(basin=Basin(topography_path=path)),
        "one value fewer": lambda: Physics(thicknesses=(100, 200)),
        "without land": lambda: Physics(basin=Basin("cape")),
    }
    for message, physics in cases.items():
        with pytest.raises(InputError, match=message):
            QGModel(Arakawa(), physics(), GRID)
