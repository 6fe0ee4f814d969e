"""Settings open no files, and the truth's fingerprints are those of the first release."""

import os

import numpy as np
import pytest
import xarray as xr

from geohybrid.numerics.schemes.linear import Upwind1
from geohybrid.ocean.climate import load_shipped_climate
from geohybrid.ocean.domain import get_domain
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.truth import Truth


def write_mask(path, row_count):
    y, x = ((np.arange(count) + 0.5) * 16e3 for count in (row_count, 16))
    xr.Dataset({"mask": (("y", "x"), np.ones((row_count, 16)))}, {"y": y, "x": x}).to_netcdf(path)
    os.utime(path, (row_count, row_count))


def test_the_mask_is_read_when_a_domain_is_made(tmp_path):
    path, grid = tmp_path / "mask.nc", Grid(16e3)
    physics = Physics(basin=Basin(path=str(path)))
    write_mask(path, 8)
    model = QGModel(Upwind1(), physics, grid)
    write_mask(path, 12)
    assert get_domain(physics, grid).extent == (192e3, 256e3)
    assert model.domain.extent == (128e3, 256e3)


def test_the_default_truth_matches_the_shipped_climate(tmp_path):
    assert Truth(tmp_path).directory.name == "truth-c2043c18bdfac60c"
    assert load_shipped_climate(Truth(tmp_path).recipe, 128) is not None


@pytest.mark.parametrize(
    ("physics", "expected"),
    [
        (Physics(tau0=0, length_y=512000), "truth-8a9507bdbfafd715"),
        (Physics(thicknesses=(400, 1100), reduced_gravities=(0.025,)), "truth-55c94e22962d40a3"),
        (Physics(basin=Basin("cape")), "truth-557fab7923a8852b"),
    ],
)
def test_fingerprints_are_those_of_the_first_release(physics, expected, tmp_path):
    assert Truth(tmp_path, physics, Grid(16e3, 28800.0), 32e3).directory.name == expected
