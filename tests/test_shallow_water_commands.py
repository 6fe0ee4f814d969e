"""The commands with model=shallow_water, and its truth in a user's file."""

import numpy as np
import pytest
import xarray as xr
from commands import assert_follows_cf, read_json, run_in_process
from figures import check_page_on_a_phone
from helpers import DATA
from numpy.testing import assert_allclose

import geohybrid as gh
from geohybrid.cli.config import compose
from geohybrid.ocean.source import open_source
from geohybrid.ocean.truth import Truth

TRUTH = DATA / "shallow_water_16km_truth.nc"
SMALL = """model=shallow_water grid.dx=64000 grid.dt=7200 data.truth.dx=32000 data.truth.dt=4800
    data.stored_dx=64000 data.spinup_years=0 data.train_years=[0,0.05] eval.days=2
    data.validation_years=[0.05,0.1] data.test_years=[0.1,0.2] eval.climate_years=0
    eval.inspect=false eval.start_every_days=8""".split()  # noqa: SIM905
TRAINING = """scheme=fixed_kernel train.steps=6 train.batch_size=1 train.rollout_days=1
    train.validation_days=2 train.validation_starts=2 train.learning_rate=0.05""".split()  # noqa: SIM905


def read_states(path, **options):
    model = gh.ShallowWaterModel(gh.create_scheme("upwind1"))
    return gh.open_ocean_dataset(model, path, **options).q.values


def rename_and_convert(data):
    data = data.assign(u=100 * data["u"])
    data["u"].attrs["units"] = "cm/s"
    data = data.assign_coords(x_face=("x_face", data["x_face"].values / 1e3, {"units": "km"}))
    return data.rename(h="Thickness", u="uo", v="VO", x_face="xq", y_face="YG")


@pytest.mark.parametrize(
    "edit",
    [
        rename_and_convert,
        lambda data: data.isel(x_face=slice(-1), y_face=slice(1, None)),
        lambda data: data.isel(x_face=slice(1, -1), y_face=slice(1, -1)),
        lambda data: data.isel(dict.fromkeys(["time", "y", "y_face"], slice(None, None, -1))),
        lambda data: data.transpose("x", "x_face", ...).expand_dims(lev=[1]),
    ],
    ids=["names and units", "one face a cell", "interior faces", "reversed", "transposed"],
)
def test_other_layouts_of_a_file_give_the_same_states(tmp_path, edit):
    edit(xr.load_dataset(TRUTH, decode_times=False)).to_netcdf(tmp_path / "edited.nc")
    assert_allclose(read_states(tmp_path / "edited.nc"), read_states(TRUTH), atol=1e-6)


def test_velocities_at_cell_centres_are_interpolated_to_faces(tmp_path):
    data = xr.load_dataset(TRUTH, decode_times=False)
    u, v = data["u"].values, data["v"].values
    data = data.drop_dims(["x_face", "y_face"]).assign(
        u=(data["h"].dims, (u[..., 1:] + u[..., :-1]) / 2),
        v=(data["h"].dims, (v[:, 1:] + v[:, :-1]) / 2),
    )
    data.to_netcdf(tmp_path / "centred.nc")
    states, expected = read_states(tmp_path / "centred.nc")[:, 1:], read_states(TRUTH)[:, 1:]
    assert np.std(states - expected) < 0.05 * np.std(expected)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data.drop_vars("v"), "no variable is named v"),
        (lambda data: data.assign(h=data["h"] - 500), "must be the whole thickness"),
        (lambda data: data.assign(u=data["u"].where(data["y"] > 1e5)), "u has .* NaN"),
        (lambda data: data.assign(v=(data["v"].dims, 100 * data["v"].values)), "units attribute"),
        (lambda data: data.isel(x_face=slice(2, None)), "must be on the faces"),
        (lambda data: data.isel(x=slice(32), x_face=slice(33)), "512 km in x"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, edit, message):
    edit(xr.load_dataset(TRUTH, decode_times=False)).to_netcdf(tmp_path / "edited.nc")
    with pytest.raises(gh.InputError, match=f"edited.nc: .*{message}"):
        read_states(tmp_path / "edited.nc")


def test_python_and_the_commands_share_a_truth_that_is_not_the_qg_one(tmp_path):
    config = compose("model=shallow_water")
    model = gh.ShallowWaterModel(gh.create_scheme("upwind1"))
    source = open_source(config.data, config.physics, model.cells, tmp_path)
    assert (config.grid, config.model.correct_every) == (model.grid, model.correct_every)
    assert gh.open_ocean_dataset(model).compute_fingerprint() == source.compute_fingerprint()
    twin = Truth(tmp_path, gh.Physics(), config.data.truth, 16e3, config.data.spinup_years)
    assert twin.directory != source.truth.directory


def test_the_vortex_has_its_rossby_number_and_a_stable_step():
    config = compose("experiment=vortex_shear")
    model = gh.ShallowWaterModel(gh.create_scheme("weno_z"), config.physics, config.data.truth)
    start = model.make_prescribed_start()
    model.check_time_step(start)
    assert float(abs(start[1:]).max()) == pytest.approx(0.1 * 1e-4 * 9600, rel=1e-4)


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("work_directory")


@pytest.mark.slow
def test_train_then_evaluate_with_a_free_run_that_is_a_truth_itself(work_directory):
    run = work_directory / "run"
    assert run_in_process(work_directory, "train", *SMALL, *TRAINING, f"out={run}") is None
    history = read_json(run / "history.json")
    assert history[-1]["score"] < history[0]["score"]
    keys = "eval.climate_years=0.02", "eval.climate_every_days=1", "eval.inspect=true"
    assert run_in_process(work_directory, "evaluate", f"run={run}", *keys) is None
    metrics = read_json((out := run / "evaluation") / "metrics.json")
    weno5 = metrics["baselines"]["weno5"]["velocity_rmse"]["2"]
    assert metrics["ratio_to_weno5"]["2"]["value"] == pytest.approx(
        metrics["velocity_rmse"]["2"] / weno5
    )
    assert 200e3 < metrics["climate"]["truth"]["separation"]["mean"] < 800e3
    assert_follows_cf(out / "free_run.nc")

    keys = f"run={run}", f"data.path={out / 'free_run.nc'}", f"out={work_directory / 'own'}"
    assert run_in_process(work_directory, "evaluate", *keys) is None
    assert read_json(work_directory / "own" / "metrics.json")["velocity_rmse"]["2"] < 1e-6


@pytest.mark.slow
def test_4dvar_reduces_the_error_of_the_height(work_directory):
    keys = """experiment=4dvar scheme=upwind1 out=assimilation assimilation.cycles=1
        assimilation.window_days=2 assimilation.forecast_days=1 assimilation.iterations=10
        assimilation.observations=maps assimilation.map_every_days=1 assimilation.model_error=1e-8
        assimilation.check_adjoint=false data.test_years=[1,1.2]""".split()  # noqa: SIM905
    assert run_in_process(work_directory, "evaluate", *SMALL, *keys) is None
    metrics = read_json(work_directory / "assimilation" / "metrics.json")
    assert metrics["analysis_rmse"] < 0.5 * metrics["background_rmse"]
    analysis = xr.load_dataset(work_directory / "assimilation" / "analysis.nc")
    assert float(analysis["h"].mean()) == pytest.approx(500, abs=1e-3)


@pytest.mark.slow
def test_compare_sets_the_velocity_error_against_cost(work_directory):
    keys = "compare=[weno5]", "eval.refinements=[1.5]", "out=comparison"
    assert run_in_process(work_directory, "evaluate", *SMALL, *keys) is None
    metrics = read_json(work_directory / "comparison" / "metrics.json")
    (row,), coarse = metrics["cost"], metrics["forecasts"]["weno5"]["velocity_rmse"]["2"]
    assert row["velocity_rmse"]["value"] < coarse["value"]
    assert "RMSE of velocity" in (work_directory / "comparison" / "comparison.html").read_text()
    check_page_on_a_phone(work_directory / "comparison")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("grid.dt=28800", "past the CFL limit of the gravity waves"),
        ("closure=leith", "needs a flux-form scheme and closure=none"),
        ("model.correct_every=-1", "model.correct_every must be from 0"),
    ],
)
def test_a_bad_key_is_one_line(work_directory, argument, message):
    assert message in run_in_process(work_directory, "evaluate", *SMALL, "scheme=upwind1", argument)
