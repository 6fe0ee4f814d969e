"""The truth's cache, on a small grid."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.truth import Truth

pytestmark = pytest.mark.compute_bound


def make_small_truth(cache):
    return Truth(cache, grid=Grid(16e3, 28800.0), stored_dx=32e3)


def read_period(truth, first=0.0, last=0.6):
    return xr.concat(list(truth.iterate_segments(first, last)), "time")


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    expected = read_period(make_small_truth(tmp_path / "whole"))
    advance = QGModel.advance_stepper
    calls = []

    def advance_or_interrupt(*arguments):
        calls.append(None)
        if len(calls) == 100:
            raise KeyboardInterrupt
        return advance(*arguments)

    monkeypatch.setattr(QGModel, "advance_stepper", advance_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        read_period(make_small_truth(tmp_path))
    xr.testing.assert_identical(read_period(make_small_truth(tmp_path)), expected)
    assert len(calls) == 100 + 2 * 73


def test_two_processes_share_one_truth(tmp_path):
    program = (
        "import sys; from pathlib import Path; from geohybrid.ocean.truth import Grid, Truth;"
        "truth = Truth(Path(sys.argv[1]), grid=Grid(16e3, 28800.0), stored_dx=32e3);"
        "list(truth.iterate_segments(0, 2))"
    )
    runs = [subprocess.Popen([sys.executable, "-c", program, tmp_path / "both"]) for _ in range(2)]
    assert [run.wait(120) for run in runs] == [0, 0]
    shared = make_small_truth(tmp_path / "both")
    assert len(list(shared.directory.glob("*.nc"))) == 10
    xr.testing.assert_equal(
        read_period(shared, 0, 2), read_period(make_small_truth(tmp_path / "alone"), 0, 2)
    )


def test_the_cache_key_depends_on_every_parameter(tmp_path):
    base = replace(make_small_truth(tmp_path), spinup_years=0)
    changes = [{"grid": Grid(8e3, 28800.0)}, {"grid": Grid(16e3, 14400.0)}]
    changes += [{"stored_dx": 64e3}, {"spinup_years": 1}]
    changes += [{"coarse_spinup_years": 1}]
    physics = [{name: 2 * value} for name, value in Physics().get_constants().items()]
    physics += [{"length_y": 512e3}, {"thicknesses": [100]}]
    physics += [{"basin": b} for b in (Basin("cape"), Basin("island"), Basin(walls="no_slip"))]
    changes += [{"physics": Physics(**change)} for change in physics]
    directories = {replace(base, **change).directory for change in changes}
    assert len(directories - {base.directory}) == len(changes)


def test_other_physics_is_spun_up_first(tmp_path):
    truth = replace(make_small_truth(tmp_path), physics=Physics(tau0=0.0, drag=1e-6))
    anomaly = read_period(truth, 0, 0.01)[0].values - truth.physics.compute_planetary_vorticity(32)
    assert np.abs(anomaly).max() < 1e-7


def test_periods_contain_no_duplicate_days(tmp_path):
    first = read_period(make_small_truth(tmp_path), 0, 0.3)
    second = read_period(make_small_truth(tmp_path), 0.3, 0.6)
    np.testing.assert_array_equal(np.r_[first["time"], second["time"]], np.arange(219))
    assert first.attrs["units"] == "s-1"
