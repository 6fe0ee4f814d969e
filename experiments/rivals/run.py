"""Tune or train every scheme, and score its forecasts, climate, transfer and cost."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import study
from geohybrid import load_scheme
from geohybrid.catalogue import build_scheme, read_spec
from geohybrid.cli.ranking import read_trial
from geohybrid.evaluation import cost, summary
from geohybrid.evaluation.metrics import compute_climate_metrics
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.plots.style import create_figure
from geohybrid.workers import run_jobs

HERE = Path(__file__).parent
SHORT_YEARS = 15
"""The length of the free run of rivals that are both costly and inaccurate."""
KIND_COLOURS = {"learned WENO": "#D55E00", "trained rival": "#332288", "classical": "0.6"}
TRANSFERS = {"livelier": (study.LIVELY, Grid()), "16 km": (study.DEFAULT, study.COARSE)}
TRANSFERS["4 km"] = (study.DEFAULT, study.FINE)


class Row(NamedTuple):
    """A scheme, with the values to try for its coefficients or the trainings to choose from."""

    scheme: str
    closure: str = "none"
    search: dict[str, list[float]] = {}
    trainings: dict[str, str] = {}
    grid: Grid = Grid()
    forecasts_only: bool = False
    """Whether to skip the climate and transfer scores."""
    years: float = study.CLIMATE_YEARS

    @property
    def kind(self) -> str:
        """A key of `KIND_COLOURS`."""
        if self.scheme == "learned_weno":
            return "learned WENO"
        return "trained rival" if self.trainings else "classical"

    def build_model(self, setting: dict[str, Any]) -> QGModel:
        if self.trainings:
            return QGModel(load_scheme(study.train_runs(*self.get_training_arguments(setting))[0]))
        if not self.search:
            return QGModel(load_scheme(self.scheme), grid=self.grid)
        specs = {
            "scheme": read_spec("scheme", self.scheme),
            "closure": read_spec("closure", self.closure),
        }
        for key, value in setting.items():
            group, option = key.split(".")
            specs[group][option] = value
        return QGModel(build_scheme(**specs))

    def get_training_arguments(self, setting: dict[str, Any]) -> tuple[str, str]:
        groups = {"scheme": self.scheme, "closure": self.closure}
        overrides = [f"{k}={v}" for k, v in groups.items() if v not in ("learned_weno", "none")]
        return setting["training"], " ".join([*overrides, self.trainings[setting["training"]]])


NO_TRACERS = "train.tracer_weight=0"
"""The tracer loss would reduce a baseline's accuracy in the gyre."""
BASIC = {
    "learned_weno_basic": NO_TRACERS,
    "basic_exponent": f"{NO_TRACERS} scheme.router=exponent_logit",
}
ARAKAWA = {"arakawa_closure": "", "arakawa_slow": "train.learning_rate=0.004"}
ZANNA_BOLTON = {"closure.coefficient": [-0.08, -0.04, -0.02, -0.01, -0.005, 0.01]}
LEITH = {"scheme.hyperviscosity": [0.02, 0.035], "closure.coefficient": [0.25, 0.5, 0.75]}
BACKSCATTER = {"closure.fraction": [0.02, 0.05, 0.1, 0.25]}
WALL_LAW = {
    "closure.onshore": [0.0, 0.024, 0.048, 0.096],
    "closure.alongshore": [0.047, 0.094, 0.188, 0.376],
}
ROWS = {
    **{name: Row(name) for name in ("weno5", "weno_z", "upwind9")},
    **{name: Row(name, forecasts_only=True) for name in ("upwind1", "upwind5", "weno7")},
    "weno5 tuned": Row(
        "weno5", search={"scheme.exponent": [0.0, 0.5, 1.0, np.inf]}, forecasts_only=True
    ),
    "centred6": Row(
        "centred6", search={"scheme.hyperviscosity": [0.02, 0.035, 0.05]}, forecasts_only=True
    ),
    "arakawa": Row("arakawa", search={"scheme.hyperviscosity": [2.5e-4, 5e-4, 1e-3, 2e-3]}),
    "centred6 + leith": Row("centred6", "leith", LEITH),
    "weno5 + backscatter": Row("weno5", "backscatter", BACKSCATTER, forecasts_only=True),
    "upwind9 + backscatter": Row("upwind9", "backscatter", BACKSCATTER),
    "upwind9 + zanna_bolton": Row("upwind9", "zanna_bolton", ZANNA_BOLTON),
    "upwind9 + wall_law": Row("upwind9", "wall_law", WALL_LAW),
    "fixed_kernel": Row("fixed_kernel", trainings={"fixed_kernel": NO_TRACERS}),
    "learned_weno_basic": Row("learned_weno_basic", trainings=BASIC, years=SHORT_YEARS),
    "arakawa_closure": Row("arakawa_closure", trainings=ARAKAWA, years=SHORT_YEARS),
    "upwind9 + cnn": Row("upwind9", "cnn", trainings={"cnn": ""}),
    "learned_weno": Row("learned_weno", trainings={"default": ""}),
    "learned_weno, shipped": Row("learned_weno"),
    **{
        f"{s} at 4 km": Row(s, grid=study.FINE, forecasts_only=True)
        for s in ("weno5", "weno_z", "upwind9")
    },
}


def select_best_setting(row: Row) -> dict[str, Any]:
    """Return the setting with the lowest day-10 error in the validation year."""
    if row.trainings:
        settings = [{"training": name} for name in row.trainings]
        return min(
            settings,
            key=lambda s: read_trial(study.train_runs(*row.get_training_arguments(s))[0]).score,
        )
    settings = [dict(zip(row.search, each, strict=True)) for each in product(*row.search.values())]
    if len(settings) == 1:
        return settings[0]
    validate = partial(study.compute_forecast_scores, period="validation")
    return min(
        settings, key=lambda setting: study.get_error_ratio(validate(row.build_model(setting)))
    )


def measure_row(row: Row) -> dict[str, Any]:
    setting = select_best_setting(row)
    model = row.build_model(setting)
    result = study.compute_forecast_scores(model, 30) | {"setting": setting}
    if not row.forecasts_only:
        result["climate"] = study.compute_climate_scores(model, row.years)
        transfer_models = [QGModel(model.scheme, *case) for case in TRANSFERS.values()]
        result["transfer"] = [
            study.get_error_ratio(study.compute_forecast_scores(transfer_model))
            for transfer_model in transfer_models
        ]
    return result


def measure_milliseconds(results: dict[str, Any]) -> dict[str, float]:
    models = {name: ROWS[name].build_model(result["setting"]) for name, result in results.items()}
    timed = {name: (model, model.grid.dt) for name, model in models.items()}
    job = partial(cost.measure_seconds_per_day, timed, study.load_test_snapshots()[0].values)
    return {name: 1e3 * seconds for name, seconds in run_jobs("timing", {0: job})[0].items()}


def format_setting(name: str, setting: dict[str, Any]) -> str:
    if "training" in setting:
        return ROWS[name].trainings[setting["training"]]
    return " ".join(f"{key}={value:g}" for key, value in setting.items())


def draw_figure(results: dict[str, Any], costs: dict[str, float]) -> Figure:
    names = sorted(
        (n for n in results if n != "upwind1"), key=lambda n: study.get_error_ratio(results[n])
    )
    colours = [KIND_COLOURS[ROWS[name].kind] for name in names]
    figure = create_figure(9, 5.2)
    error, time = figure.subplots(1, 2, sharey=True)
    error.barh(names, [study.get_error_ratio(results[name]) for name in names], color=colours)
    time.barh(names, [costs[name] for name in names], color=colours)
    error.set(xlabel="day-10 error / WENO5's")
    time.set(xlabel="CPU time for a model day (ms)")
    handles = [Patch(color=colour, label=kind) for kind, colour in KIND_COLOURS.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    return figure


def main() -> None:
    results = study.collect_results(
        HERE, {name: partial(measure_row, row) for name, row in ROWS.items()}
    )
    costs = study.load_or_run_job(
        study.OUTPUTS / HERE.name / "costs", partial(measure_milliseconds, results)
    )
    for name in (name for name, row in ROWS.items() if row.grid != Grid()):  # Over WENO5's at 8 km.
        value = results[name]["rmse"]["10"] / results["weno5"]["rmse"]["10"]
        results[name]["ratio"] = {"10": {"value": value, "interval": None}}
    forecasts = [["Scheme", "setting", "day 10", "day 30", "day 10 / WENO5's", "CPU ms a day"]]
    transfers = [["Day-10 error / WENO5's", *TRANSFERS, "free run is finite"]]
    climates = {"truth": compute_climate_metrics(study.make_truth_source().compute_climate())}
    for name, result in results.items():
        errors = [
            study.format_mean([1e7 * result["rmse"].get(day, np.inf)], 2) for day in ("10", "30")
        ]
        ratio, setting = summary.format_estimate(result["ratio"].get("10")), result["setting"]
        forecasts.append(
            [name, format_setting(name, setting), *errors, ratio, f"{costs[name]:.1f}"]
        )
        if "transfer" in result:
            ratios = [study.format_mean([each], 2) for each in result["transfer"]]
            transfers.append([name, *ratios, "yes" if result["climate"] else "no"])
            climates |= {name: result["climate"]} if result["climate"] else {}
    tables = {"Forecasts and cost": forecasts, "Transfer and stability": transfers}
    study.write_results(
        HERE,
        tables | {"Climate": summary.make_climate_table(climates)},
        draw_figure(results, costs),
    )


if __name__ == "__main__":
    main()
