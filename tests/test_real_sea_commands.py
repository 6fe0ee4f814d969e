"""The commands on a relief, a wind and altimetry in degrees."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from commands import get_resolved_config, read_json, run_in_process
from figures import assert_figures_redraw, list_figures
from numpy.testing import assert_allclose
from seas import compute_height, make_altimetry, make_relief, make_wind, write_file

from geohybrid.cli.build import resolve_ocean
from geohybrid.ocean.physics import Physics
from geohybrid.plots.sea import plot_basin

SMALL = ["grid.dx=32000", "grid.dt=43200", "scheme=upwind1", "eval.inspect=false"]
SEA = ["basin.path=etopo.cdf", "basin.longitude_range=[-5,5]", "basin.latitude_range=[40,46]"]
MAPS = ["data.path=maps.nc", "basin.wind_path=wind.nc"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    def compute_stress(east, north):
        factors = np.where(np.arange(12) < 6, 1e-3, -1e-3)
        return np.multiply.outer(factors, north - 43), np.multiply.outer(factors, 0 * east)

    directory = tmp_path_factory.mktemp("real_sea")
    write_file(make_relief(), directory / "etopo.cdf")
    write_file(make_altimetry(), directory / "maps.nc")
    write_file(make_wind(compute_stress, month=np.arange(1, 13)), directory / "wind.nc")
    return directory


def test_a_relief_runs_through_the_seasons_without_a_truth(directory):
    options = "basin.wind_path=wind.nc", "eval.climate_years=1", "physics.drag=2e-5", "out=sea"
    assert run_in_process(directory, "evaluate", *SMALL, *SEA, *options) is None
    assert not list(directory.glob("cache/truth*"))
    assert_figures_redraw(directory / "sea")
    figures = list_figures(directory / "sea")
    assert figures == {"basin", "sea_surface", "spectra"}
    run = xr.load_dataset(directory / "sea" / "free_run.nc", decode_times=False)
    centre = run["ssh"].sel(x=400e3, y=384e3, method="nearest").sel(time=[170, 360])
    assert centre[0] > 0 > centre[1]  # The wind is anticyclonic until June, and then cyclonic.

    mapping = pyproj.Proj(pyproj.CRS.from_cf(run[run["ssh"].attrs["grid_mapping"]].attrs))
    positions = mapping(run["longitude"].values, run["latitude"].values)
    assert_allclose(positions, np.meshgrid(run["x"], run["y"]), atol=0.01)
    axes = plot_basin(run["ssh"][0], "").axes[0]
    ticks = {label.get_text(): label.get_position()[0] for label in axes.get_xticklabels()}
    assert ticks["2°W"] < ticks["0°"] == pytest.approx(448)


def test_the_config_opens_no_file_and_keeps_an_explicit_default(directory):
    assert get_resolved_config(directory, "basin.path=absent.nc").physics.needs_mask_extent
    physics = resolve_ocean(get_resolved_config(directory, *SEA, "physics.beta=1.75e-11"))
    assert (physics.beta, physics.f0 == Physics.f0) == (1.75e-11, False)


def test_maps_of_height_are_scored_in_height(directory):
    options = "eval.days=4", "eval.start_every_days=5", "eval.climate_years=0", "out=maps"
    assert run_in_process(directory, "evaluate", *SMALL, *MAPS, *options) is None
    metrics = read_json(directory / "maps" / "metrics.json")
    forecast = xr.load_dataset(directory / "maps" / "forecast.nc", decode_timedelta=False)
    degrees, is_wet = (forecast["longitude"], forecast["latitude"]), forecast["ssh"].notnull()
    observed = compute_height(*degrees, xr.DataArray([0, 5], dims="start") + forecast["lead"])
    assert abs(forecast["ssh"] - observed).sel(lead=0).max() < 3e-3

    def compute_rmse(height):
        return float(((height - observed).where(is_wet).sel(lead=4) ** 2).mean() ** 0.5)

    persistence = metrics["baselines"]["persistence"]["ssh_rmse"]
    assert persistence["4"] == pytest.approx(
        compute_rmse(observed.sel(lead=0, drop=True)), rel=0.05
    )
    assert metrics["ssh_rmse"]["4"] == pytest.approx(compute_rmse(forecast["ssh"]), rel=0.2)
    assert list(metrics["baselines"]["weno5"]["ssh_rmse"]) == ["1", "2", "3", "4"]
    assert metrics["ssh_rmse"]["4"] != pytest.approx(persistence["4"], rel=0.01)
    assert_figures_redraw(directory / "maps")


@pytest.mark.slow
def test_training_on_maps_of_height(directory):
    options = ["scheme=fixed_kernel", "loss=rollout", "train.steps=4", "train.tracer_weight=0"]
    options += ["train.rollout_days=1", "train.validation_days=1", "train.batch_size=1", "out=run"]
    assert run_in_process(directory, "train", *SMALL[:2], *MAPS, *options) is None
    first, *_, last = read_json(directory / "run" / "history.json")
    assert np.isfinite(last["loss"])
    assert last["score"] != first["score"]
    assert (directory / "run" / "figures" / "basin.png").exists()


@pytest.mark.slow
def test_4dvar_fits_maps_that_slope_along_the_coast(directory):
    keys = "window_days=2", "forecast_days=1", "iterations=10", "cycles=1", "coverage=0.5"
    options = [f"assimilation.{key}" for key in (*keys, "noise=0.01", "check_adjoint=false")]
    options += ["experiment=4dvar", "out=4dvar"]
    assert run_in_process(directory, "evaluate", *SMALL, *MAPS, *options) is None
    metrics = read_json(directory / "4dvar" / "metrics.json")
    assert (
        metrics["analysis_rmse"] < 0.6 * metrics["background_rmse"] < 0.005
    )  # The slope has 0.02.


@pytest.mark.slow
def test_a_truth_in_degrees_has_the_seasons_of_its_forecasts(directory):
    keys = "truth.dx=32000", "truth.dt=43200", "stored_dx=32000", "spinup_years=0"
    options = [f"data.{key}" for key in (*keys, "test_years=[0.1,0.2]", "train_years=[1,2]")]
    options += ["basin.wind_path=wind.nc", "eval.forecasts=true", "eval.days=4", "out=truth"]
    options += ["eval.climate_years=0", "eval.inspect=true"]
    assert run_in_process(directory, "evaluate", *SMALL[:3], *SEA, *options) is None
    metrics = read_json(directory / "truth" / "metrics.json")
    errors = {name: row["q_rmse"]["4"] for name, row in metrics["baselines"].items()}
    assert errors["weno5"] < 0.1 * errors["persistence"]  # The annual mean of this wind is zero.
    for path in [*directory.glob("cache/truth*/*.nc"), directory / "truth" / "anatomy.nc"]:
        dataset = xr.load_dataset(path, decode_times=False)
        assert (dataset["q"].attrs["grid_mapping"], dataset["latitude"].ndim) == ("crs", 2)
