"""The metrics, the figures and the page of a comparison of ocean schemes."""

from pathlib import Path
from typing import Any

import xarray as xr

from geohybrid.evaluation import summary
from geohybrid.evaluation.comparison import Comparison
from geohybrid.evaluation.page import write_page
from geohybrid.files import METRICS, write_json
from geohybrid.ocean.climate import compute_block_days
from geohybrid.ocean.physics import DAYS_PER_YEAR, Physics
from geohybrid.plots.figures import ANIMATION, write_figures


def _draw_figures(
    result: Comparison,
    metrics: dict[str, Any],
    truth: xr.DataArray,
    physics: Physics,
    directory: Path,
) -> None:
    if result.scores:
        write_figures(directory, "error_by_lead", forecasts=metrics["forecasts"])
        trajectories = {name: scores["example"] for name, scores in result.scores.items()}
        write_figures(directory, ANIMATION, trajectories={"truth": truth} | trajectories)
    if result.costs:
        write_figures(directory, "error_against_cost", costs=result.costs)
    if climates := result.climates:
        is_periodic = bool(physics.basin.periodic)
        write_figures(
            directory, "climate", climates=climates, is_periodic=is_periodic, with_details=True
        )
    if result.maps:
        weights = {name: maps[["q", "omega", "kappa"]] for name, maps in result.maps.items()}
        write_figures(directory, "omega_and_kappa", anatomies=weights)


def write_comparison(
    result: Comparison,
    truth: xr.DataArray,
    physics: Physics,
    origins: dict[str, str],
    setting: str,
    out: Path,
) -> dict[str, Any]:
    """Write metrics.json, the figures and the page, and return the metrics.

    Args:
        result: The comparison.
        truth: The top layer's q(lead, y, x) in 1/s that verifies the first forecast.
        physics: The ocean, whose topology selects the figures and their captions.
        origins: The source of each scheme's weights.
        setting: A sentence that describes the grid and the truth.
        out: The output directory.
    """
    metrics = result.compute_metrics()
    write_json(out / METRICS, metrics)
    _draw_figures(result, metrics, truth, physics, out / "figures")
    write_page(
        out,
        "ocean.html",
        title="Advection schemes compared",
        setting=setting,
        origins=origins,
        failures=result.failures,
        tables=summary.make_comparison_tables(metrics),
        periodic=physics.basin.periodic,
        block_years=compute_block_days(physics) / DAYS_PER_YEAR,
    )
    return metrics
