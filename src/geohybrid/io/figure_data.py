"""The NetCDF file that holds the arguments of a plotting function.

Each xarray object is a group. The root attribute `arguments` has all other values as JSON, in which
a reference to its group replaces each xarray object.
"""

import json
from pathlib import Path
from typing import Any

import xarray as xr

from geohybrid.errors import InputError
from geohybrid.files import check_format
from geohybrid.io import netcdf

_VARIABLE_NAME = "values"


def write_figure_data(path: Path, arguments: dict[str, Any]) -> None:
    """Write `arguments`, a JSON value that may also contain datasets and data arrays."""
    groups: dict[str, xr.Dataset] = {}

    def extract_group(value: xr.Dataset | xr.DataArray) -> dict[str, Any]:
        is_array = isinstance(value, xr.DataArray)
        dataset = value.to_dataset(name=_VARIABLE_NAME) if is_array else value
        groups[name := f"argument_{len(groups)}"] = dataset.drop_encoding()
        return {"netcdf_group": name, "is_array": is_array}

    text = json.dumps(arguments, default=extract_group)
    root = netcdf.add_cf_attributes(xr.Dataset(), "The data of a figure", arguments=text)
    netcdf.write_file(xr.DataTree.from_dict({"/": root} | groups), path)


def read_figure_data(path: Path) -> dict[str, Any]:
    """Return the arguments that `write_figure_data` wrote to `path`.

    Raises:
        InputError: If `path` is not such a file, or has a newer format.
    """

    def restore_group(entry: dict[str, Any]) -> Any:
        match entry:
            case {"netcdf_group": str(name), "is_array": bool(is_array)}:
                dataset = tree[name].to_dataset()
                return dataset[_VARIABLE_NAME] if is_array else dataset
        return entry

    try:
        tree = xr.load_datatree(path, engine="netcdf4", decode_times=False, decode_timedelta=False)
        check_format(path, tree.attrs["format_version"], netcdf.FORMAT_VERSION)
        return json.loads(tree.attrs["arguments"], object_hook=restore_group)
    except (OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not the data of a figure ({error})") from None
