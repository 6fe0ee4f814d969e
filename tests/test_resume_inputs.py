"""`resume=true` refuses an input whose content changed, and accepts one that was only rewritten."""

import json
import shutil
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import COARSE, TRUTH, read_files, read_json, run_in_process, start_in_process

from geohybrid.catalogue import build_scheme, describe_module, read_spec
from geohybrid.cli import job
from geohybrid.cli.ranking import read_trial, write_trial
from geohybrid.io.weights import save_tree

Y, X = np.indices((16, 16))


def write_maps(path, **maps):
    fields = {name: (("y", "x"), values) for name, values in maps.items()}
    xr.Dataset(fields).to_netcdf(path)


def write_truth(path, version):
    xr.load_dataset(TRUTH).isel(time=slice(version, version + 12)).to_netcdf(path)


def write_observations(path, version):
    positions = np.linspace(1e5, 9e5, 9)
    table = {"time": range(9), "x": positions, "y": positions, "error": 0.001}
    pd.DataFrame(table | {"value": 0.01 * (1 + version)}).to_csv(path, index=False)


INPUTS = {
    "data.path": (write_truth, []),
    "basin.path": (lambda path, version: write_maps(path, mask=1.0 * (2 + version < X + Y)), []),
    "basin.wind_path": (
        lambda path, version: write_maps(path, taux=0.01 * np.cos(Y + version), tauy=0.0 * X),
        [],
    ),
    "basin.topography_path": (
        lambda path, version: write_maps(path, elevation=(1.0 + version) * X),
        ["physics=three_layer"],
    ),
    "tracer.start": (lambda path, version: write_maps(path, dye=1.0 * (4 + version < X)), []),
    "assimilation.observations": (write_observations, ["experiment=4dvar"]),
}


@pytest.mark.parametrize("key", INPUTS)
def test_resume_refuses_only_a_changed_file(tmp_path, key):
    write_input, extra_arguments = INPUTS[key]
    path = tmp_path / ("input.csv" if key == "assimilation.observations" else "input.nc")
    arguments = "evaluate", *COARSE, *extra_arguments, f"{key}={path}", "out=run", "resume=true"

    def start_with_version(version):
        path.unlink(missing_ok=True)
        write_input(path, version)
        return start_in_process(tmp_path, *arguments)

    assert start_with_version(0) is None
    assert start_with_version(0) is None
    before = read_files(tmp_path / "run")
    assert f"{key}={path} changed" in start_with_version(1)
    assert read_files(tmp_path / "run") == before
    (tmp_path / "run/metrics.json").unlink()
    assert start_with_version(1) is None  # There is no result left to mix with the new input.


@pytest.mark.parametrize(
    "arguments",
    [["run=trained"], ["compare=[trained]"], ["tracer.start=patch", "tracer.scheme=trained"]],
    ids=lambda arguments: arguments[-1],
)
def test_resume_refuses_changed_weights(tmp_path, arguments):
    options = [*COARSE, "scheme=fixed_kernel"] if arguments == ["run=trained"] else COARSE
    assert (
        start_in_process(tmp_path, "train", *COARSE, "scheme=fixed_kernel", "out=trained") is None
    )
    scheme = build_scheme(read_spec("scheme", "fixed_kernel"))
    notes = {"scheme": describe_module(scheme), "data": {"source": "other", "spans": []}}

    def start_with_offset(offset):
        weights = jax.tree.map(lambda array: array + offset, scheme)
        save_tree(tmp_path / "trained/weights.safetensors", weights, notes)
        return start_in_process(tmp_path, "evaluate", *options, *arguments, "out=a", "resume=true")

    assert start_with_offset(0) is None
    assert start_with_offset(0) is None
    assert "the weights changed" in start_with_offset(1e-3)


def test_a_free_run_without_recorded_inputs_is_recomputed(tmp_path):
    assert start_in_process(tmp_path, "evaluate", *COARSE, "out=run") is None
    shutil.copy(TRUTH, tmp_path / "run/free_run.nc")
    assert start_in_process(tmp_path, "evaluate", "out=run", "resume=true") is None
    assert (tmp_path / "run/free_run.nc").exists()
    record = read_json(tmp_path / "run/run.json")
    older_record = {key: record[key] for key in record.keys() - {"inputs", "config_sha256"}}
    (tmp_path / "run/run.json").write_text(json.dumps(older_record))
    assert start_in_process(tmp_path, "evaluate", "out=run", "resume=true") is None
    assert not (tmp_path / "run/free_run.nc").exists()


def test_a_sweep_refuses_to_rank_trials_of_different_data(tmp_path):
    def finish_trial(command, config, directory):
        with pytest.raises(SystemExit):
            job.run_job(command, config)
        write_trial(directory, read_trial(directory)._replace(status="finished", score=1.0))

    arguments = "-m", *COARSE, "data.path=truth.nc", "seed=0", "out=sweep", "resume=true"
    write_truth(tmp_path / "truth.nc", 0)
    with mock.patch("geohybrid.cli.trial._run_in_subprocess", finish_trial):
        assert start_in_process(tmp_path, "evaluate", *arguments) is None
    (tmp_path / "truth.nc").touch()
    assert run_in_process(tmp_path, "evaluate", *arguments) is None
    (tmp_path / "truth.nc").unlink()
    write_truth(tmp_path / "truth.nc", 1)
    assert "truth.nc changed" in run_in_process(tmp_path, "evaluate", *arguments)
