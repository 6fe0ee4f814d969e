"""Measure the shipped weights, and rewrite results.md and the figures here.

Finished parts are kept in outputs/headline and in the cache, so the script can be stopped and run
again. A regex selects the parts to run, and the page lists every finished part. Delete that
directory after changing the scheme or its weights.
"""

import re
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array

from geohybrid import load_scheme
from geohybrid.evaluation import summary
from geohybrid.evaluation.metrics import compute_climate_metrics
from geohybrid.files import CACHE
from geohybrid.numerics.flow import AbstractScheme
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import DAYS_PER_YEAR, Basin, Physics
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.truth import SEGMENT_DAYS, Truth
from geohybrid.ocean.wall_closure import WallClosure
from geohybrid.plots.jet import plot_jet_separation
from geohybrid.plots.style import save_figure
from geohybrid.workers import configure_cpu_devices, run_jobs
from study import (
    CLIMATE_YEARS,
    COARSE,
    DEFAULT,
    FINE,
    LIVELY,
    OUTPUTS,
    compute_forecast_scores,
    compute_ladder_scores,
    load_or_run_job,
    load_test_snapshots,
    make_truth_source,
    run_evaluation,
    run_free_simulation,
    train_runs,
    write_results,
)

HERE = Path(__file__).parent
OUTPUT_DIRECTORY = OUTPUTS / HERE.name
LEARNED_SCHEME = "learned_weno"
SCHEMES = ["weno5", "weno_z", "upwind9", "arakawa", LEARNED_SCHEME]
RATIO_HEADER = ["day-10 error / WENO5's", "from single starts"]
NOISE_LEVELS, NOISE_SEEDS = (1, 3, 10), range(5)


def compute_gyre_climate(scheme: AbstractScheme) -> xr.Dataset | None:
    first = load_test_snapshots()[0]
    return run_free_simulation(QGModel(scheme), first.values, float(first["time"]), CLIMATE_YEARS)


def make_climate_table(schemes: dict[str, AbstractScheme], figure: str | None) -> summary.Rows:
    climates = run_jobs(
        "climates", {k: partial(compute_gyre_climate, v) for k, v in schemes.items()}
    )
    climates = {"truth": make_truth_source().compute_climate()} | climates
    finite = {name: climate for name, climate in climates.items() if climate is not None}
    if figure:
        save_figure(plot_jet_separation(finite), HERE / figure)
    rows = summary.make_climate_table({k: compute_climate_metrics(v) for k, v in finite.items()})
    return rows + [[name, "diverged"] for name in climates.keys() - finite.keys()]


def make_main_climate_table() -> summary.Rows:
    schemes = {name: load_scheme(name) for name in ("weno5", "upwind9", LEARNED_SCHEME)}
    return make_climate_table(schemes, "jet_separation.png")


def make_wall_law_table() -> summary.Rows:
    law = load_scheme(LEARNED_SCHEME).get_wall_law()
    assert law is not None
    closure = WallClosure(*law.coefficients.tolist())
    schemes = {f"{name} + wall law": load_scheme(name) + closure for name in ("weno5", "upwind9")}
    return make_climate_table(schemes, None)


def measure_perturbed_range(basin: str) -> dict[int, list[float]]:
    """Return the greatest |q| in five years over the start's, by noise level and seed."""
    scheme = load_scheme(LEARNED_SCHEME)
    model = QGModel(scheme, Physics(basin=Basin(basin)), COARSE)
    start, wet = model.encode(load_test_snapshots().values[0]), model.domain.wet

    def run_perturbed(level: int, seed: int) -> float:
        generator = np.random.default_rng([seed, level, len(basin)])

        def perturb_array(weights: Array) -> Array:
            noise = generator.standard_normal(weights.shape, np.float32)
            return weights + level * (weights.std() or 1) * noise

        perturbed, q, peaks = model.with_scheme(jax.tree.map(perturb_array, scheme)), start, []
        for _ in range(25):
            q = perturbed.advance(q, DAYS_PER_YEAR / 5)
            peaks.append(abs(np.asarray(q)[wet]).max())
        return float(np.max(peaks) / abs(start[wet]).max())

    return {level: [run_perturbed(level, seed) for seed in NOISE_SEEDS] for level in NOISE_LEVELS}


def make_perturbation_table() -> summary.Rows:
    jobs = {basin: partial(measure_perturbed_range, basin) for basin in ("cape", "archipelago")}
    rows = [["Greatest abs(q) over the start's", *(f"noise of {n} SD" for n in NOISE_LEVELS)]]
    for basin, by_level in run_jobs("perturbed weights", jobs).items():
        rows.append([basin, *(", ".join(f"{x:.2f}" for x in row) for row in by_level.values())])
    return rows


def make_stability_table() -> summary.Rows:
    first = load_test_snapshots(DEFAULT)[0]
    rest = np.tile(DEFAULT.compute_planetary_vorticity(128), 128)
    cases = {
        "4 km": (DEFAULT, FINE, first.values, 5.0),
        "twice the wind": (Physics(tau0=0.04), Grid(dt=10_800.0), first.values, 20.0),
        "livelier": (LIVELY, Grid(), load_test_snapshots(LIVELY).values[0], 20.0),
        "from rest": (DEFAULT, Grid(), rest, 20.0),
        "16 km": (DEFAULT, COARSE, first.values, 20.0),
    }
    jobs = {}
    for name in (LEARNED_SCHEME, "weno_z"):
        for case, (physics, grid, start, years) in cases.items():
            model = QGModel(load_scheme(name), physics, grid)
            q = np.asarray(model.encode(start))  # So that statistics are on the model's own grid.
            jobs[case, name] = partial(run_free_simulation, model, q, float(first["time"]), years)
    runs = run_jobs("long runs", jobs)
    rows = [["Run", "years", "time step, h", "KE / WENO-Z's", "roughness: mean, greatest"]]
    rows[0] += ["WENO-Z's"]
    for case, (_, grid, _, years) in cases.items():
        learned, weno_z = (runs[case, name] for name in (LEARNED_SCHEME, "weno_z"))
        cells = ["diverged"] * 3
        if learned is not None and weno_z is not None:
            cells = [f"{learned['kinetic_energy'].mean() / weno_z['kinetic_energy'].mean():.2f}"]
            for run in (learned, weno_z):
                cells.append(f"{run['roughness'].mean():.3f}, {run['roughness'].max():.3f}")
        rows.append([case, f"{years:g}", f"{grid.dt / 3600:g}", *cells])
    return rows


def format_ratios(model: QGModel) -> list[str]:
    """Return the cells under `RATIO_HEADER`."""
    scores = compute_forecast_scores(model)
    least, greatest = scores["ratio_range"]
    return [summary.format_estimate(scores["ratio"]["10"]), f"{least:.2f} to {greatest:.2f}"]


def make_ratio_table(cases: dict[str, dict[str, Any]]) -> summary.Rows:
    models = {name: QGModel(load_scheme(LEARNED_SCHEME), **case) for name, case in cases.items()}
    for model in models.values():
        load_test_snapshots(model.physics)  # Made once, before the jobs need it.
    results = run_jobs("forecasts", {k: partial(format_ratios, v) for k, v in models.items()})
    return [["Case", *RATIO_HEADER], *([name, *cells] for name, cells in results.items())]


def run_forecast(name: str, grid: Grid, starts: list[np.ndarray], lead_count: int) -> np.ndarray:
    """Return q every ten days at 8 km, with shape (start, lead, y, x)."""
    model = QGModel(load_scheme(name), grid=grid)
    states, forecasts = [model.encode(q) for q in starts], []
    for _ in range(lead_count):
        states = [model.advance(q, 10.0) for q in states]
        forecasts.append(coarsen_field(np.array(states, float), 128))
    return np.stack(forecasts, axis=1)


def make_reference_table() -> summary.Rows:
    truth, (first, last) = Truth(CACHE), DataSettings().test_years
    days = range(int(first * DAYS_PER_YEAR), int(last * DAYS_PER_YEAR), 2 * SEGMENT_DAYS)
    starts = [truth.read_fine_state(day) for day in days]
    truths = {
        "WENO-Z at 1 km": ("weno_z", Grid(1e3, 1_800.0), starts[:2], 3),
        "WENO-Z at 2 km": ("weno_z", truth.grid, starts, 3),
        "upwind 9 at 2 km": ("upwind9", truth.grid, starts, 3),
    }
    cases = truths | {name: (name, Grid(), starts, 3) for name in SCHEMES}
    q = run_jobs("other truths", {key: partial(run_forecast, *case) for key, case in cases.items()})

    def format_errors(name: str, reference: str) -> str:
        square = (q[name][: len(q[reference])] - q[reference]) ** 2
        return ", ".join(f"{1e7 * x:.2f}" for x in np.sqrt(square.mean((0, 2, 3)))[[0, 2]])

    header = [f"{name} ({len(q[name])} starts)" for name in truths]
    return [["RMSE at days 10 and 30, 1e-7/s, against", *header]] + [
        [name, *(format_errors(name, reference) for reference in truths)]
        for name in ("WENO-Z at 2 km", *SCHEMES)
    ]


def run_comparison() -> dict[str, Any]:
    out = OUTPUT_DIRECTORY / "comparison"
    options = "eval.climate_years=0", "eval.inspect=false", "eval.refinements=[1,1.5,2,2.25]"
    metrics = run_evaluation(out, f"compare=[{','.join(SCHEMES)}]", *options)
    shutil.copyfile(out / "figures" / "error_against_cost.png", HERE / "error_against_cost.png")
    return metrics


def make_default_training_table() -> summary.Rows:
    (run,) = train_runs("default")
    scheme, failed = load_scheme(run), compute_ladder_scores(run)["failed"]
    header, _, climate = make_climate_table({"default training": scheme}, None)
    return [
        [*header[:5], *RATIO_HEADER, "failed rungs"],
        [*climate[:5], *format_ratios(QGModel(scheme)), ", ".join(failed) or "none"],
    ]


TRANSFER_CASES = {
    "as trained": {},
    "16 km": {"grid": COARSE},
    "4 km": {"grid": FINE},
    "`model.correct_every=0`": {"correct_every": 0},
}
PARTS: dict[str, Callable[[], summary.Rows]] = {
    "Forecasts": lambda: summary.make_comparison_tables(run_comparison())["forecasts"],
    "Cost": lambda: summary.make_comparison_tables(run_comparison())["cost"],
    "Transfer": partial(make_ratio_table, TRANSFER_CASES),
    "The livelier gyre": partial(make_ratio_table, {"8 km": {"physics": LIVELY}}),
    "Climate": make_main_climate_table,
    "Classical schemes with the wall law": make_wall_law_table,
    "Perturbed weights": make_perturbation_table,
    "Ladder": lambda: summary.make_ladder_table(
        run_evaluation(OUTPUT_DIRECTORY / "ladder", "experiment=ladder")
    ),
    "The default training": make_default_training_table,
    "Stability": make_stability_table,
    "Other truths": make_reference_table,
}


def main() -> None:
    configure_cpu_devices(CACHE)
    tables = {}
    for title, make_table in PARTS.items():
        stem = OUTPUT_DIRECTORY / title.lower().replace(" ", "_")
        if re.search("".join(sys.argv[1:]), title) or stem.with_suffix(".json").exists():
            tables[title] = load_or_run_job(stem, make_table)
    write_results(HERE, tables)


if __name__ == "__main__":
    main()
