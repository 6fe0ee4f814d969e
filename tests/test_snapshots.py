"""Reading snapshots from files with varied layouts, units and formats."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from helpers import DATA

from geohybrid.errors import InputError
from geohybrid.ocean import stream
from geohybrid.ocean.physics import Physics
from geohybrid.ocean.snapshots import read_snapshots

CLEAN = xr.load_dataset(DATA / "gyre_8km_truth.nc").isel(time=slice(3)).drop_encoding()


def convert_to_units(data, name, factor, units):
    return data.assign({name: (data[name].dims, data[name].values * factor, {"units": units})})


def with_attributes(data, **attributes):
    return data.assign(
        {name: (data[name].dims, data[name].values, new) for name, new in attributes.items()}
    )


def refine_grid(data):
    centres = Physics().compute_cell_centres(256)
    return xr.Dataset(
        {"q": (data["q"].dims, data["q"].values.repeat(2, 1).repeat(2, 2))},
        {"time": data["time"], "y": centres, "x": centres},
    )


EQUIVALENT_LAYOUTS = {
    "names": lambda d: d.rename(q="PV", x="X", y="Y", time="Time"),
    "order": lambda d: d.transpose("x", "time", "y"),
    "north first": lambda d: d.isel(y=slice(None, None, -1)),
    "shuffled times": lambda d: d.isel(time=[2, 0, 1]),
    "kilometres": lambda d: convert_to_units(
        convert_to_units(d, "x", 1e-3, "km"), "y", 1e-3, "Kilometers"
    ),
    "hours": lambda d: convert_to_units(d, "time", 24, "hours"),
    "per day": lambda d: convert_to_units(d, "q", 86400, "day^-1"),
    "dates": lambda d: d.assign_coords(time=xr.date_range("2001-01-01", periods=3, freq="2D")),
    "one layer": lambda d: d.expand_dims(layer=[0]),
    "centred origin": lambda d: d.assign_coords(x=d["x"] - 512e3),
    "finer": refine_grid,
    "standard names": lambda d: with_attributes(
        d.rename(q="a", x="b", y="c", time="d"),
        a={"standard_name": "ocean_potential_vorticity"},
        b={"standard_name": "projection_x_coordinate"},
        c={"axis": "Y"},
        d={"standard_name": "time"},
    ),
    "another calendar": lambda d: d.assign_coords(
        time=xr.date_range("0001-02-29", periods=3, freq="2D", calendar="360_day", use_cftime=True)
    ),
    "float64": lambda d: d.astype(float),
    "coordinates beside indices": lambda d: d.rename_dims(x="i", y="j"),
}
INVALID_DATASETS = {
    "NaN or infinite values on day 2": lambda d: d.where((d["time"] != 2) | (d["x"] > 5e3)),
    "no variable is named q": lambda d: d.rename(q="temperature"),
    "512 km in x": lambda d: d.isel(x=slice(64)),
    "96 x 96 cells and the model 128 x 128": lambda d: d.interp(
        x=Physics().compute_cell_centres(96), y=Physics().compute_cell_centres(96)
    ),
    "'degrees_east'": lambda d: convert_to_units(d, "x", 1, "degrees_east"),
    "repeated": lambda d: d.isel(time=[0, 0, 1]),
    "dimensions": lambda d: d.expand_dims(layer=[0, 1]),
    "no coordinate values": lambda d: d.drop_vars("time"),
    "uneven": lambda d: d.isel(time=[0, 1, 2, 2]).assign_coords(time=[0, 2, 4, 7.3]),
    "'furlongs'": lambda d: convert_to_units(d, "q", 1, "furlongs"),
    "could be q": lambda d: d.rename(q="pv").assign(Q=d["q"]),
}


def write_and_read(dataset, directory, cells=128):
    dataset.to_netcdf(directory / "truth.nc")
    return read_snapshots(directory / "truth.nc", Physics(), cells)


@pytest.mark.parametrize("variant", EQUIVALENT_LAYOUTS)
def test_file_variants_give_the_reference_result(variant, tmp_path):
    xr.testing.assert_allclose(
        write_and_read(EQUIVALENT_LAYOUTS[variant](CLEAN), tmp_path), CLEAN["q"], atol=1e-12
    )


@pytest.mark.parametrize("message", INVALID_DATASETS)
def test_an_invalid_file_names_the_cause(message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_and_read(INVALID_DATASETS[message](CLEAN), tmp_path)


def test_packed_integers_in_netcdf_3(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 1e-9, "add_offset": 1e-6, "_FillValue": -32768}
    CLEAN.to_netcdf(tmp_path / "truth.nc", format="NETCDF3_CLASSIC", encoding={"q": packing})
    q = read_snapshots(tmp_path / "truth.nc", Physics(), 128)
    xr.testing.assert_allclose(q, CLEAN["q"], atol=6e-10)


def test_zarr_and_a_named_variable(tmp_path):
    CLEAN.rename(q="mine").assign(q=0 * CLEAN["q"]).to_zarr(tmp_path / "z", consolidated=False)
    xr.testing.assert_allclose(read_snapshots(tmp_path / "z", Physics(), 128, "mine"), CLEAN["q"])


def test_a_file_for_each_day_with_its_own_origin_of_time(tmp_path):
    for name, day in zip("acb", xr.date_range("2000-02-28", periods=3, freq="2D"), strict=True):
        CLEAN.isel(time="acb".index(name)).assign_coords(time=day).to_netcdf(
            tmp_path / f"{name}.nc"
        )
    xr.testing.assert_allclose(read_snapshots(tmp_path / "*.nc", Physics(), 128), CLEAN["q"])


def test_a_long_series_is_read_lazily(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MAX_IN_MEMORY_BYTES", 0)
    long = CLEAN.isel(time=np.arange(300) % 3).assign_coords(time=np.arange(300.0))
    long.to_netcdf(tmp_path / "truth.nc")
    tracemalloc.start()
    q = read_snapshots(tmp_path / "truth.nc", Physics(), 128)
    selected = q[[7, 299, 7]].values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(selected, CLEAN["q"][[1, 2, 1]])
    assert peak < 0.2 * q.nbytes


def test_a_single_snapshot_needs_no_time(tmp_path):
    q = write_and_read(CLEAN.isel(time=0), tmp_path, cells=512)
    np.testing.assert_array_equal(q, CLEAN["q"][:1])


def test_a_file_that_is_not_netcdf(tmp_path):
    (tmp_path / "truth.nc").write_text("time,q\n")
    with pytest.raises(InputError, match="not a readable NetCDF"):
        read_snapshots(tmp_path / "truth.nc", Physics(), 128)
