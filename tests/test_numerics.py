"""Solvers, time stepping and regridding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from geohybrid.numerics.elliptic.helmholtz import (
    PaddedSolver,
    SineSolver,
    StripSolver,
    make_helmholtz_solver,
)
from geohybrid.numerics.mesh import Mesh
from geohybrid.numerics.regrid import coarsen_field, refine_field
from geohybrid.numerics.stepping import repeat_step, step_ssp_rk3

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize(
    ("ny", "nx", "kind"),
    [(9, 13, SineSolver), (20, 131, SineSolver), (37, 150, StripSolver), (110, 223, PaddedSolver)],
)
@pytest.mark.parametrize("screening", [0.0, 0.07])
def test_helmholtz_residual_and_adjoint(ny, nx, kind, screening):
    solver = make_helmholtz_solver(ny, nx, screening, "float64")
    assert isinstance(solver, kind)
    r, other = np.random.default_rng(0).normal(size=(2, ny - 1, nx - 1))
    psi, pullback = jax.vjp(solver, r)
    p = np.pad(psi, 1)
    laplacian = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * psi
    assert_allclose(laplacian - screening * psi, r, atol=1e-11)
    assert_allclose(np.vdot(pullback(other)[0], r), np.vdot(other, psi))


def test_rk3_is_third_order():
    def compute_error(steps):
        end = repeat_step(lambda q: step_ssp_rk3(lambda q: -(q**2), q, 1 / steps), steps)(
            jnp.ones(())
        )
        return abs(float(end) - 0.5)

    assert np.log2(compute_error(40) / compute_error(80)) == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 5003])
def test_repeat_counts(count):
    assert repeat_step(lambda x: x + 1, count)(jnp.zeros(())) == count


def test_refinement_is_conservative_and_exact_for_quintics():
    def compute_averages(n):
        means = np.diff(np.linspace(0, 1, n + 1) ** 6) * n / 6
        return np.outer(means, 1 + means)

    assert_allclose(
        refine_field(jnp.asarray(compute_averages(12)), 48), compute_averages(48), atol=1e-11
    )
    rough = np.random.default_rng(0).normal(size=(2, 16, 16))
    assert_allclose(coarsen_field(refine_field(jnp.asarray(rough), 48), 16), rough, atol=1e-11)


def test_a_wrong_shape_or_rank_is_caught_in_tests():
    mesh = Mesh(jnp.ones((4, 5), bool), 1.0, 1.0)
    with pytest.raises(TypeError, match="north has dtype float32 and shape"):
        mesh.compute_convergence(jnp.zeros((4, 6), "float32"), jnp.zeros((2, 5, 5), "float32"))
    with pytest.raises(ValueError, match="rank_promotion"):
        jnp.zeros((4, 5)) + jnp.zeros(5)
