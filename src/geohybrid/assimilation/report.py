"""Run an ocean assimilation, and write its results after each window."""

import logging
from math import ceil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from geohybrid.assimilation.cost import compute_adjoint_error
from geohybrid.assimilation.cycling import Cycle, assimilate, make_first_problem
from geohybrid.assimilation.sampler import select_window
from geohybrid.assimilation.settings import AssimilationSettings
from geohybrid.assimilation.twin import Twin
from geohybrid.evaluation.summary import format_text_table
from geohybrid.files import METRICS, OBSERVATIONS, write_atomically, write_json
from geohybrid.io import netcdf
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.domain import get_domain
from geohybrid.ocean.labels import to_dataset
from geohybrid.plots.figures import write_figures

logger = logging.getLogger(__name__)


def run_and_write(
    model: AbstractOceanModel,
    twin: Twin,
    settings: AssimilationSettings,
    metadata: dict[str, Any],
    out: Path,
) -> dict[str, Any]:
    """Run `assimilate`, and write the analyses, observations, metrics and figures.

    Args:
        model: The forecast model.
        twin: The first background, the observations, and the truth if it is known.
        settings: The windows, the error statistics and the iteration count.
        metadata: Further entries for metrics.json.
        out: The output directory.

    Returns:
        The contents of metrics.json. Its errors are in metres of height.

    Raises:
        InputError: If `model` does not support `settings`, or the observations' units are wrong.
        BlowUpError: If the model diverges.
    """
    twin = twin._replace(observations=twin.observations.reset_index(drop=True))
    accepted = twin.observations
    _write_observations(accepted, out)
    file, cycles, metrics = netcdf.Appender(out / "analysis.nc", "time", "4D-Var analyses"), [], {}
    for cycle in assimilate(model, twin, settings):
        cycles.append(cycle)
        fields = model.domain.to_fields(cycle.analysis.state) | {"ssh": cycle.analysis.field}
        fields |= {} if cycle.kappa_scale is None else {"kappa_scale": cycle.kappa_scale}
        file.append(cycle.end, to_dataset(model.domain, (), **fields))
        if len(cycle.outliers):
            accepted = accepted.drop(index=cycle.outliers.tolist())
            _write_observations(accepted, out)
        metrics = metadata | _compute_metrics(cycles)
        if "observations" in metadata:
            counts = {"used": len(accepted), "outliers": len(twin.observations) - len(accepted)}
            metrics["observations"] = metadata["observations"] | counts
        write_json(out / METRICS, metrics)
    _draw_figures(model, twin._replace(observations=accepted), cycles, out / "figures")
    if settings.check_adjoint:
        logger.info("Checking the adjoint in float64")
        error = check_adjoint(model, twin, settings)
        metrics["adjoint_error"] = error if np.isfinite(error) else None
        write_json(out / METRICS, metrics)
    return metrics


def check_adjoint(model: AbstractOceanModel, twin: Twin, settings: AssimilationSettings) -> float:
    """Return `compute_adjoint_error` in float64, for the first window with observations."""
    times, days = twin.observations["time"].to_numpy(), settings.window_days
    skipped = max(0, ceil(times.min() / days) - 1) * days
    twin = twin._replace(observations=twin.observations.assign(time=times - skipped))
    with jax.enable_x64():
        return compute_adjoint_error(
            *make_first_problem(model.with_grid(model.grid, "float64"), twin, settings)
        )


def _write_observations(table: pd.DataFrame, output_directory: Path) -> None:
    with write_atomically(output_directory / OBSERVATIONS) as temporary:
        table.to_csv(temporary, index=False)


def _compute_metrics(cycles: list[Cycle]) -> dict[str, Any]:
    rows = [
        {"start": cycle.start, "end": cycle.end, "observations": cycle.observations}
        | {"outliers": len(cycle.outliers), "offset": cycle.offset}
        | cycle.scores()
        | {"cost": cycle.costs}
        for cycle in cycles
    ]
    last = {key: rows[-1][key] for key in ("analysis_rmse", "forecast_rmse")}
    return {
        "background_rmse": rows[0]["background_rmse"],
        **last,
        "adjoint_error": None,
        "cycles": rows,
    }


def _draw_figures(
    model: AbstractOceanModel, twin: Twin, cycles: list[Cycle], directory: Path
) -> None:
    first, last = cycles[0], cycles[-1]
    maps = {
        f"background, day {first.end}": (first.end, first.background.field),
        f"analysis, day {first.end}": (first.end, first.analysis.field),
        f"analysis, day {last.end}": (last.end, last.analysis.field),
    }
    panels, domain = {}, model.domain
    for title, (day, height) in maps.items():
        if twin.truth:
            domain = get_domain(model.physics, twin.truth[day].shape)
            title = f"{title}, minus the truth"
            height = domain.average_field(height) - twin.truth[day]
        panels[title] = to_dataset(domain, ssh=height)["ssh"]
    windows = [
        {
            "background": list(cycle.background.errors.items()),
            "analysis and forecast": list(cycle.analysis.errors.items()),
        }
        for cycle in cycles
    ]
    write_figures(directory, "errors", maps=panels, windows=windows if twin.truth else [])
    write_figures(directory, "cost", windows=[cycle.costs for cycle in cycles])
    table = select_window(twin.observations, 0, first.end)[["time", "x", "y", "value"]]
    table = table.assign(value=table["value"] - first.offset).reset_index(drop=True)
    height = to_dataset(model.domain, ssh=first.analysis.field)["ssh"]
    write_figures(directory, "tracks", table=table.to_xarray(), height=height)


def format_summary(metrics: dict[str, Any]) -> str:
    """Return a text table of each window's errors, from the result of `run_and_write`."""
    keys = [key for key, x in metrics["cycles"][0].items() if isinstance(x, float)]
    rows = [["Days", "observations", "outliers", *(f"{key.replace('_', ' ')}, mm" for key in keys)]]
    for row in metrics["cycles"]:
        days = f"{row['start']} to {row['end']}"
        counts = str(row["observations"]), str(row["outliers"])
        rows.append([days, *counts, *(f"{1e3 * row[key]:.2f}" for key in keys)])
    error = metrics["adjoint_error"]
    return format_text_table(rows) + (
        "" if error is None else f"\n\nThe adjoint's error is {error:.1e}"
    )
