"""`compare=`, its page in a browser, and the statistics and caches behind it."""

import json

import numpy as np
import pytest
import xarray as xr
import yaml
from commands import expect_error, run_command
from figures import assert_figures_redraw, check_page_on_a_phone, list_figures
from helpers import DATA, sample_random_weights

from geohybrid.catalogue import describe_module, read_spec
from geohybrid.evaluation import cost
from geohybrid.evaluation.metrics import compute_climate_metrics
from geohybrid.evaluation.result_cache import load_or_compute
from geohybrid.io.weights import save_tree
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.numerics.schemes.linear import FixedKernel, Upwind5
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.ocean.climate import BLOCK_DAYS, compute_climate
from geohybrid.ocean.diagnostics import compute_roughness
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Physics

pytestmark = pytest.mark.slow

TRUTH = xr.load_dataset(DATA / "gyre_8km_truth.nc")["q"]
GRID = Grid(32e3, 43200.0)
ODD = "_<i>$x^$ & co"
SMALL = f"""data.path={DATA / "gyre_8km_truth.nc"} grid.dx=32000 grid.dt=43200 eval.days=10
    eval.start_every_days=10 eval.climate_years=5 eval.refinements=[1,1.5]""".split()


def make_run(directory, scheme, data=None):
    directory.mkdir()
    config = {"scheme": read_spec("scheme", "fixed_kernel"), "closure": {"name": "none"}}
    config["model"] = {"name": "qg"}
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    save_tree(
        directory / "weights.safetensors", scheme, {"scheme": describe_module(scheme), "data": data}
    )


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("work_directory")
    make_run(work_directory / ODD, FixedKernel())
    make_run(work_directory / "wild", sample_random_weights(FixedKernel(), size=30))
    run_command(work_directory, "evaluate", f"compare=[upwind5,'{ODD}',wild]", *SMALL, "out=first")
    return work_directory


def test_scores_costs_and_failures(work_directory):
    metrics = json.loads((work_directory / "first" / "metrics.json").read_text())
    errors = {name: row["q_rmse"]["10"] for name, row in metrics["forecasts"].items()}
    assert list(errors) == ["weno5", "upwind5", ODD]
    assert errors[ODD]["value"] == pytest.approx(errors["upwind5"]["value"], rel=1e-4)
    assert errors[ODD]["interval"] is None  # There are three starts.
    points = {(row["scheme"], round(row["dx"])): row for row in metrics["cost"]}
    coarse, fine = points["weno5", 32000], points["weno5", 21333]
    assert fine["q_rmse"]["value"] < coarse["q_rmse"]["value"]
    assert coarse["q_rmse"]["value"] == pytest.approx(errors["weno5"]["value"], rel=0.06)
    assert metrics["climate"]["weno5"]["kinetic_energy"]["interval"] is None  # And two blocks.
    assert all(failure.startswith("wild") for failure in metrics["failures"])
    assert len(metrics["failures"]) == 4


def test_the_page_is_self_contained_and_escapes_names(work_directory):
    def check_text(page):
        assert page.locator("#forecasts tbody th").all_inner_texts() == ["weno5", "upwind5", ODD]
        assert page.locator("i").count() == 0
        assert "diverged" in page.locator("#failures").inner_text()

    assert len(list_figures(work_directory / "first")) == 9
    check_page_on_a_phone(work_directory / "first", check_text)


def test_a_comparison_is_redrawn_from_its_data(work_directory):
    assert_figures_redraw(work_directory / "first")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare=[weno5,nowhere]"], "nowhere is neither a run directory"),
        (["compare=[]"], "needs scheme names"),
        (["compare=[weno5]", "experiment=ladder"], "use it alone"),
        (["compare=[learned_weno]", "data.train_years=[6,7]", "data.test_years=[1,2]"], "fitted"),
    ],
)
def test_errors_name_the_invalid_argument(tmp_path, arguments, cause):
    assert cause in expect_error(tmp_path, "evaluate", *arguments)


def test_a_long_run_is_reused_until_anything_changes(tmp_path):
    calls = []

    def count_call(model, start, years):
        calls.append(years)
        return xr.Dataset({"call": len(calls)})

    model, start = QGModel(FixedKernel(), grid=GRID), np.zeros(3)
    cases = [
        (model, start, 1.0),
        (model, start, 2.0),
        (model, start + 1, 1.0),
        (model.with_scheme(sample_random_weights(model.scheme)), start, 1.0),
        (model.with_scheme(Weno5()), start, 1.0),
        (model.with_scheme(Weno5(1.0)), start, 1.0),
        (model.with_scheme(Upwind5()), start, 1.0),
        (QGModel(FixedKernel(), Physics(drag=0), GRID), start, 1.0),
    ]
    found = [int(load_or_compute(tmp_path, count_call, *case)["call"]) for case in cases + cases]
    assert found == [*range(1, 9)] * 2


def test_the_longest_step_is_near_the_cfl_limit():
    model = QGModel(Upwind5(), grid=Grid(16e3))
    pair = coarsen_field(TRUTH.sel(time=[0, 10]).values, 64)
    dt = float(cost.score_at_longest_step(model, pair[:1], pair[1:], 10.0)["dt"])
    assert 1.2 < model.compute_courant_number(pair[0]) * dt / model.grid.dt <= 2.1


def test_the_jackknife_over_blocks_gives_the_standard_error_of_their_means():
    physics, q = Physics(), coarsen_field(TRUTH.values[0], 16)
    rest, sizes = physics.compute_planetary_vorticity(16), np.random.default_rng(0).uniform(1, 2, 8)
    days = np.arange(8 * 11) * BLOCK_DAYS / 10.999
    run = compute_climate(
        zip(days, rest + sizes.repeat(11)[:, None, None] * (q - rest), strict=True), physics, 16
    )
    metrics, unit = compute_climate_metrics(run), float(run["kinetic_energy"][0]) / sizes[0] ** 2
    assert run.sizes["block"] == 8
    assert metrics["kinetic_energy"]["mean"] == pytest.approx(unit * np.mean(sizes**2), rel=1e-4)
    expected = unit * np.std(sizes**2, ddof=1) / np.sqrt(8)
    assert metrics["kinetic_energy"]["standard_error"] == pytest.approx(expected, rel=1e-3)
    assert metrics["eddy_energy"]["mean"] == pytest.approx(unit * sizes.var(), rel=1e-3)


def test_roughness_of_known_fields():
    y, x = np.indices((64, 64))
    assert float(compute_roughness(1e-6 * (-1.0) ** (x + y))) == pytest.approx(1)
    assert float(compute_roughness(1e-6 * np.sin(x))) == pytest.approx(np.sin(0.5) ** 6, rel=0.05)
