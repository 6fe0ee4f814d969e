"""Figure formats, the data files of figures, and `redraw=`."""

import matplotlib
import numpy as np
import pytest
import xarray as xr
from commands import QUICK, read_files, run_in_process

from geohybrid.errors import InputError
from geohybrid.io.figure_data import read_figure_data, write_figure_data
from geohybrid.plots.figures import write_figures
from geohybrid.plots.style import assign_colours

HISTORY = [{"step": 0, "loss": None, "score": 1.0}, {"step": 5, "loss": 0.5, "score": 0.7}]
SIGNATURES = {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}


@pytest.fixture(autouse=True)
def restore_matplotlib_settings():
    with matplotlib.rc_context():
        yield


def test_figure_data_keeps_nested_values_and_any_name(tmp_path):
    array = xr.DataArray([1.0, np.nan], {"run": ["a", "é"]}, attrs={"units": "m"})
    dataset = xr.Dataset({"is_jet": ("y", [True, False])}, attrs={"years": 2.5})
    arguments = {"runs": {"a/b $x$": [array, 1.5], "netcdf_group": dataset}, "title": None}
    write_figure_data(tmp_path / "data.nc", arguments)
    restored = read_figure_data(tmp_path / "data.nc")
    assert list(restored["runs"]) == ["a/b $x$", "netcdf_group"]
    assert (restored["title"], restored["runs"]["a/b $x$"][1]) == (None, 1.5)
    xr.testing.assert_identical(restored["runs"]["a/b $x$"][0].rename(None), array)
    xr.testing.assert_identical(restored["runs"]["netcdf_group"], dataset)


def test_figure_data_of_a_newer_format_is_refused(tmp_path):
    xr.Dataset(attrs={"format_version": 2, "arguments": "{}"}).to_netcdf(tmp_path / "data.nc")
    with pytest.raises(InputError, match="needs a newer geohybrid"):
        read_figure_data(tmp_path / "data.nc")


@pytest.mark.parametrize("suffix", SIGNATURES)
def test_redraw_adds_figures_below_a_directory_and_changes_nothing_else(tmp_path, suffix):
    (tmp_path / "sweep" / "0").mkdir(parents=True)
    write_figures(tmp_path / "sweep" / "0" / "figures", "training", history=HISTORY)
    write_figures(tmp_path / "sweep", "ranking", scores={"0: seed=0": 0.7, "1: seed=1": None})
    before = read_files(tmp_path)
    assert run_in_process(tmp_path, "evaluate", "redraw=sweep", f"figures.format={suffix}") is None
    after = read_files(tmp_path)
    paths = {tmp_path / "sweep" / f"{stem}.{suffix}" for stem in ("ranking", "0/figures/training")}
    assert after == before | {path: before.get(path, after[path]) for path in paths}
    assert all(after[path].startswith(SIGNATURES[suffix]) for path in paths)


def test_an_evaluation_saves_the_chosen_format(tmp_path):
    options = "scheme=upwind1", "grid.dx=64000", "eval.days=2", "tracer.start=patch", "out=run"
    assert run_in_process(tmp_path, "evaluate", *QUICK, *options, "figures.format=pdf") is None
    stems = {"pv_snapshots", "error_growth", "tracers"}
    names = {stem + suffix for stem in stems for suffix in (".pdf", ".figure.nc")}
    assert {path.name for path in tmp_path.glob("run/figures/*")} == names
    assert run_in_process(tmp_path, "evaluate", "redraw=run") is None
    assert {path.stem for path in tmp_path.glob("run/figures/*.png")} == stems


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["evaluate", "redraw=missing"], "has no *.figure.nc files"),
        (["evaluate", "redraw=truncated"], "training.figure.nc is not the data of a figure"),
        (["evaluate", "redraw=renamed"], "cannot draw renamed/other.figure.nc"),
        (["evaluate", "redraw=renamed", "figures.format=jpg"], "figures.format"),
        (["evaluate", "redraw=renamed", "compare=[weno5]"], "without run= or compare="),
        (["train", "redraw=renamed"], "is for evaluate.py"),
    ],
)
def test_redraw_errors_name_the_cause(tmp_path, arguments, cause):
    for name in ("truncated", "renamed"):
        (tmp_path / name).mkdir()
    write_figure_data(path := tmp_path / "renamed" / "other.figure.nc", {"history": HISTORY})
    (tmp_path / "truncated" / "training.figure.nc").write_bytes(path.read_bytes()[:500])
    assert cause in run_in_process(tmp_path, *arguments)


def test_a_name_keeps_its_colour_among_other_names_and_colours_are_distinct():
    names = ["truth", "weno5", "upwind5", "outputs/mine", "centred6", "learned_weno"]
    colours = assign_colours(names)
    assert len(set(colours.values())) == len(names)
    assert assign_colours(["outputs/mine", "weno5"]).items() <= colours.items()
