"""Closures, Arakawa's Jacobian, tracers and 4D-Var in doubly periodic basins and channels."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import read_json, run_command
from helpers import compute_rmse, sample_random_weights
from numpy.testing import assert_allclose

from geohybrid import Basin, Grid, QGModel, create_scheme
from geohybrid.assimilation.covariance import make_background_sqrt, make_model_error_sqrt
from geohybrid.assimilation.cycling import make_first_problem
from geohybrid.assimilation.observations import make_sampler
from geohybrid.assimilation.settings import AssimilationSettings
from geohybrid.assimilation.twin import Twin, make_track_mask, sample_observations
from geohybrid.cli.config import compose
from geohybrid.numerics.cosines import from_cosine_modes, to_cosine_modes
from geohybrid.numerics.schemes.arakawa import Arakawa, ArakawaClosure
from geohybrid.ocean.closures import (
    AbstractSpectralClosure,
    Backscatter,
    CnnForcing,
    Leith,
    ZannaBolton,
)
from geohybrid.ocean.learned_forcing import LargeScale, LearnedForcing
from geohybrid.ocean.tracers import advance_tracers, carry

EDDY = compose("physics=two_layer_eddy").physics
KEY, CELLS, DX = jax.random.key(0), 16, 15_625.0
TOPOLOGIES = ["periodic", "channel"]
TERMS = {
    "leith": lambda: Leith(2.0),
    "backscatter": lambda: Backscatter(0.7),
    "zanna_bolton": lambda: ZannaBolton(0.1),
    "cnn": lambda: sample_random_weights(CnnForcing(key=KEY)),
    "large_scale": lambda: LargeScale(sample_random_weights(CnnForcing(key=KEY)), 8),
    "arakawa": lambda: Arakawa(0.01),
    "arakawa_closure": lambda: sample_random_weights(ArakawaClosure(key=KEY)),
}
in_float64 = pytest.mark.usefixtures("float64")
compute_tendency = eqx.filter_jit(QGModel.compute_tendency)
compute_flow = eqx.filter_jit(QGModel.flow)


class SpectralDamping(AbstractSpectralClosure):
    def compute_spectral_term(self, flow):
        return -1e-6 * flow.q


def create_model(basin, scheme="upwind5", cells=CELLS, **physics):
    scheme = create_scheme(scheme) if isinstance(scheme, str) else scheme
    basin = Basin(basin) if isinstance(basin, str) else basin
    physics = replace(EDDY, length=cells * DX, basin=basin, **physics)
    return QGModel(scheme, physics, Grid(DX, 14_400.0), "float64")


def make_random_state(model, seed=0):
    wet = model.domain.wet
    noise = np.random.default_rng(seed).normal(size=model.domain.state_shape) * wet
    noise -= noise.sum((1, 2), keepdims=True) * wet / wet.sum()
    return model.domain.rest + np.array([1e-5, 1e-6])[:, None, None] * noise


def compute_relative_sum(terms):
    return float(terms.sum() / abs(terms).sum())


@eqx.filter_jit
def compute_term(term, flow):
    """Return a scheme's tendency, or a closure's term beside a first-order upwind scheme."""
    if isinstance(term, Arakawa | ArakawaClosure):
        return term.compute_tendency(flow)
    return term(flow, create_scheme("upwind1").compute_tendency(flow))


def write_channel_mask(path, cells=CELLS, dx=DX, shift=0):
    """Write a channel with an island across the seam and a headland on the southern wall."""
    wet = np.ones((cells, cells), "int8")
    wet[7:10, :2] = wet[7:10, -1:] = wet[:3, 6:9] = 0
    centres = (np.arange(cells) + 0.5) * dx
    variables = {"wet": (("y", "x"), np.roll(wet, shift, 1))}
    xr.Dataset(variables, {"y": centres, "x": centres}).to_netcdf(path)
    return Basin("channel", str(path))


@in_float64
@pytest.mark.parametrize("name", TERMS)
@pytest.mark.parametrize("basin", TOPOLOGIES)
def test_term_commutes_with_shifts_and_conserves_q(basin, name):
    model, term = create_model(basin), TERMS[name]()
    q = make_random_state(model)
    rate = np.asarray(compute_term(term, compute_flow(model, q)))
    assert abs(rate).max() > 1e-15
    assert abs(compute_relative_sum(rate)) < 1e-13
    for axis in [-1, -2][: len(model.domain.periodic)]:
        shifted = compute_term(term, compute_flow(model, np.roll(q, 5, axis)))
        assert_allclose(shifted, np.roll(rate, 5, axis), atol=1e-10 * abs(rate).max())


@in_float64
@pytest.mark.parametrize("name", ["leith", "backscatter", "zanna_bolton", "arakawa"])
def test_no_net_flux_crosses_either_wall_of_a_channel(name):
    """With vorticity only beside the southern wall, Σq measures the flux through that wall."""
    model, term = create_model("channel"), TERMS[name]()
    flow = compute_flow(model, make_random_state(model))
    for rows in (slice(4, None), slice(None, -4)):
        one_sided = flow._replace(zeta=(flow.zeta + 3e-6).at[rows].set(0))
        rate = compute_term(term, one_sided)
        assert abs(rate.sum()) <= 1e-13 * abs(rate).sum()


@in_float64
@pytest.mark.parametrize("name", ["cnn", "large_scale", "forcing"])
def test_forcing_conserves_q_around_land(name, tmp_path):
    model = create_model(write_channel_mask(tmp_path / "mask.nc"))
    term = TERMS.get(name, lambda: sample_random_weights(LearnedForcing(key=KEY)))()
    rate = np.asarray(compute_term(term, compute_flow(model, make_random_state(model))))
    assert not rate[~model.domain.wet].any()
    assert abs(compute_relative_sum(rate)) < 1e-13


@in_float64
@pytest.mark.parametrize(
    ("basin", "velocities"), [("periodic", (0.1, 0.1)), ("channel", (0.025, 0.0))]
)
def test_arakawa_conserves_energy_and_enstrophy(basin, velocities):
    model = create_model(basin, Arakawa(0.0), background_velocities=velocities)
    q = make_random_state(model)

    def compute_rates(flow, _):
        return flow.compute_centred_psi(), model.scheme.compute_tendency(flow)

    psi, rate = eqx.filter_jit(lambda q: model.map_layers(compute_rates, q))(q)
    for layer in range(2):
        assert abs(compute_relative_sum(q[layer] * rate[layer])) < 1e-13
    if basin == "channel":
        assert abs(compute_relative_sum(psi[0] * rate[0])) < 1e-13
    thicknesses = np.array(EDDY.thicknesses)[:, None, None]
    assert abs(compute_relative_sum(thicknesses * psi * rate)) < 1e-13


@in_float64
@pytest.mark.parametrize("basin", TOPOLOGIES)
def test_arakawa_advects_a_weak_wave_with_the_background_flow(basin):
    model, phase = create_model(basin), 2 * np.pi * (np.arange(CELLS) + 0.5) / CELLS
    rest = np.broadcast_to(model.domain.rest, model.domain.state_shape)
    flow = compute_flow(model, rest)
    assert abs(compute_term(Arakawa(), flow)).max() < 1e-24
    rate = compute_term(Arakawa(), flow._replace(q=flow.q + 1e-9 * np.sin(phase)[None]))
    expected = -0.025 * 1e-9 * np.sin(2 * np.pi / CELLS) / DX * np.cos(phase)
    assert_allclose(rate, np.tile(expected, (CELLS, 1)), atol=1e-6 * expected.max())


@in_float64
@pytest.mark.parametrize("basin", TOPOLOGIES)
def test_leith_and_hyperviscosity_remove_enstrophy(basin):
    model = create_model(basin)
    flow = compute_flow(model, make_random_state(model))
    damping = compute_term(Arakawa(0.01), flow) - compute_term(Arakawa(0.0), flow)
    for rate in (damping, compute_term(Leith(2.0), flow)):
        assert compute_relative_sum(flow.zeta * rate) < -0.9


@in_float64
@pytest.mark.parametrize("basin", TOPOLOGIES)
def test_backscatter_returns_its_fraction_of_the_dissipation(basin):
    model = create_model(basin)
    flow = compute_flow(model, make_random_state(model))
    psi, dissipation = flow.compute_centred_psi(), -1e-6 * flow.zeta
    dissipation -= dissipation.mean(axis=1, keepdims=True)
    exact = create_scheme("spectral") if basin == "periodic" else Arakawa(0.0)
    advection = eqx.filter_jit(exact.compute_tendency)(flow)
    if basin == "periodic":  # Only the linear part, whose energy exchange is not zero.
        uniform = flow._replace(u=0 * flow.u + 0.025, v=0 * flow.v)
        advection = eqx.filter_jit(exact.compute_tendency)(uniform)
        assert abs(compute_relative_sum(psi * advection)) > 1e-4
    rate = eqx.filter_jit(Backscatter(0.7))(flow, advection + dissipation)
    assert float((psi * rate).sum() / (psi * dissipation).sum()) == pytest.approx(-0.7)


@in_float64
def test_zanna_bolton_converges_to_its_formula_across_both_seams():
    model = create_model("periodic", cells=64)
    y, x = (2 * np.pi * centres / (64 * DX) for centres in model.domain.cell_centres)
    q = 1e-5 * (np.cos(2 * x + y[:, None] + 1) + np.sin(x - 3 * y[:, None]))
    flow = compute_flow(model, np.stack([q, q]))
    ky, kx = 2 * np.pi * np.array(np.meshgrid(*[np.fft.fftfreq(64, DX)] * 2, indexing="ij"))

    def apply_symbol(symbol, field):
        return np.fft.ifft2(symbol * np.fft.fft2(field)).real

    psi = np.asarray(flow.compute_centred_psi())
    stretching, shear = apply_symbol(2 * kx * ky, psi), apply_symbol(ky**2 - kx**2, psi)
    curl = apply_symbol(ky**2 - kx**2, q * stretching) + apply_symbol(-2 * kx * ky, q * shear)
    expected = -0.1 * DX**2 * curl
    assert_allclose(compute_term(ZannaBolton(0.1), flow), expected, atol=0.05 * expected.max())


@in_float64
def test_cnn_scales_with_each_layers_flow():
    model, cnn = create_model("periodic", background_velocities=(0.0, 0.0)), TERMS["cnn"]()
    q = make_random_state(model)
    strong, weak, zero = (compute_term(cnn, compute_flow(model, k * q)) for k in (1, 0.1, 0))
    assert_allclose(100 * weak, strong, atol=1e-5 * abs(strong).max())
    assert abs(zero).max() < 1e-12 * abs(strong).max()


@in_float64
@pytest.mark.parametrize(("modes", "cells"), [(8, 16), (7, 15), (99, 16), (99, 15)])
def test_projection_keeps_the_longest_fourier_modes(modes, cells):
    field, axes = np.random.default_rng(0).normal(size=(cells, cells)), ("x", "y")
    is_kept = 2 * abs(np.fft.fftfreq(cells, 1 / cells)) < modes - 0.5
    expected = np.fft.ifft2(np.outer(is_kept, is_kept) * np.fft.fft2(field)).real
    actual = from_cosine_modes(to_cosine_modes(field, modes, axes), field.shape, axes)
    assert_allclose(actual, expected, atol=1e-12)


@in_float64
@pytest.mark.parametrize("name", ["leith", "zanna_bolton", "large_scale"])
def test_closure_adds_the_same_term_to_the_spectral_scheme(name):
    model, term = create_model("periodic", "spectral"), TERMS[name]()
    q = make_random_state(model)
    rate = compute_tendency(model.with_scheme(model.scheme + term), q) - compute_tendency(model, q)
    expected = compute_term(term, compute_flow(model, q))
    assert_allclose(rate[0], expected, atol=1e-9 * abs(expected).max())


@in_float64
def test_backscatter_reads_the_spectral_filter():
    model = create_model("periodic", create_scheme("spectral") + Backscatter(0.7))
    flow = compute_flow(model, make_random_state(model))
    rate = eqx.filter_jit(model.scheme.compute_closure)(flow, 0 * flow.q)
    assert (flow.compute_centred_psi() * rate).sum() < 0


@in_float64
@pytest.mark.parametrize("case", ["spectral", "periodic", "land"])
def test_tracers_keep_mass_and_range_and_leave_the_state_unchanged(case, tmp_path):
    upwind = create_scheme("upwind5")
    if case == "land":
        model = create_model(write_channel_mask(tmp_path / "mask.nc"))
    else:
        scheme = create_scheme("spectral") if case == "spectral" else upwind
        model = create_model("periodic", scheme + SpectralDamping())
    q, wet = make_random_state(model), model.domain.wet
    start = np.tile(1.0 * wet * (np.arange(CELLS) >= 12), (2, 1, 1, 1))
    end_q, end = map(np.asarray, eqx.filter_jit(carry)(model, upwind, q, start, 5.0))
    expected = eqx.filter_jit(lambda model, q: model.advance(q, 5.0))(model, q)
    assert_allclose(end_q, expected, atol=1e-18)
    assert_allclose(end.sum((-2, -1)), start.sum((-2, -1)), rtol=1e-13)
    assert end.min() >= 0
    assert end.max() <= 1
    assert end[0, 0, :, 0].max() > 0.3


@in_float64
@pytest.mark.slow
def test_spectral_tracers_follow_the_flow_and_keep_the_step_history():
    model, upwind = create_model("periodic", "spectral"), create_scheme("upwind9")
    q, phase = make_random_state(model), 2 * np.pi * np.arange(CELLS) / CELLS
    wave = np.tile(np.sin(phase), (2, 1, CELLS, 1))
    state, tracers = model.start_stepper(q), wave
    for _ in range(2):
        state, tracers = advance_tracers(model, upwind, state, tracers, 1.0)
    assert_allclose(model.read_stepper(state), model.advance(q, 2.0), atol=1e-18)
    moved = advance_tracers(model, upwind, model.start_stepper(0 * q), wave, 1.0)[1]
    expected = np.sin(phase - 2 * np.pi * 0.025 * 86400 / (CELLS * DX))
    assert compute_rmse(moved[0, 0], expected) < 1e-3


@in_float64
@pytest.mark.parametrize("case", ["periodic", "channel", "land"])
def test_background_covariance_has_unit_height_error_and_conserves_q(case, tmp_path):
    basin = write_channel_mask(tmp_path / "mask.nc") if case == "land" else case
    model = create_model(basin)
    domain, noises = model.domain, np.eye(2 * CELLS**2).reshape(-1, 2, CELLS, CELLS)
    rest = np.broadcast_to(domain.rest, domain.state_shape)

    @eqx.filter_jit
    def compute_errors(sqrt):
        errors = jax.vmap(sqrt)(noises)
        return errors, jax.vmap(lambda error: model.height(rest + error) - model.height(rest))(
            errors
        )

    errors, heights = map(np.asarray, compute_errors(make_background_sqrt(domain, 30e3, float)))
    assert abs(errors.sum((2, 3))).max() < 1e-12 * abs(errors).max()
    assert np.sqrt((heights**2).sum(0)[domain.wet].mean()) == pytest.approx(1, abs=0.2)
    assert errors[:, 1].std() / errors[:, 0].std() == pytest.approx(0.125)
    covariance = np.einsum("nab,ncd->abcd", heights, heights, optimize=True)
    for axes in [(1, 3), (0, 2)][: len(domain.periodic) * (case != "land")]:
        assert_allclose(np.roll(covariance, 5, axes), covariance, atol=1e-9)
    errors = np.asarray(compute_errors(make_model_error_sqrt(domain, float))[0])
    assert (errors[:, 0] ** 2).sum(0)[domain.wet].mean() == pytest.approx(1, abs=0.1)


@in_float64
@pytest.mark.parametrize("basin", TOPOLOGIES)
def test_sampler_interpolates_across_the_seam(basin):
    domain = create_model(basin, "upwind1").domain
    field = np.random.default_rng(0).normal(size=domain.shape)
    x, y = DX * np.array([[0.25, CELLS, 3.5], [5.5, 5.5, 0.25]])
    table = pd.DataFrame({"time": 1.0, "x": x, "y": y, "value": 0.0, "error": 1.0})
    sampler = jax.tree.map(lambda x: x[0], make_sampler(table, domain, 1, float))
    south = field[-1, 3] if basin == "periodic" else 2 * field[0, 3] - field[1, 3]
    expected = [
        0.75 * field[5, 0] + 0.25 * field[5, -1],
        0.5 * field[5, 0] + 0.5 * field[5, -1],
        0.75 * field[0, 3] + 0.25 * south,
    ]
    assert_allclose(sampler.compute_misfits(field, field)[:3], expected)


def test_tracks_sample_every_column_of_a_periodic_basin_equally():
    wet = np.ones((64, 64), bool)
    cells = np.concatenate([make_track_mask(wet, day, 0.5, True) for day in range(200)])
    counts = np.bincount(cells % 64)
    assert np.ptp(counts) < 0.05 * counts.mean()


@in_float64
def test_first_problem_has_the_time_step_that_assimilate_uses():
    model = create_model("channel", "upwind1").with_grid(Grid(DX, 864_000.0))
    q, settings = make_random_state(model), AssimilationSettings(window_days=1)
    table = sample_observations({1: np.asarray(model.height(q))}, model.domain, settings, 0)
    problem, _ = make_first_problem(model, Twin(q, table), settings)
    assert problem.model.grid.dt == model.limit_time_step([q]).grid.dt < model.grid.dt


SMALL_TWIN = """physics=two_layer_eddy experiment=4dvar physics.length=500000 grid.dx=15625
    data.truth.dx=15625 data.truth.dt=28800 data.coarse_spinup_years=0 data.spinup_years=3
    data.train_years=[0.4,0.5] data.validation_years=[0.5,0.6] data.test_years=[0,0.1]
    assimilation.cycles=2 assimilation.window_days=4 assimilation.forecast_days=2
    assimilation.iterations=15 assimilation.coverage=0.1""".split()  # noqa: SIM905


@pytest.mark.slow
@pytest.mark.parametrize("case", ["periodic", "land"])
@pytest.mark.compute_bound
def test_4dvar_command_beats_its_background(case, tmp_path):
    arguments = ["scheme=spectral"] if case == "periodic" else ["scheme=upwind5", "basin=channel"]
    if case == "land":
        arguments.append(f"basin.path={write_channel_mask(tmp_path / 'mask.nc', 32).path}")
    run_command(tmp_path, "evaluate", *SMALL_TWIN, *arguments, "out=result")
    metrics = read_json(tmp_path / "result" / "metrics.json")
    assert metrics["adjoint_error"] < 1e-5
    assert metrics["analysis_rmse"] < 0.5 * metrics["background_rmse"]
