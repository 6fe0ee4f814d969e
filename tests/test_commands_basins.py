"""The commands in a layered basin with islands, and 4D-Var."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import SMALL, assert_follows_cf, expect_error, read_json, run_command
from figures import assert_figures_redraw, list_figures

pytestmark = pytest.mark.slow

OCEAN = [*SMALL, "physics=three_layer", "basin.path=mask.nc", "data.coarse_spinup_years=1"]
OCEAN += ["data.spinup_years=0", "physics.tau0=0.03", "scheme=fixed_kernel"]
WET = np.ones((16, 24), bool)
WET[:5, :4] = WET[8:10, 10:13] = False


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("work_directory")
    centres = {axis: (np.arange(n) + 0.5) * 32e3 for axis, n in zip("yx", WET.shape, strict=True)}
    xr.Dataset({"mask": (("y", "x"), WET)}, centres).to_netcdf(work_directory / "mask.nc")
    run_command(work_directory, "train", *OCEAN, "train.steps=20", "out=run")
    return work_directory


def test_train_evaluate_and_read_the_free_run_back(work_directory):
    scores = [row["score"] for row in read_json(work_directory / "run" / "history.json")]
    assert min(scores) < scores[0]
    tracer = "tracer.start=patch", "tracer.scheme=upwind5", "tracer.positive=true"
    time_step = "grid.dt=21600"  # No start shortens it, so forecasts repeat the free run.
    assert "near the coast" in run_command(
        work_directory, "evaluate", "run=run", *tracer, time_step, "eval.climate_years=2"
    )
    out = work_directory / "run" / "evaluation"
    metrics = read_json(out / "metrics.json")
    assert metrics["q_rmse"]["10"] < metrics["baselines"]["persistence"]["q_rmse"]["10"]
    assert 0 <= metrics["tracers"]["patch"]["least"] < 1e-20
    assert metrics["tracers"]["patch"]["mass_drift"] < 1e-5
    free = xr.load_dataset(out / "free_run.nc")
    assert free["q"].shape[1:] == (3, 16, 24)
    assert (free["q"].notnull() == WET).all()
    assert_follows_cf(*out.glob("*.nc"))

    rescoring = f"data.path={out / 'free_run.nc'}", "eval.climate_years=0", "eval.inspect=false"
    run_command(work_directory, "evaluate", "run=run", *rescoring, time_step, "out=again")
    assert (
        read_json(work_directory / "again" / "metrics.json")["q_rmse"]["10"]
        < 1e-3 * metrics["q_rmse"]["10"]
    )


def test_the_comparison_page(work_directory):
    run_command(
        work_directory, "evaluate", *OCEAN, "compare=[run]", "eval.refinements=[1]", "out=page"
    )
    assert read_json(work_directory / "page" / "metrics.json")["failures"] == []
    assert len(list_figures(work_directory / "page")) == 9


@pytest.mark.compute_bound
def test_4dvar_in_a_twin_and_from_its_own_observations(work_directory):
    job = "evaluate", "run=run", "experiment=4dvar", "assimilation.cycles=2"
    job += "assimilation.iterations=15", "assimilation.coverage=0.3"
    run_command(work_directory, *job)
    twin = work_directory / "run" / "4dvar"
    metrics = read_json(twin / "metrics.json")
    assert metrics["analysis_rmse"] < 0.5 * metrics["background_rmse"]
    assert metrics["adjoint_error"] < 1e-4
    assert_figures_redraw(twin)
    figures = list_figures(twin)
    assert figures == {"basin", "tracks", "errors", "cost"}
    assert_follows_cf(twin / "analysis.nc")

    table = pd.read_csv(twin / "observations.csv")
    pd.concat([table, table[:3].assign(x=-1.0)]).to_csv(work_directory / "own.csv")
    user_observations = (
        "assimilation.observations=own.csv",
        "assimilation.check_adjoint=false",
        "out=own",
    )
    assert "3 outside the basin" in run_command(work_directory, *job, *user_observations)
    metrics = read_json(work_directory / "own" / "metrics.json")
    assert metrics["observations"]["used"] == len(table)
    assert metrics["analysis_rmse"] is None
    assert (
        metrics["cycles"][-1]["analysis_misfit"] < 0.5 * metrics["cycles"][0]["background_misfit"]
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate basin=cape scheme=arakawa", "without land"),
        ("evaluate basin.path=absent.nc", "absent.nc does not exist"),
        ("evaluate experiment=4dvar scheme=weno5 assimilation.kappa_modes=2", "learned WENO"),
        ("train train.freeze_scheme=true", "needs a closure"),
        ("train train.corners_only=true", "needs a basin with land"),
    ],
)
def test_an_invalid_config_is_rejected_before_computing(tmp_path, command, cause):
    assert cause in expect_error(tmp_path, *command.split())
    assert not (tmp_path / "outputs").exists()
