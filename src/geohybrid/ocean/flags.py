"""Decode a land-sea mask from its CF flag attributes."""

import re

import numpy as np
import xarray as xr
from jaxtyping import Bool

from geohybrid.errors import InputError

_WATER_WORDS = {"water", "ocean", "sea", "wet", "lake", "river"}
_LAND_WORDS = {"land", "dry", "continent", "island", "grounded"}
_NEGATIONS = {"no", "not", "non"}


def decode_water_flags(mask: xr.DataArray) -> Bool[np.ndarray, "y x"]:
    """Return the cells that `flag_meanings` describes as water. NaN is land.

    Args:
        mask: A variable with `flag_meanings`, and `flag_values`, `flag_masks` or both.

    Raises:
        InputError: If the attributes are inconsistent, or leave a cell's surface type undefined.
    """
    meanings = re.findall(r"[^\s,]+", " ".join(np.atleast_1d(mask.attrs["flag_meanings"])))
    values, bit_masks = (_parse_integers(mask, key) for key in ("flag_values", "flag_masks"))
    if {len(values), len(bit_masks)} - {0} != {len(meanings)}:
        raise InputError(
            f"{mask.name} has the flag_meanings {meanings}, but flag_values or flag_masks does "
            "not have one number for each"
        )
    is_water, is_land = np.zeros(mask.shape, bool), np.isnan(mask.values)
    codes = np.nan_to_num(mask.values)
    surface_types = [_classify_meaning(meaning) for meaning in meanings]
    for index, surface_type in enumerate(surface_types):
        selected = codes.astype(int) & bit_masks[index] if bit_masks else codes
        is_set = selected == values[index] if values else selected != 0
        is_water |= is_set & (surface_type == "water")
        is_land |= is_set & (surface_type == "land")
    if bit_masks and any(surface_types):  # A cleared bit negates its meaning.
        return ~is_land & (is_water | ("water" not in surface_types))
    if (undefined := codes[~(is_water | is_land)]).size:
        raise InputError(
            f"{mask.name} has the value {undefined[0]:g}, which its flag_meanings {meanings} "
            "describe as neither land nor water"
        )
    return ~is_land


def _parse_integers(mask: xr.DataArray, key: str) -> list[int]:
    """Parse an attribute that is stored as an array, or as text such as "0, 1"."""
    value = mask.attrs.get(key, [])
    items = re.findall(r"-?[\d.]+", value) if isinstance(value, str) else np.atleast_1d(value)
    return [int(float(item)) for item in items]


def _classify_meaning(meaning: str) -> str | None:
    words = {word.removesuffix("s") for word in re.findall("[a-z]+", meaning.lower())}
    is_water, is_land = bool(words & _WATER_WORDS), bool(words & _LAND_WORDS)
    if is_water == is_land:
        return None
    return "water" if is_water != bool(words & _NEGATIONS) else "land"
