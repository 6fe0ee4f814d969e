"""The deformational flow of Zhuang et al. (2021), which stretches four tracers and reverses.

The setup follows `tutorial/test_on_deformational_flow.ipynb` in
github.com/google-research/data-driven-advection: a doubly periodic unit square, fields sampled at
cell and face centres, and a velocity that is held at its value at the start of each time step.
As in the other rungs, lengths and times are rescaled to unit cells and a maximum speed of `SPEED`.
"""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from geohybrid.errors import InputError
from geohybrid.evaluation.rungs import SPEED
from geohybrid.numerics.advection import AbstractFluxScheme, advect
from geohybrid.numerics.mesh import Cells, Mesh
from geohybrid.numerics.stepping import step_ssp_rk3
from geohybrid.program_cache import jit_with_cache

TRACERS = ("c1", "c2", "c3", "c4")
CELL_COUNT, COURANT, STEPS_PER_PERIOD, PERIOD_COUNT = 64, 0.5, 640, 4
NOTEBOOK_STEP_DEFICIT = 7
"""The notebook saves the state after steps 1, 9, ..., 2553 of 2560, and scores the last one."""
PUBLISHED_ERRORS = {
    "network": (0.0216065, 0.02802149, 0.02970372, 0.02384822),
    "van_leer": (0.05787882, 0.1599398, 0.07635427, 0.13039342),
}
"""The mean absolute error of each tracer after step 2553, as the notebook prints it."""


def make_initial_tracers() -> Float[np.ndarray, "tracer y x"]:
    """Return the four tracers of Kent et al. (2013), sampled at the cell centres."""
    y, x = (np.indices((CELL_COUNT, CELL_COUNT)) + 0.5) / CELL_COUNT
    radius = np.minimum(4 * np.hypot(x - 0.25, y - 0.25), 1)
    c1 = (1 + np.cos(np.pi * radius)) / 2
    c2, c3 = 0.9 - 0.8 * c1**2, (radius < 0.5).astype(float)
    return np.stack([c1, c2, c3, 1 - 0.3 * (c1 + c2 + c3)])


def make_initial_velocity() -> tuple[Float[np.ndarray, "y x_face"], Float[np.ndarray, "y_face x"]]:
    """Return u = sin²πx sin 2πy and v = −sin²πy sin 2πx, which have no discrete divergence."""
    faces = np.arange(CELL_COUNT + 1) % CELL_COUNT / CELL_COUNT
    centres = (np.arange(CELL_COUNT) + 0.5) / CELL_COUNT
    u = np.outer(np.sin(2 * np.pi * centres), np.sin(np.pi * faces) ** 2)
    return u, -u.T


@jit_with_cache
def _advance_tracer(
    scheme: AbstractFluxScheme, q: Cells, step_range: Int[Array, "2"], positive: bool
) -> tuple[Cells, Float[Array, ""], Float[Array, ""]]:
    """Return `q` after the steps in `step_range`, and its minimum and maximum over those steps."""
    mesh = Mesh(jnp.ones(q.shape, bool), 1.0, 1.0, periodic=True, has_land=False)
    u, v = (SPEED * jnp.asarray(component) for component in make_initial_velocity())
    dt = COURANT / SPEED

    def take_step(index: Array, state: tuple[Cells, Array, Array]) -> tuple[Cells, Array, Array]:
        q, minimum, maximum = state
        factor = jnp.cos(jnp.pi * index / STEPS_PER_PERIOD)
        q = step_ssp_rk3(
            lambda q: advect(scheme, mesh, q, factor * u, factor * v, dt, positive), q, dt
        )
        return q, jnp.minimum(minimum, q.min()), jnp.maximum(maximum, q.max())

    return jax.lax.fori_loop(step_range[0], step_range[1], take_step, (q, q.min(), q.max()))


def _run_tracer(
    scheme: AbstractFluxScheme, initial: Float[np.ndarray, "y x"], step_count: int, positive: bool
) -> dict[str, Any]:
    """Return one tracer's variables of the result of `advect_deformational_flow`."""
    stops = [0, STEPS_PER_PERIOD // 2, step_count - NOTEBOOK_STEP_DEFICIT, step_count]
    q, fields, excursions = jnp.asarray(initial), [], []
    for step_range in pairwise(stops):
        q, minimum, maximum = _advance_tracer(scheme, q, jnp.array(step_range), positive)
        fields.append(np.asarray(q))
        excursions += [initial.min() - float(minimum), float(maximum) - initial.max()]
    stretched, notebook_final, final = fields
    return {
        "error": abs(final - initial).mean(),
        "notebook_error": abs(notebook_final - initial).mean(),
        "excursion": np.max([initial.min() - final, final - initial.max()], initial=0),
        "peak_excursion": np.max(excursions),
        "initial": (("y", "x"), initial),
        "stretched": (("y", "x"), stretched),
        "final": (("y", "x"), final),
    }


def advect_deformational_flow(
    scheme: AbstractFluxScheme, positive: bool = False, period_count: int = PERIOD_COUNT
) -> xr.Dataset:
    """Advect the four tracers on 64² cells with SSP-RK3, in float32, and score them.

    Args:
        scheme: Any flux-form scheme.
        positive: Whether to apply the positivity limiter of `advect`.
        period_count: The number of periods, of 640 steps each. The published case has four.

    Returns:
        A dataset over `tracer` (c1 to c4), in units of concentration. A tracer that diverged has
        scores that are not finite.

        - `error`: The mean absolute difference between the final and the initial field.
        - `notebook_error`: The same seven steps earlier, when `PUBLISHED_ERRORS` were measured.
        - `excursion`: The largest distance of the final field outside the tracer's initial range.
        - `peak_excursion`: The largest such distance after any step.
        - `initial`, `stretched`, `final`: The field at the start, after half a period and at the
          end, with dimensions (tracer, y, x).

    Raises:
        InputError: If `period_count` is not a positive integer.
    """
    if not (isinstance(period_count, int) and period_count >= 1):
        raise InputError(f"period_count must be a positive integer, not {period_count!r}")
    with jax.enable_x64(False):  # The errors are far above round-off.
        results = [
            xr.Dataset(_run_tracer(scheme, initial, period_count * STEPS_PER_PERIOD, positive))
            for initial in make_initial_tracers()
        ]
    return xr.concat(results, "tracer", data_vars="all").assign_coords(tracer=list(TRACERS))
