"""The cell width and the time step of a model."""

from dataclasses import dataclass
from math import isclose, isfinite

from geohybrid.errors import InputError

CELL_RANGE = (8, 4096)
MAX_GRID_SPEED = 1e4
"""The upper limit on dx/dt in m/s: thousands of times the speed of any ocean current."""


@dataclass(frozen=True)
class Grid:
    """The cell width in metres and the longest time step in seconds."""

    dx: float = 8_000.0
    """The cell width in metres."""
    dt: float = 14_400.0
    """The longest time step in seconds."""

    def __post_init__(self) -> None:
        for name, value in (("dx", self.dx), ("dt", self.dt)):
            if not (isfinite(value) and value > 0):
                raise InputError(f"a grid's {name} must be positive, not {value}")
        if self.dt < (min_dt := self.dx / MAX_GRID_SPEED):
            raise InputError(
                "the time step (grid.dt or DataSettings.truth.dt) is in seconds, and "
                "must be at least "
                f"{min_dt:g} for dx={self.dx:g} m, not {self.dt:g}"
            )

    def count_cells(self, length: float) -> int:
        """Return the number of cells that span `length`, in metres.

        Raises:
            InputError: If that is not a whole number within `CELL_RANGE`.
        """
        if not isfinite(length / self.dx):
            raise InputError(f"dx={self.dx:g} m is too small for a basin of {length:g} m")
        cells = round(length / self.dx)
        if not isclose(cells * self.dx, length):
            raise InputError(f"cells of {self.dx:.10g} m do not fit a basin of {length:.10g} m")
        if not CELL_RANGE[0] <= cells <= CELL_RANGE[1]:
            raise InputError(
                f"cells of {self.dx:.10g} m give {cells} across the basin; "
                f"the limits are {CELL_RANGE[0]} and {CELL_RANGE[1]}"
            )
        return cells
