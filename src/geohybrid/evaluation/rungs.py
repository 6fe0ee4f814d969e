"""Advection problems with known answers, which must run in float64.

Cells have unit width, and the maximum speed is that of the gyre's jet. Each public function takes
a flux-form `scheme`, and `positive` enables the positivity limiter of `advect`. It returns a
dataset of dimensionless scalar scores, with the fields that the rung's figure shows.
"""

from math import ceil
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array
from scipy.ndimage import distance_transform_edt

from geohybrid.numerics.advection import AbstractFluxScheme, advect, fluxes
from geohybrid.numerics.coasts import compute_corner_wet_fraction
from geohybrid.numerics.mesh import Cells, Mesh, XFaces, YFaces
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.numerics.stepping import repeat_step, step_ssp_rk3
from geohybrid.program_cache import jit_with_cache

SPEED, COURANT = 0.3, 0.4
DT = COURANT / SPEED
CELL_COUNT = 100
_advect, _fluxes = jit_with_cache(advect), jit_with_cache(fluxes)


class Problem(NamedTuple):
    """A scalar in a steady flow, in the order of the arguments of `advect`."""

    mesh: Mesh
    q: Cells
    u: XFaces
    v: YFaces


def _make_line_problem(q: np.ndarray) -> Problem:
    mesh = Mesh(jnp.ones((1, len(q)), bool), 1.0, 1.0, periodic=True)
    return Problem(
        mesh, jnp.asarray(q[None]), jnp.full((1, len(q) + 1), SPEED), jnp.zeros((2, len(q)))
    )


def _make_disc_problem(wet: np.ndarray, psi: np.ndarray, centre: tuple[float, float]) -> Problem:
    """Return the slotted disc of Zalesak (1979), in the flow of a streamfunction at the corners."""
    y, x = (np.indices((8 * CELL_COUNT, 8 * CELL_COUNT)) + 0.5) / 8 - np.reshape(centre, (2, 1, 1))
    disc = (np.hypot(x, y) < 15) & ((abs(x) > 2.5) | (y > 10))
    q = np.where(wet, coarsen_field(disc.astype(float), CELL_COUNT), np.nan)
    fields = map(jnp.asarray, (q, -np.diff(psi, axis=0), np.diff(psi, axis=1)))
    return Problem(Mesh(jnp.asarray(wet), 1.0, 1.0), *fields)


@jit_with_cache
def _integrate_problem(
    scheme: AbstractFluxScheme,
    problem: Problem,
    duration: float,
    positive: bool,
    limited: bool = True,
) -> Array:
    mesh, q, u, v = problem
    step_count = ceil(duration / DT)
    dt = duration / step_count

    def compute_tendency(q: Cells) -> Cells:
        return advect(scheme, mesh, q, u, v, dt if limited else None, positive)

    return repeat_step(lambda q: step_ssp_rk3(compute_tendency, q, dt), step_count)(q)


def _score_round_trip(name: str, start: Array, end: Array) -> xr.Dataset:
    """Score a field in [0, 1] whose exact final value is its initial value."""
    return xr.Dataset(
        {
            f"{name}_exact": ((f"{name}_y", f"{name}_x"), start),
            name: ((f"{name}_y", f"{name}_x"), end),
            f"{name}_l1": abs(end - start).sum() / start.sum(),
            f"{name}_overshoot": np.max([np.asarray(end) - 1, -end], initial=0),
        }
    )


def measure_convergence(scheme: AbstractFluxScheme) -> xr.Dataset:
    """Return the error of a sine's tendency for each resolution, and the fitted order.

    All the sines are tiled to one length, so that they share one compiled program.
    """
    sizes, errors = np.array([24, 32, 48, 64, 128, 256]), []
    for n in sizes:
        edges = np.exp(2j * np.pi * (np.arange(np.lcm.reduce(sizes) + 1) % n) / n + 0.1j)
        exact = -SPEED * np.diff(edges.real)
        q = (np.diff(edges) * n / (2j * np.pi)).real
        errors.append(
            abs(_advect(scheme, *_make_line_problem(q), DT)[0] - exact).sum() / abs(exact).sum()
        )
    above_roundoff = np.flatnonzero(np.array(errors) > 1e-12)[-3:]
    slope = np.polyfit(np.log(sizes[above_roundoff]), np.log(errors)[above_roundoff], 1)[0]
    return xr.Dataset({"sine": ("cells", np.array(errors)), "sine_order": -slope}, {"cells": sizes})


def advect_smooth_wave(scheme: AbstractFluxScheme) -> xr.Dataset:
    """Return the RMSE of sin 2πx sin 2πy after two crossings of an oblique, uniform flow."""
    cells, velocity, crossings = 48, SPEED * np.array([1, 0.7]), 2
    mesh = Mesh(jnp.ones((cells, cells), bool), 1.0, 1.0, periodic=True)
    duration = crossings * cells / SPEED

    def compute_exact(time: float) -> np.ndarray:
        in_x, in_y = np.sin(2 * np.pi * (np.arange(cells) + 0.5 - time * velocity[:, None]) / cells)
        return np.sinc(1 / cells) ** 2 * np.outer(in_y, in_x)

    u, v = jnp.full((cells, cells + 1), velocity[0]), jnp.full((cells + 1, cells), velocity[1])
    end = _integrate_problem(
        scheme, Problem(mesh, jnp.asarray(compute_exact(0)), u, v), duration, False
    )
    error = np.asarray(end) - compute_exact(duration)
    return xr.Dataset(
        {"sine_error": (("sine_y", "sine_x"), error), "sine_rmse": np.sqrt(np.mean(error**2))}
    )


def advect_square_wave(
    scheme: AbstractFluxScheme, positive: bool, limited: bool = True
) -> xr.Dataset:
    """Return the L1 error and the overshoot of a square wave after ten periods.

    With `limited=False` the scheme is not given the time step, so its range limiter is off.
    """
    problem = _make_line_problem((abs(np.arange(CELL_COUNT) - 49.5) < 20).astype(float))
    end = _integrate_problem(scheme, problem, 10 * CELL_COUNT / SPEED, positive, limited)
    return _score_round_trip("square", problem.q, end)


def advect_slotted_disc(scheme: AbstractFluxScheme, positive: bool) -> xr.Dataset:
    """Return the L1 error and the overshoot of the slotted disc after one revolution."""
    max_radius = CELL_COUNT / 2 - 1
    radius = np.minimum(
        np.hypot(*(np.indices((CELL_COUNT + 1, CELL_COUNT + 1)) - CELL_COUNT / 2)), max_radius
    )
    problem = _make_disc_problem(
        np.ones((CELL_COUNT, CELL_COUNT), bool), SPEED / (2 * max_radius) * radius**2, (75, 50)
    )
    end = _integrate_problem(scheme, problem, 2 * np.pi * max_radius / SPEED, positive)
    return _score_round_trip("disc", problem.q, end)


def _make_coastal_problem() -> Problem:
    """Return the disc against a wall and upstream of an island, with NaN on land."""
    wet = np.hypot(*(np.indices((CELL_COUNT, CELL_COUNT)) - np.reshape([66, 24], (2, 1, 1)))) > 9
    distance = np.asarray(distance_transform_edt(compute_corner_wet_fraction(wet) == 1))
    return _make_disc_problem(wet, 20 * SPEED * np.tanh(distance / 20), (38, 15))


def advect_past_coast(scheme: AbstractFluxScheme, positive: bool) -> xr.Dataset:
    """Return the mass drift and the flux into land, as the disc passes a wall and an island."""
    problem = _make_coastal_problem()
    end = _integrate_problem(scheme, problem, 60 / SPEED, positive)
    east, north = _fluxes(scheme, *problem._replace(q=end), DT)
    wet = np.pad(problem.mesh.wet, 1)
    is_closed = ~(wet[1:-1, 1:] & wet[1:-1, :-1]), ~(wet[1:, 1:-1] & wet[:-1, 1:-1])
    mass, final_mass = (q[problem.mesh.wet].sum() for q in (problem.q, end))
    return xr.Dataset(
        {
            "coast": (("coast_y", "coast_x"), end),
            "mass_drift": abs(final_mass / mass - 1),
            "land_flux": jnp.maximum(abs(east[is_closed[0]]).max(), abs(north[is_closed[1]]).max())
            / SPEED,
        }
    )


def measure_scale_error(scheme: AbstractFluxScheme) -> xr.Dataset:
    """Return the largest deviation of F(c q)/c from F(q), for a rough field and c = 10^±3."""
    problem = _make_coastal_problem()
    q = problem.q + 0.1 * jax.random.normal(jax.random.key(0), problem.q.shape)
    factors = np.array([1e-3, 1e3])
    unscaled, *scaled = (
        _fluxes(scheme, *problem._replace(q=f * q), DT)[0] / f for f in [1, *factors]
    )
    errors = np.array([abs(each - unscaled).max() for each in scaled]) / SPEED
    return xr.Dataset(
        {"scaling": ("factor", errors), "scale_error": errors.max()}, {"factor": factors}
    )
