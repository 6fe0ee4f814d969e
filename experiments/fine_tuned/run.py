"""Score the fine-tuned sets of weights on their own jobs, beside the main set and the baselines."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import study
from geohybrid import load_preset, load_scheme, open_ocean_dataset
from geohybrid.evaluation import summary
from geohybrid.evaluation.deformational_flow import (
    PUBLISHED_ERRORS,
    TRACERS,
    advect_deformational_flow,
)
from geohybrid.evaluation.forecast import Forecasts
from geohybrid.evaluation.similarity import compute_similarity
from geohybrid.intervals import compute_rmse_interval, format_with_margin
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.settings import EvalSettings
from geohybrid.plots.style import add_legend, assign_colours, create_figure

HERE = Path(__file__).parent
CASES = ("eddy", "jet")
LAYER_SCHEMES = ("upwind9", "learned_weno", "learned_weno_layers")
TRACER_SCHEMES = ("weno_z", "learned_weno", "learned_weno_tracers")
PUBLISHED = "Zhuang et al.'s network"
FORECASTS = EvalSettings(days=30, every_days=30, start_every_days=30)


def build_model(case: str, name: str) -> QGModel:
    return QGModel(load_scheme(name), *load_preset(f"two_layer_{case}"))


def measure_square_errors(case: str, name: str) -> list[float]:
    """Return the upper layer's mean square error at day 30 for each start in the test years."""
    model = build_model(case, name)
    forecasts = Forecasts(open_ocean_dataset(model).period("test"), FORECASTS)
    targets = forecasts.select_pairs(FORECASTS.days)[2]
    ends = np.stack([q[-1] for q in forecasts.iterate_forecasts(name, model)])
    return np.square(ends - targets, dtype=float)[:, 0].mean((1, 2)).tolist()


def measure_climate(case: str) -> list[str]:
    result = compute_similarity(build_model(case, "learned_weno_layers"), 3)
    if result.statistics is None:
        return ["diverged", ""]
    return [format_with_margin(result.mean, result.margin, 2), f"{result.energy_ratio:.2f}"]


def measure_tracers(name: str) -> dict[str, list[float]]:
    result = advect_deformational_flow(load_scheme(name))
    return {key: result[key].values.tolist() for key in ("notebook_error", "peak_excursion")}


def estimate_ratio(results: dict[str, Any], case: str, name: str) -> dict[str, Any]:
    errors, baseline = (np.array(results[f"{case} {each}"]) for each in (name, "upwind9"))
    value = float(np.sqrt(errors.mean() / baseline.mean()))
    return {"value": value, "interval": compute_rmse_interval(errors, baseline)}


def draw_figure(results: dict[str, Any], tracer_errors: dict[str, list[float]]) -> Figure:
    figure = create_figure(12, 3.8)
    layers, tracers = figure.subplots(1, 2)
    colours = assign_colours([*LAYER_SCHEMES, *tracer_errors]) | {PUBLISHED: "0.6"}
    for index, name in enumerate(LAYER_SCHEMES[1:]):
        estimates = [estimate_ratio(results, case, name) for case in CASES]
        values = np.array([estimate["value"] for estimate in estimates])
        bars = abs(np.transpose([estimate["interval"] for estimate in estimates]) - values)
        layers.bar(
            np.arange(2) + 0.35 * (index - 0.5), values, 0.35, yerr=bars, color=colours[name]
        )
    layers.axhline(1, color=colours["upwind9"])
    layers.set(title="Two-layer forecasts, with 95% intervals", ylabel="day-30 error / upwind9's")
    layers.set_xticks(range(2), CASES)
    for index, (name, errors) in enumerate(tracer_errors.items()):
        tracers.bar(np.arange(4) + 0.2 * (index - 1.5), errors, 0.2, color=colours[name])
    tracers.set(title="Deformational flow", ylabel="mean absolute error of the concentration")
    tracers.set_xticks(range(4), TRACERS)
    for name, colour in colours.items():
        tracers.plot([], [], "s", color=colour, label=name)
    add_legend(tracers)
    return figure


def main() -> None:
    jobs = {
        f"{case} {name}": partial(measure_square_errors, case, name)
        for case in CASES
        for name in LAYER_SCHEMES
    }
    jobs |= {f"{case} climate": partial(measure_climate, case) for case in CASES}
    jobs |= {f"deformation {name}": partial(measure_tracers, name) for name in TRACER_SCHEMES}
    results = study.collect_results(HERE, jobs)
    forecasts = [["Day-30 error / `upwind9`'s", *CASES]]
    for name in LAYER_SCHEMES[1:]:
        ratios = [summary.format_estimate(estimate_ratio(results, case, name)) for case in CASES]
        forecasts.append([name, *ratios])
    climates = [["`learned_weno_layers`", "similarity", "energy / truth's"]]
    climates += [[case, *results[f"{case} climate"]] for case in CASES]
    errors = {PUBLISHED: list(PUBLISHED_ERRORS["network"])}
    errors |= {name: results[f"deformation {name}"]["notebook_error"] for name in TRACER_SCHEMES}
    tracers = [["Error after step 2553", *TRACERS, "peak excursion"]]
    for name, values in errors.items():
        excursions = results.get(f"deformation {name}", {}).get("peak_excursion")
        peak = f"{max(excursions):.3f}" if excursions else ""
        tracers.append([name, *(f"{value:.4f}" for value in values), peak])
    tables = {"Two-layer forecasts": forecasts, "Two-layer climate": climates}
    study.write_results(
        HERE, tables | {"Deformational flow": tracers}, draw_figure(results, errors)
    )


if __name__ == "__main__":
    main()
