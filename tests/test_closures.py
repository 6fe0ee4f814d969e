"""Arakawa's Jacobian, the closures, and the spectral budget."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr
from helpers import DATA, sample_random_weights
from numpy.testing import assert_allclose
from scipy.fft import dctn

from geohybrid.catalogue import build_scheme, read_spec
from geohybrid.evaluation.transfers import transfers
from geohybrid.numerics.schemes.arakawa import Arakawa, ArakawaClosure, compute_jacobian
from geohybrid.numerics.schemes.learned.basic import LearnedWenoBasic
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.ocean.closures import Backscatter, CnnForcing, Leith, ZannaBolton
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.inversion import compute_velocities
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Physics

pytestmark = pytest.mark.usefixtures("float64")
KEY = jax.random.key(0)


def make_gyre(scheme=Weno5(), cells=32):  # noqa: B008
    return QGModel(scheme, grid=Grid(1024e3 / cells, 7200.0), dtype="float64")


def make_rough_flow(seed=0):
    noise = 3e-6 * np.random.default_rng(seed).normal(size=(32, 32))
    return make_gyre().flow(Physics().compute_planetary_vorticity(32) + noise + 1e-6)


def compute_relative_sum(terms):
    """Return the sum of the terms over the sum of their magnitudes."""
    return float(terms.sum() / abs(terms).sum())


def test_jacobian_matches_finitevolx():
    stored = np.load(DATA / "finitevolx_tendencies.npz")
    actual = compute_jacobian(
        stored["psi_centres"], stored["q"], float(stored["dx"]), float(stored["dy"])
    )
    expected = stored["arakawa_jacobian"][1:-1, 1:-1]
    assert_allclose(actual, expected, atol=1e-12 * abs(expected).max())


def test_jacobian_is_second_order():
    def compute_error(n):
        y, x = np.indices((n + 2, n + 2)) / n
        exact = np.cos(x + 2 * y) * (x - 2 * y) * np.exp(x * y)
        return abs(
            compute_jacobian(np.sin(x + 2 * y), np.exp(x * y), 1 / n, 1 / n) - exact[1:-1, 1:-1]
        ).mean()

    assert np.log2(compute_error(32) / compute_error(64)) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_arakawa_conserves_mass_energy_and_enstrophy(seed):
    flow, model = make_rough_flow(seed), make_gyre()
    tendency = Arakawa(0.0).compute_tendency(flow)
    assert abs(compute_relative_sum(tendency)) < 1e-13
    assert abs(compute_relative_sum(flow.q * tendency)) < 1e-13

    def compute_energy(q):
        psi = np.asarray(model.inversion(q))
        kinetic = sum((np.diff(psi, axis=axis) ** 2).sum() for axis in (0, 1)) / 32e3**2
        weights = np.r_[0.5, np.ones(31), 0.5]
        return kinetic + weights @ psi**2 @ weights / 30e3**2

    def compute_gain(tendency):
        return compute_energy(flow.q + 1e4 * tendency) - compute_energy(flow.q - 1e4 * tendency)

    assert abs(compute_gain(tendency)) < 1e-10 * abs(compute_gain(Weno5().compute_tendency(flow)))


def test_hyperviscosity_damps_a_sine_at_its_known_rate():
    wave = np.sin(5 * np.pi * (np.arange(32) + 0.5) / 32)
    flow = make_rough_flow()._replace(zeta=1e-6 * np.outer(wave, wave))
    rate = 0.01 / 32e3 * (8 * np.sin(5 * np.pi / 64) ** 2) ** 2
    damping = Arakawa(0.01).compute_tendency(flow) - Arakawa(0.0).compute_tendency(flow)
    assert_allclose(damping, -rate * flow.zeta, atol=1e-24)


def test_the_learned_closure_never_adds_enstrophy():
    closure = eqx.filter_jit(ArakawaClosure.compute_closure)
    for seed in range(8):
        flow = make_rough_flow(seed)
        tendency = closure(sample_random_weights(ArakawaClosure(key=KEY), seed, 2.0), flow)
        assert compute_relative_sum(flow.q * tendency) < 0
        assert abs(compute_relative_sum(tendency)) < 1e-13


def test_leith_on_a_parabola():
    x = np.arange(32) + 0.5
    flow = make_rough_flow()._replace(zeta=np.tile(1e-8 * x**2, (32, 1)))
    expected = (2 / np.pi) ** 3 * 8e-16 * x
    assert_allclose(Leith(2.0)(flow, None)[16, 1:-1], expected[1:-1], rtol=1e-6)


def test_backscatter_returns_its_fraction_of_the_energy():
    flow = make_rough_flow()
    advection, psi = Weno5().compute_tendency(flow), flow.compute_centred_psi()
    removed, returned = ((psi * t).sum() for t in (advection, Backscatter(0.7)(flow, advection)))
    assert removed > 0
    assert float(returned / removed) == pytest.approx(-0.7)


def test_zanna_bolton_is_the_curl_of_the_published_forcing():
    model, dx = make_gyre(cells=128), 8e3

    def compute_streamfunction(x):
        modes = ((2, 3), (4, 1))
        return 1e4 * sum(np.outer(np.sin(m * np.pi * x), np.sin(n * np.pi * x)) for m, n in modes)

    def differentiate_field(field, axis):
        return np.gradient(field, dx, axis=axis)

    psi = compute_streamfunction((np.arange(128) + 0.5) / 128)
    u, v = -differentiate_field(psi, 0), differentiate_field(psi, 1)
    zeta = differentiate_field(v, 1) - differentiate_field(u, 0)
    shear = differentiate_field(v, 1) + differentiate_field(u, 0)
    stretch = differentiate_field(u, 1) - differentiate_field(v, 0)
    pressure = (zeta**2 + shear**2 + stretch**2) / 2
    du = differentiate_field(pressure - zeta * shear, 1) + differentiate_field(zeta * stretch, 0)
    dv = differentiate_field(pressure + zeta * shear, 0) + differentiate_field(zeta * stretch, 1)
    expected = (-0.1 * dx**2 * (differentiate_field(dv, 1) - differentiate_field(du, 0)))[
        6:-6, 6:-6
    ]
    u, v = compute_velocities(compute_streamfunction(np.arange(129) / 128), dx)
    flow = model.flow(np.zeros((128, 128)))._replace(zeta=zeta, u=u, v=v)
    actual = ZannaBolton(0.1)(flow, None)[6:-6, 6:-6]
    assert_allclose(actual, expected, atol=0.04 * abs(expected).max())


def test_cnn_starts_at_zero_and_reads_seven_cells_across():
    flow, cnn = make_rough_flow(), sample_random_weights(CnnForcing(key=KEY))
    assert not CnnForcing(key=KEY)(flow, flow.q).any()
    change = cnn(flow._replace(zeta=flow.zeta.at[10, 30].add(1e-6)), flow.q) - cnn(flow, flow.q)
    rows, columns = np.nonzero(abs(change - np.median(change)) > 1e-22)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (7, 13, 27, 31)


@pytest.mark.parametrize(("scheme", "smooth"), [("fixed_kernel", True), ("upwind9", False)])
def test_a_forcing_is_smooth_exactly_when_its_scheme_trains_too(scheme, smooth):
    flow = make_rough_flow()
    closure = sample_random_weights(
        build_scheme(read_spec("scheme", scheme), read_spec("closure", "cnn")).closure
    )
    modes = abs(dctn(np.asarray(closure(flow, flow.q))))
    assert (max(modes[8:].max(), modes[:, 8:].max()) < 1e-12 * modes.max()) == smooth


def test_a_factor_on_kappa_scales_its_flux_alone():
    flow, scheme = make_rough_flow(), sample_random_weights(LearnedWenoBasic(key=KEY))
    tendency = eqx.filter_jit(lambda scheme, flow: scheme.compute_tendency(flow))
    none, single, triple = (
        tendency(
            eqx.tree_at(
                lambda s: s.routing,
                scheme,
                replace(scheme.routing, kappa_scale=factor + 0 * flow.q),
            ),
            flow,
        )
        for factor in (0, 1, 3)
    )
    without = sample_random_weights(LearnedWenoBasic(dissipation=False, key=KEY))
    assert_allclose(none, tendency(without, flow), atol=1e-24)
    assert_allclose(triple - none, 3 * (single - none), atol=1e-24)
    assert abs(single - none).max() > 1e-15


def test_a_run_of_the_model_gives_its_transfers_as_the_budget_residual():
    model = make_gyre()
    states = [model.encode(xr.load_dataset(DATA / "gyre_8km_truth.nc")["q"].values[0])]
    for _ in range(40):
        states.append(model.advance(states[-1], 0.125))
    run = xr.DataArray(np.array(states), {"time": np.arange(41) / 8}, ("time", "y", "x"))
    for rates in transfers({"weno5": model}, run).values():
        budget, direct = rates.values
        assert_allclose(budget, direct, atol=2e-3 * abs(direct).max())


def test_closures_add_to_a_scheme_and_to_each_other():
    flow, first, second = make_rough_flow(), Leith(2.0), ZannaBolton(0.1)
    advection = Weno5().compute_tendency(flow)
    expected = advection + first(flow, advection) + second(flow, advection)
    for scheme in (Weno5() + first + second, Weno5() + (first + second)):
        assert_allclose(scheme.compute_tendency(flow), expected, atol=1e-24)
        assert scheme.advection_scheme == Weno5()
