"""Shared experiment code: training runs, scores and result caching."""

import json
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from geohybrid import load_scheme
from geohybrid.assimilation.settings import AssimilationSettings
from geohybrid.assimilation.twin import Twin, make_twin
from geohybrid.cli.ranking import rank_trials
from geohybrid.errors import BlowUpError
from geohybrid.evaluation import ladder, summary
from geohybrid.evaluation.forecast import Forecasts
from geohybrid.evaluation.free_run import free_run
from geohybrid.evaluation.metrics import compute_climate_metrics, compute_error_ratio, compute_rmse
from geohybrid.evaluation.result_cache import load_or_compute
from geohybrid.files import CACHE, METRICS, ROOT, write_atomically
from geohybrid.intervals import compute_margin, format_with_margin
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Physics
from geohybrid.ocean.settings import DataSettings, EvalSettings
from geohybrid.ocean.source import TruthSource
from geohybrid.plots.style import save_figure
from geohybrid.workers import configure_cpu_devices, run_jobs
from geohybrid.xla import enable_wide_vectors

# Every experiment imports this module before JAX first computes.
enable_wide_vectors()

OUTPUTS = ROOT / "outputs"
DEFAULT, LIVELY = Physics(), Physics(tau0=0.01, drag=3e-8)
CLIMATE_YEARS = 56
"""The length of a free run. Its statistics omit the first tenth, which leaves 50 years."""
COARSE, FINE = Grid(16e3, 28_800.0), Grid(4e3, 7_200.0)


def load_or_run_job(stem: Path, job: Callable[[], Any]) -> Any:
    """Return the result cached in `stem`.json, and run `job` first if that file is missing."""
    path = stem.with_name(f"{stem.name}.json")
    if not path.exists():
        text = json.dumps(job())
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary:
            temporary.write_text(text)
    return json.loads(path.read_text())


def collect_results(
    experiment_directory: Path, jobs: Mapping[str, Callable[[], Any]]
) -> dict[str, Any]:
    """Run `jobs` in parallel and return their results. A regex in `sys.argv` filters them."""
    configure_cpu_devices(CACHE)
    selected_jobs = {
        name: job for name, job in jobs.items() if re.search("".join(sys.argv[1:]), name)
    }
    cached_jobs = {
        key: partial(load_or_run_job, OUTPUTS / experiment_directory.name / key, job)
        for key, job in selected_jobs.items()
    }
    results = run_jobs(experiment_directory.name, cached_jobs)
    if len(results) < len(jobs):
        sys.exit(0)
    return results


def write_results(
    experiment_directory: Path,
    tables: Mapping[str, summary.Rows],
    figure: Figure | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Rewrite an experiment's results.md and its figure."""
    sections = [
        f"## {title}\n\n{summary.format_markdown_table(rows)}" for title, rows in tables.items()
    ]
    header = "# Results\n\n`run.py` writes this page. [The method](README.md) explains each table."
    header += "\nEach ± and each range in brackets is a 95% interval."
    page = "\n\n".join([header, *sections, *notes])
    (experiment_directory / "results.md").write_text(page + "\n")
    if figure is not None:
        save_figure(figure, experiment_directory / "figure.png")
    print(page)


def train_runs(name: str, overrides: str = "", seeds: int = 1) -> list[Path]:
    """Return the run directory of each seed, and run train.py for those that are unfinished."""
    out = OUTPUTS / "trainings" / name
    if sum(trial.status == "finished" for trial in rank_trials(out).values()) < seeds:
        sweep = ["-m", f"seed=range({seeds})", *overrides.split(), f"out={out}", "resume=true"]
        subprocess.run([sys.executable, ROOT / "train.py", *sweep], check=True)
    return [out / str(seed) for seed in range(seeds)]


def run_evaluation(out: Path, *overrides: str) -> dict[str, Any]:
    """Return the metrics of a call to evaluate.py."""
    if not (out / METRICS).exists():
        subprocess.run([sys.executable, ROOT / "evaluate.py", *overrides, f"out={out}"], check=True)
    return json.loads((out / METRICS).read_text())


def make_truth_source(physics: Physics = DEFAULT, cells: int = 128) -> TruthSource:
    """Return the truth on `cells` cells. For `LIVELY`, the first year is the test period."""
    settings = DataSettings()
    if physics == LIVELY:
        years = {"test_years": [0, 1], "validation_years": [1, 2], "train_years": [2, 3]}
        settings = DataSettings(coarse_spinup_years=4.6, spinup_years=0.4, **years)
    return TruthSource(settings, physics, cells, CACHE)


def load_test_snapshots(physics: Physics = DEFAULT, cells: int = 128) -> xr.DataArray:
    """Return the snapshots of the test years."""
    return make_truth_source(physics, cells).period("test")


@cache
def make_twin_experiment(first_day: int, days: int) -> Twin:
    """Return synthetic observations of the default truth for `days` days from `first_day`."""
    settings = AssimilationSettings(window_days=days, cycles=1)
    return make_twin(make_truth_source(), settings, seed=first_day, first_day=first_day)


def compute_forecast_scores(
    model: QGModel, days: float = 10, period: str = "test"
) -> dict[str, Any]:
    """Return the `rmse` and its `ratio` to WENO5's every ten days, or empty ones on divergence.

    `ratio_range` has the least and the greatest ratio of a single start, at the last lead.
    """
    truth = make_truth_source(model.physics, model.cells).period(period)
    forecasts = Forecasts(truth, EvalSettings(days=days, every_days=10))
    baseline = forecasts.score("weno5", model.with_scheme(load_scheme("weno5")))
    try:
        scores = forecasts.score("it", model)
    except BlowUpError:
        return {"rmse": {}, "ratio": {}}
    by_start = np.sqrt(scores["square_error"][:, -1] / baseline["square_error"][:, -1])
    return {
        "rmse": compute_rmse(scores),
        "ratio": compute_error_ratio(scores, baseline),
        "ratio_range": [float(by_start.min()), float(by_start.max())],
    }


def get_error_ratio(scores: dict[str, Any], day: str = "10") -> float:
    """Return the RMSE ratio to WENO5 at lead `day`, or infinity if the forecast diverged."""
    return scores["ratio"][day]["value"] if scores["ratio"] else np.inf


def run_free_simulation(
    model: QGModel, start: np.ndarray, origin: float, years: float
) -> xr.Dataset | None:
    """Return the climate of a free run, or None if it diverges."""
    try:
        return load_or_compute(CACHE, free_run, model, start, origin, years, 10.0)
    except BlowUpError:
        return None


def compute_climate_scores(model: QGModel, years: float) -> dict[str, Any] | None:
    """Return a free run's statistics from the first test snapshot, or None if it diverges."""
    first = load_test_snapshots()[0]
    climate = run_free_simulation(model, first.values, float(first["time"]), years)
    return None if climate is None else compute_climate_metrics(climate)


def compute_ladder_scores(run: Path) -> dict[str, Any]:
    """Return a trained scheme's scores on the ladder, WENO5's, and the rungs that it fails."""

    def compute_scores(scheme: str | Path) -> dict[str, float]:
        return ladder.extract_scores(ladder.run_benchmarks(load_scheme(scheme)))

    scores = load_or_run_job(run / "ladder", partial(compute_scores, run))
    weno5 = load_or_run_job(
        OUTPUTS / "trainings" / "weno5_ladder", partial(compute_scores, "weno5")
    )
    failed = [rung for rung, passed in ladder.check_thresholds(scores, weno5).items() if not passed]
    return {"ours": scores, "weno5": weno5, "failed": failed}


def format_mean(values: Sequence[float], digits: int = 3, independent: bool = True) -> str:
    """Format the mean of `values` ± its 95% margin. Pass `independent=False` for a time series."""
    if not np.isfinite(values).all():
        return "blew up"
    margin = compute_margin(np.asarray(values, float), independent)
    return format_with_margin(float(np.mean(values)), float(margin), digits)
