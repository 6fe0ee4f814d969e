"""Read the datasets that pyqg's `Model.to_dataset` writes, and check their parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import ArrayLike

from geohybrid.errors import InputError
from geohybrid.ocean.diagnostics import compute_internal_radii
from geohybrid.ocean.physics import Physics
from geohybrid.ocean.presets import list_presets, load_preset

RELATIVE_TOLERANCE = 5e-3
"""It accepts a parameter that was rounded to three digits."""


class _Parameter(NamedTuple):
    """A value in a pyqg dataset, and the configured value with the keys that determine it."""

    name: str
    stored: ArrayLike | None
    keys: str
    configured: ArrayLike


def correct_coordinate_units(dataset: xr.Dataset) -> xr.Dataset:
    """Return `dataset` with x and y in metres, which pyqg labels with the units "grid point"."""
    return dataset.assign_coords(
        {
            axis: dataset[axis].assign_attrs(units="m")
            for axis in "xy"
            if axis in dataset.coords and dataset[axis].attrs.get("units") == "grid point"
        }
    )


def check_pyqg_parameters(dataset: xr.Dataset, physics: Physics) -> None:
    """Compare the `pyqg:` attributes, `Ubg` and `Qy` of `dataset`, if it has any, with `physics`.

    Raises:
        InputError: If they differ. The message names a preset that fits, if one does.
    """
    if not any(str(name).startswith("pyqg:") for name in dataset.attrs):
        return
    if differences := _describe_differences(dataset, physics):
        advice = "set these to the values of that run"
        for name in list_presets():
            if not _describe_differences(dataset, load_preset(name)[0]):
                advice = f"physics={name} has the values of that run"
        raise InputError(f"it is the output of pyqg, and {'; '.join(differences)}; {advice}")


def _describe_differences(dataset: xr.Dataset, physics: Physics) -> list[str]:
    if physics.basin.name != "periodic":
        return [f"pyqg is doubly periodic, but basin={physics.basin.name}"]
    if (layer_count := dataset.attrs.get("pyqg:nz", physics.layers)) != physics.layers:
        return [f"pyqg:nz={layer_count}, but physics.thicknesses gives {physics.layers} layers"]
    if physics.layers > 1 and not physics.rigid_lid:
        return ["pyqg has a rigid lid, but physics.rigid_lid=false"]
    # Qy follows from the other parameters, so it is reported only if they agree.
    gradients = physics.compute_pv_gradients()
    derived = _Parameter("Qy", _read_profile(dataset, "Qy"), "physics.pv_gradients", gradients)
    differences = list(filter(None, map(_describe_difference, _list_parameters(dataset, physics))))
    return differences or list(filter(None, [_describe_difference(derived)]))


def _list_parameters(dataset: xr.Dataset, physics: Physics) -> Iterator[_Parameter]:
    def read_attribute(name: str, keys: str, configured: ArrayLike) -> _Parameter:
        return _Parameter(f"pyqg:{name}", dataset.attrs.get(f"pyqg:{name}"), keys, configured)

    yield read_attribute("L", "physics.length", physics.length)
    yield read_attribute("W", "physics.length_y", physics.extent[0])
    yield read_attribute("beta", "physics.beta", physics.beta)
    yield read_attribute("rek", "physics.drag", physics.drag)
    velocities = np.array(physics.background_velocities or np.zeros(physics.layers))
    stored_velocities = _read_profile(dataset, "Ubg")
    yield _Parameter("Ubg", stored_velocities, "physics.background_velocities", velocities)
    radii = compute_internal_radii(physics)
    if physics.layers == 1:  # pyqg's barotropic model has rd=0 for an infinite radius.
        yield read_attribute("rd", "physics.deformation_radius", np.nan_to_num(radii, posinf=0))
        return
    keys = "the radius from physics.reduced_gravities"
    if "pyqg:radii" in dataset.attrs:  # The first is the barotropic radius.
        yield _Parameter("pyqg:radii", np.ravel(dataset.attrs["pyqg:radii"])[1:], keys, radii)
    elif physics.layers == 2:
        yield read_attribute("rd", keys, radii)
    if physics.layers == 2:
        ratio = physics.thicknesses[0] / physics.thicknesses[1]
        yield read_attribute("delta", "the ratio of physics.thicknesses", ratio)


def _read_profile(dataset: xr.Dataset, name: str) -> np.ndarray | None:
    """Return a variable along `lev`. Concatenation in time may have given it other dimensions."""
    if name not in dataset.variables:
        return None
    return dataset[name].isel({dim: 0 for dim in dataset[name].dims if dim != "lev"}).values


def _describe_difference(parameter: _Parameter) -> str | None:
    stored, configured = np.ravel(np.asarray(parameter.stored)), np.ravel(parameter.configured)
    if stored.dtype.kind not in "iuf":  # It is absent, or None that was written as text.
        return None
    if stored.shape == configured.shape and np.allclose(stored, configured, RELATIVE_TOLERANCE, 0):
        return None
    stored_text, configured_text = (",".join(f"{x:.4g}" for x in v) for v in (stored, configured))
    return f"{parameter.name}={stored_text}, but {parameter.keys} is {configured_text}"
