"""Evaluate NeuralGCM against baselines, and write the forecasts, scores and figures."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from geohybrid.atmosphere.climatology import Climatology
from geohybrid.atmosphere.ensemble import Members, iterate_forecast, make_member_keys
from geohybrid.atmosphere.model import HOUR, Atmosphere, Snapshot
from geohybrid.atmosphere.settings import WeatherEvalSettings
from geohybrid.atmosphere.weather import AbstractWeather
from geohybrid.errors import BlowUpError, InputError
from geohybrid.evaluation import weather_files as files
from geohybrid.evaluation import weather_report as report
from geohybrid.evaluation.scoring import AbstractForecasts, ScoredForecast
from geohybrid.evaluation.weather_scores import Scorer, average_over_starts
from geohybrid.files import METRICS, write_json
from geohybrid.io import netcdf
from geohybrid.plots.figures import write_figures

type Forecast = Iterable[tuple[Members, Snapshot]]
"""For each lead, the outputs that the forecast has, and the truth."""

SCORECARD_REGIONS = ("global", "northern-hemisphere", "tropics", "southern-hemisphere")


def check_ensemble_size(model: Atmosphere, settings: WeatherEvalSettings) -> None:
    """Raise `InputError` if `settings` requests an ensemble of a deterministic model."""
    if settings.members > 1 and not model.is_stochastic:
        raise InputError("WeatherEvalSettings.members above 1 needs a stochastic checkpoint")


def clip_water(fields: Snapshot, settings: WeatherEvalSettings) -> Snapshot:
    """Return `fields` with negative humidity and cloud water at zero, if `settings.clip_water`."""
    return {
        name: np.maximum(x, 0) if settings.clip_water and name.startswith("specific_") else x
        for name, x in fields.items()
    }


class WeatherForecasts(AbstractForecasts[Atmosphere, Forecast]):
    """The starts, leads and members of an evaluation, which are the same for every model.

    Args:
        model: The model under evaluation, which defines the outputs and the grid.
        weather: The source of the test snapshots.
        settings: The forecast length, starts, ensemble size, regions, levels and climatology.
        seed: The seed of the members' keys.

    Raises:
        InputError: If an ensemble is requested for a deterministic model, or the forecast length
            is incompatible with the snapshot interval or the test period.
    """

    def __init__(
        self, model: Atmosphere, weather: AbstractWeather, settings: WeatherEvalSettings, seed: int
    ) -> None:
        check_ensemble_size(model, settings)
        self.model, self.weather, self.settings, self.seed = model, weather, settings, seed
        self.leads = weather.count_leads(settings.hours, "WeatherEvalSettings.hours")
        self.hours = weather.every_hours * np.arange(self.leads + 1.0)
        self.times = weather.select_starts(
            "test", self.leads, settings.starts, settings.start_hours
        )
        self.scorer = Scorer(model, settings.list_regions(), settings.levels)
        self.start_times = files.encode_times(self.times)
        self.start_attributes = files.TIME_ATTRIBUTES
        self.reference_names = ("persistence", "reconstruction", "truth")
        self.climatology = None
        if settings.climatology:
            self.climatology = Climatology(settings.climatology, model, weather.every_hours)
            self.reference_names = ("climatology", *self.reference_names)
        self._writers: list[files.Writer] = []

    def count_score_bytes(self, model_count: int) -> int:
        """Return the size of the scores of `model_count` models and of the references."""
        values_per_level = 5 * len(self.scorer.regions) + self.scorer.sphere.grid.total_wavenumbers
        level_count = sum(map(len, self.scorer.select_fields({}).values()))
        forecast_count = (model_count + len(self.reference_names)) * len(self.times)
        return 4 * values_per_level * level_count * len(self.hours) * forecast_count

    def iterate_forecasts(self, name: str, model: Atmosphere | None) -> Iterator[Forecast]:
        for index in range(len(self.times)):
            yield (
                self.iterate_reference(name, index)
                if model is None
                else self.iterate_model(name, model, index)
            )

    def iterate_model(self, name: str, model: Atmosphere, start_index: int) -> Forecast:
        """Yield each lead of `model`'s forecast. Raise `BlowUpError` if one is not finite."""
        time = self.times[start_index]
        steps = model.count_steps(self.weather.every_hours, "WeatherSettings.every_hours")
        keys = make_member_keys(self.settings.members, self.seed, start_index)
        frames = self.weather.iterate_frames(time, self.leads)
        leads = iterate_forecast(
            model, self.weather.get_initial_condition(time), frames, steps, keys
        )
        for hour, (members, frame) in zip(self.hours, leads, strict=True):
            if not all(np.isfinite(values).all() for values in members.values()):
                raise BlowUpError(f"{name} blew up by hour {hour:g} of the forecast from {time}")
            yield members, frame

    def iterate_reference(self, name: str, start_index: int) -> Forecast:
        """Yield each lead of one of `reference_names`.

        Raises:
            BlowUpError: If the reconstruction of a snapshot is not finite.
        """
        time, fields = self.times[start_index], {}
        for lead, frame in enumerate(self.weather.iterate_frames(time, self.leads)):
            if name == "climatology":
                fields = self._get_climate_mean(start_index, lead)
            elif name == "reconstruction":
                fields = (
                    self._reconstruct_snapshot(frame) if self.model.variables[0] in frame else {}
                )
            elif name == "truth" or lead == 0:
                fields = frame
            yield {key: fields[key][None] for key in self.scorer.outputs if key in fields}, frame

    def _reconstruct_snapshot(self, frame: Snapshot) -> Snapshot:
        members, _ = next(iterate_forecast(self.model, frame, [frame], 0, make_member_keys(1)))
        outputs = self.scorer.outputs
        fields = {name: x[0] for name, x in members.items() if not outputs[name].is_accumulated}
        if not all(np.isfinite(values).all() for values in fields.values()):
            raise BlowUpError(
                "reconstruction is not scored: encoding and decoding the truth gave NaN. The "
                "encoder needs a geopotential that increases with height near the surface"
            )
        return fields

    def _get_climate_mean(self, start_index: int, lead: int) -> Snapshot:
        time = self.times[start_index] + lead * self.weather.every_hours * HOUR
        return self.climatology.get_mean(time) if self.climatology else {}

    def run_and_score(
        self, name: str, model: Atmosphere | None, path: Path | None = None
    ) -> ScoredForecast:
        """Run and score every forecast, and stream them to `path` and to its `.zarr` sibling."""
        scorer, title = self.scorer, f"Forecasts by {name}"
        layout = files.ForecastLayout(
            scorer.outputs, scorer.coords, self.times, self.hours, self.settings.members
        )
        with ExitStack() as stack:
            stack.callback(self._writers.clear)
            if path is not None and "cf" in self.settings.layouts:
                self._writers.append(stack.enter_context(files.open_cf_writer(path, layout, title)))
            if path is not None and "weatherbench2" in self.settings.layouts:
                store = path.with_suffix(".zarr")
                self._writers.append(files.create_weatherbench_writer(store, layout, title))
            return super().run_and_score(name, model)

    def score_forecast(
        self, model: Atmosphere | None, start_index: int, forecast: Forecast, with_record: bool
    ) -> ScoredForecast:
        rows, members, select = [], {}, self.scorer.select_fields
        for lead, (fields, frame) in enumerate(forecast):
            members = clip_water(select(fields), self.settings)
            members = {name: x.reshape(-1, *x.shape[-3:]) for name, x in members.items()}
            for write_lead in self._writers:
                write_lead(start_index, lead, members)
            truth = clip_water(select(frame), self.settings)
            rows.append(
                self.scorer(members, truth, select(self._get_climate_mean(start_index, lead)))
            )
        example = None
        if start_index == 0 and np.isfinite(members["temperature"]).all():
            first_member = {name: x[:1] for name, x in members.items()}
            example = files.label_fields(first_member, self.scorer.outputs, self.scorer.coords)
        return ScoredForecast(xr.concat(rows, "lead").assign_coords(lead=self.hours), example)


def evaluate_weather(
    models: dict[str, Atmosphere], forecasts: WeatherForecasts, out: Path
) -> dict[str, Any]:
    """Score several models, and write the forecasts, scores.nc, metrics.json and figures.

    Args:
        models: The models by name. Only the forecasts of the first are written. The scorecard
            compares it with the last.
        forecasts: The starts, leads and members.
        out: The output directory.

    Returns:
        The contents of metrics.json. Its `failures` lists the other models that diverged.

    Raises:
        BlowUpError: If the first model diverges.
    """
    main_name, *other_names = models
    results, failures = forecasts.score_models(models, out / "forecast.nc")
    maps = {
        name: result.example
        for name, result in results.items()
        if name in (*models, "truth") and result.example is not None
    }
    combined = xr.concat([result.scores for result in results.values()], "run").assign_coords(
        run=list(results),
        start=("start", forecasts.start_times, forecasts.start_attributes),
        lead=("lead", forecasts.hours, {"units": "hours"}),
    )
    combined = combined.transpose(..., "start", "level")
    netcdf.write_dataset(combined, out / "scores.nc", "Area-weighted scores of each forecast")
    means, member_count = average_over_starts(combined), forecasts.settings.members
    metrics = {"model": main_name, "starts": len(forecasts.times), "members": member_count}
    metrics |= report.compute_weather_metrics(means, main_name, member_count > 1)
    metrics |= {"failures": failures, "note": report.RECONSTRUCTION_NOTE}
    write_json(out / METRICS, metrics)
    regions = report.split_by_region(means)
    figures, is_ensemble = out / "figures", member_count > 1
    write_figures(figures, "weather", means=regions["global"], maps=maps, is_ensemble=is_ensemble)
    if other_names and other_names[-1] in results:
        key = "crps" if is_ensemble else "rmse"
        scores = {
            x: report.split_by_variable(regions[x], key) for x in SCORECARD_REGIONS if x in regions
        }
        names = {"name": main_name, "reference_name": other_names[-1], "score_name": key.upper()}
        write_figures(figures, "scorecard", scores=scores, **names)
    return metrics
