"""Score forecasts in sea surface height, for a truth that is a series of height maps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, final

import equinox as eqx
import numpy as np
import xarray as xr

from geohybrid.evaluation.forecast import Forecasts
from geohybrid.evaluation.metrics import compute_error_ratio, compute_rmse
from geohybrid.evaluation.scoring import ScoredForecast
from geohybrid.evaluation.summary import format_estimate, format_text_table
from geohybrid.ocean import labels
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.height_series import HeightSeries
from geohybrid.ocean.settings import EvalSettings
from geohybrid.ocean.source import AbstractSource
from geohybrid.plots.figures import write_figures

SHOWN_DAYS = ("1", "3", "7", "15")
_SCORES = {"ssh_rmse": "ssh_square_error", "ssh_centred_rmse": "ssh_error_variance"}
"""The score of each start and lead from which each metric is computed."""


def compute_height_change(model: AbstractOceanModel, forecast: np.ndarray) -> np.ndarray:
    """Return the model's height at each lead of `forecast` minus that at the first, in metres."""
    heights = np.stack([eqx.filter_jit(type(model).height)(model, q) for q in forecast])
    return heights - heights[0]


@final
class HeightForecasts(Forecasts):
    """Forecasts whose height is the initial map plus the change of the model's height.

    The part of the map that the model cannot hold, such as a slope along a coast, therefore
    persists. The scores gain `ssh_square_error` and `ssh_error_variance`, over the cells with data.

    Args:
        truth: The snapshots that were converted from `heights`.
        settings: The forecast length, output interval and interval between starts.
        heights: The maps.
    """

    def __init__(self, truth: xr.DataArray, settings: EvalSettings, heights: HeightSeries) -> None:
        super().__init__(truth, settings)
        self.heights = heights

    def score_forecast(
        self,
        model: AbstractOceanModel | None,
        start_index: int,
        forecast: np.ndarray,
        with_record: bool,
    ) -> ScoredForecast:
        scores, example, record = super().score_forecast(model, start_index, forecast, with_record)
        domain, has_truth = self.heights.domain, self.targets[start_index] >= 0
        observed = self._read_observed(start_index)
        predicted = np.broadcast_to(observed[0], (len(self.leads), *domain.shape))
        if model is not None:
            change = compute_height_change(model, forecast)
            predicted = predicted + np.asarray(domain.average_field(change))
            if record is not None:
                height = np.asarray(model.domain.average_field(observed[0])) + change
                record["ssh"] = labels.to_dataset(model.domain, ["lead"], ssh=height)["ssh"]
        errors = (predicted[has_truth].astype(float) - observed)[:, self.heights.is_observed]
        statistics = np.full((2, len(self.leads)), np.nan)
        statistics[:, has_truth] = np.mean(errors**2, axis=1), errors.var(axis=1)
        scores = scores.assign(
            {key: ("lead", row) for key, row in zip(_SCORES.values(), statistics, strict=True)}
        )
        if example is not None:
            example["ssh"] = labels.to_dataset(domain, ssh=predicted[has_truth][-1])["ssh"]
        return ScoredForecast(scores, example, record)

    def add_metrics(self, metrics: dict[str, Any], scores: Mapping[str, xr.Dataset]) -> None:
        """Add the errors in metres to `metrics`, given the `scores` of the model and baselines."""
        name = metrics["scheme"]
        for key, row in [(name, metrics), *metrics["baselines"].items()]:
            for metric, score in _SCORES.items():
                row[metric] = compute_rmse(_select_score(scores[key], score))
        pair = (_select_score(scores[key], "ssh_square_error") for key in (name, "persistence"))
        metrics["ssh_ratio_to_persistence"] = compute_error_ratio(*pair)

    def save_figures(self, scores: Mapping[str, xr.Dataset], directory: Path) -> None:
        """Write the maps of the first forecast at its last verified lead, and the error by lead."""
        if not (lead := float(self.leads[self.targets[0] >= 0][-1])):
            return
        observed = labels.to_dataset(self.heights.domain, ssh=self._read_observed(0)[-1])["ssh"]
        maps = {name: score["ssh"] for name, score in scores.items()}
        write_figures(directory, "ssh_snapshots", observed=observed, forecasts=maps, lead=lead)
        errors = {name: score["ssh_square_error"] for name, score in scores.items()}
        label = "RMSE of sea surface height (m)"
        write_figures(directory, "ssh_error_growth", square_errors=errors, label=label)

    def _read_observed(self, start_index: int) -> np.ndarray:
        """Return the maps at the verified leads of one forecast, of which the first is lead 0."""
        targets = self.targets[start_index]
        return self.heights.read_heights(self.truth["time"].values[targets[targets >= 0]])


def _select_score(scores: xr.Dataset, name: str) -> xr.Dataset:
    return xr.Dataset({"square_error": scores[name]})


def create_forecasts(
    source: AbstractSource, truth: xr.DataArray, settings: EvalSettings
) -> Forecasts:
    """Return the forecasts from the snapshots `truth`, scored in height too if `source` has it."""
    if source.heights is None:
        return Forecasts(truth, settings, source.domain)
    return HeightForecasts(truth, settings, source.heights)


def format_height_summary(metrics: dict[str, Any]) -> str:
    """Return a text table of the errors that `HeightForecasts.add_metrics` added."""
    name, (*earlier, last) = metrics["scheme"], metrics["ssh_rmse"]
    days = [day for day in earlier if day in SHOWN_DAYS] + [last]
    rows = [[f"RMSE of height, cm (starts: {metrics['starts']})", *(f"day {d}" for d in days)]]
    for key, row in ({name: metrics} | metrics["baselines"]).items():
        rows.append([key, *(f"{100 * row['ssh_rmse'][day]:.2f}" for day in days)])
    ratios = metrics["ssh_ratio_to_persistence"]
    rows.append([f"{name} / persistence", *(format_estimate(ratios.get(day)) for day in days)])
    return format_text_table(rows)
