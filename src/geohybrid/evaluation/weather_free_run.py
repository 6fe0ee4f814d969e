"""A resumable free run of NeuralGCM, and the drift of its global means."""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import xarray as xr
from dinosaur.typing import ModelState

from geohybrid.atmosphere import ensemble
from geohybrid.atmosphere.model import HOUR, Atmosphere, Snapshot
from geohybrid.atmosphere.settings import WeatherEvalSettings
from geohybrid.atmosphere.variables import DIAGNOSTICS
from geohybrid.atmosphere.weather import AbstractWeather
from geohybrid.errors import BlowUpError, InputError
from geohybrid.evaluation import weather_files as files
from geohybrid.evaluation.weather import check_ensemble_size, clip_water
from geohybrid.evaluation.weather_scores import Scorer
from geohybrid.files import FREE_RUN_STATE, METRICS, write_json
from geohybrid.io import netcdf
from geohybrid.io.weights import load_tree, read_notes, save_tree
from geohybrid.plots.figures import write_figures
from geohybrid.progress import create_progress_bar

MEAN_PREFIX = "global_mean_"


class FreeRun:
    """A run of `settings.days` days from the first start of the test period.

    Args:
        model: The model.
        weather: The source of the initial condition and of the surface forcing.
        settings: The length, record interval, levels and ensemble size.
        seed: The seed of the members' keys.

    Raises:
        InputError: If the data lacks a forcing time, `settings` does not suit `model`, or JAX has
            several processes.
    """

    def __init__(
        self, model: Atmosphere, weather: AbstractWeather, settings: WeatherEvalSettings, seed: int
    ) -> None:
        check_ensemble_size(model, settings)
        if jax.process_count() > 1:
            raise InputError("WeatherEvalSettings.task=free_run needs distributed.processes=1")
        self.model, self.weather, self.settings = jax.device_get(model), weather, settings
        self.steps = model.count_steps(settings.record_hours, "WeatherEvalSettings.record_hours")
        start = weather.select_starts("test", 0, 1, settings.start_hours)[0]
        self.times = start + np.arange(0, 24 * settings.days + 1, settings.record_hours) * HOUR
        self.keys = ensemble.make_member_keys(settings.members, seed)
        self.scorer = Scorer(model, levels=settings.levels)
        weather.iterate_forcing(start, self.times)  # It checks every time before the run begins.

    def run(self, out: Path) -> dict[str, Any]:
        """Run or resume, and write free_run.nc, the last state, metrics.json and the drift figure.

        Args:
            out: The output directory. A state in it is resumed, with the same results bit for bit.

        Returns:
            The contents of metrics.json, whose `drift` has the change of each global mean by level.

        Raises:
            BlowUpError: If the run diverges. The records and the figure up to then are kept.
        """
        attributes = files.TIME_ATTRIBUTES | {"units_metadata": "leap_seconds: none"}
        file = netcdf.Appender(out / "free_run.nc", "time", "A free run", attributes)
        try:
            self._append_records(file, out / FREE_RUN_STATE)
        except BlowUpError:
            if file.count:
                self._report_drift(file, out)
            raise
        return self._report_drift(file, out)

    def _append_records(self, file: netcdf.Appender, state_path: Path) -> None:
        model, positions = self.model, files.encode_times(self.times)
        start = self.weather.get_initial_condition(self.times[0])
        arguments = model, model.select_inputs(start) if isinstance(start, dict) else start
        first = int(read_notes(state_path)["record"]) if state_path.exists() else 0
        if first and len(list(file.recover_records(positions[:first]))) < first:
            raise InputError(f"{file.path} lacks records that precede {state_path}")
        if first:
            template = eqx.filter_eval_shape(ensemble.initialise_members, *arguments, self.keys)
            states = load_tree(state_path, template)
        else:
            states = ensemble.initialise_members(*arguments, self.keys)
        times = self.times[first:]
        frames = map(
            model.set_time, self.weather.iterate_forcing(self.times[0], times), times, strict=True
        )
        trajectory = ensemble.iterate_states(model, states, frames, self.steps)
        with create_progress_bar("free run", len(self.times), "record", first) as bar:
            for index, (states, frame) in enumerate(trajectory, first):
                file.append(positions[index], self._make_record(states, frame, index))
                save_tree(state_path, states, {"record": index})
                bar.update()

    def _make_record(self, states: ModelState, frame: Snapshot, index: int) -> xr.Dataset:
        model, scorer = self.model, self.scorer
        decoded = ensemble.decode_members(model, states, model.select_forcing(frame))
        members = clip_water(scorer.select_fields(jax.device_get(decoded)), self.settings)
        members["surface_pressure"] = np.asarray(model.compute_surface_pressure(states))
        if not all(np.isfinite(values).all() for values in members.values()):
            days = index * self.settings.record_hours / 24
            raise BlowUpError(f"the free run blew up by day {days:g}, at {self.times[index]}")
        outputs = scorer.outputs | {"surface_pressure": DIAGNOSTICS["surface_pressure"]}
        record = files.label_fields(members, outputs, scorer.coords)
        weights = xr.DataArray(scorer.weights[0].astype(float), dims=("longitude", "latitude"))
        for name, field in list(record.items()):
            mean = field.weighted(weights).mean(weights.dims)
            attributes = field.attrs | {"long_name": f"global mean of {field.attrs['long_name']}"}
            record[f"{MEAN_PREFIX}{name}"] = mean.assign_attrs(attributes)
        return record

    def _report_drift(self, file: netcdf.Appender, out: Path) -> dict[str, Any]:
        with netcdf.open_dataset(file.path) as stored:
            names = {x: str(x).removeprefix(MEAN_PREFIX) for x in stored if MEAN_PREFIX in str(x)}
            means = stored[list(names)].isel(time=slice(file.count)).rename(names).load()
        means = means.assign_coords(time=(means["time"].values - means["time"].values[0]) / 24)
        accumulated = [
            name for name, output in self.scorer.outputs.items() if output.is_accumulated
        ]
        means = means.assign({name: means[name].where(means["time"] > 0) for name in accumulated})
        write_figures(out / "figures", "drift", means=means)
        change = means.isel(time=-1) - means.isel(time=0)
        change = change.mean("member") if "member" in change.dims else change
        metrics = {
            "start": str(self.times[0].astype("M8[m]")),
            "days": float(means["time"][-1]),
            "members": self.settings.members,
            "levels": means["level"].values.tolist(),
            "drift": {
                str(name): np.atleast_1d(values).tolist()
                for name, values in change.items()
                if name not in accumulated
            },
        }
        write_json(out / METRICS, metrics)
        return metrics
