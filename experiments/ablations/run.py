"""Train learned WENO with one part changed at a time, and score each."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import study
from geohybrid import load_scheme
from geohybrid.cli.config import load_saved_config
from geohybrid.cli.ranking import read_trial
from geohybrid.evaluation.metrics import compute_climate_metrics
from geohybrid.ocean.model import QGModel
from geohybrid.plots.style import create_figure

HERE = Path(__file__).parent
YEARS, BAND = 4, "32-64 km"
VARIANTS = {
    "default": "",
    "logit": "scheme.router=logit",
    "exponent": "scheme.router=exponent",
    "gibbs": "scheme.router=gibbs",
    "trigonometric": "scheme.bank=trigonometric",
    "orientation": "scheme.orientation=true",
    "no_gate": "scheme.gate=none",
    "no_kappa": "scheme.dissipation=false",
    "no_wall_law": "scheme.wall_law=false",
    "no_spectrum": "loss=rollout",
    "rollout_1": "train.rollout_days=1 train.steps=2000 train.validate_every=500",
    "rollout_10": "train.rollout_days=10 train.steps=240",
    "no_tracers": "train.tracer_weight=0",
    "tendency": "loss=tendency train.steps=3000 train.validate_every=1500 train.keep=last "
    "model.correct_every=0",
}
COARSE_VARIANTS = [name for name in VARIANTS if name not in ("no_tracers", "tendency")]
"""The variants that are trained with three seeds at 16 km, without the noisy tracer loss."""
SEED_COUNTS = {"default": 3} | dict.fromkeys(
    ["no_gate", "no_spectrum", "no_tracers", "tendency"], 1
)
"""The number of seeds of each variant that is trained on the default grid."""
COARSE_OVERRIDES = "grid=16km train.tracer_weight=0"


def score_run(run: Path, with_climate: bool) -> dict[str, Any]:
    model = QGModel(load_scheme(run), correct_every=load_saved_config(run).model.correct_every)
    scores = study.compute_forecast_scores(model, 30)
    scores = scores if scores["ratio"] else study.compute_forecast_scores(model)
    return scores | {
        "climate": study.compute_climate_scores(model, YEARS) if with_climate else None
    }


def measure_ablation(name: str) -> dict[str, Any]:
    runs = study.train_runs(name, VARIANTS[name], SEED_COUNTS[name])
    scores = [
        study.load_or_run_job(run / "scores", partial(score_run, run, run == runs[0]))
        for run in runs
    ]
    return {
        "validation": [read_trial(run).score for run in runs],
        "10": [study.get_error_ratio(seed_scores) for seed_scores in scores],
        "30": [
            study.get_error_ratio(seed_scores, "30") if "30" in seed_scores["ratio"] else np.inf
            for seed_scores in scores
        ],
        "climate": scores[0]["climate"],
        "ladder": study.compute_ladder_scores(runs[0]),
    }


def measure_coarse_ablation(name: str) -> dict[str, Any]:
    runs = study.train_runs(f"{name}_16km", f"{VARIANTS[name]} {COARSE_OVERRIDES}", 3)
    models = [QGModel(load_scheme(run), grid=study.COARSE) for run in runs]
    test_ratios = [study.get_error_ratio(study.compute_forecast_scores(model)) for model in models]
    return {"validation": [read_trial(run).score for run in runs], "10": test_ratios}


def format_label(name: str) -> str:
    return VARIANTS[name].split(" ")[0] or name


def draw_figure(panels: dict[str, dict[str, Any]]) -> Figure:
    figure = create_figure(11, 4.2)
    for axes, (title, results) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.axvspan(*np.quantile(results["default"]["10"], [0, 1]), color="0.88")
        for name, result in results.items():
            if np.isfinite(errors := result["10"]).all():
                axes.plot(
                    errors, [format_label(name)] * len(errors), "o", color="#0072B2", alpha=0.7
                )
        axes.invert_yaxis()
        axes.set(xlabel="day-10 error / WENO5's, for each seed", title=title)
    return figure


def main() -> None:
    jobs = {name: partial(measure_ablation, name) for name in SEED_COUNTS}
    jobs |= {f"{name}_16km": partial(measure_coarse_ablation, name) for name in COARSE_VARIANTS}
    all_results = study.collect_results(HERE, jobs)
    results, coarse_results = (
        {name: all_results[name] for name in SEED_COUNTS},
        {n: all_results[f"{n}_16km"] for n in COARSE_VARIANTS},
    )
    truth = compute_climate_metrics(study.make_truth_source().compute_climate())["band_energy"][
        BAND
    ]["mean"]
    rows = [["Change", "seeds", "validation", "test, day 10", "test, day 30"]]
    rows[0] += [f"energy at {BAND} / truth's", "order", "rungs failed"]
    for name, result in results.items():
        climate, ladder = result["climate"], result["ladder"]
        band = f"{climate['band_energy'][BAND]['mean'] / truth:.2f}" if climate else "blew up"
        rows.append(
            [f"`{format_label(name)}`", str(len(result["10"]))]
            + [study.format_mean(result[key]) for key in ("validation", "10", "30")]
            + [band, f"{ladder['ours']['sine_order']:.1f}", ", ".join(ladder["failed"]) or "none"]
        )
    coarse_rows = [
        ["Change", "validation", "test, day 10", "test, less the default with that seed"]
    ]
    for name, result in coarse_results.items():
        values = [*result.values(), np.subtract(result["10"], coarse_results["default"]["10"])]
        coarse_rows.append([f"`{format_label(name)}`", *map(study.format_mean, values)])
    tables = {"The default training": rows, "Three seeds at 16 km, without tracers": coarse_rows}
    figure = draw_figure(
        {"The default training": results, "16 km, without tracers": coarse_results}
    )
    study.write_results(HERE, tables, figure)


if __name__ == "__main__":
    main()
