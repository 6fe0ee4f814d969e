"""Long integrations of the schemes outside the default gyre: smooth fields, coasts and tracers."""

from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import (
    DATA,
    compute_rmse,
    create_untrained_scheme,
    load_shipped_scheme,
    sample_random_weights,
)
from numpy.testing import assert_allclose, assert_array_equal

from geohybrid import Advection2D, load_scheme
from geohybrid.catalogue import find_scheme
from geohybrid.errors import InputError
from geohybrid.evaluation import ladder
from geohybrid.evaluation.forecast import Forecasts
from geohybrid.evaluation.free_run import free_run
from geohybrid.numerics.advection import advect
from geohybrid.numerics.mesh import Mesh
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.numerics.stepping import step_ssp_rk3
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.settings import EvalSettings
from geohybrid.ocean.tracers import carry

REFERENCE = xr.load_dataset(DATA / "gyre_8km_truth.nc")["q"]
GRID_16KM = Grid(16e3, 28800.0)
CELL_COUNT = 32
Y, X = np.indices((CELL_COUNT, CELL_COUNT)) + 0.5
SMOOTH_FIELDS = {
    "wave of 32 cells": np.sin(np.pi * X / 16) * np.sin(np.pi * Y / 16),
    "wave of 16 cells": np.sin(np.pi * X / 8) * np.sin(np.pi * Y / 8),
    "gaussian": np.exp(-((X - 16) ** 2 + (Y - 16) ** 2) / 18),
}


@eqx.filter_jit
def integrate_tracer(scheme, mesh, q, u, v, dt, step_count, reverse=False):
    def advance_step(index, q):
        factor = jnp.where(reverse, jnp.cos(np.pi * (index + 0.5) / step_count), 1)
        return step_ssp_rk3(lambda q: advect(scheme, mesh, q, factor * u, factor * v, dt), q, dt)

    return jax.lax.fori_loop(0, step_count, advance_step, q)


def compute_round_trip_errors(q, u, v, duration, reverse=False):
    """Return the errors of the shipped scheme and of WENO5, for a flow that returns q."""
    mesh = Mesh(jnp.ones(q.shape, bool), 1.0, 1.0, periodic=True)
    step_count = round(duration * (abs(u).max() + abs(v).max()) / 0.8)
    arguments = [jnp.asarray(x, "float32") for x in (q, u, v, duration / step_count)]
    arguments += [jnp.array(step_count), jnp.array(reverse)]
    return [
        compute_rmse(integrate_tracer(scheme, mesh, *arguments), q)
        for scheme in (load_shipped_scheme(), Weno5())
    ]


@pytest.mark.parametrize(
    ("name", "u", "v"),
    [("wave of 32 cells", 1, 0.7), ("wave of 16 cells", -1, 0), ("gaussian", 0.3, -1)],
)
@pytest.mark.compute_bound
def test_learned_weno_keeps_a_smooth_field_for_ten_crossings(name, u, v):
    u, v = np.full((CELL_COUNT, CELL_COUNT + 1), u), np.full((CELL_COUNT + 1, CELL_COUNT), v)
    learned, weno5 = compute_round_trip_errors(SMOOTH_FIELDS[name], u, v, 10 * CELL_COUNT)
    assert learned <= 2 * weno5


@pytest.mark.compute_bound
def test_learned_weno_keeps_a_gaussian_in_a_reversing_swirl():
    profile = np.sin(np.linspace(0, np.pi, CELL_COUNT + 1)) ** 2
    psi = CELL_COUNT / np.pi * np.outer(profile, profile)
    q = np.roll(SMOOTH_FIELDS["gaussian"], 5, axis=0)
    velocity = -np.diff(psi, axis=0), np.diff(psi, axis=1)
    learned, weno5 = compute_round_trip_errors(q, *velocity, CELL_COUNT, reverse=True)
    assert learned <= 2 * weno5


def test_untrained_learned_weno_is_weno5_on_a_smooth_field(float64):
    mesh = Mesh(jnp.ones(X.shape, bool), 1.0, 1.0, periodic=True)
    flow = mesh, SMOOTH_FIELDS["gaussian"], np.ones((32, 33)), np.ones((33, 32))
    schemes = create_untrained_scheme(dissipation=False), Weno5()
    assert_allclose(*(eqx.filter_jit(advect)(scheme, *flow) for scheme in schemes), atol=1e-14)


@pytest.mark.slow
@pytest.mark.compute_bound
def test_the_shipped_weights_pass_every_rung():
    scores, baseline = (
        ladder.extract_scores(ladder.run_benchmarks(scheme))
        for scheme in (load_shipped_scheme(), Weno5())
    )
    assert ladder.check_thresholds(scores, baseline) == dict.fromkeys(ladder.RUNGS, True)


@pytest.mark.compute_bound
def test_the_sine_rung_fails_learned_weno_without_its_resolution_gate(monkeypatch, float64):
    monkeypatch.setattr(
        "geohybrid.numerics.schemes.learned.weno.compute_resolution_gate", lambda _, q: 1 + 0 * q
    )
    scheme = load_shipped_scheme()
    # Another dtype gives another compiled program, so the patch cannot reach or reuse a cached one.
    ungated = eqx.tree_at(lambda s: s.shear_factors, scheme, scheme.shear_factors.astype(float))
    errors = [float(ladder.rungs.advect_smooth_wave(s)["sine_rmse"]) for s in (ungated, Weno5())]
    assert not ladder.is_within_threshold("sine_rmse", *errors)


@pytest.mark.slow
def test_only_random_weights_need_the_limiter_on_a_square_wave():
    def advect_wave(scheme, limited):
        return ladder.rungs.advect_square_wave(scheme, positive=False, limited=limited)

    shipped, random = load_shipped_scheme(), sample_random_weights(load_shipped_scheme())
    weno5_error = advect_wave(Weno5(), False)["square_l1"]
    assert advect_wave(shipped, False)["square_l1"] < 0.7 * weno5_error
    assert advect_wave(random, True)["square_overshoot"] < 1e-4
    assert not advect_wave(random, False)["square_overshoot"] < 1e-2


def create_state_at_rest(model):
    return model.encode(np.broadcast_to(model.domain.rest, model.domain.state_shape))


FLUX_SCHEMES = ["upwind1", "upwind5", "upwind9", "centred6", "weno5", "weno_z", "weno7"]
FLUX_SCHEMES += ["fixed_kernel", "learned_weno", "learned_weno_basic"]


@pytest.mark.parametrize(
    "name", [n if n == "upwind9" else pytest.param(n, marks=pytest.mark.slow) for n in FLUX_SCHEMES]
)
@pytest.mark.compute_bound
def test_runs_five_years_beside_a_cape(name):
    model = QGModel(find_scheme(name).scheme, Physics(basin=Basin("cape")), GRID_16KM)
    q = model.advance(create_state_at_rest(model), 5 * 365.0)
    assert abs(q).max() < 4 * abs(model.domain.rest).max()


@pytest.fixture(scope="module")
def cape():
    model = QGModel(Weno5(), Physics(basin=Basin("cape")), GRID_16KM)
    dye = (np.indices(model.domain.shape)[1] < 20) & model.domain.wet
    return model, model.advance(create_state_at_rest(model), 400.0), dye.astype("float32")


@pytest.mark.parametrize("name", ["upwind5", "upwind9", "weno7"])
@pytest.mark.compute_bound
def test_an_unlimited_tracer_does_not_grow_beside_a_coast(cape, name):
    model, q, dye = cape
    flow = model.flow(q)
    end = integrate_tracer(load_scheme(name), model.mesh, dye, flow.u, flow.v, model.grid.dt, 2000)
    assert abs(end - 0.5).max() < 1.5


@pytest.mark.compute_bound
def test_upwind9_keeps_its_accuracy_in_the_square():
    q = QGModel(load_scheme("upwind9")).advance(REFERENCE.values[0], 10.0)
    assert compute_rmse(q, REFERENCE.sel(time=10)) < 0.66 * 2.74e-7


@pytest.mark.parametrize("name", ["weno_z", pytest.param("learned_weno", marks=pytest.mark.slow)])
@pytest.mark.compute_bound
def test_carried_tracers_keep_their_range_and_mass(cape, name):
    model, q, dye = cape
    wet = model.domain.wet
    tracers = np.where(wet, [dye, 283 - 4 * dye], np.nan)
    final_q, end = map(np.asarray, carry(model, load_scheme(name), q, tracers, 100.0))
    assert_allclose(final_q, model.advance(q, 100.0), atol=1e-9)
    before, after = tracers[:, wet].astype(float), end[:, wet].astype(float)
    assert (after.min(1) >= before.min(1)).all()
    assert (after.max(1) <= before.max(1)).all()
    assert_allclose(after.sum(1), before.sum(1), rtol=2e-6)
    assert abs(after - before).max(1) == pytest.approx([1, 4], rel=0.01)


def test_the_range_limiter_leaves_a_smooth_tracer_accurate_and_differentiable(float64):
    model = QGModel(Weno5(), grid=Grid(32e3, 43200.0), dtype="float64")
    q = model.encode(REFERENCE.values[0])

    def compute_mismatch(tracer):
        return jnp.mean((carry(model, Weno5(), q, tracer[None], 5.0)[1][0] - Y / 32) ** 2)

    tracer, direction = SMOOTH_FIELDS["gaussian"], np.sin(X) * SMOOTH_FIELDS["gaussian"]
    ahead, behind = (compute_mismatch(tracer + step * direction) for step in (1e-6, -1e-6))
    slope = jnp.vdot(jax.grad(compute_mismatch)(tracer), direction)
    assert float(slope) == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-2)
    unforced = QGModel(Weno5(), Physics(tau0=0, drag=0, viscosity=0), model.grid, "float64")
    final_q, (end,) = carry(unforced, Weno5(), q, q[None], 5.0)
    assert compute_rmse(end, final_q) < 0.05 * compute_rmse(q, final_q)


@pytest.mark.parametrize(
    "name", ["upwind1", "upwind5", "upwind9", "centred6", "weno5", "weno_z", "weno7"]
)
def test_the_declared_courant_limit_is_the_linear_stability_limit(name, float64):
    """A steep ramp keeps the WENO weights at their linear values."""
    scheme = load_scheme(name, **({"hyperviscosity": 0.0} if name == "centred6" else {}))
    mesh, ramp = Mesh(jnp.ones((1, 32), bool), 1.0, 1.0), jnp.arange(32.0)[None]
    jacobian = jax.jit(
        jax.grad(lambda q: advect(scheme, mesh, q, jnp.ones((1, 33)), jnp.zeros((2, 32)))[0, 16])
    )
    eigenvalues = np.fft.fft(np.roll(np.pad(jacobian(ramp)[0], (0, 480)), -16))

    def compute_growth(courant_number):
        z = courant_number * eigenvalues
        return abs(1 + z + z**2 / 2 + z**3 / 6).max() - 1

    limit = scheme.max_courant_number
    assert compute_growth(limit) < 1e-9 < compute_growth(limit + 0.01)


def test_the_longest_accepted_step_is_accurate_and_a_longer_one_is_refused():
    start, target = REFERENCE.values[0], REFERENCE.sel(time=10).values
    model = QGModel(load_shipped_scheme(), grid=GRID_16KM)
    q, expected = model.encode(start), model.encode(target)
    with pytest.raises(InputError, match="CFL limit.*at most 1.12") as error:
        model.with_grid(Grid(16e3, 72000.0)).check_time_step(q)
    longest = float(str(error.value).split()[-2])
    model.with_grid(Grid(16e3, longest)).check_time_step(q)
    errors = [
        compute_rmse(
            model.advance_dynamic_steps(q, np.array(count), np.float32(864e3 / count)), expected
        )
        for count in (model.with_grid(Grid(16e3, longest)).count_steps(10.0), 60)
    ]
    assert errors[0] < 1.1 * errors[1]


def test_a_forecast_shortens_a_step_that_is_too_long_for_a_later_start():
    truth = REFERENCE.isel(time=slice(4)).copy()
    truth[1] = 3 * truth[1]
    forecasts = Forecasts(truth, EvalSettings(days=2.0, every_days=2.0, start_every_days=2.0))
    models = QGModel(Weno5()), QGModel(Weno5(), grid=Grid(dt=1800.0))
    actual, expected = (forecasts.score("weno5", model)["square_error"] for model in models)
    assert_allclose(actual, expected, rtol=0.02)


@pytest.mark.parametrize(
    ("method", "periodic"), [("learned_weno", "xy"), ("upwind9", "x"), ("weno5", "y")]
)
def test_a_periodic_axis_conserves_mass_and_has_no_seam(method, periodic, float64):
    h, u, v = np.random.default_rng(0).normal(size=(3, 16, 20))
    wet = np.pad(np.ones((12, 16), bool), 2)
    wet[2:-2] |= "x" in periodic
    wet[:, 2:-2] |= "y" in periodic
    wet |= periodic == "xy"
    operator = Advection2D(SimpleNamespace(dx=1, dy=2, Nx=20, Ny=16), wet, periodic=periodic)

    def shift_interior(field):
        interior = np.roll(field[1:-1, 1:-1], [3 * (axis in periodic) for axis in "yx"], (0, 1))
        return np.pad(interior, 1, constant_values=np.nan)

    tendency = np.asarray(operator(h, u, v, method))
    assert abs(tendency.sum()) < 1e-13 * abs(tendency).sum()
    assert_array_equal(tendency != 0, wet & np.pad(np.ones((14, 18), bool), 1))
    shifted = operator(*map(shift_interior, (h, u, v)), method)
    assert_allclose(shifted, np.nan_to_num(shift_interior(tendency)), atol=1e-12)


@pytest.mark.parametrize("method", ["upwind1", "centred6", "weno7", "upwind9", "learned_weno"])
def test_ghost_cells_as_wide_as_the_halo_conserve_mass(method, float64):
    width = max(2, load_scheme(method).halo)
    fields = np.random.default_rng(0).normal(size=(3, 20 - 2 * width, 20 - 2 * width))
    operator = Advection2D(SimpleNamespace(dx=1, dy=1, Nx=20, Ny=20))
    tendency = operator(*(np.pad(field, width, "wrap") for field in fields), method)
    assert abs(tendency[width:-width, width:-width].sum()) < 1e-12


def test_an_unknown_periodic_axis_is_refused():
    with pytest.raises(InputError, match="periodic must be"):
        Advection2D(SimpleNamespace(dx=1, dy=1, Nx=20, Ny=20), periodic="z")


def test_a_free_run_from_rest_shortens_its_step_as_the_flow_accelerates():
    model = QGModel(load_scheme("upwind9"), grid=Grid(32e3, 5 * 86400.0))
    start = np.asarray(create_state_at_rest(model))
    energies = [
        free_run(each, start, 0.0, 1.0, 10.0)["kinetic_energy"].mean()
        for each in (model, model.with_grid(Grid(32e3, 43200.0)))
    ]
    assert_allclose(*energies, rtol=0.02)
