"""The two commands with model=neuralgcm, for a few steps of a small model.

They run in this process, so that later commands reuse the traces of earlier ones.
"""

import io
import re

import numpy as np
import pytest
import xarray as xr
from commands import assert_follows_cf, read_json, run_in_process
from figures import assert_figures_redraw, list_figures
from safetensors.numpy import load_file
from weather import (
    add_surface_truth,
    create_small_checkpoint,
    fail_one_in_five,
    make_era5_dataset,
    serve_directory,
)

from geohybrid.atmosphere import checkpoint
from geohybrid.atmosphere.convert import flatten_params, unflatten_params
from geohybrid.atmosphere.teacher import PHYSICS
from geohybrid.evaluation import weather_free_run
from geohybrid.io import downloads

pytestmark = pytest.mark.slow

DECODER_OUTPUT = re.compile("decoder/nodal_mapping.*/decode_tower/")
USER_SOURCE = """
import jax.numpy as jnp
from geohybrid.atmosphere.heads import AbstractHead
from geohybrid.atmosphere.losses import AbstractLossTerm

class LinearHead(AbstractHead):
    units = "Pa"
    weight: jnp.ndarray

    def __init__(self, feature_count, key):
        self.weight = jnp.zeros((1, feature_count))

    def __call__(self, features, fields):
        return 1e5 + 1e3 * jnp.tensordot(self.weight, features, 1)

class NegativeRain(AbstractLossTerm):
    def __call__(self, forecast, truth, sphere):
        return sphere.compute_mean(jnp.maximum(-forecast["total_precipitation"], 0)).mean()
"""
USER_CONFIGS = {
    "head/mine": "# @package model.heads.mean_sea_level_pressure\n_target_: own_weather.LinearHead",
    "loss/mine": "{crps_members: 2, spectrum_weight: 0.1, bias_weight: 0.1, "
    "terms: {negative_rain: {_target_: own_weather.NegativeRain, weight: 100}}}",
}


def run_command(directory, *command):
    assert run_in_process(directory, *command, stdout=(stdout := io.StringIO())) is None
    return stdout.getvalue()


def list_changed_weights(run, initial):
    before, after = map(flatten_params, (initial.params, checkpoint.read(run / "model.pkl").params))
    return {name for name in before if not np.array_equal(before[name], after[name])}


def test_learn_from_the_teacher_and_be_scored_against_it(tmp_path):
    initial = create_small_checkpoint(has_precipitation=False)
    checkpoint.write_checkpoint(initial, tmp_path / "small.pkl")
    options = "model.checkpoint=small.pkl", "train.steps=4", "train.validation_starts=1"
    options += "train.learning_rate=0.003", "out=run"
    output = run_command(tmp_path, "train", "model=neuralgcm", *options)
    for expected in ("latent_size=8", "never trained: decoder", "temperature: ", "GB of memory"):
        assert expected in output
    assert "not forecast skill" in output
    first, last = read_json(tmp_path / "run" / "history.json")
    assert last["score"] < 0.97 * first["score"]
    physics = {name for name in flatten_params(initial.params) if PHYSICS in name}
    assert list_changed_weights(tmp_path / "run", initial) == physics
    untrained = checkpoint.read(tmp_path / "run" / "model.pkl").untrained
    assert set(untrained) == set(initial.untrained) - physics

    output = run_command(tmp_path, "evaluate", "run=run", "eval.hours=1", "eval.starts=2")
    assert "It is not a forecast" in output
    out = tmp_path / "run" / "evaluation"
    metrics = read_json(out / "metrics.json")
    level = metrics["levels"].index(850)
    runs = {"trained": metrics} | metrics["baselines"]
    errors = [
        runs[x]["rmse"]["temperature"]["1"][level] for x in ("trained", "start", "persistence")
    ]
    assert errors[0] < errors[1] < errors[2]
    forecast = xr.load_dataset(out / "forecast.nc", decode_timedelta=False)
    assert forecast["temperature"].shape == (2, 2, 37, 32, 64)
    assert forecast["start"][0] == np.datetime64("1959-01-02T23")
    assert forecast["specific_humidity"].min() >= 0
    assert list_figures(out) >= {"maps", "spectra", "scorecard"}
    assert_follows_cf(out / "forecast.nc", out / "scores.nc")

    # A random decoder inverts the lowest levels' geopotential, and such a truth cannot be encoded.
    assert "reconstruction is not scored" in output
    assert "reconstruction" not in runs
    weights = flatten_params(initial.params)
    weights |= {name: x / 100 for name, x in weights.items() if DECODER_OUTPUT.search(name)}
    damped = initial._replace(params=unflatten_params(weights))
    checkpoint.write_checkpoint(damped, tmp_path / "damped.pkl")
    options = "model.checkpoint=damped.pkl", "eval.hours=1", "eval.starts=1", "out=damped"
    run_command(tmp_path, "evaluate", "model=neuralgcm", *options)
    baselines = read_json(tmp_path / "damped" / "metrics.json")["baselines"]
    assert baselines["reconstruction"]["rmse"]["temperature"]["1"][level] > 0


@pytest.fixture(scope="module")
def era5_run(tmp_path_factory):
    """Train with a user's head and loss term. The server of the model and data is unreliable."""
    directory = tmp_path_factory.mktemp("era5")
    (directory / "own_weather.py").write_text(USER_SOURCE)
    for name, text in USER_CONFIGS.items():
        (path := directory / "conf" / f"{name}.yaml").parent.mkdir(parents=True)
        path.write_text(text)
    (path := directory / "v1_precip" / "stochastic_precip_2_8_deg.pkl").parent.mkdir()
    checkpoint.write_checkpoint(create_small_checkpoint(has_precipitation=True), path)
    data = add_surface_truth(make_era5_dataset([*range(14), 36, 60]))
    data.chunk(time=1).to_zarr(directory / "era5.zarr", zarr_format=2)
    data[["temperature"]].isel(time=0, drop=True).to_netcdf(directory / "mean.nc")
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        serve_directory(directory, fail_one_in_five) as (url, _),
    ):
        monkeypatch.setattr(downloads, "BACKOFF_SECONDS", 0)
        common = "head=mine", f"data.path={url}/era5.zarr", "-cd", "conf"
        options = f"""model=neuralgcm model.checkpoint={path.stem} model.store={url} loss=mine
            data.every_hours=1 data.forcing_lag_hours=0 data.train=[1959-01-02T00,1959-01-02T03]
            data.validation=[1959-01-02T03,1959-01-02T06] data.test=[1959-01-02T11,1959-01-02T14]
            loss.weights={{temperature@850:4}} train.rollout_hours=2 train.steps=2
            train.keep=last"""
        output = run_command(directory, "train", *options.split(), "out=run", *common)
        yield directory, common, output


def test_a_gradient_through_the_core_reaches_every_weight(era5_run):
    directory, _, output = era5_run
    initial = create_small_checkpoint(has_precipitation=True)
    assert list_changed_weights(directory / "run", initial) == flatten_params(initial.params).keys()
    assert (
        checkpoint.read(directory / "run" / "model.pkl").heads["mean_sea_level_pressure"][0].any()
    )
    assert load_file(directory / "run" / "checkpoint.safetensors")["0/members"].any()
    for name in ("total_precipitation", "evaporation", "mean_sea_level_pressure", "negative_rain"):
        assert f"  {name}: " in output
    assert "Retrying" in output


def test_a_run_does_not_choose_the_class_of_a_head_or_loss_term(era5_run):
    directory, common, _ = era5_run
    message = run_in_process(directory, "evaluate", "run=run", *common[1:])
    assert "_target_='own_weather.LinearHead', which could run code" in message
    message = run_in_process(directory, "train", "out=run", "resume=true", *common)
    assert "_target_='own_weather.NegativeRain', which could run code" in message
    options = "out=run", "resume=true", "model.allow=[own_weather.NegativeRain]"
    assert "Resuming" in run_command(directory, "train", *options, *common)


def test_weatherbench_evaluation_writes_and_scores_every_output(era5_run):
    directory, common, _ = era5_run
    options = "eval=weatherbench2", "eval.hours=1", "eval.members=2", "eval.climatology=mean.nc"
    run_command(directory, "evaluate", "run=run", *options, "eval.regions=[europe]", *common)
    out = directory / "run" / "evaluation"
    metrics, forecast = read_json(out / "metrics.json"), xr.open_zarr(out / "forecast.zarr")
    assert list(metrics["baselines"]) == ["start", "climatology", "persistence", "reconstruction"]
    runs = {"trained": metrics} | metrics["baselines"]
    first, second = (runs[x]["rmse"]["temperature"]["0"] for x in ("trained", "reconstruction"))
    np.testing.assert_allclose(first, second, rtol=0.2)  # They differ in the encoder's noise.
    assert forecast["time"].dt.hour.values.tolist() == [12]
    assert forecast["temperature"].sizes["realization"] == 2
    assert list(metrics["rmse"]["total_precipitation"]) == ["1"]
    assert metrics["regions"]["europe"]["spread_skill"]["temperature"]["1"][0] > 0
    truth = add_surface_truth(make_era5_dataset([13])).isel(time=0).sortby("latitude")
    area = np.cos(np.deg2rad(forecast["latitude"]))
    for name, stored_name, expected in (
        ("total_precipitation", "total_precipitation_1hr", truth["tp"]),
        ("evaporation", "evaporation", truth["e"] / 3.6),
        ("mean_sea_level_pressure", "mean_sea_level_pressure", 100 * truth["msl"]),
    ):
        mean = forecast[stored_name][0, 1].mean("realization")
        errors = mean - expected.transpose(*mean.dims).values
        rmse = float((errors**2).weighted(area).mean() ** 0.5)
        assert metrics["rmse"][name]["1"] == [pytest.approx(rmse, rel=2e-3)]
    assert_follows_cf(out / "forecast.nc", out / "scores.nc")


def test_a_free_run_follows_the_sea_and_resumes_exactly(era5_run, monkeypatch):
    directory, common, _ = era5_run
    sea = make_era5_dataset([12, 36])[["sea_surface_temperature", "sea_ice_cover"]]
    (directory / "local").mkdir()
    make_era5_dataset([11, 12, 13]).drop_vars(list(sea)).to_netcdf(directory / "local" / "air.nc")
    sea["sea_surface_temperature"][1] += 10
    sea.to_netcdf(directory / "local" / "sea.nc")
    command = "evaluate", "run=run", "eval=free_run", "eval.days=1", "eval.record_hours=6"
    command += "head=mine", "data.path=local/*.nc"
    prescribed = *command, "data.prescribed_forcing=true"
    run_command(directory, *command, "out=persisted", *common[2:])
    run_command(directory, *prescribed, "out=whole", *common[2:])
    save_tree = weather_free_run.save_tree

    def interrupt_third_record(path, states, notes):
        if notes["record"] == 3:
            raise KeyboardInterrupt
        save_tree(path, states, notes)

    with monkeypatch.context() as patch:
        patch.setattr(weather_free_run, "save_tree", interrupt_third_record)
        assert run_in_process(directory, *prescribed, "out=resumed", *common[2:]) == 130
    run_command(directory, "evaluate", "out=resumed", "resume=true", "head=mine", *common[2:])
    persisted, whole, resumed = (
        xr.load_dataset(directory / name / "free_run.nc")
        for name in ("persisted", "whole", "resumed")
    )
    xr.testing.assert_identical(resumed, whole)
    has_diverged = (persisted["temperature"] != whole["temperature"]).any(
        ["level", "latitude", "longitude"]
    )
    assert has_diverged.values.tolist() == [False, False, False, True, True]
    means = whole["global_mean_temperature"].values
    drift = read_json(directory / "resumed" / "metrics.json")["drift"]
    np.testing.assert_allclose(drift["temperature"], means[-1] - means[0])
    assert list_figures(directory / "resumed") == {"drift"}
    assert_figures_redraw(directory / "resumed")
    assert_follows_cf(directory / "resumed" / "free_run.nc")
    message = run_in_process(directory, *prescribed, "eval.days=3", "out=long", *common[2:])
    assert "lacks 1959-01-04" in message
    assert not (directory / "long").exists()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("scheme=weno5", "scheme"),
        ("physics.tau0=1", "physics"),
        ("model.latent_siz=8", "model.latent_siz"),
        ("model.num_blocks=0", "model.num_blocks must be positive"),
        ("data.train=[2020-13-01,2021-01-01]", "data.train must be"),
        ("model.latent_size=8", "model.init=transfer"),
        ("train.rollout_hours=100000000", "GB of memory"),
        ("eval.regions=[mars]", "eval.regions must be one of"),
    ],
)
def test_invalid_override_gives_a_one_line_error(tmp_path, overrides, cause):
    message = run_in_process(tmp_path, "train", "model=neuralgcm", overrides)
    assert cause in message
    assert len(message.splitlines()) == 1
    assert not (tmp_path / "outputs").exists()
