"""Diagnostics, data files and commands in doubly periodic basins and channels."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from commands import assert_follows_cf, get_resolved_config, read_json, run_command
from helpers import DATA
from numpy.testing import assert_allclose, assert_array_equal

from geohybrid import (
    Basin,
    Grid,
    InputError,
    Physics,
    QGModel,
    create_scheme,
    open_ocean_dataset,
    save_run,
)
from geohybrid.cli.build import build_named_scheme
from geohybrid.cli.config import compose
from geohybrid.evaluation import cost
from geohybrid.evaluation.metrics import compute_climate_metrics
from geohybrid.evaluation.transfers import transfers
from geohybrid.ocean.climate import compute_block_days, compute_climate, select_bands
from geohybrid.ocean.diagnostics import Diagnostics
from geohybrid.ocean.domain import get_domain
from geohybrid.ocean.labels import to_dataset
from geohybrid.ocean.presets import list_presets, load_preset
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.snapshots import read_snapshots
from geohybrid.ocean.source import FileSource

EDDY = compose("physics=two_layer_eddy").physics
CHANNEL = replace(EDDY, basin=Basin("channel"))
REFERENCE = xr.load_dataset(DATA / "pyqg_eddy_256.nc").drop_encoding().coarsen(x=4, y=4).mean()
TINY = """physics=two_layer_eddy grid.dx=62500 data.truth.dx=31250 data.truth.dt=14400
    data.stored_dx=62500 data.coarse_spinup_years=0 data.spinup_years=0 data.train_years=[1,2]
    data.validation_years=[2,3] data.test_years=[0,0.1] eval.days=4 eval.climate_years=0.1
    eval.climate_every_days=4""".split()  # noqa: SIM905


def write_mask(path, cells=16):
    """Write a channel with an island across the seam and a headland on the southern wall."""
    wet, centres = np.ones((cells, cells), "int8"), (np.arange(cells) + 0.5) * EDDY.length / cells
    wet[7:9, :2] = wet[7:10, -1:] = wet[:3, 6:9] = 0
    xr.Dataset({"wet": (("y", "x"), wet)}, {"y": centres, "x": centres}).to_netcdf(path)
    return path


@pytest.mark.parametrize("case", ["periodic", "rectangle", "channel", "land"])
def test_spectrum_sums_to_the_kinetic_energy(case, tmp_path):
    physics = {
        "periodic": EDDY,
        "rectangle": replace(EDDY, length_y=EDDY.length * 11 / 16),
        "channel": CHANNEL,
        "land": replace(EDDY, basin=Basin("channel", str(write_mask(tmp_path / "mask.nc")))),
    }[case]
    diagnostics = Diagnostics(physics, 16)
    domain = diagnostics.domain
    noise = np.random.default_rng(0).normal(0, 1e-6, domain.state_shape) * domain.wet
    psi = diagnostics.compute_surface_psi(np.float32(domain.rest + noise))
    energy = float(diagnostics.compute_kinetic_energy(psi))
    assert float(diagnostics.compute_spectrum(psi).sum()) == pytest.approx(energy, rel=1e-4)


@pytest.mark.parametrize("physics", [EDDY, CHANNEL], ids=["periodic", "channel"])
def test_plane_wave_is_in_the_shell_of_its_wavelength(physics):
    diagnostics, phases = Diagnostics(physics, 16), np.linspace(0, 2 * np.pi, 17)
    psi = np.float32(np.outer(np.sin(3 * phases), np.cos(4 * phases + 0.3)))
    spectrum = np.asarray(diagnostics.compute_spectrum(psi))
    assert diagnostics.wavelengths[spectrum.argmax()] == EDDY.length / 5
    assert spectrum.max() == pytest.approx(spectrum.sum(), rel=1e-5)


def test_jets_and_energies_of_a_sinusoidal_zonal_flow():
    domain, speed, k = get_domain(EDDY, 64), 0.04, 2 * np.pi * 4 / EDDY.length
    y = domain.cell_centres[0]
    psi = np.array([1, 0.5])[:, None] * -speed / k * np.sin(k * (y - y[0]))
    q = (-(k**2) * psi - EDDY.compute_stretching_matrix() @ psi)[..., None] * np.ones(64)
    metrics = compute_climate_metrics(compute_climate([(0.0, q), (1.0, q)], EDDY, 64))
    assert metrics["jet_count"]["mean"] == 4
    assert metrics["jet_positions"] == y[::16].tolist()  # The first jet lies on the boundary.
    assert metrics["jet_speed"]["mean"] == pytest.approx(0.025 + speed, rel=1e-4)
    assert metrics["kinetic_energy"]["mean"] == pytest.approx(speed**2 / 4, rel=1e-4)
    expected = (0.2 + 0.8 * 0.5**2) * speed**2 / 4
    assert metrics["depth_mean_kinetic_energy"]["mean"] == pytest.approx(expected, rel=1e-4)
    assert metrics.keys().isdisjoint({"separation", "transport"})


def test_uniform_channel_flow_has_its_transport_and_no_jet():
    rest = np.broadcast_to(get_domain(CHANNEL, 16).rest, (2, 16, 16))
    climate = compute_climate([(0.0, rest), (1.0, rest)], CHANNEL, 16)
    metrics = compute_climate_metrics(climate)
    assert_allclose(climate["zonal_velocity"], 0.025, rtol=1e-4)
    assert metrics["transport"]["mean"] == pytest.approx(0.025 * 500 * 1e6, rel=1e-4)
    assert metrics["jet_positions"] == []


def test_bands_and_blocks_follow_the_physics():
    assert list(select_bands(Physics())) == ["32-64 km", "64-128 km"]
    assert list(select_bands(EDDY)) == ["32-64 km", "64-128 km", "128-256 km"]
    cases = EDDY, load_preset("two_layer_jet")[0], Physics()
    assert [round(compute_block_days(case) / 365, 2) for case in cases] == [0.25, 1.81, 2.2]


@pytest.mark.parametrize("physics", [EDDY, CHANNEL], ids=["periodic", "channel"])
def test_transfers_of_a_models_own_run_match_its_budget(physics):
    model = QGModel(create_scheme("upwind1"), physics, Grid(62_500.0, 21_600.0))
    states = [model.encode(REFERENCE["q"].values[0]) + np.float32(model.domain.rest)]
    for _ in range(8):
        states.append(model.advance(states[-1], 0.25))
    run = to_dataset(model.domain, ["time"], q=np.stack(states))["q"]
    rates = transfers({"model": model}, run.assign_coords(time=0.25 * np.arange(9)))
    for budget, advection in rates.values():
        assert_allclose(advection, budget, atol=0.02 * float(abs(budget).max()))


def test_cost_search_lengthens_the_spectral_time_step():
    model = QGModel(create_scheme("spectral"), *load_preset("two_layer_eddy"))
    start, target = REFERENCE["q"].values[:, None]
    result = cost.score_at_longest_step(model, start, target, 10.0)
    assert float(result["dt"]) > 2 * model.time_step
    error = model.domain.compute_square_error(
        model.advance(model.encode(start[0]), 10.0), target[0]
    )
    assert float(result["square_error"][0, 1]) < cost.TOLERANCE**2 * error


def test_scheme_with_other_options_does_not_take_a_baselines_name():
    overrides = "physics=two_layer_eddy", "scheme=spectral"
    assert build_named_scheme(compose(*overrides))[0] == "spectral"
    assert build_named_scheme(compose(*overrides, "scheme.max_dt=600"))[0] == "spectral_variant"


def make_pyqg_dataset():
    """Return `REFERENCE` with the names, units and extra variables of pyqg's `to_dataset`."""
    q, centres = REFERENCE["q"].values.astype(float), REFERENCE["x"].values
    parameters = {"beta": 1.5e-11, "delta": 0.25, "L": 1e6, "W": 1e6, "nz": 2, "rd": 15e3}
    return xr.Dataset(
        {
            "q": (("time", "lev", "y", "x"), q, {"units": "s^-1"}),
            "qh": (("time", "lev", "l", "k"), np.fft.rfft2(q)),
            "Ubg": ("lev", [0.025, 0.0]),
            "Qy": (("time", "lev"), [[1.03889e-10, -7.2222e-12]] * 2),
            "EKE": ("time", [1.0, 1.0]),
        },
        {"time": ("time", [0.0, 864_000.0], {"units": "s"}), "lev": [1, 2], "lev_mid": [1.5]}
        | {axis: (axis, centres, {"units": "grid point"}) for axis in "yx"},
        {f"pyqg:{name}": value for name, value in (parameters | {"rek": 5.787e-7}).items()},
    )


@pytest.mark.parametrize("layout", ["seconds", "timedelta", "zarr"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_pyqg_dataset_is_read(layout, tmp_path):
    dataset, path = make_pyqg_dataset(), tmp_path / "pyqg"
    if layout == "timedelta":
        dataset["time"] = np.array([0, 864_000], "timedelta64[s]").astype("timedelta64[ns]")
    if layout == "zarr":
        dataset.to_zarr(path)
    else:
        dataset.to_netcdf(path, engine="netcdf4", auto_complex=True)
    q = read_snapshots(path, EDDY, 64)
    assert_array_equal(q, REFERENCE["q"])
    assert_allclose(q["time"], [0, 10])


@pytest.mark.parametrize(
    ("physics", "message"),
    [
        (Physics(), "doubly periodic, but basin=square; physics=two_layer_eddy has"),
        (load_preset("two_layer_jet")[0], "pyqg:beta=1.5e-11, but physics.beta is 1e-11"),
        (replace(EDDY, reduced_gravities=(0.01,)), r"pyqg:rd=1.5e\+04, but the radius"),
        (replace(EDDY, background_velocities=(0.05, 0)), "Ubg=0.025,0, but"),
        (replace(EDDY, pv_gradients=(1e-10, 0)), "physics.pv_gradients"),
        (replace(EDDY, rigid_lid=False), "physics.rigid_lid"),
    ],
)
def test_pyqg_attributes_that_contradict_the_physics_are_refused(physics, message, tmp_path):
    make_pyqg_dataset().drop_vars("qh").to_netcdf(tmp_path / "pyqg.nc")
    with pytest.raises(InputError, match=message):
        read_snapshots(tmp_path / "pyqg.nc", physics, 64)


def read_values(values, directory, physics=EDDY, **options):
    path = directory / f"{len(list(directory.iterdir()))}.nc"
    dataset = REFERENCE.isel(time=slice(len(values)))
    dataset.assign(q=(dataset["q"].dims, values)).to_netcdf(path)
    return FileSource(DataSettings(str(path), **options), physics, 64).q


def test_total_pv_and_anomaly_are_distinguished(tmp_path):
    anomaly = REFERENCE["q"].values[:1]
    total = anomaly + get_domain(CHANNEL, 64).rest
    with pytest.raises(InputError, match=r"probably total.*DataSettings\.anomaly=false"):
        read_values(total, tmp_path)
    with pytest.raises(InputError, match="probably the anomaly already"):
        read_values(anomaly, tmp_path, anomaly=False)
    with pytest.raises(InputError, match=r"DataSettings\.anomaly=true"):
        read_values(anomaly, tmp_path, CHANNEL)
    assert_allclose(read_values(total, tmp_path, anomaly=False), anomaly, atol=1e-11)
    assert_allclose(read_values(anomaly, tmp_path, CHANNEL, anomaly=True), total, atol=1e-11)
    assert_allclose(read_values(total, tmp_path, CHANNEL), total)


def test_field_that_is_not_periodic_is_refused(tmp_path):
    anomaly, distance = REFERENCE["q"].values[:1], REFERENCE["x"].values - 5e5
    with pytest.raises(InputError, match=r"northward gradient of 1\.\de-11,1\.5e-11"):
        read_values(anomaly + 1.5e-11 * distance[:, None], tmp_path)
    with pytest.raises(InputError, match="not periodic in x"):
        read_values(anomaly + 1.5e-11 * distance, tmp_path)


@pytest.mark.slow
def test_forecast_check_accepts_pyqg_and_names_a_wrong_background_flow(tmp_path):
    read_values(REFERENCE["q"].values, tmp_path)
    with pytest.raises(InputError, match=r"background_velocities near \[0\.02\d*,0\]"):
        read_values(REFERENCE["q"].values, tmp_path, replace(EDDY, background_velocities=(0.1, 0)))


@pytest.mark.parametrize("name", list_presets())
def test_python_and_the_commands_select_the_same_truth(name, tmp_path):
    config = compose(f"physics={name}")
    assert load_preset(name) == (config.physics, config.grid)
    model = QGModel(create_scheme("upwind5"), *load_preset(name))
    assert open_ocean_dataset(model, cache=tmp_path).settings == config.data
    save_run(tmp_path / "run", model)
    assert get_resolved_config(tmp_path, "run=run").data == config.data


@pytest.mark.slow
def test_spectral_evaluation_runs_each_baseline_once_and_its_files_read_back(tmp_path):
    output = run_command(tmp_path, "evaluate", *TINY, "scheme=spectral", "out=out")
    metrics = read_json(tmp_path / "out" / "metrics.json")
    assert list(metrics["baselines"]) == ["weno5", "spectral", "persistence"]
    assert list(metrics["climate"]) == ["truth", "spectral", "weno5"]
    assert "spectral / spectral" not in output
    assert "Zonal flow" in output
    assert (tmp_path / "out" / "figures" / "zonal_flow.png").exists()
    assert_follows_cf(*tmp_path.glob("out/*.nc"))
    free_run = xr.load_dataset(tmp_path / "out" / "free_run.nc")
    assert_array_equal(read_snapshots(tmp_path / "out" / "free_run.nc", EDDY, 16), free_run["q"])
    assert len(read_snapshots(tmp_path / "cache" / "truth-*" / "*.nc", EDDY, 16)) == 73


@pytest.mark.slow
def test_comparison_page_of_a_channel_with_land(tmp_path):
    basin = "basin=channel", f"basin.path={write_mask(tmp_path / 'mask.nc')}"
    options = "compare=[weno5]", "eval.refinements=[]", "eval.inspect=false", "out=out"
    run_command(tmp_path, "evaluate", *TINY, *basin, *options)
    page = (tmp_path / "out" / "comparison.html").read_text()
    assert "transport, Sv" in page
    assert 'alt="zonal flow"' in page
    assert "separation" not in page
