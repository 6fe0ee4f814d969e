"""4D-Var with four schemes: long windows, perturbations, a weak constraint, and κ as a control."""

from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import study
from geohybrid import load_scheme
from geohybrid.assimilation.covariance import make_background_sqrt
from geohybrid.assimilation.cycling import assimilate
from geohybrid.assimilation.settings import AssimilationSettings
from geohybrid.assimilation.twin import Twin, sample_observations
from geohybrid.evaluation.anatomy import compute_entropy_deficit
from geohybrid.intervals import compute_margin
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.plots.style import assign_colours, create_figure, label_basin_axes

HERE = Path(__file__).parent
SCHEMES = ("upwind1", "weno5", "weno_z", "learned_weno")
WINDOWS, SPIN_UP_DAYS = (2, 5, 15, 30, 60), 30
TUNING_DAY, TEST_DAYS = 1168, (1460, 1679, 1898)
BASE = AssimilationSettings(
    window_days=15, cycles=1, iterations=30, correlation_length=60e3, inflation=1.0
)
TUNED = "correlation_length", "inflation"
WEAK_WINDOWS = {"weno5": 30, "learned_weno": 15}


def make_twin_after_spin_up(model: QGModel, day: int, days: int) -> Twin:
    """Return the twin after `SPIN_UP_DAYS`, with the analysis of those days as its background."""
    twin = study.make_twin_experiment(day, SPIN_UP_DAYS + days)
    *_, last = assimilate(model, twin, replace(BASE, cycles=SPIN_UP_DAYS // BASE.window_days))
    shifted = twin.observations.assign(time=twin.observations["time"] - SPIN_UP_DAYS)
    truth = {day - SPIN_UP_DAYS: height for day, height in twin.truth.items()}
    return Twin(last.analysis.state, shifted[shifted["time"] > 0], truth)


def compute_errors(model: QGModel, twin: Twin, settings: AssimilationSettings) -> list[float]:
    """Return the RMSE in mm of the analysis at the window's end, and of the forecast from it."""
    cycle = next(assimilate(model, twin, settings))
    return [1e3 * cycle.analysis.errors[cycle.end], 1e3 * cycle.scores()["forecast_rmse"]]


def tune_settings(model: QGModel) -> dict[str, float]:
    """Halve or double each setting in turn, while the forecast improves in the validation year."""
    twin, best = make_twin_after_spin_up(model, TUNING_DAY, BASE.window_days), BASE
    score = cache(lambda settings: compute_errors(model, twin, settings)[1])
    for key, factor in product(TUNED, (0.5, 2.0)):
        while True:
            trial = replace(best, **{key: factor * getattr(best, key)})
            if not score(trial) < 0.99 * score(best):
                break
            best = trial
    return {key: getattr(best, key) for key in TUNED}


def compute_one_day_errors(model: QGModel, period: str) -> tuple[np.ndarray, np.ndarray]:
    """Return states of the truth, and the square error of q in a one-day forecast from each."""
    truth = study.make_truth_source().period(period).values
    starts = truth[:-1:30]
    return starts, (np.array([model.advance(q, 1.0) for q in starts], float) - truth[1::30]) ** 2


def assimilate_windows(name: str, day: int) -> dict[str, Any]:
    model = QGModel(load_scheme(name))
    tuned = study.load_or_run_job(
        study.OUTPUTS / HERE.name / f"{name} tuning", partial(tune_settings, model)
    )
    settings = replace(BASE, **tuned)
    twin = make_twin_after_spin_up(model, day, max(WINDOWS))
    errors = {
        str(days): compute_errors(model, twin, replace(settings, window_days=days))
        for days in WINDOWS
    }
    if name in WEAK_WINDOWS:
        model_error = float(np.sqrt(compute_one_day_errors(model, "validation")[1].mean()))
        weak = replace(settings, window_days=WEAK_WINDOWS[name], model_error=model_error)
        for shape in ("uniform", "entropy"):
            errors[shape] = compute_errors(model, twin, replace(weak, model_error_map=shape))
    return errors | {"tuned": tuned}


def measure_limits(name: str) -> dict[str, float]:
    """Return the forecast error with more iterations, less noise or a longer window, in mm."""
    model = QGModel(load_scheme(name))
    tuned = study.load_or_run_job(
        study.OUTPUTS / HERE.name / f"{name} tuning", partial(tune_settings, model)
    )
    settings = replace(BASE, **tuned, window_days=30)
    twin = make_twin_after_spin_up(model, TEST_DAYS[0], 120)
    heights = {day: twin.truth[day] for day in range(1, 31)}
    precise_observations = sample_observations(
        heights, model.domain, replace(settings, noise=0.02), 0
    )
    cases = {
        "30 days, 75 iterations": (twin, replace(settings, iterations=75)),
        "30 days, 2% noise": (twin._replace(observations=precise_observations), settings),
        "120 days": (twin, replace(settings, window_days=120)),
    }
    return {title: compute_errors(model, *case)[1] for title, case in cases.items()}


def measure_perturbations(name: str) -> list[list[float]]:
    """Return the growth of a small-scale perturbation of q in the tangent-linear model, by day."""
    model, sizes = QGModel(load_scheme(name)), []
    step = eqx.filter_jit(lambda q, dq: jax.jvp(lambda q: model.advance(q, 1.0), (q,), (dq,)))
    for seed, q in enumerate(study.load_test_snapshots().values[::250]):
        noise = jax.random.normal(jax.random.key(seed), q.shape)
        dq = 1e-3 * make_background_sqrt(model.domain, BASE.correlation_length, model.dtype)(noise)
        q, norms = jnp.asarray(q), [np.std(np.float64(dq))]
        for _ in range(max(WINDOWS)):
            q, dq = step(q, dq)
            norms.append(np.std(np.float64(dq)))
        sizes.append(np.divide(norms, norms[0]).tolist())
    return sizes


def compute_predictors(name: str) -> dict[str, list[float]]:
    """Return each predictor's spatial correlation with the one-day error, for each state."""
    model = QGModel(load_scheme(name))
    starts, squares = compute_one_day_errors(model, "test")
    maps = {
        "entropy": [np.asarray(compute_entropy_deficit(model, q)) for q in starts],
        "gradient": [np.hypot(*np.gradient(np.float64(q))) for q in starts],
    }
    return {
        key: [
            np.corrcoef(x.ravel(), np.sqrt(e).ravel())[0, 1]
            for x, e in zip(xs, squares, strict=True)
        ]
        for key, xs in maps.items()
    }


def run_kappa_twin() -> dict[str, Any]:
    """Estimate a smooth factor on κ from daily maps of a run of the model with that factor."""
    model = QGModel(load_scheme("learned_weno"), grid=Grid(32e3, 57_600.0))
    y, x = (np.indices(model.domain.shape) + 0.5) / model.cells
    true_scale = np.exp(0.6 * np.cos(np.pi * x) * np.sin(np.pi * y) - 0.4 * np.cos(np.pi * y))
    true_model = model.with_kappa_scale(jnp.asarray(true_scale, model.dtype))
    settings = replace(BASE, observations="maps", map_every_days=1, window_days=30, iterations=120)
    settings = replace(settings, kappa_modes=3, background_error=1e-5)
    states = [model.encode(study.load_test_snapshots()[0].values)]
    for _ in range(settings.window_days):
        states.append(true_model.advance(states[-1], 1.0))
    heights = {day: np.asarray(model.height(q)) for day, q in enumerate(states) if day}
    scales = {"known": true_scale.tolist()}
    for noise in (0.1, 0.01, 0.001):
        table = sample_observations(heights, model.domain, replace(settings, noise=noise), 0)
        cycle = next(assimilate(model, Twin(np.asarray(states[0]), table), settings))
        scales[f"noise of {noise:.1%}"] = cycle.kappa_scale.tolist()
    return scales


def stack_days(results: dict[str, Any], name: str, case: Any) -> np.ndarray:
    """Return the analysis and forecast errors, with shape (2, test day)."""
    return np.transpose([results[f"{name} {day}"][str(case)] for day in TEST_DAYS])


def draw_figure(results: dict[str, Any]) -> Figure:
    figure, colours = create_figure(12, 7), assign_colours(reversed(SCHEMES))
    top, bottom = figure.subfigures(2, 1)
    *by_window, decay = top.subplots(1, 3)
    for name, colour in colours.items():
        curves = np.array([stack_days(results, name, days) for days in WINDOWS])
        for axes, curve in zip(by_window, curves.swapaxes(0, 1), strict=True):
            error = compute_margin(curve.T, independent=True)
            axes.errorbar(WINDOWS, curve.mean(1), error, marker=".", color=colour, label=name)
        decay.plot(np.median(results[f"{name} perturbations"], axis=0), color=colour)
    for axes, kind in zip(by_window, ("analysis", "10-day forecast"), strict=True):
        axes.set(xlabel="window (days)", ylabel=f"{kind} error (mm)", yscale="log")
    decay.set(xlabel="day", ylabel="size of a perturbation of q")
    by_window[0].legend()
    for axes, (title, scale) in zip(bottom.subplots(1, 4), results["kappa"].items(), strict=True):
        image = axes.imshow(
            np.log(scale), "RdBu_r", vmin=-1, vmax=1, origin="lower", extent=(0, 1024, 0, 1024)
        )
        label_basin_axes(axes, title)
    bottom.colorbar(image, ax=bottom.axes, label="log of the factor on κ")
    return figure


def make_tables(results: dict[str, Any]) -> dict[str, Any]:
    def format_cells(name: str, case: Any) -> list[str]:
        return [study.format_mean(errors, 2) for errors in stack_days(results, name, case)]

    header = [f"{days} days" for days in WINDOWS]
    tables: dict[str, Any] = {
        f"{kind} error by window, mm": [["Scheme", *header]]
        + [[name, *(format_cells(name, days)[k] for days in WINDOWS)] for name in SCHEMES]
        for k, kind in enumerate(("Analysis", "Forecast"))
    }
    tables["Covariances and perturbations"] = [["Scheme", "length, km", "inflation", *header]]
    for name in SCHEMES:
        length, inflation = results[f"{name} {TEST_DAYS[0]}"]["tuned"].values()
        sizes = np.median(results[f"{name} perturbations"], axis=0)[list(WINDOWS)]
        row = [name, f"{length / 1e3:g}", f"{inflation:g}", *(f"{size:.2g}" for size in sizes)]
        tables["Covariances and perturbations"].append(row)
    tables["Correlation with the size of a day's error"] = [
        ["Scheme", "low entropy", "size of ∇q"]
    ] + [
        [
            name,
            *(
                study.format_mean(x, 2, independent=False)
                for x in results[f"{name} predictors"].values()
            ),
        ]
        for name in WEAK_WINDOWS
    ]
    tables["The weak constraint: forecast error, mm"] = [
        ["Scheme", "window", "strong", "uniform", "by entropy"]
    ] + [
        [
            name,
            f"{days} days",
            *(format_cells(name, case)[1] for case in (days, "uniform", "entropy")),
        ]
        for name, days in WEAK_WINDOWS.items()
    ]
    limit_rows = [["Scheme", "30 days", "60 days", *results["weno5 limits"]]]
    for name in WEAK_WINDOWS:
        default_errors = [stack_days(results, name, days)[1, 0] for days in (30, 60)]
        limit_rows.append(
            [name, *(f"{x:.2f}" for x in (*default_errors, *results[f"{name} limits"].values()))]
        )
    tables["Easing the limits: forecast error on one date, mm"] = limit_rows
    true_log_scale, *fits = map(np.log, results["kappa"].values())
    tables["The factor on κ"] = [["Maps with", "error of its log, over the first guess's"]] + [
        [title, f"{np.linalg.norm(fit - true_log_scale) / np.linalg.norm(true_log_scale):.2f}"]
        for title, fit in zip(list(results["kappa"])[1:], fits, strict=True)
    ]
    return tables


def main() -> None:
    jobs = {f"{s} {day}": partial(assimilate_windows, s, day) for day in TEST_DAYS for s in SCHEMES}
    jobs |= {f"{name} perturbations": partial(measure_perturbations, name) for name in SCHEMES}
    jobs |= {f"{name} predictors": partial(compute_predictors, name) for name in WEAK_WINDOWS}
    jobs |= {f"{name} limits": partial(measure_limits, name) for name in WEAK_WINDOWS}
    results = study.collect_results(HERE, jobs | {"kappa": run_kappa_twin})
    study.write_results(HERE, make_tables(results), draw_figure(results))


if __name__ == "__main__":
    main()
