"""The two commands, run as a user runs them, on small grids."""

import numpy as np
import pytest
import xarray as xr
import yaml
from commands import QUICK, SMALL, TRUTH, assert_follows_cf, expect_error, read_json, run_command
from figures import assert_figures_redraw, list_figures
from helpers import compute_rmse


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("work_directory")


@pytest.fixture(scope="module")
def run(work_directory):
    """Train learned WENO. Every test that uses it is slow, so that CI trains it only once."""
    run_command(work_directory, "train", *SMALL, "out=run")
    return work_directory / "run"


@pytest.mark.slow
def test_train_then_evaluate(work_directory, run):
    assert "the weights in" in run_command(
        work_directory, "evaluate", "run=run", "eval.every_days=4"
    )
    out = run / "evaluation"
    metrics = read_json(out / "metrics.json")
    assert list(metrics["q_rmse"]) == ["4", "8", "10"]
    assert metrics["q_rmse"]["10"] < 0.9 * metrics["baselines"]["weno5"]["q_rmse"]["10"]
    assert set(metrics["climate"]) == {"truth", "learned_weno", "weno5"}
    forecast = xr.load_dataset(out / "forecast.nc")
    assert forecast["q"].dims == ("start", "lead", "y", "x")
    assert forecast["q"].shape == (3, 4, 32, 32)
    assert forecast["start"].min() >= 0.3 * 365
    free = xr.load_dataset(out / "free_run.nc", decode_times=False)
    assert set(free.data_vars) == {"q", "psi", "u", "v", "ssh"}
    np.testing.assert_allclose(free["ssh"], 9.4e-5 / 9.81 * free["psi"], rtol=1e-5)
    assert free["time"][-1] - free["time"][0] == 73
    assert_figures_redraw(out)
    figures = list_figures(out)
    assert figures >= {"pv_snapshots", "error_growth", "spectra", "jet_separation"}
    assert figures >= {"dissipation_maps", "dispersion", "transfers"}
    assert xr.load_dataset(out / "anatomy.nc")["kappa"].min() >= 0
    assert read_json(out / "run.json").keys() >= {"seed", "versions", "git_commit", "device"}
    assert_follows_cf(*out.glob("*.nc"), next(work_directory.glob("cache/truth*/*.nc")))


@pytest.mark.slow
def test_a_run_can_be_scored_on_another_grid(work_directory, run):
    run_command(
        work_directory, "evaluate", "run=run", "grid=8km", "eval.days=1", *QUICK[1:], "out=fine"
    )
    config = yaml.safe_load((work_directory / "fine" / "config.yaml").read_text())
    assert (config["grid"]["dx"], config["data"]["stored_dx"]) == (8000, 32000)
    assert xr.load_dataset(work_directory / "fine" / "forecast.nc").sizes["x"] == 128


@pytest.mark.slow
def test_results_are_never_overwritten(work_directory, run):
    before = {path: path.read_bytes() for path in run.glob("*.*")}
    assert "already holds results" in expect_error(work_directory, "train", *SMALL, "out=run")
    assert "already holds results" in expect_error(work_directory, "evaluate", "run=run", "out=run")
    assert "its own scheme" in expect_error(work_directory, "evaluate", "run=run", "scheme=weno5")
    assert before == {path: path.read_bytes() for path in run.glob("*.*")}


@pytest.mark.compute_bound
def test_scores_on_a_users_file(work_directory):
    run_command(work_directory, "evaluate", "scheme=weno5", *QUICK, "eval.days=10", "out=own")
    errors = read_json(work_directory / "own" / "metrics.json")["q_rmse"]
    assert list(errors) == ["2", "4", "6", "8", "10"]
    assert errors["10"] == pytest.approx(2.74e-7, abs=1e-9)
    forecast = xr.load_dataset(work_directory / "own" / "forecast.nc")["q"].sel(start=0, lead=10)
    assert compute_rmse(forecast, xr.load_dataset(TRUTH)["q"].sel(time=10)) == pytest.approx(
        errors["10"]
    )


@pytest.mark.compute_bound
def test_a_finer_model_in_float64_is_scored_on_the_datas_grid(work_directory):
    arguments = "scheme=weno_z", "grid=4km", "precision=float64", "eval.days=10", "out=4km"
    run_command(work_directory, "evaluate", *QUICK, *arguments)
    assert read_json(work_directory / "4km" / "metrics.json")["q_rmse"]["10"] < 1e-7
    q = xr.load_dataset(work_directory / "4km" / "forecast.nc")["q"]
    assert (q.sizes["x"], q.dtype) == (256, "float64")


def test_a_run_trained_on_a_file_is_scored_on_its_last_part(work_directory):
    changes = "scheme=fixed_kernel", "train.steps=2", "train.tracer_weight=0.2"
    run_command(work_directory, "train", *SMALL, *QUICK, *changes, "out=filed")
    run_command(work_directory, "evaluate", "run=filed")
    assert xr.load_dataset(work_directory / "filed" / "evaluation" / "forecast.nc")["start"] == 26
    assert "fitted on" in expect_error(
        work_directory, "evaluate", "run=filed", "data.split=[0.2,0.2,0.6]"
    )


@pytest.mark.slow
def test_one_snapshot_gives_a_forecast_and_makes_no_truth(tmp_path):
    xr.load_dataset(TRUTH).isel(time=[0]).to_netcdf(tmp_path / "one.nc")
    arguments = "data.path=one.nc", "eval.days=1.5", "eval.climate_years=0", "out=one"
    assert "the shipped weights" in run_command(tmp_path, "evaluate", *arguments)
    assert read_json(tmp_path / "one" / "metrics.json")["q_rmse"] == {}
    assert xr.load_dataset(tmp_path / "one" / "forecast.nc")["lead"].values.tolist() == [0, 1, 1.5]
    assert not list((tmp_path / "cache").glob("truth*"))


@pytest.mark.compute_bound
def test_the_ladder(work_directory):
    run_command(
        work_directory,
        "evaluate",
        "experiment=ladder",
        "scheme=upwind5",
        "eval.positive=true",
        "out=l",
    )
    metrics = read_json(work_directory / "l" / "metrics.json")
    assert metrics["sine_order"] == pytest.approx(5, abs=0.05)
    assert metrics["square_overshoot"] > 0.01 > metrics["baselines"]["weno5"]["square_overshoot"]
    assert metrics["disc_l1"] < metrics["baselines"]["weno5"]["disc_l1"]
    verdicts = {"sine": True, "square": False, "scaling": True, "disc": False, "coast": True}
    verdicts["deformation"] = True
    assert metrics["published"]["zhuang_network"]["deformation_c1_notebook_error"] == 0.0216065
    assert metrics["passed"] == verdicts
    assert list_figures(work_directory / "l") == set(verdicts)
    assert_figures_redraw(work_directory / "l")


@pytest.mark.slow
def test_a_closure_trains_and_is_scored(work_directory):
    run_command(
        work_directory,
        "train",
        *SMALL,
        "scheme=arakawa",
        "closure=cnn",
        "train.steps=20",
        "out=cnn",
    )
    scores = [row["score"] for row in read_json(work_directory / "cnn" / "history.json")]
    assert min(scores) < scores[0]
    assert "arakawa+cnn" in run_command(
        work_directory, "evaluate", "run=cnn", "eval.climate_years=0"
    )


@pytest.mark.compute_bound
def test_divergence_error_reports_the_time(work_directory):
    message = expect_error(work_directory, "evaluate", "scheme=upwind5", *QUICK, "physics.tau0=20")
    assert "upwind5 diverged by lead day" in message


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train scheme=wenno", "unknown scheme 'wenno'; choose from"),
        ("train physics.tau=1", "physics.tau"),
        ("train +physics.tau=1", "physics.tau"),
        ("train +sede=1", "sede"),
        ("train +scheme.hiden=[4]", "scheme.hiden"),
        ("train scheme.hidden=wide", "scheme.hidden"),
        ("train seed=one", "seed"),
        ("train scheme=weno5", "no weights to train"),
        ("train data.test_years=[2,5]", "overlaps"),
        ("train experiment=ladder", "trains nothing"),
        ("train scheme.router=magic", "scheme.router must be one of"),
        ("train +closure.coefficient=1", "closure.coefficient"),
        ("evaluate experiment=ladder scheme=arakawa", "passive scalar"),
        ("train model.correct_every=-1", "model.correct_every"),
        ("train resume=true", "needs out="),
        ("train init_from=nowhere", "nowhere"),
        ("train grid.dt=86400", "CFL"),
        ("train grid.dx=7000", "7000 m do not fit a basin of 1024000 m"),
        ("train grid.dx=10240", "128 x 128 cells and the model 100 x 100"),
        ("evaluate data.path=absent.nc", "absent.nc does not exist"),
        ("evaluate run=nowhere", "not a run directory"),
        ("train grid.dx=250 grid.dt=400 train.batch_size=4096", "GB of memory"),
        ("evaluate grid=2km eval.days=90000", "GB of memory"),
        ("train device=gpu", "finds no GPU"),
        ("evaluate eval.days=-1", "eval.days must be positive"),
    ],
)
@pytest.mark.slow
def test_invalid_config_gives_one_line_before_computing(tmp_path, command, cause):
    message = expect_error(tmp_path, *command.split())
    assert cause in message
    assert len(message.splitlines()) == 1
    assert not (tmp_path / "outputs").exists()
    assert not list(tmp_path.glob("cache/truth*"))
