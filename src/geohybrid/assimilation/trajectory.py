"""A model run from a background or an analysis, scored against observations and truth."""

from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from geohybrid.assimilation.cost import Control, Problem
from geohybrid.assimilation.offsets import fit_offsets
from geohybrid.assimilation.system import AbstractSystem
from geohybrid.errors import BlowUpError
from geohybrid.interfaces import AbstractModel


class Trajectory(NamedTuple):
    """A run through a window, with the `state` and the observed diagnostic `field` at its end."""

    state: PyTree
    field: np.ndarray
    misfit: float
    """The RMS difference from the window's observations, after removing their offsets."""
    errors: dict[int, float]
    """The RMSE on each day that has a truth, counted from the start of the first window."""
    offset: float
    """The basin mean of the observed heights, averaged over the window's observations."""
    innovations: Float[np.ndarray, "day row"]
    """The observations minus this run, offsets included, laid out as in `Sampler`."""


def run_trajectory(
    system: AbstractSystem,
    problem: Problem,
    control: Control,
    start: int,
    truth: dict[int, np.ndarray] | None = None,
    forecast_days: int = 0,
) -> Trajectory:
    """Run the model from `control` through the window from day `start`, and `forecast_days` more.

    Args:
        system: The system that scores a field against the truth.
        problem: The window.
        control: The increments to the background.
        start: The window's first day, counted from the start of the first window.
        truth: The observed diagnostic by day, if it is known.
        forecast_days: The number of days to run and score after the window.

    Returns:
        The state and field at the window's end, with the run's misfit and errors.

    Raises:
        BlowUpError: If the observed diagnostic becomes NaN or infinite.
    """
    sampler = problem.sampler._replace(precisions=problem.sampler.precisions > 0)
    days, errors = len(sampler.values), {}
    innovations = np.zeros(sampler.values.shape)
    last_state = last_field = None
    for day, state in enumerate(problem.iterate_states(control, days + forecast_days)):
        field = np.asarray(_compute_diagnostic(problem.model, problem.diagnostic, state))
        if not np.isfinite(field).all():
            raise BlowUpError(f"the model diverged by day {start + day}; try a shorter grid.dt")
        if 0 < day <= days:
            day_sampler = jax.tree.map(lambda x, day=day: x[day - 1], sampler)
            innovations[day - 1] = -day_sampler.compute_misfits(last_field, field)
        if day <= days:
            last_state, last_field = state, field
        if truth and start + day in truth:
            errors[start + day] = system.compute_rmse(problem.model, field, truth[start + day])
    precisions, count = problem.sampler.precisions, max(1, sampler.precisions.sum())
    offsets = sampler.precisions * fit_offsets(
        -innovations * precisions, precisions, sampler.groups
    )
    misfit = float(np.sqrt(np.square(innovations - offsets).sum() / count))
    offset = float(offsets.sum() / count)
    last_state = jax.tree.map(np.asarray, last_state)
    return Trajectory(last_state, np.asarray(last_field), misfit, errors, offset, innovations)


@eqx.filter_jit
def _compute_diagnostic(model: AbstractModel, name: str, state: PyTree) -> Array:
    return model.get_diagnostics()[name].compute(state)
