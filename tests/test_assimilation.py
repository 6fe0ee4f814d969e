"""4D-Var: its adjoint, its covariance, its observations and its cycling."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import DATA, SCHEMES, load_shipped_scheme
from numpy.testing import assert_allclose

from geohybrid.assimilation.cost import Problem
from geohybrid.assimilation.covariance import make_background_sqrt
from geohybrid.assimilation.cycling import assimilate, make_first_problem
from geohybrid.assimilation.observations import make_sampler
from geohybrid.assimilation.reading import read_observations
from geohybrid.assimilation.sampler import select_window
from geohybrid.assimilation.settings import AssimilationSettings
from geohybrid.assimilation.twin import make_track_mask, make_twin
from geohybrid.errors import InputError
from geohybrid.numerics.schemes.linear import Upwind1
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.ocean.domain import get_domain
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.source import FileSource

SETTINGS = AssimilationSettings(iterations=15, coverage=0.2)
ISLAND = get_domain(Physics(basin=Basin("island")), 32)


def make_file_twin(cells, settings=SETTINGS):
    source = FileSource(DataSettings(str(DATA / "gyre_8km_truth.nc")), Physics(), cells)
    return make_twin(source, settings)


@pytest.mark.parametrize("name", ["weno5", "upwind5", "learned_weno_basic", "learned_weno"])
@pytest.mark.slow
def test_dot_product_and_taylor_over_ten_days(name, float64):
    scheme = load_shipped_scheme() if name == "learned_weno" else SCHEMES[name]()
    model = QGModel(scheme, grid=Grid(64e3, 86400.0), dtype="float64")
    settings = replace(SETTINGS, kappa_modes=2 * ("learned" in name))
    problem, zero = make_first_problem(model, make_file_twin(16), settings)
    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda x: rng.standard_normal(x.shape), zero)

    @eqx.filter_jit
    def compute_tangent(step):
        point = jax.tree.map(lambda d: step * d, direction)
        return jax.jvp(problem.compute_misfits, (point,), (direction,))

    misfits, slope = compute_tangent(np.array(0.0))
    probe = rng.standard_normal(slope.shape)
    adjoint = eqx.filter_jit(
        jax.grad(lambda control: jnp.vdot(problem.compute_misfits(control), probe))
    )(zero)
    adjoint_product = sum(
        map(np.vdot, jax.tree.leaves(adjoint), jax.tree.leaves(direction), strict=True)
    )
    assert adjoint_product == pytest.approx(np.vdot(slope, probe), rel=1e-10)
    remainders = [
        np.linalg.norm(compute_tangent(np.array(h))[0] - misfits - h * slope) for h in (1e-4, 1e-5)
    ]
    assert np.log10(remainders[0] / remainders[1]) == pytest.approx(2, abs=0.1)


def test_a_long_window_needs_little_more_memory():
    model, twin = QGModel(Upwind1(), grid=Grid(16e3, 14400.0)), make_file_twin(64)

    def measure_memory(days):
        problem = make_first_problem(model, twin, replace(SETTINGS, window_days=days))
        compiled = jax.jit(jax.grad(Problem.compute_cost, 1)).lower(*problem).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert measure_memory(60) < 1.5 * measure_memory(10)


def test_the_background_covariance_has_its_variance_and_correlation_length():
    model = QGModel(Upwind1(), grid=Grid(16e3))
    noises = jax.random.normal(jax.random.key(0), (64, 64, 64))

    def sample_heights(length):
        root = make_background_sqrt(model.domain, length, "float32")
        return np.array(jax.vmap(lambda v: model.height(model.domain.rest + root(v)))(noises))

    for length in (40e3, 80e3):
        field, cells = sample_heights(length), round(2 * length / 16e3)
        assert field.std() == pytest.approx(1, abs=0.1)
        correlation = np.mean(field[..., cells:] * field[..., :-cells]) / field.var()
        assert correlation == pytest.approx(0.508, abs=0.1)  # Matérn's 2 K₂(2).


def test_tracks_respect_the_coverage_and_fill_the_basin():
    days = [make_track_mask(ISLAND.wet, day, 0.05) for day in range(40)]
    assert all(0.04 < len(set(cells)) / ISLAND.wet.sum() <= 0.05 for cells in days)
    assert ISLAND.wet.ravel()[np.concatenate(days)].all()
    assert len(np.unique(np.concatenate(days))) > 0.75 * ISLAND.wet.sum()


def test_a_plane_is_sampled_exactly_in_space_and_time():
    time, x, y = np.random.default_rng(0).uniform(0, [3, 1024e3, 1024e3], (200, 3)).T
    table = pd.DataFrame(
        {"time": time, "x": x, "y": y, "value": x - 2 * y + 1e5 * time, "error": 1}
    )
    observed = make_sampler(table, get_domain(Physics(), 8), 3, float)
    centres = Physics().compute_cell_centres(8)
    plane = centres - 2 * centres[:, None]
    for day in range(3):
        day_sampler = jax.tree.map(lambda x, day=day: x[day], observed)
        assert_allclose(
            day_sampler.compute_misfits(plane + 1e5 * day, plane + 1e5 * (day + 1)), 0, atol=1e-8
        )
    assert observed.precisions.sum() == 200


def test_each_observation_falls_in_one_window():
    table = pd.DataFrame({"time": [0, 5, 10, 10.5, 20]})
    assert [list(select_window(table, start, 10)["time"]) for start in (0, 10)] == [
        [0, 5, 10],
        [0.5, 10],
    ]


@pytest.mark.parametrize("options", [{}, {"model_error": 2e-7, "model_error_map": "entropy"}])
def test_every_analysis_improves_on_its_background(options):
    settings = replace(SETTINGS, **options)
    model = QGModel(Weno5(), grid=Grid(32e3, 43200.0))
    cycles = list(assimilate(model, make_file_twin(32), settings))
    scores = pd.DataFrame([cycle.scores() for cycle in cycles])
    assert [cycle.end for cycle in cycles] == [10, 20]
    assert (scores["analysis_rmse"] < 0.95 * scores["background_rmse"]).all()
    assert all((np.diff(cycle.costs) < 0).all() for cycle in cycles)
    assert cycles[1].background.errors[10] == cycles[0].analysis.errors[10]


def test_a_window_without_observations_keeps_its_background():
    twin, model = make_file_twin(32), QGModel(Weno5(), grid=Grid(32e3, 43200.0))
    late_twin = twin._replace(observations=twin.observations.query("time > 10"))
    first, second = assimilate(model, late_twin, SETTINGS)
    assert_allclose(first.analysis.state, first.background.state)
    assert second.analysis.misfit < second.background.misfit


CLEAN = pd.DataFrame(
    {
        "time": [0.5, 2.0, 11.0, 3.0, 4.0, 5.0],
        "x": [1e5, 9e5, 1e5, -1e3, 256e3, 1e5],
        "y": [1e5, 9e5, 1e5, 1e5, 410e3, 1e5],
        "value": [0.1, -0.2, 0.0, 0.0, 0.0, np.nan],
        "error": 0.01,
    }
)
DATES = pd.Timestamp("2020-02-28") + pd.to_timedelta(CLEAN["time"], "D")
FILE_WRITERS = {
    "plain.csv": lambda path: CLEAN.to_csv(path, index=False),
    "excel.csv": lambda path: (
        CLEAN.iloc[:, ::-1]
        .rename(columns=lambda name: f" {name.title()}")
        .to_csv(path, sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    ),
    "units.csv": lambda path: (
        CLEAN.assign(x=CLEAN["x"] / 1e3, value=100 * CLEAN["value"], error=1)
        .rename(columns={"x": "x (km)", "value": "SSH [cm]"})
        .to_csv(path)
    ),
    "dates.csv": lambda path: CLEAN.assign(time=DATES).to_csv(path),
    "dates.nc": lambda path: (
        CLEAN.assign(time=DATES).to_xarray().assign(error=0.01).to_netcdf(path)
    ),
}


@pytest.mark.parametrize("name", FILE_WRITERS)
def test_file_formats_give_the_same_table(name, tmp_path):
    FILE_WRITERS[name](tmp_path / name)
    table, rejected_counts = read_observations(str(tmp_path / name), ISLAND, 10)
    assert_allclose(table, CLEAN[:2])
    assert rejected_counts == {"incomplete": 1, "outside_window": 1, "outside_basin": 2}


def test_maps_become_rows(tmp_path):
    coords = {"time": [101.0, 102.0], "y": [1e5, 2e5, 3e5], "x": [5e5, 6e5]}
    maps = xr.DataArray(np.arange(12.0).reshape(2, 3, 2), coords).to_dataset(name="ssh")
    maps.assign(error=0.02).to_netcdf(tmp_path / "maps.nc")
    table = read_observations(str(tmp_path / "maps.nc"), ISLAND, 10, start="100").table
    assert table.set_index(["time", "y", "x"])["value"][2, 3e5, 5e5] == 10


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (CLEAN.drop(columns="value"), "the column value is missing"),
        (CLEAN.assign(error=0), "error must be positive"),
        (CLEAN.assign(y="north"), "y must hold numbers"),
        (CLEAN.assign(time="3/4/2020"), "ISO dates"),
        (CLEAN.assign(time=50), "5 outside the window"),
    ],
)
def test_a_bad_file_names_the_cause(table, cause, tmp_path):
    table.to_csv(tmp_path / "bad.csv")
    with pytest.raises(InputError, match=cause):
        read_observations(str(tmp_path / "bad.csv"), ISLAND, 10)
