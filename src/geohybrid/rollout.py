"""Forecasts over the windows of a dataset, for any model."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from geohybrid.errors import InputError
from geohybrid.interfaces import AbstractDataset, AbstractModel, Fields


def forecast_window(model: AbstractModel, window: Fields, interval_days: float) -> Fields:
    """Forecast from the first snapshot of a window. The result is differentiable.

    Args:
        model: The model.
        window: Fields with a leading time axis, as `AbstractDataset.get_window` returns them.
        interval_days: The time between the snapshots.

    Returns:
        The model's variables and diagnostics at each time of the window, including the first.
    """

    def compute_outputs(state: PyTree, forcing: Fields | None) -> Fields:
        diagnostics = {
            name: diagnostic.compute(state) for name, diagnostic in model.get_diagnostics().items()
        }
        return {**model.decode(state, forcing), **diagnostics}

    def advance_lead(state: PyTree, snapshot: Fields) -> tuple[PyTree, Fields]:
        forcing = model.select_forcing(snapshot)
        state = model.advance(state, interval_days, forcing)
        return state, compute_outputs(state, forcing)

    start = {name: values[0] for name, values in window.items()}
    state = model.encode(start)
    _, lead_outputs = jax.lax.scan(advance_lead, state, {name: x[1:] for name, x in window.items()})
    initial_outputs = compute_outputs(state, model.select_forcing(start))
    return {
        name: jnp.concatenate([jnp.asarray(initial_outputs[name])[None], lead_outputs[name]])
        for name in initial_outputs
    }


def count_required_windows(dataset: AbstractDataset, split: str, lead_count: int) -> int:
    """Return `dataset.count_windows(split, lead_count)`, or raise `InputError` if it is zero."""
    if lead_count < 1:
        raise InputError(f"lead_count must be positive, not {lead_count}")
    if (count := dataset.count_windows(split, lead_count)) < 1:
        raise InputError(f"the {split} split has no window with lead_count={lead_count}")
    return count


def select_windows(
    dataset: AbstractDataset, split: str, lead_count: int, max_count: int
) -> np.ndarray:
    """Return the indices of at most `max_count` windows, evenly spaced over `split`."""
    count = count_required_windows(dataset, split, lead_count)
    return np.unique(np.linspace(0, count - 1, max_count).round().astype(int))
