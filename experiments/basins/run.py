"""Score the shipped scheme in basins outside its training data, and in three layers."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

import study
from geohybrid import load_scheme
from geohybrid.cli.build import build_ocean
from geohybrid.cli.config import compose
from geohybrid.evaluation import summary
from geohybrid.evaluation.forecast import Forecasts
from geohybrid.evaluation.metrics import (
    compute_climate_metrics,
    compute_error_ratio,
    select_coastal_errors,
)

HERE = Path(__file__).parent
OUTPUT_DIRECTORY = study.OUTPUTS / HERE.name
YEARS = 20
FORECAST_BASINS = ("island", "cape")
LONG_RUN_BASINS = (*FORECAST_BASINS, "octagon", "archipelago", "north_atlantic")
SHORT_PERIODS = "data.train_years=[2,3] data.validation_years=[1,2] data.test_years=[0,1]"
FORECASTS = "eval.days=10 eval.every_days=10 eval.climate_years=0 eval.inspect=false"
LAYERS = "physics=three_layer data.train_years=[1.2,2] data.validation_years=[0,0.4] "
LAYERS += "data.test_years=[0.6,1]"
FINE_TUNE = "train.steps=1500 train.batch_size=1 train.learning_rate=0.007 "
FINE_TUNE += "train.validate_every=300 train.validation_starts=4 train.tracer_weight=0.1"
ATLANTIC = (
    "basin=north_atlantic data.test_years=[0,5] data.train_years=[7,8] data.validation_years=[8,9]"
)


def evaluate_coast(name: str) -> dict[str, Any]:
    return study.run_evaluation(
        OUTPUT_DIRECTORY / name, f"basin={name}", *f"{SHORT_PERIODS} {FORECASTS}".split()
    )


def compute_coastal_ratio_without_corners(name: str) -> dict[str, Any]:
    """Return the day-10 error beside land over WENO5's, with the corner weights set to zero."""
    config = compose(f"basin={name}", *f"{SHORT_PERIODS} {FORECASTS}".split())
    scheme = eqx.tree_at(
        lambda s: s.corner_weights, load_scheme("learned_weno"), replace_fn=jnp.zeros_like
    )
    model, source = build_ocean(config, scheme)
    forecasts = Forecasts(source.period("test"), config.eval)
    scores = (
        select_coastal_errors(forecasts.score(name, each))
        for each in (model, model.with_scheme(load_scheme("weno5")))
    )
    return compute_error_ratio(*scores)["10"]


def evaluate_layers() -> dict[str, Any]:
    forecasts = f"{FORECASTS} eval.start_every_days=15".split()
    shipped = study.run_evaluation(OUTPUT_DIRECTORY / "three_layer", *LAYERS.split(), *forecasts)
    run = study.train_runs("three_layer", f"{LAYERS} {FINE_TUNE} init_from=learned_weno")[0]
    return {
        "shipped": shipped,
        "fine-tuned": study.run_evaluation(run / "test", f"run={run}", *forecasts),
    }


def run_endurance_test(name: str) -> dict[str, Any] | None:
    model, source = build_ocean(compose(f"basin={name}"), load_scheme("learned_weno"))
    climate = study.run_free_simulation(model, source.sample(), 0.0, YEARS)
    return (
        None
        if climate is None
        else compute_climate_metrics(climate) | {"roughest": float(np.max(climate["roughness"]))}
    )


def evaluate_atlantic() -> dict[str, Any]:
    options = (
        f"{ATLANTIC} eval.days=10 eval.every_days=10 eval.start_every_days=120 eval.inspect=false"
    )
    return study.run_evaluation(
        OUTPUT_DIRECTORY / "north_atlantic", *options.split(), f"eval.climate_years={YEARS}"
    )


def main() -> None:
    jobs = {"atlantic": evaluate_atlantic, "layers": evaluate_layers}
    for name in FORECAST_BASINS:
        jobs[name] = partial(evaluate_coast, name)
        jobs[f"corners {name}"] = partial(compute_coastal_ratio_without_corners, name)
    jobs |= {f"long {name}": partial(run_endurance_test, name) for name in LONG_RUN_BASINS}
    results = study.collect_results(HERE, jobs)
    cases = {name: results[name] for name in FORECAST_BASINS}
    cases["north_atlantic"] = results["atlantic"]
    cases |= {f"three layers, {key}": metrics for key, metrics in results["layers"].items()}
    forecasts = [["Day-10 error / WENO5's", "starts", "everywhere", "within four cells of land"]]
    for name, metrics in cases.items():
        ratios = [
            part.get("ratio_to_weno5", {}).get("10")
            for part in (metrics, metrics.get("near_coast", {}))
        ]
        forecasts.append([name, str(metrics["starts"]), *map(summary.format_estimate, ratios)])
    for name in FORECAST_BASINS:
        ratio = summary.format_estimate(results[f"corners {name}"])
        forecasts.append([f"{name}, no corner weights", str(cases[name]["starts"]), "", ratio])
    long_run_rows = [[f"{YEARS} years", "KE, cm²/s²", "roughness: mean, greatest"]]
    for name in LONG_RUN_BASINS:
        run, cells = results[f"long {name}"], ["blew up", ""]
        if run is not None:
            cells = [
                f"{1e4 * run['kinetic_energy']['mean']:.1f}",
                f"{run['roughness']['mean']:.3f}, {run['roughest']:.3f}",
            ]
        long_run_rows.append([name, *cells])
    tables = {"Forecasts": forecasts, "Long runs": long_run_rows}
    study.write_results(
        HERE,
        tables | {"The Gulf Stream": summary.make_climate_table(results["atlantic"]["climate"])},
    )
    shutil.copyfile(
        OUTPUT_DIRECTORY / "north_atlantic" / "figures" / "jet_separation.png", HERE / "figure.png"
    )


if __name__ == "__main__":
    main()
