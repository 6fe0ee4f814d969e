"""Evaluate an ocean model's forecasts and free run beside its baselines, into a directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

from geohybrid.errors import BlowUpError
from geohybrid.evaluation.forecast import Forecasts
from geohybrid.evaluation.free_run import free_run
from geohybrid.evaluation.heights import HeightForecasts
from geohybrid.evaluation.inspection import write_inspection
from geohybrid.evaluation.metrics import (
    compute_climate_metrics,
    compute_error_ratio,
    compute_rmse,
    select_coastal_errors,
)
from geohybrid.files import METRICS, write_json
from geohybrid.io import netcdf
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.settings import EvalSettings
from geohybrid.ocean.source import AbstractSource
from geohybrid.plots.figures import write_figures
lazy from geohybrid.evaluation.tracers import TracerRelease

BASELINE = "weno5"


def evaluate_gyre(
    name: str,
    model: AbstractOceanModel,
    source: AbstractSource,
    forecasts: Forecasts,
    settings: EvalSettings,
    out: Path,
    release: TracerRelease | None = None,
) -> dict[str, Any]:
    """Write metrics.json, the NetCDF files and the figures, and return the metrics.

    The forecasts are written first, so they are kept if the free run diverges.

    Args:
        name: The model's name. A baseline of that name is the model itself, and is run once.
        model: The model to evaluate.
        source: The truth, which gives the reference climate.
        forecasts: The starts and leads.
        settings: The length of the free run, and whether to inspect the scheme.
        out: The output directory.
        release: The passive tracers to carry through the first forecast, if any.

    Raises:
        BlowUpError: If the model or WENO5 diverges. Another baseline that does is omitted, and
            is listed under `failures` in the metrics.
    """
    baseline_models, failures, rmse_key = model.get_baselines(), [], forecasts.variable.key
    baselines = {key: other for key, other in baseline_models.items() if key != name}

    def run_baselines(
        run: Callable[[str, AbstractOceanModel], xr.Dataset],
    ) -> dict[str, xr.Dataset]:
        results = {}
        for key, other in baselines.items():
            try:
                results[key] = run(key, other)
            except BlowUpError as error:
                if key == BASELINE:
                    raise
                failures.append(str(error))
        return results

    scores = {name: forecasts.score(name, model, out / "forecast.nc")}
    scores |= run_baselines(forecasts.score)
    baseline_scores = {key: scores[key] for key in baseline_models if key in scores}
    persistence = forecasts.score("persistence", None)
    metrics: dict[str, Any] = {
        "scheme": name,
        "starts": len(forecasts.starts),
        rmse_key: compute_rmse(scores[name]),
        "baselines": {
            key: {rmse_key: compute_rmse(score)}
            for key, score in (baseline_scores | {"persistence": persistence}).items()
        },
        **{
            f"ratio_to_{key}": compute_error_ratio(scores[name], score)
            for key, score in baseline_scores.items()
        },
        "failures": failures,
    }
    if "coastal_square_error" in persistence:
        coastal = [select_coastal_errors(scores[key]) for key in (name, BASELINE)]
        metrics["near_coast"] = {
            rmse_key: compute_rmse(coastal[0]),
            "ratio_to_weno5": compute_error_ratio(*coastal),
        }
    write_json(out / METRICS, metrics)
    figures = out / "figures"
    if isinstance(forecasts, HeightForecasts):
        forecasts.add_metrics(metrics, scores | {"persistence": persistence})
        write_json(out / METRICS, metrics)
        forecasts.save_figures(scores | {"persistence": persistence}, figures)
    sequences = {"truth": forecasts.get_example_truth()} if metrics[rmse_key] else {}
    sequences |= {key: score["example"] for key, score in scores.items()}
    last_lead = next(iter(sequences.values()))["lead"][-1:]
    snapshots = {key: sequence.sel(lead=last_lead) for key, sequence in sequences.items()}
    write_figures(figures, "pv_snapshots", trajectories=snapshots)
    if metrics[rmse_key]:
        variable = forecasts.variable
        write_figures(
            figures,
            "error_growth",
            square_errors={
                key: score["square_error"]
                for key, score in (scores | {"persistence": persistence}).items()
            },
            label=f"RMSE of {variable.name} ({f'{variable.length_units} s⁻¹'.strip()})",
        )
    if release is not None:
        start, first_day = forecasts.truth[0].values, float(forecasts.start_times[0])
        metrics["tracers"] = release.run_tracers(start, forecasts.leads, out, first_day)
        write_json(out / METRICS, metrics)
    if settings.inspect:
        write_inspection({name: model} | baselines, forecasts.truth, settings.wavenumber, out)
    if settings.climate_years == 0:
        return metrics

    start, reference = forecasts.truth[0], source.compute_climate()
    climates: dict[str, xr.Dataset] = {} if reference is None else {"truth": reference}
    run = start.values, float(start["time"]), settings.climate_years, settings.climate_every_days
    climates[name] = free_run(model, *run, name, out / "free_run.nc")
    netcdf.write_dataset(
        climates[name].transpose("band", ...), out / "climate.nc", f"The climate of {name}"
    )
    climates |= run_baselines(lambda key, other: free_run(other, *run, key))
    metrics["climate"] = {
        key: compute_climate_metrics(climate) for key, climate in climates.items()
    }
    write_json(out / METRICS, metrics)
    is_periodic = bool(model.domain.periodic)
    write_figures(
        figures, "climate", climates=climates, is_periodic=is_periodic, with_details=False
    )
    return metrics
