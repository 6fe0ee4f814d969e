"""What every scheme keeps, the learned one with random weights."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    SCHEMES,
    advect,
    create_untrained_scheme,
    fluxes,
    make_line_flow,
    make_random_flow,
    sample_random_weights,
    supply_time_step,
)
from numpy.testing import assert_allclose, assert_array_equal

from geohybrid.numerics import advection
from geohybrid.numerics.correction import compute_correction
from geohybrid.numerics.flow import Flow
from geohybrid.numerics.mesh import Mesh

pytestmark = pytest.mark.usefixtures("float64")


def cast_weights(scheme, dtype):
    return jax.tree.map(lambda x: x.astype(dtype), scheme)


@pytest.fixture(params=SCHEMES)
def scheme(request, float64):
    return cast_weights(SCHEMES[request.param](), float)


@eqx.filter_jit
def compute_gradient(scheme, mesh, q, u, v):
    probe = jnp.cos(jnp.arange(q.size, dtype=q.dtype)).reshape(q.shape)
    return jax.grad(
        lambda x: (probe * supply_time_step(advection.advect)(x[0], mesh, *x[1:])).sum()
    )((scheme, q, u, v)), probe


@pytest.mark.parametrize("seed", range(3))
def test_conserves_and_keeps_out_of_land(scheme, seed):
    mesh, *fields = make_random_flow(seed)
    tendency = np.asarray(advect(sample_random_weights(scheme, seed), mesh, *fields))
    assert abs(tendency.sum()) < 1e-13 * abs(tendency).sum()
    assert not tendency[~np.asarray(mesh.wet)].any()


def test_reads_no_land_value(scheme):
    mesh, q, u, v = make_random_flow()
    wet = np.pad(mesh.wet, 1)
    in_water = mesh.wet, wet[1:-1, 1:] & wet[1:-1, :-1], wet[1:, 1:-1] & wet[:-1, 1:-1]
    with_nan = [np.where(keep, x, np.nan) for keep, x in zip(in_water, (q, u, v), strict=True)]
    assert_array_equal(advect(scheme, mesh, *with_nan), advect(scheme, mesh, q, u, v))
    assert all(
        np.isfinite(x).all() for x in jax.tree.leaves(compute_gradient(scheme, mesh, *with_nan))
    )


def test_constants_are_exact(scheme):
    mesh, q, u, v = make_random_flow()
    east, north = fluxes(scheme, mesh, np.full_like(q, 3.7), u, v)
    assert_array_equal(east, 3.7 * u)
    assert_array_equal(north, 3.7 * v)


def test_adding_a_constant_changes_no_weight(scheme):
    mesh, q, u, v = make_random_flow()
    shifted, reference = fluxes(scheme, mesh, q + 50, u, v)[0], fluxes(scheme, mesh, q, u, v)[0]
    assert_allclose(shifted - 50 * u, reference, atol=1e-11)


@pytest.mark.parametrize("factor", [1e-20, -1.0, 1e3])
def test_scales_with_q_and_with_speed(scheme, factor):
    mesh, q, u, v = make_random_flow()
    reference, size = advect(scheme, mesh, q, u, v), abs(factor)
    assert_allclose(advect(scheme, mesh, factor * q, u, v) / factor, reference, atol=1e-12)
    assert_allclose(
        advect(scheme, mesh, q, size * u, size * v, dt=np.array(0.5 / size)) / size,
        reference,
        atol=1e-12,
    )


def test_has_no_preferred_direction(scheme):
    mesh, q, u, v = make_random_flow()
    reference, wet = np.asarray(advect(scheme, mesh, q, u, v)), mesh.wet
    images = [
        (np.fliplr, (-np.fliplr(u), np.fliplr(v))),
        (np.flipud, (np.flipud(u), -np.flipud(v))),
        (np.transpose, (v.T, u.T)),
    ]
    for mirror, flow in images:
        mirrored = advect(scheme, Mesh(jnp.asarray(mirror(wet)), 1.0, 1.0), mirror(q), *flow)
        assert_allclose(mirrored, mirror(reference), atol=1e-12)


def test_flux_is_continuous_where_the_flow_reverses(scheme):
    mesh, q, u, v = make_random_flow()
    some = np.indices(u.shape).sum(axis=0) % 3 == 0
    ahead, behind = (
        fluxes(scheme, mesh, q, np.where(some, tiny, u), v)[0] for tiny in (1e-10, -1e-10)
    )
    assert_allclose(ahead, behind, atol=1e-6)


def test_adjoint_matches_finite_differences(scheme):
    mesh, q, u, v = make_random_flow()
    # The offsets move the still water of the channel off the kink of upwinding.
    point = jax.tree.map(lambda x: jnp.asarray(x, float), (scheme, q, u + 0.01, v + 0.01))
    direction = sample_random_weights(point, seed=1)
    derivatives, probe = compute_gradient(point[0], mesh, *point[1:])

    def compute_objective(step):
        scheme, *fields = jax.tree.map(lambda x, d: x + step * d, point, direction)
        return float((probe * advect(scheme, mesh, *fields)).sum())

    exact = sum(
        map(jnp.vdot, jax.tree.leaves(derivatives), jax.tree.leaves(direction), strict=True)
    )
    assert (compute_objective(1e-7) - compute_objective(-1e-7)) / 2e-7 == pytest.approx(
        float(exact), rel=1e-6
    )


@pytest.mark.parametrize("size", [0.0, 1e-37, 1e-30, 1e-5, 3e5, 1e15])
@pytest.mark.slow
def test_float32_is_finite_on_flat_and_extreme_windows(scheme, size):
    mesh, q, u, v = make_line_flow([0, 0, 0, 0, 0, 0, size, 2 * size, 2 * size])
    u[0, :3] = 0
    fields = [field.astype("float32") for field in (q, u, v)]
    scheme = cast_weights(scheme, "float32")
    result = advect(scheme, mesh, *fields)
    assert result.dtype == "float32"
    assert_allclose(result, advect(scheme, mesh, q, u, v), atol=1e-5 * size + 1e-30)
    assert all(
        np.isfinite(x).all() for x in jax.tree.leaves(compute_gradient(scheme, mesh, *fields))
    )


def test_a_spike_and_a_jet_on_a_still_plateau_give_bounded_fluxes(scheme):
    mesh, q, u, v = make_random_flow()
    q[:], u[:], v[:] = 0, 0, 0
    q[10, 4], u[9] = 1, 1
    assert max(abs(flux).max() for flux in fluxes(scheme, mesh, q, u, v)) < 10
    assert all(
        np.isfinite(x).all() for x in jax.tree.leaves(compute_gradient(scheme, mesh, q, u, v))
    )


@pytest.mark.parametrize("seed", range(3))
def test_kappa_only_removes_variance(seed):
    mesh, q, u, v = make_random_flow(seed)
    on, off = (
        sample_random_weights(create_untrained_scheme(dissipation=flag), seed, 2.0)
        for flag in (True, False)
    )
    kappa_flux = np.asarray(fluxes(on, mesh, q, u, v)[0] - fluxes(off, mesh, q, u, v)[0])
    production = kappa_flux[:, 1:-1] * np.diff(q, axis=1)
    assert production.max() < 1e-12
    assert production.min() < -1e-3


def test_corner_weights_act_beside_a_corner_of_land_and_nowhere_else():
    _, q, u, v = make_random_flow()
    one = sample_random_weights(create_untrained_scheme())
    other = eqx.tree_at(lambda scheme: scheme.corner_weights, one, -one.corner_weights)
    wet = np.ones(q.shape, bool)

    def find_changed_cells():
        mesh = Mesh(jnp.asarray(wet), 1.0, 1.0)
        return np.argwhere(advect(one, mesh, q, u, v) != advect(other, mesh, q, u, v))

    assert len(find_changed_cells()) == 0
    wet[:10, :13] = False
    assert abs(find_changed_cells() - [9.5, 12.5]).max() == 1.5


def test_a_long_correction_conserves_and_saturates_and_a_short_one_is_exact():
    mesh, _, u, v = make_random_flow()
    q = np.asarray(mesh.wet) * (-1.0) ** np.indices(mesh.wet.shape).sum(axis=0)
    scheme, flow = (
        sample_random_weights(create_untrained_scheme(), size=2.0),
        Flow(mesh, q, None, None, u, v, 1.0),
    )
    long, short = (
        eqx.filter_jit(compute_correction)(scheme, flow, np.array(span)) for span in (1e3, 1e-9)
    )
    assert abs(long.sum()) < 1e-12
    assert 0.5 < abs(long).max() <= 4 * 0.1 * np.sqrt(7 * 2**2) + 1e-9
    unsplit = advect(scheme, mesh, q, u, v) - advect(scheme.core(), mesh, q, u, v)
    assert_allclose(short / 1e-9, unsplit, atol=1e-6)
