"""Training data is recognised by its content and by its run."""

import hashlib
import json

import numpy as np
import pytest
import xarray as xr
from helpers import DATA

from geohybrid.catalogue import find_scheme
from geohybrid.errors import InputError
from geohybrid.ocean.domain import get_domain
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.signatures import compute_signatures, match_signatures
from geohybrid.ocean.snapshots import read_snapshots
from geohybrid.ocean.source import open_source
from geohybrid.ocean.truth import Truth
from geohybrid.training.run import State, TrainingRun, restore_checkpoint, save_checkpoint

CLEAN = xr.load_dataset(DATA / "gyre_8km_truth.nc").drop_encoding()
YEARS = {"train_years": [0, 0.2], "validation_years": [0.2, 0.4], "test_years": [0.4, 0.6]}
SMALL_TRUTH = DataSettings(truth=Grid(32e3, 43200.0), stored_dx=32e3, **YEARS)


def open_file(path, cells=32):
    return open_source(DataSettings(str(path)), Physics(), cells, None)


def drop_signatures(provenance):
    return {key: provenance[key] for key in ("source", "spans")}


@pytest.fixture(scope="module")
def file_provenance():
    """Days 0 to 24 are training and validation data."""
    return json.loads(json.dumps(open_file(DATA / "gyre_8km_truth.nc", 128).compute_provenance()))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


RESAVED = {
    "attribute": lambda d: d.assign_attrs(comment="saved again"),
    "float64 and transposed": lambda d: d.astype(float).transpose("x", "time", "y"),
    "rounded": lambda d: d.round(8),
    "per day": lambda d: d.assign(q=(d["q"] * 86400).assign_attrs(units="day-1")),
    "coarser": lambda d: d.coarsen(x=4, y=4).mean(),
    "subset": lambda d: d.isel(time=slice(3, None)),
}


@pytest.mark.parametrize("variant", RESAVED)
def test_a_resaved_file_is_scored_on_its_unseen_part(variant, file_provenance, tmp_path):
    RESAVED[variant](CLEAN).to_netcdf(tmp_path / "truth.nc")
    unseen = open_file(tmp_path / "truth.nc").select_unseen([file_provenance])
    assert unseen["time"].values.tolist() == [26, 28, 30]


def test_relabelled_training_days_in_several_files_are_refused(file_provenance, tmp_path):
    for index in range(8):
        CLEAN.isel(time=[index]).assign_coords(time=[500 + 2 * index]).to_netcdf(
            tmp_path / f"{index}.nc"
        )
    with pytest.raises(InputError, match="days 512 to 514, which the weights were fitted on"):
        open_file(tmp_path / "*.nc").check_unseen([{**file_provenance, "spans": []}])


def test_a_file_of_later_days_is_scored_entirely(file_provenance, tmp_path):
    CLEAN.isel(time=slice(13, None)).to_netcdf(tmp_path / "truth.nc")
    assert len(open_file(tmp_path / "truth.nc").select_unseen([file_provenance])) == 3


def test_days_between_the_training_snapshots_are_refused(tmp_path):
    CLEAN.isel(time=slice(0, None, 2)).to_netcdf(tmp_path / "even.nc")
    CLEAN.isel(time=[1, 3, 5, 7]).to_netcdf(tmp_path / "odd.nc")
    settings = DataSettings(str(tmp_path / "even.nc"), split=[0.5, 0.25, 0.25])
    provenance = open_source(settings, Physics(), 32, None).compute_provenance()
    with pytest.raises(InputError, match="fitted on"):
        open_file(tmp_path / "odd.nc").check_unseen([provenance])


@pytest.mark.parametrize(
    ("changes", "is_refused"),
    [
        ({"stored_dx": 4e3, "test_years": [3.5, 5]}, True),
        ({"stored_dx": 16e3, "test_years": [4, 5]}, False),
        ({"spinup_years": 2, "test_years": [1, 3]}, True),
        ({"spinup_years": 2, "test_years": [2, 3]}, False),
    ],
)
def test_the_shipped_weights_recognise_their_run(changes, is_refused, tmp_path):
    settings = DataSettings(train_years=[10, 11], validation_years=[11, 12], **changes)
    source = open_source(settings, Physics(), 64, tmp_path)
    fitted = find_scheme("learned_weno").trained_on
    if is_refused:
        with pytest.raises(InputError, match="fitted on"):
            source.check_unseen([fitted])
    else:
        source.check_unseen([fitted])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_signatures", [True, False])
def test_the_cached_files_are_recognised_as_a_users_truth(has_signatures, cache):
    source = open_source(SMALL_TRUTH, Physics(), 32, cache)
    provenance = (
        source.compute_provenance()
        if has_signatures
        else drop_signatures(source.compute_provenance())
    )
    source.period("test")
    unseen = open_file(source.truth.directory / "*.nc").select_unseen([provenance])
    assert unseen["time"][0] >= 146
    with pytest.raises(InputError, match="fitted on"):
        open_file(source.truth.directory / "day+000073.nc").check_unseen([provenance])


def test_weights_trained_on_cached_files_recognise_the_truth(cache):
    source = open_source(SMALL_TRUTH, Physics(), 32, cache)
    source.period("test")
    with pytest.raises(InputError, match="days 146 to 17"):
        source.check_unseen([open_file(source.truth.directory / "*.nc").compute_provenance()])


def test_content_is_recognised_on_a_coarser_grid_with_islands(tmp_path):
    physics = Physics(basin=Basin("archipelago"))
    recipe = Truth(tmp_path, physics).recipe  # A cached file has no variable for the circulation.
    CLEAN.assign_attrs(recipe=recipe).to_netcdf(tmp_path / "truth.nc")
    fine, coarse = (read_snapshots(tmp_path / "truth.nc", physics, cells) for cells in (128, 32))
    signatures = compute_signatures([fine[:10]], get_domain(physics, 128))
    assert match_signatures(coarse, signatures).tolist() == [True] * 10 + [False] * 6


def test_a_checkpoint_without_signatures_resumes(file_provenance, tmp_path):
    file_digest = hashlib.sha256((DATA / "gyre_8km_truth.nc").read_bytes()).digest()
    stored = {"source": "file-" + hashlib.sha256(file_digest).hexdigest()[:16]}
    stored["spans"] = [[0, 10], [10, 13]]
    initial_run = TrainingRun(State(np.zeros(1, "f4"), (), ()), np.zeros(1, "f4"))
    save_checkpoint(tmp_path, initial_run._replace(step=7), {"data": stored})
    assert restore_checkpoint(tmp_path, initial_run, {"data": file_provenance}).step == 7
    with pytest.raises(InputError, match="the data has changed"):
        restore_checkpoint(
            tmp_path, initial_run, {"data": file_provenance | {"source": "file-other"}}
        )
