"""Make data/north_atlantic.nc from the package global-land-mask, which you install first."""

import numpy as np
import xarray as xr
from global_land_mask import globe

from geohybrid.io import netcdf
from geohybrid.numerics.coasts import find_largest_water_body
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.ocean.coastlines import NORTH_ATLANTIC_FILE

SHAPE, DX, SAMPLES = (352, 448), 10e3, 5
SOUTH, WEST = 23.0, -82.0
METRES_PER_DEGREE = 111_195.0


def main() -> None:
    y, x = ((np.arange(n * SAMPLES) + 0.5) * DX / SAMPLES for n in SHAPE)
    latitude = SOUTH + y[:, None] / METRES_PER_DEGREE
    longitude = WEST + x / (METRES_PER_DEGREE * np.cos(np.radians(latitude.mean())))
    wet = find_largest_water_body(
        coarsen_field(globe.is_ocean(*np.broadcast_arrays(latitude, longitude)), SHAPE) >= 0.5
    )
    centres = {axis: (np.arange(n) + 0.5) * DX for axis, n in zip("yx", SHAPE, strict=True)}
    mask = xr.Dataset({"mask": (("y", "x"), wet.astype("int8"), {"long_name": "water"})}, centres)
    mask["mask"].encoding["zlib"] = True
    source = "NOAA's GLOBE elevations, through global-land-mask by Todd Karin (MIT licence)"
    netcdf.write_dataset(mask, NORTH_ATLANTIC_FILE, "The western North Atlantic", source=source)


if __name__ == "__main__":
    main()
