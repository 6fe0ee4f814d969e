"""The schemes against numbers that were worked out independently."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    DATA,
    SCHEMES,
    advect,
    create_untrained_scheme,
    fluxes,
    load_shipped_scheme,
    make_line_flow,
    make_random_flow,
)

from geohybrid.catalogue import build_scheme, read_spec
from geohybrid.evaluation import rungs
from geohybrid.evaluation.anatomy import dispersion, window_anatomy
from geohybrid.numerics.mesh import Mesh
from geohybrid.numerics.schemes import banks
from geohybrid.numerics.schemes.linear import Centred6, Upwind1, Upwind5, Upwind9
from geohybrid.numerics.schemes.weno import Weno5, Weno7, WenoZ

pytestmark = pytest.mark.usefixtures("float64")
FRONT = [0, 0, 0, 0, 1]
SMOOTH = np.sin(0.3 * np.arange(-2, 3)) * np.sinc(0.15 / np.pi)


def compute_face_value(scheme, window, **options):
    return float(fluxes(scheme, *make_line_flow(window, **options))[0][0, 3])


def test_face_values():
    assert compute_face_value(Upwind5(), FRONT) == pytest.approx(-0.05)
    assert compute_face_value(Weno5(), FRONT) == pytest.approx(0, abs=1e-9)
    assert compute_face_value(Upwind5(), SMOOTH) - np.sin(0.15) == pytest.approx(-4e-5, abs=5e-6)
    assert compute_face_value(Weno5(), SMOOTH) == pytest.approx(0.14915, abs=5e-6)


@pytest.mark.parametrize(
    ("window", "expected", "entropy"),
    [(FRONT, (1 / 7, 6 / 7, 0), 0.41), (SMOOTH, (0.09, 0.64, 0.27), 0.85)],
)
def test_weights(window, expected, entropy):
    anatomy = window_anatomy(Weno5(), window)
    omega = anatomy["omega"]
    np.testing.assert_allclose(omega, expected, atol=6e-3)
    assert float(anatomy["entropy"]) == pytest.approx(entropy, abs=6e-3)


@pytest.mark.parametrize(
    ("scheme", "kernel", "damping"),
    [
        (Upwind5(), [2, -13, 47, 27, -3, 0], [-0.0002, -0.107, -0.779]),
        (Weno5(), [2.86, -18.57, 58.57, 17.14, 0, 0], [-0.0025, -0.276, -1.576]),
    ],
)
def test_kernel_and_damping_on_a_front(scheme, kernel, damping):
    results = [window_anatomy(scheme, FRONT, wavenumber) for wavenumber in (0.5, 1.5, 2.5)]
    np.testing.assert_allclose(60 * results[0]["kernel"], kernel, atol=6e-3)
    np.testing.assert_allclose([each["damping"] for each in results], damping, rtol=3e-3, atol=6e-5)


@pytest.mark.parametrize("name", SCHEMES)
@pytest.mark.slow
def test_the_effective_kernel_gives_the_face_value(name):
    scheme, values = SCHEMES[name](), np.random.default_rng(0).normal(size=11)
    kernel = window_anatomy(scheme, values)["kernel"]
    mesh, q, u, v = make_line_flow(values)
    mesh = Mesh(mesh.wet, 1.0, 1.0, periodic=True)
    expected = float(fluxes(scheme, mesh, q, u, v)[0][0, 6])
    assert kernel.values @ values[5 + kernel["cell"].values] == pytest.approx(expected)


def test_dispersion_of_upwind1():
    curves = dispersion(Upwind1())
    k = curves["wavenumber"]
    np.testing.assert_allclose(curves["frequency"], np.sin(k), atol=1e-12)
    np.testing.assert_allclose(curves["growth"], np.cos(k) - 1, atol=1e-12)


def test_the_exponent_runs_from_upwinding_to_eno():
    window = [0.3, 0.1, 0.2, 0.35, 2.0]
    assert compute_face_value(Weno5(0.0), window) == pytest.approx(
        compute_face_value(Upwind5(), window)
    )
    assert compute_face_value(Weno5(2 + 1e-9), window) == pytest.approx(
        compute_face_value(Weno5(), window)
    )
    assert compute_face_value(Weno5(np.inf), window) == pytest.approx((-0.1 + 1.0 + 0.7) / 6)


@pytest.mark.parametrize("speed", [0.7, -0.7])
def test_upwind5_is_centred6_plus_hyperdiffusion(speed):
    q = np.random.default_rng(0).normal(size=16)
    mesh, *fields = make_line_flow(q, speed)
    flow = Mesh(mesh.wet, 1.0, 1.0, periodic=True), *fields
    sixth = np.diff(np.pad(q, 3, "wrap"), 6)
    upwind = advect(Upwind5(), *flow)
    np.testing.assert_allclose(
        advect(Centred6(0.0), *flow) + 0.7 / 60 * sixth[None], upwind, atol=1e-13
    )
    np.testing.assert_allclose(advect(Centred6(0.7), *flow), upwind, atol=1e-13)


@pytest.mark.parametrize(
    ("scheme", "order"),
    [(Upwind1(), 1), (Upwind5(), 5), (Centred6(0.0), 6), (Centred6(0.1), 5), (Upwind9(), 9)]
    + [(Weno5(), 5), (WenoZ(), 5)],
)
def test_stated_order(scheme, order):
    assert float(rungs.measure_convergence(scheme)["sine_order"]) == pytest.approx(order, abs=0.25)


def test_weno7_is_seventh_order_away_from_extrema():
    def compute_error(dx):
        means = np.diff(np.exp(dx * np.arange(-4, 4))) / dx
        return abs(fluxes(Weno7(), *make_line_flow(means))[0][0, 4] - 1)

    assert np.log2(compute_error(0.1) / compute_error(0.05)) == pytest.approx(7, abs=0.25)


def test_other_banks():
    means = np.sin(2 * np.pi * np.arange(-2, 3) / 8 + 0.4) * np.sinc(1 / 8)
    scheme = create_untrained_scheme(bank="trigonometric", dissipation=False)
    assert compute_face_value(scheme, means) == pytest.approx(np.sin(np.pi / 8 + 0.4))
    for factory in (banks.derive_trigonometric_bank, banks.derive_gaussian_process_bank):
        assert min(factory(5.0).prior) > 0
        np.testing.assert_allclose(factory(32.0).prior, [0.1, 0.6, 0.3], atol=0.01)
        for offsets, parabola in zip(
            factory(32.0).offsets, banks.derive_polynomial_bank().offsets, strict=True
        ):
            assert offsets == pytest.approx(parabola, abs=0.03)


def test_a_candidate_that_reads_land_is_dropped():
    window = [99, 1, 2, 4, 8]
    second, third = (-1 + 10 + 8) / 6, (4 + 20 - 8) / 6
    expected = (0.6 * second + 0.3 * third) / 0.9
    assert compute_face_value(Upwind5(), window, wet=[0, 1, 1, 1, 1]) == pytest.approx(expected)
    assert compute_face_value(Weno5(), window, wet=[1, 0, 1, 1, 0]) == 2
    assert compute_face_value(Weno5(), window, wet=[1, 1, 1, 0, 1]) == 0


@pytest.mark.parametrize(
    ("scheme", "key"),
    [(Upwind1(), "upwind1"), (Weno5(), "weno5"), (WenoZ(), "wenoz5"), (Weno7(), "weno7")],
)
def test_finitevolx_tendencies(scheme, key):
    stored = np.load(DATA / "finitevolx_tendencies.npz")
    mesh = Mesh(jnp.asarray(stored["wet"]), float(stored["dx"]), float(stored["dy"]))
    u, v = np.pad(stored["u"], [(0, 0), (1, 0)]), np.pad(stored["v"], [(1, 0), (0, 0)])
    actual = np.asarray(advect(scheme, mesh, stored["q"], u, v))
    expected = stored[f"tendency_{key}"]
    error = abs(actual - expected)[stored["open_water"]].max()
    assert error < 1e-5 * abs(expected).max()


@pytest.mark.parametrize("name", ["learned_weno", "learned_weno_basic"])
def test_untrained_without_kappa_is_weno5(name):
    flow = make_random_flow()
    expected = advect(Weno5(), *flow)
    np.testing.assert_allclose(
        advect(build_scheme(read_spec("scheme", name) | {"dissipation": False}), *flow),
        expected,
        atol=1e-12,
    )


@pytest.mark.parametrize("factory", [Weno5, SCHEMES["learned_weno"], load_shipped_scheme])
def test_fifth_order_on_an_oblique_wave(factory):
    def compute_error(n):
        edges = 2 * np.pi * np.arange(n + 1) / n + 0.1
        means = np.diff(np.exp(1j * edges)) * n / (2j * np.pi)
        wave = np.outer(means, means)
        mesh = Mesh(jnp.ones((n, n), bool), 1 / n, 1 / n, periodic=True)
        u, v = np.full((n, n + 1), 1.0), np.full((n + 1, n), -0.4)
        exact = (-2j * np.pi * 0.6 * wave).real
        return np.abs(advect(factory(), mesh, wave.real, u, v) - exact).mean()

    assert np.log2(compute_error(32) / compute_error(64)) > 4.7
