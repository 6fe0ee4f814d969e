"""Train learned WENO in one setting, and test it in the others."""

from functools import cache, partial
from pathlib import Path
from textwrap import fill
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import study
from geohybrid import load_scheme
from geohybrid.evaluation.rungs import advect_square_wave
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.plots.style import create_figure

HERE = Path(__file__).parent
GRIDS = {"16 km": study.COARSE, "8 km": Grid(), "4 km": study.FINE}
TRACERS = {"square wave": "square_l1", "slotted disc": "disc_l1"}
TRACERS["stretched bell"] = "deformation_c1_error"
UNLIMITED = "square wave without the limiter"
TRAININGS = {
    "16km": ("16 km and tracers", "grid=16km"),
    "default": ("8 km and tracers", ""),
    "4km": ("4 km and tracers", "grid=4km train.steps=100 train.validate_every=50"),
    "no_tracers": ("8 km alone", "train.tracer_weight=0"),
    "tracers": ("tracers alone", "loss=tracers train.keep=last"),
}


@cache
def compute_unlimited_error(name_or_run: str | Path) -> float:
    """Return the L1 error of the ladder's square wave, with the range limiter off."""
    scheme = load_scheme(name_or_run)
    assert isinstance(scheme, AbstractFluxScheme)
    with jax.enable_x64():
        return float(advect_square_wave(scheme, positive=False, limited=False)["square_l1"])


def measure_scheme(name: str) -> dict[str, Any]:
    run = study.train_runs(name, TRAININGS[name][1])[0]
    models = {key: QGModel(load_scheme(run), grid=grid) for key, grid in GRIDS.items()}
    ratios = {
        key: study.get_error_ratio(study.compute_forecast_scores(model))
        for key, model in models.items()
    }
    ladder = study.compute_ladder_scores(run)
    ratios |= {title: ladder["ours"][key] / ladder["weno5"][key] for title, key in TRACERS.items()}
    ratios[UNLIMITED] = compute_unlimited_error(run) / compute_unlimited_error("weno5")
    return {"ratios": ratios, "failed": ladder["failed"]}


def draw_figure(rows: list[list[str]], matrix: np.ndarray) -> Figure:
    figure = create_figure(9, 3.8)
    axes = figure.subplots()
    image = axes.imshow(np.nan_to_num(matrix, nan=2), "RdBu_r", vmin=0, vmax=2, aspect="auto")
    for j, i in np.ndindex(matrix.shape):
        axes.text(i, j, rows[j + 1][i + 1], ha="center", va="center", backgroundcolor="white")
    axes.set_xticks(range(matrix.shape[1]), [fill(title, 10) for title in rows[0][1:-1]])
    axes.set_yticks(range(len(matrix)), [row[0] for row in rows[1:]])
    axes.set(xlabel="tested on", ylabel="trained on")
    figure.colorbar(image, label="error / WENO5's", extend="max")
    return figure


def main() -> None:
    results = study.collect_results(
        HERE, {name: partial(measure_scheme, name) for name in TRAININGS}
    )
    matrix = np.array([list(result["ratios"].values()) for result in results.values()])
    rows = [["Trained on", *GRIDS, *TRACERS, UNLIMITED, "rungs failed"]]
    for (name, result), ratios in zip(results.items(), matrix, strict=True):
        cells = [study.format_mean([ratio if ratio < 100 else np.inf], 2) for ratio in ratios]
        rows.append([TRAININGS[name][0], *cells, ", ".join(result["failed"]) or "none"])
    study.write_results(HERE, {"Error over WENO5's": rows}, draw_figure(rows, matrix))


if __name__ == "__main__":
    main()
