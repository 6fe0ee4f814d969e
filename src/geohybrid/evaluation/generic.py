"""Forecast scores for a model of the generic family."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import equinox as eqx
import numpy as np
import xarray as xr

from geohybrid.errors import BlowUpError
from geohybrid.evaluation.scoring import AbstractForecasts, ScoredForecast
from geohybrid.interfaces import AbstractDataset, AbstractModel, Fields
from geohybrid.rollout import forecast_window, select_windows
from geohybrid.settings import PositiveInt, validate_fields

_forecast_window = eqx.filter_jit(forecast_window)


@dataclass(frozen=True)
class ForecastSettings:
    """The evaluation options of a user-defined model.

    Attributes:
        lead_count: The length of a forecast, in intervals of the dataset.
        start_count: The maximum number of forecasts, evenly spaced over the test split.
    """

    lead_count: PositiveInt = 5
    start_count: PositiveInt = 8

    def __post_init__(self) -> None:
        validate_fields("options", self)


@final
class GenericForecasts(AbstractForecasts[AbstractModel, tuple[Fields, Fields]]):
    """Scores the mean square error of each variable, and records the model's diagnostics."""

    def __init__(
        self, model: AbstractModel, dataset: AbstractDataset, settings: ForecastSettings
    ) -> None:
        self.variables, self.dataset = list(model.get_variables()), dataset
        self.lead_count = settings.lead_count
        self.start_times = select_windows(dataset, "test", self.lead_count, settings.start_count)

    def iterate_forecasts(
        self, name: str, model: AbstractModel | None
    ) -> Iterator[tuple[Fields, Fields]]:
        for index in self.start_times:
            window = self.dataset.get_window("test", int(index), self.lead_count)
            if model is None:
                yield {key: values[:1] for key, values in window.items()}, window
                continue
            fields = _forecast_window(model, window, self.dataset.interval_days)
            if not all(np.isfinite(fields[key]).all() for key in self.variables):
                raise BlowUpError(f"{name} blew up in the forecast from test window {index}")
            yield fields, window

    def score_forecast(
        self,
        model: AbstractModel | None,
        start_index: int,
        forecast: tuple[Fields, Fields],
        with_record: bool,
    ) -> ScoredForecast:
        fields, window = forecast
        leads = self.dataset.interval_days * np.arange(self.lead_count + 1)
        errors = [np.asarray(fields[name], float) - window[name] for name in self.variables]
        square_errors = [np.mean(error.reshape(len(leads), -1) ** 2, axis=1) for error in errors]
        scores = xr.Dataset(
            {"square_error": (("variable", "lead"), square_errors)},
            {"variable": self.variables, "lead": ("lead", leads, {"units": "days"})},
        )
        for name, diagnostic in ({} if model is None else model.get_diagnostics()).items():
            dimensions = ("lead", *diagnostic.dimensions)
            scores[name] = dimensions, np.asarray(fields[name]), {"units": diagnostic.units}
        return ScoredForecast(scores)
