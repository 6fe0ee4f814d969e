"""Learned WENO keeps q within its range for any weights, and its wall law and regimes."""

from dataclasses import replace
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
    make_random_flow,
    sample_random_weights,
)
from numpy.testing import assert_allclose, assert_array_equal

from geohybrid import Advection2D, Basin, Grid, Physics, QGModel, create_scheme, load_scheme
from geohybrid.cli.config import compose
from geohybrid.numerics.advection import AbstractFluxScheme, advect, compute_outflow_rate
from geohybrid.numerics.mesh import Mesh
from geohybrid.numerics.scaling import compute_covered_fraction
from geohybrid.numerics.schemes.linear import Upwind5
from geohybrid.numerics.schemes.range_limiter import (
    compute_nearby_range,
    limit_change,
    limit_stage_fluxes,
)
from geohybrid.numerics.stepping import step_ssp_rk3
from geohybrid.ocean.settings import TrainSettings
from geohybrid.ocean.wall_closure import WallClosure
from geohybrid.training.frozen import make_trainable_mask

START = xr.load_dataset(DATA / "gyre_8km_truth.nc")["q"].values[0]


def perturb_weights(scheme, seed, size):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: x + size * x.std() * np.float32(rng.normal(size=x.shape)), scheme)


@eqx.filter_jit
def integrate_tracer(scheme, mesh, q, u, v, dt, step_count):
    def advance_step(_, q):
        return step_ssp_rk3(lambda q: advect(scheme, mesh, q, u, v, dt), q, dt)

    return jax.lax.fori_loop(0, step_count, advance_step, q)


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, 1, 3, 10])
def test_a_step_stays_in_range_for_any_weights_beside_land(size):
    mesh, noise, u, v = make_random_flow(size, dtype="float32")
    wet, q = np.asarray(mesh.wet), (283 + (noise > 0)).astype("float32")
    scheme = perturb_weights(load_shipped_scheme(), size, size)
    dt = scheme.max_courant_number / compute_outflow_rate(mesh, u, v).max()
    end = np.asarray(integrate_tracer(scheme, mesh, q, u, v, dt, 500))[wet]
    assert 283 - 1e-3 < end.min() < end.max() < 284 + 1e-3
    assert end.mean() == pytest.approx(q[wet].mean(), abs=1e-3)


def test_a_positive_field_stays_positive_in_a_divergent_flow_on_oblong_cells():
    rng = np.random.default_rng(0)
    h, (u, v) = (rng.random((20, 20)) > 0.7).astype("float32"), rng.uniform(-1, 1, (2, 20, 20))
    operator = Advection2D(SimpleNamespace(dx=1.0, dy=3.0, Nx=20, Ny=20), periodic="xy")
    scheme = LimitedUpwind5(3.0)
    for _ in range(100):
        h = h + 0.3 * operator(h, u, v, scheme, dt=0.3)
    assert -1e-6 < h.min() < 1.1 < h.max()


@pytest.mark.parametrize(
    "create", [lambda: LimitedUpwind5(), pytest.param(load_shipped_scheme, marks=pytest.mark.slow)]
)
def test_a_smooth_minimum_stays_positive_where_the_flow_converges(create):
    y, x = 2 * np.pi / 24 * np.indices((26, 26))
    u, v = np.float32([1 + 1.2 * np.sin(x + y), 3 * np.sin(y) + np.cos(x)])
    operator = Advection2D(SimpleNamespace(dx=1.0, dy=3.0, Nx=26, Ny=26), periodic="xy")
    scheme, h = create(), jnp.float32(2 + np.cos(2 * x) + np.cos(2 * y))
    mass = float(h[1:-1, 1:-1].sum())
    for _ in range(300):
        h = h + 0.25 * operator(h, u, v, scheme, dt=0.25)
        assert h.min() >= 0
    assert float(h[1:-1, 1:-1].sum()) == pytest.approx(mass, rel=1e-5)
    assert h.max() > 8


def test_a_scheme_reads_the_cross_stream_velocity_in_cells_per_time():
    class CrossStream(AbstractFluxScheme):
        def flux(self, window):
            return window.v(0, 0) * window.q(0)

    mesh, q, u, v = make_random_flow(dtype="float32")
    stretched = advect(CrossStream(), replace(mesh, dy=4.0), q, u, 4 * v)
    assert_allclose(stretched, advect(CrossStream(), mesh, q, u, v), atol=1e-5)


class LimitedUpwind5(AbstractFluxScheme):
    """Learned WENO's limiter on a flux that compiles quickly, plus an optional antidiffusion."""

    antidiffusion: float = eqx.field(static=True, default=0.0)

    def flux(self, window):
        return Upwind5().flux(window) + self.antidiffusion * window.velocity * window.along(1, 0)

    def limit_fluxes(self, *arguments):
        return limit_stage_fluxes(*arguments)


advect_limited = eqx.filter_jit(advect)


@pytest.mark.parametrize("courant_number", [0.1, 0.7, 1.1])
@pytest.mark.parametrize("wavelength", [24, 48])
def test_the_limiter_does_not_act_on_a_smooth_wave(courant_number, wavelength, float64):
    mesh, dt = Mesh(jnp.ones((48, 48), bool), 1.0, 1.0, periodic=True), courant_number / 1.7
    y, x = 2 * np.pi * (np.indices((48, 48)) + 0.3) / wavelength
    flow = mesh, np.sin(x) * np.sin(y), np.ones((48, 49)), np.full((49, 48), -0.7)
    limited = advect_limited(LimitedUpwind5(), *flow, np.array(dt))
    assert_array_equal(limited, advect_limited(LimitedUpwind5(), *flow))


def test_the_limiter_keeps_the_invariances_and_the_adjoint(float64):
    (mesh, q, u, v), scheme, dt = make_random_flow(), LimitedUpwind5(3.0), np.array(0.1)
    expected = advect_limited(scheme, mesh, q, u, v, dt)
    assert compute_rmse(expected, advect_limited(scheme, mesh, q, u, v)) > 0.1
    assert abs(expected.sum()) < 1e-12
    shifted = advect_limited(scheme, mesh, np.where(mesh.wet, 7 - 3 * q, np.nan), u, v, dt)
    assert_allclose(shifted, -3 * expected, atol=1e-10)
    transposed = advect_limited(scheme, Mesh(mesh.wet.T, 1.0, 1.0), q.T, v.T, u.T, dt)
    assert_allclose(transposed, expected.T, atol=1e-10)

    direction = np.cos(np.arange(q.size)).reshape(q.shape)
    evaluate = eqx.filter_jit(
        jax.value_and_grad(lambda q: (advect(scheme, mesh, q, u, v, dt) ** 2).sum())
    )
    difference = (evaluate(q + 1e-7 * direction)[0] - evaluate(q - 1e-7 * direction)[0]) / 2e-7
    assert np.vdot(evaluate(q)[1], direction) == pytest.approx(float(difference), rel=1e-5)


def test_the_covered_fraction_is_a_smooth_lower_bound_of_the_ratio(float64):
    ratios = np.linspace(0, 2, 2001)
    fractions = np.asarray(compute_covered_fraction(3 * ratios, np.full_like(ratios, 3)))
    assert (fractions <= np.minimum(ratios, 1) + 1e-15).all()
    assert_allclose(fractions[[500, 1000, 1250]], [0.5, 15 / 16, 1])
    assert abs(np.diff(fractions, 2)).max() < 3e-6


def test_a_limited_change_conserves_and_leaves_a_safe_change_alone(float64):
    mesh, noise, *_ = make_random_flow()
    wet, bounds = np.asarray(mesh.wet), np.multiply.outer([-1, 1], np.ones(noise.shape))
    start, change = 0.5 * np.sin(9 * noise), wet * (noise - noise[wet].mean())
    limit = eqx.filter_jit(limit_change)
    assert_array_equal(limit(mesh, start, start + change / 20, *bounds), start + change / 20)
    end = np.asarray(limit(mesh, start, start + 10 * change, *bounds))
    assert abs(end).max() == pytest.approx(1, abs=1e-12)
    assert end.sum() == pytest.approx(start.sum(), abs=1e-12)
    assert_array_equal(end[~wet], start[~wet])


@pytest.mark.slow
@pytest.mark.compute_bound
def test_an_unforced_ocean_stays_in_range_for_five_years_with_any_weights():
    physics = Physics(tau0=0, drag=0, viscosity=0, basin=Basin("cape"))
    model = QGModel(load_shipped_scheme(), physics, Grid(32e3, 43_200.0))
    start, wet = model.encode(START), model.domain.wet
    for size in (1, 3, 10):
        end = model.with_scheme(perturb_weights(model.scheme, size, size)).advance(start, 1825.0)
        assert start[wet].min() * 1.01 <= end[wet].min() < end[wet].max() <= start[wet].max() * 1.01
        assert compute_rmse(end, start) > 1e-7


@pytest.mark.parametrize("row_increment", [0.0, 0.5])
def test_the_nearby_range_is_that_of_the_total_field(row_increment):
    q = np.random.default_rng(0).normal(size=(9, 12)).astype("float32")
    mesh = Mesh(jnp.ones(q.shape, bool), 1.0, 1.0, periodic=True)
    lower, upper = compute_nearby_range(mesh, 2, jnp.array(row_increment), jnp.asarray(q))
    total = np.roll(q, (2, 2), (0, 1))[:5, :5] + row_increment * np.arange(-2, 3)[:, None]
    assert_allclose([lower[0, 0], upper[0, 0]], [total.min(), total.max()], rtol=1e-6)


def compute_wall_term(cells, scheme, **physics):
    """Return the wall law's tendency for a vorticity field that is smooth on the grid."""
    model = QGModel(scheme, Physics(**physics), Grid(1024e3 / cells, 600.0), "float64")
    flow = eqx.filter_jit(QGModel.flow)(model, model.encode(START))
    return flow, eqx.filter_jit(model.sources.compute_wall_correction)(
        flow, scheme.get_wall_law(), 1.0
    )


def test_the_wall_law_has_its_stated_value_and_only_removes_variance(float64):
    flow, tendency = compute_wall_term(32, create_scheme("weno5") + WallClosure(0.12, 0.01, 0.06))
    onshore, alongshore = -flow.u[1:-1, 1], (flow.v[1:-2, 0] + flow.v[2:-1, 0]) / 2
    speed = np.where(onshore > 0, 0.12, 0.01) * abs(onshore) + 0.06 * 0.32 * abs(alongshore)
    expected = -4 / 32e3**2 * (np.sqrt(1 + 16e3 * speed) - 1) * flow.zeta[1:-1, 0]
    assert_allclose(tendency[1:-1, 0], expected, rtol=2e-3)
    assert not tendency[1:-1, 1:-1].any()

    scheme = sample_random_weights(create_untrained_scheme(), size=10)
    flow, tendency = compute_wall_term(32, scheme, basin=Basin("cape"))
    assert (tendency * flow.zeta).max() == 0 > (tendency * flow.zeta).min()


def test_the_wall_law_tends_to_the_resolved_flux_and_is_off_before_training():
    law, speed = load_shipped_scheme().get_wall_law(), jnp.array(0.1)
    factors = [law(speed, speed, dx, 2.0) for dx in (8e3, 1e2, 1.0)]
    assert factors[0] > 2 > factors[1] > 1.001 > factors[2] >= 1
    assert create_untrained_scheme().get_wall_law()(speed, speed, 8e3, 2.0) == 1
    assert_allclose(WallClosure().get_wall_law().coefficients, law.coefficients, rtol=0.05)


def test_the_wall_law_keeps_the_circulation_budget_of_an_island(float64):
    scheme = create_scheme("weno5") + WallClosure()
    flow, tendency = compute_wall_term(32, scheme, basin=Basin("island"))
    assert abs(tendency[~flow.mesh.wet]).max() > 0
    assert abs(tendency[1:-1, 1:-1].sum()) < 1e-12 * abs(tendency).max()


@pytest.mark.parametrize(
    ("overrides", "expected", "trained"),
    [
        ("grid=8km", [0, 0, 0], set()),
        ("grid=16km", [1, 0, 0], {"coarse"}),
        ("physics=two_layer_jet", [[0, 1, 0], [0, 0, 1]], {"upper", "lower"}),
    ],
)
def test_regimes_follow_the_resolution_of_the_deformation_radius(overrides, expected, trained):
    config = compose(overrides)
    model = QGModel(create_untrained_scheme(), config.physics, config.grid)
    assert_array_equal(model.regime_inputs, expected)
    mask = make_trainable_mask(model, replace(TrainSettings(), regimes_only=True))
    offsets = mask.regime_offsets
    assert {name for name in offsets if all(jax.tree.leaves(offsets[name]))} == trained
    assert sum(jax.tree.leaves(mask)) == 7 * len(trained)


def test_the_shipped_weights_load_without_the_wall_law_and_the_regimes():
    full, plain = load_shipped_scheme(), load_scheme("learned_weno", wall_law=False, regimes=False)
    assert plain.get_wall_law() is None
    assert eqx.tree_equal(plain.with_regime(jnp.ones(3)).network, full.network)
    assert not eqx.tree_equal(full.with_regime(jnp.ones(3)).network, full.network)
