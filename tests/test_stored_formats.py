"""`save_run` round trips, and files written by the first release (commit 0cc2242) still open."""

import shutil

import jax
import numpy as np
import pytest
import yaml
from commands import get_resolved_config, read_json, run_in_process
from helpers import DATA

from geohybrid.catalogue import build_scheme, create_scheme, describe_module, load_scheme, read_spec
from geohybrid.errors import InputError
from geohybrid.io.weights import hash_tree, load_arrays, read_notes, save_tree
from geohybrid.ocean.closures import Leith, ZannaBolton
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Physics
from geohybrid.runs import save_run

FIRST_RELEASE = DATA / "first_release"
GRID = Grid(dx=64_000.0, dt=43_200.0)


@pytest.fixture(scope="module")
def model():
    scheme_spec = read_spec("scheme", "learned_weno") | {"hidden": [4, 4], "router": "logit"}
    closure_spec = read_spec("closure", "forcing") | {"channels": 2}
    scheme = build_scheme(scheme_spec, closure_spec, seed=3)
    return QGModel(scheme, Physics(tau0=0.03), GRID, correct_every=2)


def test_saved_run_opens_from_python_and_the_command(model, tmp_path):
    save_run(tmp_path / "new" / "run", model)
    loaded = load_scheme(tmp_path / "new" / "run")
    assert describe_module(loaded) == describe_module(model.scheme)
    assert hash_tree(loaded) == hash_tree(model.scheme)
    config = get_resolved_config(tmp_path, "run=new/run")
    assert (config.grid, config.physics, config.model.correct_every) == (GRID, model.physics, 2)
    stored = yaml.safe_load((tmp_path / "new/run/config.yaml").read_text())
    assert stored["scheme"]["_target_"] == "geohybrid/learned_weno"


def test_sum_of_closures_round_trips_and_its_targets_are_checked(tmp_path):
    scheme = create_scheme("weno5") + Leith(0.3) + ZannaBolton()
    save_run(tmp_path, QGModel(scheme, grid=GRID))
    assert load_scheme(tmp_path) == scheme
    assert get_resolved_config(tmp_path, "run=.").closure["name"] == "leith+zanna_bolton"
    path = tmp_path / "config.yaml"
    path.write_text(path.read_text().replace("geohybrid/leith", "os.mkdir"))
    with pytest.raises(InputError, match="none of your configs"):
        load_scheme(tmp_path)


def test_save_run_keeps_existing_provenance(model, tmp_path):
    provenance = {"source": "other", "spans": [[0, 1]]}
    save_tree(tmp_path / "weights.safetensors", model.scheme, {"data": provenance})
    for _ in range(2):
        save_run(tmp_path, model)
        assert read_notes(tmp_path / "weights.safetensors")["data"] == provenance


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "weights.safetensors"])
def test_save_run_does_not_replace_a_foreign_file(model, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        save_run(tmp_path, model)
    assert (tmp_path / name).read_text() == "mine"


def test_first_release_weights_load():
    stored = load_arrays(FIRST_RELEASE / "interrupted" / "weights.safetensors")
    (weights,) = jax.tree.leaves(load_scheme(FIRST_RELEASE / "interrupted"))
    np.testing.assert_array_equal(weights, stored["weights"])


def test_first_release_weights_with_a_closure_load():
    scheme = load_scheme(FIRST_RELEASE / "with_closure")
    assert describe_module(scheme)["class"] == "scheme_with_closure"
    assert all((np.asarray(leaf) == 0.25).all() for leaf in jax.tree.leaves(scheme))


def test_user_config_with_a_first_release_path_loads(tmp_path, monkeypatch):
    (tmp_path / "scheme").mkdir()
    (tmp_path / "scheme/mine.yaml").write_text(
        "{name: mine, _target_: geohybrid.numerics.classical.WenoZ}"
    )
    monkeypatch.setenv("GEOHYBRID_CONF", str(tmp_path))
    assert type(create_scheme("mine")).__name__ == "WenoZ"


def test_first_release_checkpoint_resumes_on_its_cached_truth(tmp_path):
    shutil.copytree(FIRST_RELEASE, tmp_path, dirs_exist_ok=True)
    truth_paths = sorted(tmp_path.glob("cache/**/*.nc"))
    assert run_in_process(tmp_path, "train", "out=interrupted", "resume=true") is None
    assert sorted(tmp_path.glob("cache/**/*.nc")) == truth_paths
    history = read_json(tmp_path / "interrupted/history.json")
    expected = read_json(FIRST_RELEASE / "uninterrupted_history.json")
    assert [row["step"] for row in history] == [0, 2, 4]
    assert history[:2] == expected[:2]
    assert history[2]["score"] == pytest.approx(expected[2]["score"], rel=1e-3)
