"""Run an ocean freely from rest, without a truth, and draw its basin and its final state."""

from pathlib import Path
from typing import Any

import numpy as np

from geohybrid.evaluation.free_run import free_run
from geohybrid.evaluation.metrics import compute_climate_metrics
from geohybrid.files import METRICS, write_json
from geohybrid.io import netcdf
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.domain import Domain
from geohybrid.ocean.labels import to_dataset
from geohybrid.ocean.physics import DAYS_PER_YEAR
from geohybrid.ocean.settings import EvalSettings
from geohybrid.ocean.truth import make_noisy_state
from geohybrid.plots.figures import write_figures


def evaluate_from_rest(
    name: str, model: AbstractOceanModel, settings: EvalSettings, out: Path
) -> dict[str, Any]:
    """Write free_run.nc, climate.nc, metrics.json and the spectra, and return the metrics.

    Args:
        name: The model's name.
        model: The model. Where an axis is periodic, it starts with noise.
        settings: The length of the run, which may be zero, and the interval between its outputs.
        out: The output directory.

    Raises:
        BlowUpError: If the model diverges.
    """
    metrics: dict[str, Any] = {"scheme": name}
    if settings.climate_years:
        domain, span = model.domain, (settings.climate_years, settings.climate_every_days)
        rest = np.broadcast_to(domain.rest, domain.state_shape)
        start = np.asarray(make_noisy_state(model, seed=0)) if domain.periodic else rest
        climate = free_run(model, start, 0.0, *span, name, out / "free_run.nc")
        title = f"The climate of {name}"
        netcdf.write_dataset(climate.transpose("band", ...), out / "climate.nc", title)
        metrics["climate"] = {name: compute_climate_metrics(climate)}
        write_figures(out / "figures", "spectra", climates={name: climate})
    write_json(out / METRICS, metrics)
    return metrics


def save_basin_figure(domain: Domain, out: Path) -> Path:
    """Draw the wet cells of `domain` as the figure `basin`, and return its path."""
    water, (rows, columns) = to_dataset(domain, water=1.0 * domain.wet)["water"], domain.shape
    title = f"{columns} x {rows} cells of {domain.dx / 1e3:g} km; islands: {len(domain.islands)}"
    return write_figures(out / "figures", "basin", water=water, title=title)[0]


def save_surface_figure(name: str, out: Path) -> None:
    """Draw the last record of free_run.nc as the figure `sea_surface`."""
    with netcdf.open_dataset(out / "free_run.nc") as run:
        years = float(np.ptp(run["time"].values)) / DAYS_PER_YEAR
        state = run[["ssh", "u", "v"]].isel(time=-1).load()
    title = f"{name} at year {years:.3g}"
    write_figures(out / "figures", "sea_surface", state=state, title=title)
