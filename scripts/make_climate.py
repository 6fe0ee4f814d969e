"""Make data/truth_climate_*.nc from years 4 to 24 of the default truth.

The truth takes about half an hour on one core. It is cached, so the script can be resumed.
"""

from geohybrid.files import CACHE, ROOT
from geohybrid.io import netcdf
from geohybrid.ocean.climate import SHIPPED_NAME, compute_climate
from geohybrid.ocean.settings import EvalSettings
from geohybrid.ocean.truth import Truth

YEARS = (4, 24)


def main() -> None:
    truth = Truth(CACHE)
    for cells in (128, 64):
        states = (
            (day, q)
            for segment in truth.iterate_segments(*YEARS)
            for day, q in zip(segment["time"].values, segment.values, strict=True)
            if day % EvalSettings().climate_every_days == 0
        )
        path = ROOT / "data" / SHIPPED_NAME.format(cells=cells)
        title = "The climate of the 2 km gyre"
        netcdf.write_dataset(
            compute_climate(states, truth.physics, cells), path, title, recipe=truth.recipe
        )
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()
