"""The CPU's barriers, tiling and solvers give the results of the plain reference code."""

import re
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import load_shipped_scheme, make_random_flow, sample_random_weights
from numpy.testing import assert_allclose

from geohybrid import (
    Basin,
    Grid,
    Physics,
    ShallowWaterModel,
    ShallowWaterPhysics,
    load_preset,
    load_scheme,
)
from geohybrid.numerics.advection import advect
from geohybrid.numerics.backend import tiling
from geohybrid.numerics.backend.dispatch import use_reference_code
from geohybrid.numerics.elliptic.helmholtz import FastSineSolver, make_helmholtz_solver
from geohybrid.numerics.mesh import Mesh
from geohybrid.numerics.schemes.learned.basic import LearnedWenoBasic
from geohybrid.numerics.schemes.linear import Upwind5
from geohybrid.numerics.schemes.spectral import Spectral
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.truth import make_noisy_state

pytestmark = pytest.mark.usefixtures("float64")


def make_learned_scheme():
    return LearnedWenoBasic(key=jax.random.key(0))


@pytest.mark.parametrize(
    ("make_scheme", "periodic", "shape"),
    [
        (Weno5, "xy", (37, 17)),
        (make_learned_scheme, "", (53, 17)),
        (make_learned_scheme, "x", (35, 35)),
    ],
)
def test_tiled_values_and_gradients_match_the_reference(monkeypatch, make_scheme, periodic, shape):
    mesh, q, u, v = make_random_flow(0, *shape)
    mesh, scheme = Mesh(mesh.wet, 1.0, 1.0, periodic), sample_random_weights(make_scheme())
    inputs = scheme, q, u + 0.3, v - 0.4

    def compute_objective(inputs, dt):
        scheme, q, u, v = inputs
        u, v = u.at[:, -1].set(u[:, 0]), v.at[-1].set(v[0])  # A periodic axis has one such face.
        tendency = advect(scheme, mesh, q, u, v, dt)
        return (jnp.sin(tendency) ** 2).sum(), tendency

    def run_gradient():
        traced = jax.jit(jax.grad(compute_objective, has_aux=True)).trace(inputs, 0.5)
        return str(traced.jaxpr), traced.lower().compile()(inputs, 0.5)

    monkeypatch.setattr(tiling, "MAX_UNTILED_CELLS", dict.fromkeys(tiling.MAX_UNTILED_CELLS, 0))
    monkeypatch.setattr(tiling, "MIN_TILE_CELLS", 0)
    with use_reference_code():
        reference_jaxpr, reference = run_gradient()
    tiled_jaxpr, tiled = run_gradient()
    for primitive in ("scan", "optimization_barrier"):
        assert primitive in tiled_jaxpr
        assert primitive not in reference_jaxpr
    for actual, expected in zip(*map(jax.tree.leaves, (tiled, reference)), strict=True):
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())


@pytest.mark.slow
def test_a_forecast_matches_the_reference():
    noise = 1e-6 * np.random.default_rng(0).normal(size=(128, 128))
    changes = []
    for context in (nullcontext(), use_reference_code()):
        with context:
            model = QGModel(load_shipped_scheme(), dtype="float64")
            q = model.encode(model.domain.rest + noise)
            changes.append(model.advance(q, 1.0) - q)
    assert_allclose(*changes, atol=1e-9 * float(abs(changes[1]).max()))


OCEANS = {
    "two layers": lambda: QGModel(
        Weno5(), load_preset("two_layer_eddy")[0], Grid(62.5e3, 43200.0), "float64"
    ),
    "spectral": lambda: QGModel(
        Spectral(), load_preset("two_layer_eddy")[0], Grid(62.5e3, 3600.0), "float64"
    ),
    "channel": lambda: QGModel(
        Upwind5(), Physics(basin=Basin("channel")), Grid(64e3, 43200.0), "float64"
    ),
    "shallow water": lambda: ShallowWaterModel(
        Upwind5(), ShallowWaterPhysics(), Grid(64e3, 7200.0), "float64"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OCEANS)
def test_each_ocean_has_the_references_forecast_and_gradient_and_lowers_for_cuda(name):
    results = []
    for context in (nullcontext(), use_reference_code()):
        with context:
            model = OCEANS[name]()
            q = make_noisy_state(model, seed=0)

            def compute_objective(q, model=model):
                change = model.advance(q, 0.5) - q
                return (change**2).sum(), change

            gradient = jax.jit(jax.grad(compute_objective, has_aux=True))
            results.append(gradient(q))
    with use_reference_code():
        program = jax.export.export(gradient, platforms=["cuda"])(q).mlir_module()
    assert "custom_call" not in program
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-9 * float(abs(expected).max()))


def test_the_fast_sine_transform_solves_a_large_rectangle_as_the_strips_do():
    r = jnp.asarray(np.random.default_rng(0).normal(size=(20, 543)))
    with use_reference_code():
        fast = make_helmholtz_solver(21, 544, 0.01, "float64")
    assert isinstance(fast, FastSineSolver)
    expected = make_helmholtz_solver(21, 544, 0.01, "float64")(r)
    assert_allclose(fast(r), expected, atol=1e-11)
    assert_allclose(jax.grad(lambda x: jnp.vdot(fast(x), r))(r), expected, atol=1e-11)


@pytest.mark.parametrize(
    ("name", "basin", "dx"), [("learned_weno", "square", 1e3), ("weno5", "island", 16e3)]
)
def test_the_program_for_cuda_has_no_callback_barrier_or_loop_over_rows(name, basin, dx):
    with use_reference_code(), jax.enable_x64(False):
        model = QGModel(load_scheme(name), Physics(basin=Basin(basin)), Grid(dx, 1800.0))
        q = jax.ShapeDtypeStruct(model.domain.state_shape, "float32")
        advance = jax.jit(lambda q: model.advance(q, 1.0))
        program = jax.export.export(advance, platforms=["cuda"])(q).mlir_module()
        loop_lengths = re.findall(r"length=(\d+)", str(advance.trace(q).jaxpr))
    assert not re.search("custom_call|optimization_barrier", program)
    # The loops are over the Runge-Kutta stages, the steps of a cycle and the cycles of a day.
    assert set(map(int, loop_lengths)) <= {3, model.count_steps(1.0) // model.stride}
    assert program.count("stablehlo.while") == len(loop_lengths)
