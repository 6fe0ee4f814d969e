"""Test `Advection2D` as another model would call it."""

import subprocess
import sys
from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from helpers import (
    DATA,
    create_untrained_scheme,
    load_shipped_scheme,
    sample_random_weights,
)
from numpy.testing import assert_allclose, assert_array_equal

import geohybrid
from geohybrid.catalogue import describe_module, read_spec
from geohybrid.dropin import GRIDAX_METHODS
from geohybrid.errors import InputError
from geohybrid.evaluation import rungs
from geohybrid.io.weights import save_tree
from geohybrid.numerics.schemes.narrowing import NarrowingWeno
from geohybrid.numerics.schemes.tvd import Tvd
from geohybrid.numerics.stepping import repeat_step, step_ssp_rk3

pytestmark = pytest.mark.usefixtures("float64")
STORED = dict(np.load(DATA / "finitevolx_tendencies.npz"))
GRID = SimpleNamespace(dx=STORED["dx"], dy=STORED["dy"], Nx=48, Ny=40)
FIELDS = Q, U, V = STORED["q"], STORED["u"], STORED["v"]
METHODS = ["upwind1", "weno5", "wenoz5", "weno7"]
GRIDAX = dict(np.load(DATA / "gridax_tendencies.npz"))
GRIDAX_GRID = SimpleNamespace(dx=3.0, dy=2.0, Nx=16, Ny=14)
LIMITERS = ["minmod", "van_leer", "superbee", "mc"]
LINE_LENGTH = 48


@pytest.fixture
def advect():
    return geohybrid.Advection2D(GRID, mask=STORED["wet"])


@pytest.mark.parametrize("method", METHODS)
def test_matches_the_stored_finitevolx_tendencies(advect, method):
    actual, expected = np.asarray(advect(*FIELDS, method)), STORED[f"tendency_{method}"]
    assert abs(actual - expected)[STORED["open_water"]].max() < 1e-5 * abs(expected).max()
    assert not actual[~STORED["wet"]].any()


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_matches_live_finitevolx(method, masked):
    fvx = pytest.importorskip("finitevolx")
    grid = fvx.CartesianGrid2D.from_interior(46, 38, 46 * float(GRID.dx), 38 * float(GRID.dy))
    mask = fvx.Mask2D.from_mask(STORED["wet"]) if masked else None
    fields = [jnp.asarray(x) for x in (1e8 * Q, U, V)]
    actual, expected = (
        np.asarray(m.Advection2D(grid, mask=mask)(*fields, method=method)) for m in (geohybrid, fvx)
    )
    assert abs(actual - expected)[STORED["open_water"]].max() < 1e-5 * abs(expected).max()
    assert not actual[expected == 0].any()


def get_gridax_tolerance(method):
    """Return the relative tolerance. gridax adds 1e-6 to the inverse of a limiter's slope ratio."""
    return 1e-6 if method in LIMITERS else 1e-12


@pytest.mark.parametrize("method", GRIDAX_METHODS)
def test_matches_the_stored_gridax_tendencies_with_land_and_open_walls(method):
    q, u, v, wet = (GRIDAX[name] for name in ("q", "u", "v", "wet"))

    def compute_tendencies(q, u, v):
        masked = geohybrid.Advection2D(GRIDAX_GRID, wet)(jnp.where(wet, q, np.nan), u, v, method)
        return masked, geohybrid.Advection2D(GRIDAX_GRID)(q, u, v, method, "open")

    actual, expected = np.array(eqx.filter_jit(compute_tendencies)(q, u, v)), GRIDAX[method]
    assert abs(actual - expected).max() < get_gridax_tolerance(method) * abs(expected).max()


@pytest.mark.parametrize("method", ["naive", "upwind2", "weno9", "wenoz5", "mc"])
def test_matches_live_gridax_with_its_grid_mask_and_scheme(method):
    gridax = pytest.importorskip("gridax")
    schemes = pytest.importorskip("gridax.schemes")
    scheme = {
        "naive": schemes.Centred(),
        "upwind2": schemes.Upwind(2),
        "weno9": schemes.WENO(9),
        "wenoz5": schemes.WENO(5, "z"),
        "mc": schemes.TVD("mc"),
    }[method]
    grid = gridax.CartesianCGrid2D.from_interior(46, 38, 46.0, 19.0)
    mask = gridax.Mask2D.from_mask(STORED["wet"])
    expected = gridax.advect(*FIELDS, grid, scheme=scheme, mask=mask)
    actual = geohybrid.Advection2D(grid, mask)(*FIELDS, scheme)
    assert abs(actual - expected).max() < get_gridax_tolerance(method) * abs(expected).max()


def create_gridax_scheme(class_name, **fields):
    """Return an object with the class name and the fields of one of `gridax.schemes`."""
    return type(class_name, (SimpleNamespace,), {})(**fields)


def test_accepts_the_interfaces_of_gridax_objects(advect):
    grid = SimpleNamespace(Nx=48, Ny=40, spacing={"x": GRID.dx, "y": GRID.dy}.get)
    operator = geohybrid.Advection2D(grid, SimpleNamespace(wet=lambda: STORED["wet"]))
    scheme = create_gridax_scheme("WENO", order=5, variant="z")
    assert_array_equal(operator(*FIELDS, scheme), advect(*FIELDS, "wenoz5"))


def test_a_grid_with_varying_spacing_is_rejected():
    with pytest.raises(InputError, match="uniform and Cartesian"):
        geohybrid.Advection2D(SimpleNamespace(Nx=48, Ny=40, spacing=lambda axis: Q))


def compute_line_tendency(q, method):
    """Return the tendency of `LINE_LENGTH` periodic unit cells, in a unit eastward flow."""
    grid = SimpleNamespace(dx=1, dy=1, Nx=LINE_LENGTH + 2, Ny=3)
    h = np.pad(q[None], 1)
    operator = geohybrid.Advection2D(grid, periodic="xy")
    return np.asarray(operator(h, np.ones_like(h), np.zeros_like(h), method))[1, 1:-1]


@pytest.mark.parametrize(
    ("method", "expected_offsets"),
    [
        ("naive", [2, 1.5, -0.5]),
        ("upwind2", [0.5, 2, 1.5]),
        ("upwind3", [1.5, 5 / 3, 1 / 6]),
        ("minmod", [0.5, 1.5, 0]),
        ("van_leer", [0.8, 12 / 7, 0]),
        ("superbee", [1, 2, 0]),
        ("mc", [1, 1.75, 0]),
    ],
)
def test_face_values_match_their_formulas(method, expected_offsets):
    q = np.pad([1.0, 5, 8, 7], (8, LINE_LENGTH - 12))  # The differences are 1, 4, 3 and −1.
    face_values = -np.cumsum(compute_line_tendency(q, method))
    assert_allclose((face_values - q)[8:11], expected_offsets, atol=1e-14)


@pytest.mark.parametrize(
    ("method", "expected_order"),
    [("naive", 2), ("upwind2", 2), ("upwind3", 3), ("weno3", 3), ("wenoz3", 3), ("weno9", 9)]
    + [(limiter, 2) for limiter in LIMITERS],
)
def test_order_of_accuracy_away_from_extrema(method, expected_order):
    def compute_face_error(width):
        # Cell averages of exp x, whose face 21 is at x = 0. Zeros make the first flux vanish.
        averages = np.diff(np.exp(width * np.arange(-12, 13))) / width
        q = np.pad(averages, (10, LINE_LENGTH - 34))
        return abs(-compute_line_tendency(q, method)[:22].sum() - 1)

    coarse_width = 0.16 if expected_order == 9 else 0.02
    order = np.log2(compute_face_error(coarse_width) / compute_face_error(coarse_width / 2))
    assert order == pytest.approx(expected_order, abs=0.3)


@pytest.mark.parametrize("method", [*LIMITERS, "upwind3"])
def test_only_the_limiters_are_total_variation_diminishing(method):
    q = np.repeat(np.random.default_rng(0).random(LINE_LENGTH // 4), 4)
    variations = []
    for _ in range(30):
        variations.append(abs(q - np.roll(q, 1)).sum())
        q = q + 0.5 * compute_line_tendency(q, method)
    assert (np.diff(variations).max() < 1e-12) == (method in LIMITERS)


def test_van_leer_has_a_scale_free_gradient_in_float32(advect):
    q, u, v = (x.astype("float32") for x in (np.maximum(Q / abs(Q).max(), 0), U, V))
    compute_gradient = eqx.filter_jit(jax.grad(lambda q: jnp.vdot(u, advect(q, u, v, "van_leer"))))
    expected = compute_gradient(q)
    assert np.isfinite(expected).all()
    assert_allclose(compute_gradient(2.0**-70 * q), expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("positive", [False, True])
def test_mass_changes_by_the_upwind_flux_through_open_walls(positive):
    q, u, v = abs(GRIDAX["q"]) + 0.1, GRIDAX["u"], GRIDAX["v"]
    operator = geohybrid.Advection2D(GRIDAX_GRID, periodic="y")
    tendency = operator(q, u, v, "upwind5", wall="open", dt=0.1, positive=positive)
    west, east = (
        (u[:, i] * np.where(u[:, i] > 0, q[:, i], q[:, i + 1]))[1:-1].sum() for i in (0, -2)
    )
    assert float(tendency.sum()) == pytest.approx((west - east) / GRIDAX_GRID.dx, rel=1e-12)
    assert_array_equal(tendency != 0, np.pad(np.ones((12, 14), bool), 1))


@pytest.mark.slow
def test_open_walls_leave_the_interior_of_learned_weno_unchanged():
    operator = geohybrid.Advection2D(GRID)
    closed, opened = (operator(*FIELDS, "learned_weno", wall) for wall in ("closed", "open"))
    assert abs(opened - closed)[2:-2, 2:-2].max() < 1e-12 * abs(closed).max()
    assert opened[1, 2:-2].all()


def test_invalid_scheme_options_are_rejected():
    with pytest.raises(InputError, match=r"order must be one of \(3, 5\)"):
        NarrowingWeno(7, z_weights=True)
    with pytest.raises(InputError, match="limiter must be one of minmod"):
        Tvd("koren")


def test_the_ghost_ring_is_read_but_not_advanced():
    ramp, zeros = np.tile(np.arange(48.0), (40, 1)), np.zeros((40, 48))
    tendency = geohybrid.Advection2D(GRID)(ramp, zeros + 1, zeros, "weno5")
    assert_allclose(tendency, np.pad(np.full((36, 44), -1 / GRID.dx), 2), atol=1e-15)


@pytest.mark.slow
def test_learned_weno_under_jit_vmap_and_grad_reads_no_land(advect):
    def compute_tendency(q):
        return advect(q, U, V, method="learned_weno")

    with_nan = np.where(STORED["wet"], Q, np.nan)
    both = jax.jit(jax.vmap(compute_tendency))(np.stack([with_nan, -2 * Q]))
    reference = advect(*FIELDS, load_shipped_scheme())
    assert_allclose(both, np.stack([reference, -2 * reference]), atol=1e-12 * abs(reference).max())
    gradient = eqx.filter_jit(jax.grad(lambda q: jnp.sum(compute_tendency(q) ** 2)))(with_nan)
    assert float(jnp.vdot(gradient, Q)) == pytest.approx(
        2 * float(jnp.sum(reference**2)), rel=1e-9, abs=0
    )


@pytest.mark.parametrize("name", ["square", "disc", "coast"])
@pytest.mark.slow
@pytest.mark.compute_bound
def test_the_shipped_weights_are_safe_for_sharp_tracers(name):
    problems = {"square": "advect_square_wave", "disc": "advect_slotted_disc"}
    result = getattr(rungs, problems.get(name, "advect_past_coast"))(load_shipped_scheme(), False)
    assert abs(result[name] - 0.5).max() < 0.5 + (0.25 if name == "coast" else 0.02)


@pytest.mark.slow
@pytest.mark.compute_bound
def test_a_correction_every_third_step_keeps_the_range_and_the_mass_and_beats_weno5():
    y, x = np.indices((34, 34), "float32") - 16.5
    start = (np.hypot(x, y) < 7).astype("float32")
    u, v = np.full_like(start, 0.5), np.full_like(start, 0.25)
    advect = geohybrid.Advection2D(SimpleNamespace(dx=1, dy=1, Nx=34, Ny=34), periodic="xy")

    def take_steps(h, method, count):
        return repeat_step(lambda h: step_ssp_rk3(lambda h: advect(h, u, v, method), h, 1), count)(
            h
        )

    def run_cycle(h):
        return advect.apply_correction(take_steps(h, "upwind9", 3), u, v, 3.0, bounds=(0, 1))

    corrected, weno5 = repeat_step(run_cycle, 128)(start), take_steps(start, "weno5", 384)
    assert abs(corrected - 0.5).max() < 0.5 + 1e-3
    assert float(corrected.sum()) == pytest.approx(start.sum(), rel=1e-4)
    assert abs(corrected - start).mean() < abs(weno5 - start).mean()


def test_a_runs_weights(advect, tmp_path):
    scheme = sample_random_weights(create_untrained_scheme())
    config = {"scheme": read_spec("scheme", "learned_weno"), "closure": {"name": "none"}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    save_tree(
        tmp_path / "weights.safetensors", scheme, {"scheme": describe_module(scheme), "data": {}}
    )
    from_run = geohybrid.Advection2D(GRID, STORED["wet"], run=tmp_path)
    assert_array_equal(from_run(*FIELDS, "learned_weno"), advect(*FIELDS, scheme))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_limiter_keeps_a_tracer_positive_and_its_mass(advect, dtype):
    q, u, v = (x.astype(dtype) for x in ((np.median(Q) < Q) * STORED["wet"], U, V))
    dt = float(0.5 * GRID.dx / abs(U).max())
    reference, limited = (
        q + dt * advect(q, u, v, "upwind9", dt=dt, positive=p) for p in (False, True)
    )
    assert reference.min() < -0.01
    assert limited.min() >= 0
    assert float(limited.sum()) == pytest.approx(q.sum(), rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "koren"}, "method must be one of .*superbee"),
        ({"method": create_gridax_scheme("Upwind", order=5)}, "not Upwind for upwind5"),
        ({"method": None}, "not NoneType"),
        ({"wall": "periodic"}, "wall must be one of closed, open"),
        ({"method": "arakawa"}, "streamfunction"),
        ({"method": "fixed_kernel"}, "no weights ship"),
        ({"positive": True}, "dt"),
        ({"h": Q[1:]}, r"h has the shape \(39, 48\)"),
    ],
)
def test_errors_name_their_cause(advect, arguments, cause):
    with pytest.raises(InputError, match=cause):
        advect(**{"h": Q, "u": U, "v": V} | arguments)


def test_imports_without_hydra_or_netcdf():
    blocked = "import sys; sys.modules.update(hydra=None, omegaconf=None, netCDF4=None)"
    program = (
        f"{blocked}; from geohybrid import Advection2D, load_scheme; load_scheme('learned_weno')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
