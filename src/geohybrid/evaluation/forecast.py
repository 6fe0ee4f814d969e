"""Ocean forecasts that start from snapshots of the truth, and their errors."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike, Float, PyTree

from geohybrid.errors import BlowUpError, InputError
from geohybrid.evaluation.scoring import AbstractForecasts, ScoredForecast
from geohybrid.ocean import labels
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.domain import Domain, get_domain
from geohybrid.ocean.scored_variables import POTENTIAL_VORTICITY
from geohybrid.ocean.settings import EvalSettings
from geohybrid.ocean.snapshots import TIME_TOLERANCE
from geohybrid.parallel import make_replicated_sharding, map_batch
from geohybrid.program_cache import jit_with_cache
lazy from geohybrid.numerics import coasts

COASTAL_CELLS = 4


def make_output_times(interval: float, end: float) -> np.ndarray:
    """Return the multiples of `interval` in [0, `end`), followed by `end`."""
    return np.append(np.arange(0, end - 1e-6, interval).round(6), end)


def compute_intervals(days: np.ndarray) -> list[float]:
    """Return the differences of `days`, rounded so that equal ones reuse a compiled program."""
    return [round(float(end - start), 5) for start, end in pairwise(days)]


class Forecasts(AbstractForecasts[AbstractOceanModel, np.ndarray]):
    """The start times and lead times of an evaluation, which are the same for every scheme.

    Args:
        truth: The states by time in days.
        settings: The forecast length, output interval and interval between starts.
        domain: The domain of `truth`. With None, a state is the potential vorticity.

    Raises:
        InputError: If `truth` has several snapshots but none coincides with a positive lead.
    """

    def __init__(
        self, truth: xr.DataArray, settings: EvalSettings, domain: Domain | None = None
    ) -> None:
        self.variable = POTENTIAL_VORTICITY if domain is None else domain.scored_variable
        """The variable that `square_error` is of."""
        self._compute_pv = np.asarray if domain is None else domain.compute_pv
        self.truth, times = truth, truth["time"].values
        self.leads = make_output_times(settings.every_days, settings.days)
        starts = [0]
        for index in np.flatnonzero(times + settings.days <= times[-1] + TIME_TOLERANCE):
            if times[index] >= times[starts[-1]] + settings.start_every_days - TIME_TOLERANCE:
                starts.append(int(index))
        self.starts, self.start_times = np.array(starts), times[starts]
        target_times = times[starts, None] + self.leads
        nearest = np.searchsorted(times, target_times - TIME_TOLERANCE).clip(max=len(times) - 1)
        self.targets = np.where(abs(times[nearest] - target_times) <= TIME_TOLERANCE, nearest, -1)
        """The index of the snapshot that verifies each start and lead, or −1 if there is none."""
        if len(times) > 1 and (self.targets[:, 1:] < 0).all():
            raise InputError(
                f"no lead up to EvalSettings.days={settings.days:g}, every EvalSettings.every_days="
                f"{settings.every_days:g}, coincides with a snapshot; the first two are "
                f"{times[1] - times[0]:g} days apart"
            )

    def score(
        self, name: str, model: AbstractOceanModel | None, path: Path | None = None
    ) -> xr.Dataset:
        """Run and score the forecast from every start.

        Args:
            name: The model's name in messages.
            model: The model, or None for the persistence forecast.
            path: The NetCDF file that receives the model's forecasts, if any.

        Returns:
            A dataset with `square_error(start, lead)`, the mean square error of `variable` over wet
            cells, which is NaN at leads without a snapshot, and `example(lead, y, x)`, the top
            layer's potential vorticity in the first forecast. A basin with land also has
            `coastal_square_error`, the mean over the wet cells within `COASTAL_CELLS` of land.

        Raises:
            BlowUpError: If a forecast is not finite.
        """
        result = self.run_and_score(name, model, path)
        return result.scores.merge(result.example or {})

    def iterate_forecasts(
        self, name: str, model: AbstractOceanModel | None
    ) -> Iterator[np.ndarray]:
        if model is not None:
            return self._run_forecasts(name, model)
        shape = len(self.leads), *self.truth.shape[1:]
        return (np.broadcast_to(self.truth.variable[index].values, shape) for index in self.starts)

    def score_forecast(
        self,
        model: AbstractOceanModel | None,
        start_index: int,
        forecast: np.ndarray,
        with_record: bool,
    ) -> ScoredForecast:
        targets, averaged = self.targets[start_index], forecast
        if model is not None:
            averaged = get_domain(model.physics, self.truth.shape[-2:]).regrid_state(forecast)
        has_truth = targets >= 0
        truth = self.truth.variable[targets[has_truth]].values
        difference = np.asarray(averaged[has_truth], float) - truth
        square_errors = self.variable.compute_square_errors(difference)
        scores = xr.Dataset(coords={"lead": self.leads})
        for key, region in self._regions.items():
            errors, axes = np.full(len(self.leads), np.nan), tuple(range(1, square_errors.ndim))
            errors[has_truth] = np.mean(square_errors, axis=axes, where=region)
            scores[key] = "lead", errors
        example, record = self._label_top_pv(np.asarray(averaged)), None
        if with_record and model is not None:
            record = labels.to_dataset(model.domain, ["lead"], **model.domain.to_fields(forecast))
            record = record.assign_coords(lead=self.leads)
        return ScoredForecast(scores, xr.Dataset({"example": example}), record)

    def _label_top_pv(self, states: np.ndarray) -> xr.DataArray:
        """Return the top layer's potential vorticity by lead, with NaN on land."""
        pv, grid = self._compute_pv(states), self.truth[0].drop_vars("time")
        grid = grid[(0,) * (grid.ndim - 2)].drop_vars("layer", errors="ignore")
        top = pv.reshape(len(pv), -1, *grid.shape)[:, 0]
        return labels.select_top_layer(xr.DataArray(top, grid.coords, ("lead", *grid.dims)))

    @cached_property
    def _regions(self) -> dict[str, Any]:
        """The mask of the cells that each score averages over."""
        wet = labels.get_wet_mask(self.truth)
        regions: dict[str, Any] = {"square_error": wet}
        if not wet.all():
            margin = COASTAL_CELLS if labels.is_periodic_in_x(self.truth) else 0
            wrapped = np.pad(wet, ((0, 0), (margin, margin)), mode="wrap")
            is_coastal = coasts.find_coastal_cells(wrapped, COASTAL_CELLS)
            regions["coastal_square_error"] = is_coastal[:, margin : margin + wet.shape[1]]
        return regions

    def get_example_truth(self) -> xr.DataArray:
        """Return the true top potential vorticity at the verified leads of the first forecast."""
        has_truth = self.targets[0] >= 0
        pv = self._label_top_pv(self.truth.variable[self.targets[0, has_truth]].values)
        return pv.assign_coords(lead=self.leads[has_truth])

    def select_pairs(self, days: float) -> tuple[float, np.ndarray, np.ndarray]:
        """Select the initial and target snapshots for one lead time.

        Args:
            days: The requested lead time in days.

        Returns:
            The nearest positive lead that has a target snapshot, in days, then the initial and
            the target states by start. Starts without a target at that lead are omitted.

        Raises:
            InputError: If no positive lead has a target snapshot.
        """
        verified = np.flatnonzero((self.targets[:, 1:] >= 0).any(axis=0)) + 1
        if not len(verified):
            raise InputError("one snapshot gives no scores, so there is nothing to compare")
        column = verified[abs(self.leads[verified] - days).argmin()]
        has_truth = self.targets[:, column] >= 0
        starts = self.truth[self.starts[has_truth]]
        targets = self.truth[self.targets[has_truth, column]]
        return float(self.leads[column]), starts.values, targets.values

    def _run_forecasts(
        self, name: str, model: AbstractOceanModel
    ) -> Iterator[Float[np.ndarray, "lead *state y x"]]:
        model = model.limit_time_step(model.encode(self.truth[i].values) for i in self.starts)
        size = min(jax.device_count(), len(self.starts))
        shared = jax.device_put(jax.device_get(model), make_replicated_sharding(size))
        for first in range(0, len(self.starts), size):
            group = self.starts[first : first + size]
            starts = [model.encode(q) for q in self.truth.variable[np.resize(group, size)].values]
            states = [jax.device_put(np.stack(starts), make_replicated_sharding(size))]
            stepper_state = jax.vmap(shared.start_stepper)(states[0])
            structure = jax.tree.structure(stepper_state)
            start_days = self.truth["time"].values[np.resize(group, size)]
            for lead, days in zip(self.leads, compute_intervals(self.leads), strict=False):
                leaves, q = _advance_batch(shared, stepper_state, start_days + lead, days)
                stepper_state = jax.tree.unflatten(structure, leaves)
                states.append(q)
            for start, q in zip(group, np.stack(states, axis=1), strict=False):
                if not (finite := np.isfinite(q).reshape(len(q), -1).all(1)).all():
                    index = max(1, finite.argmin())
                    first_lead, last_lead = self.leads[index - 1 : index + 1].tolist()
                    cause = model.explain_divergence(
                        q[index - 1], last_lead - first_lead, first_lead, "grid.dt"
                    )
                    raise BlowUpError(
                        f"{name} diverged by lead day {last_lead:g} of the forecast from day "
                        f"{self.truth['time'].values[start]:g}; {cause}"
                    )
                yield q


@jit_with_cache
def _advance_batch(
    model: AbstractOceanModel, states: PyTree, first_days: ArrayLike, days: float
) -> tuple[list[Array], Float[Array, "start *state y x"]]:
    """Return the leaves of the stepper's states, and the model's states, after `days` days."""

    def advance_member(
        model: AbstractOceanModel, member: tuple[PyTree, Array]
    ) -> tuple[PyTree, Array]:
        return model.with_season(member[1], days).advance_stepper(member[0], days)

    states, q = map_batch(advance_member, model, (states, first_days))
    return jax.tree.leaves(states), q
