"""The similarity scores and the published closures, against known answers."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr
from commands import read_json, run_in_process
from figures import assert_figures_redraw
from scipy.stats import wasserstein_distance

from geohybrid import Grid, QGModel, create_scheme
from geohybrid.cli.config import compose
from geohybrid.errors import InputError
from geohybrid.evaluation import quantiles
from geohybrid.evaluation.similarity import (
    SCORE_NAMES,
    compute_distances,
    compute_scores,
    make_references,
)
from geohybrid.evaluation.similarity_diagnostics import compute_isotropic_spectra, compute_spectra
from geohybrid.evaluation.similarity_ensemble import compute_schedule
from geohybrid.ocean.spectral_closures import SYMBOLIC_WEIGHTS, JansenHeld, Smagorinsky, Symbolic

EDDY = compose("physics=two_layer_eddy").physics
DX, CELL_COUNT = 15_625.0, 16
SMALL = replace(EDDY, length=CELL_COUNT * DX)
FRACTIONS = np.array([0.2, 0.8])[:, None, None]
TINY = ["experiment=pyqg_benchmark", "physics.length=250000", "data.truth.dx=7812.5"]
TINY += ["benchmark.years=0.25", "benchmark.members=2", "scheme=spectral"]


def create_model(closure=None, scheme="spectral", dtype="float64"):
    scheme = create_scheme(scheme)
    return QGModel(scheme if closure is None else scheme + closure, SMALL, Grid(DX, 3600.0), dtype)


def make_smooth_flow():
    """Return ψ and q with only the modes whose products do not alias."""
    modes = np.fft.fftfreq(CELL_COUNT) * CELL_COUNT
    spectrum = np.fft.fft2(np.random.default_rng(0).normal(0, 3e3, (2, CELL_COUNT, CELL_COUNT)))
    square = (modes[:, None] ** 2 + modes**2) * (2 * np.pi / SMALL.length) ** 2
    spectrum *= (abs(modes[:, None]) < 4) & (abs(modes) < 4) & (square > 0)
    psi, zeta = np.fft.ifft2(spectrum).real, np.fft.ifft2(-square * spectrum).real
    return psi, zeta - np.tensordot(SMALL.compute_stretching_matrix(), psi, 1)


def compute_derivative(field, x_order=0, y_order=0):
    ik = 2j * np.pi * np.fft.fftfreq(CELL_COUNT, DX)
    return np.fft.ifft2(ik**x_order * ik[:, None] ** y_order * np.fft.fft2(field)).real


def compute_closure(closure, q, dtype="float64"):
    compute = eqx.filter_jit(lambda model, q: model.compute_spectral_closure(q, 3600.0))
    return np.asarray(compute(create_model(closure, dtype=dtype), q.astype(dtype)))


def compute_energy_rate(psi, tendency):
    return -(FRACTIONS * psi * tendency).sum(0).mean()


def load_references(case, cache):
    config = compose("experiment=pyqg_benchmark", f"physics=two_layer_{case}")
    model = QGModel(create_scheme("weno5"), config.physics, config.grid)
    return [each.load_or_compute(cache) for each in make_references(model, config.data.truth)]


def test_wasserstein_distance_of_pooled_quantiles_matches_scipy():
    generator = np.random.default_rng(0)
    first, second = generator.normal(size=(3, 40_000)) ** 2, generator.gamma(0.6, 2, 70_001)
    pooled = quantiles.pool_quantiles(np.array([quantiles.compute_quantiles(x) for x in first]))
    distance = quantiles.compute_wasserstein_distance(pooled, quantiles.compute_quantiles(second))
    assert distance == pytest.approx(wasserstein_distance(first.ravel(), second), rel=1e-3)


def test_isotropic_density_of_a_white_spectrum_is_the_circumference():
    spectrum, dk = np.ones((64, 33)), 2 * np.pi / 1e6
    spectrum[:, [0, -1]] = 2
    wavenumbers, density = compute_isotropic_spectra(spectrum, (1e6, 1e6), 64)
    np.testing.assert_allclose(wavenumbers, (np.arange(23) + 0.5) * np.sqrt(2) * dk)
    np.testing.assert_allclose(density, 2 * np.pi * wavenumbers / dk**2)


def test_schedule_is_the_published_one():
    first_day, snapshot_days = compute_schedule(10)
    assert (first_day, snapshot_days[0], snapshot_days[-1]) == (1800, 3208, 3583)
    assert len(set(compute_schedule(0.25)[1])) == 10


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("scheme", "closure"), [("spectral", None), ("spectral", Smagorinsky()), ("upwind1", None)]
)
def test_budget_terms_sum_to_the_energy_tendency_of_each_mode(scheme, closure):
    model, (psi, q) = create_model(closure, scheme), make_smooth_flow()
    spectra = np.asarray(eqx.filter_jit(compute_spectra)(model, q))
    tendency = np.fft.rfft2(eqx.filter_jit(QGModel.compute_tendency)(model, q), norm="forward")
    expected = -(FRACTIONS * np.fft.rfft2(psi, norm="forward").conj() * tendency).sum(0).real
    np.testing.assert_allclose(spectra[4:].sum(0), expected, atol=1e-9 * abs(expected).max())
    square_speed = (compute_derivative(psi, 1, 0) ** 2 + compute_derivative(psi, 0, 1) ** 2).mean(
        (1, 2)
    )
    totals = 2 * spectra[:4].sum((1, 2)) - spectra[:4, :, 0].sum(1)
    np.testing.assert_allclose(totals, [*square_speed, *np.square(q).mean((1, 2))])


@pytest.mark.usefixtures("float64")
def test_smagorinsky_and_jansen_held_have_their_energy_rates():
    psi, q = make_smooth_flow()
    shear = compute_derivative(psi, 2, 0) - compute_derivative(psi, 0, 2)
    strain = np.hypot(2 * compute_derivative(psi, 1, 1), shear)
    expected = -((0.15 * DX) ** 2) * (FRACTIONS * strain**3).sum(0).mean()
    assert compute_energy_rate(psi, compute_closure(Smagorinsky(), q)) / expected == pytest.approx(
        1
    )

    zeta = compute_derivative(psi, 2, 0) + compute_derivative(psi, 0, 2)
    biharmonic = compute_derivative(zeta, 2, 0) + compute_derivative(zeta, 0, 2)
    removed = -0.007 * DX**4 * (FRACTIONS * strain * zeta * biharmonic).sum(0).mean()
    assert compute_energy_rate(psi, compute_closure(JansenHeld(), q)) / removed == pytest.approx(
        0.2
    )


def test_symbolic_closure_of_a_plane_wave_in_single_precision():
    """The wave does not advect itself, so D is U ∂/∂x."""
    kx, ky = 2 * np.pi / SMALL.length * np.array([3, 2])
    square, positions = kx**2 + ky**2, DX * np.arange(CELL_COUNT)
    psi, wave = np.array([100, -40]), np.exp(1j * (kx * positions + ky * positions[:, None]))
    q = -square * psi - SMALL.compute_stretching_matrix() @ psi
    advection, (w1, w2, w3, w4, w5, w6, w7) = 1j * kx * np.array([0.025, 0]), SYMBOLIC_WEIGHTS
    amplitudes = (-w1 * square + w2 * square**2 - w3 * square**3) * advection * q
    amplitudes += (w4 * square**2 - w5 * square**3) * q
    amplitudes += advection**2 * square * (w6 * kx**2 - w7 * ky**2) * psi
    term = compute_closure(Symbolic(), np.multiply.outer(q, wave).real, "float32")
    expected = np.multiply.outer(amplitudes, wave).real
    np.testing.assert_allclose(term, expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("closure", [Smagorinsky(), JansenHeld()], ids=["smagorinsky", "jansen"])
def test_closures_have_finite_gradients_at_rest(closure):
    model, rest = create_model(closure, dtype="float32"), np.zeros((2, 16, 16), "float32")
    compute = jax.grad(lambda q: (1e12 * model.compute_spectral_closure(q, 3600.0))[0, 0, 0])
    assert np.isfinite(eqx.filter_jit(compute)(rest)).all()


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("closure", [JansenHeld(), Symbolic()], ids=["jansen", "symbolic"])
def test_backscatter_ignores_the_non_hermitian_part_of_the_spectrum(closure):
    inversion, q = create_model().inversion, np.fft.rfft2(make_smooth_flow()[1])
    perturbed = q.copy()
    perturbed[:, [3, -3], 0] += 1j * abs(q).max()
    compute = eqx.filter_jit(
        lambda q: closure.compute_spectral_term(inversion.make_spectral_flow(q, 1))
    )
    expected = compute(q)
    np.testing.assert_allclose(compute(perturbed), expected, atol=1e-10 * abs(expected).max())


def test_symbolic_closure_rejects_one_layer():
    config = compose("basin=periodic", "grid.dx=64000")
    model = QGModel(create_scheme("spectral") + Symbolic(), config.physics, config.grid)
    with pytest.raises(InputError, match="weights for 2 layers, not for 1"):
        jax.eval_shape(model.compute_tendency, np.zeros((16, 16), "float32"))


@pytest.mark.parametrize("case", ["eddy", "jet"])
def test_shipped_references_match_their_configs(case, tmp_path):
    truth, baseline = load_references(case, tmp_path)
    assert not list(tmp_path.iterdir())
    np.testing.assert_allclose(compute_scores(truth, truth, baseline), 1)
    np.testing.assert_allclose(compute_scores(baseline, truth, baseline), 0)


def test_spectral_distances_use_the_fifteen_rings_below_the_filter(tmp_path):
    truth, _ = load_references("eddy", tmp_path)
    for ring, expected in [(14, 1 / np.sqrt(15)), (15, 0)]:
        changed = truth.assign_attrs(dx=DX).copy(deep=True)
        changed["spectra"][..., ring] += 1
        np.testing.assert_allclose(compute_distances(changed, truth)[10:], expected)


@pytest.mark.compute_bound
def test_command_scores_an_ensemble_and_reports_divergence(tmp_path):
    assert run_in_process(tmp_path, "evaluate", *TINY, "out=stable") is None
    metrics = read_json(tmp_path / "stable" / "metrics.json")
    assert tuple(metrics["scores"]) == SCORE_NAMES
    assert metrics["similarity"] == pytest.approx(np.mean(list(metrics["scores"].values())))
    first, second = metrics["member_similarities"]
    assert np.ptp(metrics["similarity_interval"]) == pytest.approx(
        12.706 * abs(first - second), 1e-3
    )
    assert len(list(tmp_path.glob("stable/figures/*.png"))) == 2
    assert_figures_redraw(tmp_path / "stable")
    members = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/member*.nc")}
    assert len(members) == 6
    assert xr.load_dataset(next(iter(members))).attrs["format_version"] == 1

    unstable = "closure=smagorinsky", "closure.coefficient=1000"
    assert run_in_process(tmp_path, "evaluate", *TINY, *unstable, "out=unstable") is None
    metrics = read_json(tmp_path / "unstable" / "metrics.json")
    assert metrics["diverged"]
    assert metrics["similarity"] is None
    assert members == {path: path.stat().st_mtime_ns for path in members}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["physics=gyre"], "needs two layers and basin=periodic"),
        (["physics=gyre", "basin=periodic"], "got 1 layer(s) and basin=periodic"),
        (["basin=channel"], "got 2 layer(s) and basin=channel"),
        (["grid=pyqg_256"], "needs a grid coarser than the truth's"),
        (["benchmark.members=0"], "benchmark.members must be positive"),
        (["benchmark.years=0.1"], "benchmark.years must be from 0.25"),
        (["data.path=truth.nc"], "data.path must be null"),
    ],
)
def test_command_rejects_unsupported_configs(tmp_path, overrides, message):
    arguments = "experiment=pyqg_benchmark", "scheme=weno5", "out=out", *overrides
    assert message in str(run_in_process(tmp_path, "evaluate", *arguments))
    assert not (tmp_path / "out").exists()
