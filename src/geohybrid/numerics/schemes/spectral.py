"""The pseudo-spectral method of pyqg, for doubly periodic basins."""

from math import inf, pi
from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from geohybrid.errors import InputError, require_non_negative
from geohybrid.numerics.flow import AbstractScheme, Flow
from geohybrid.numerics.fourier import FourierGrid, compute_wavenumbers
from geohybrid.numerics.mesh import Cells

FILTER_CUTOFF = 0.65 * pi
"""The wavenumber, in radians per cell, above which the filter damps."""


@final
class Spectral(AbstractScheme):
    """Fourier derivatives with no dealiasing, third-order Adams-Bashforth steps and a filter.

    Each step multiplies the transform of q by exp(−a (κΔx − 0.65π)⁴) where κΔx > 0.65π. The values
    of q are taken as collocation values.

    Attributes:
        filter_strength: The coefficient a.
        max_dt: The longest time step in seconds, which applies if `grid.dt` is longer.
    """

    max_courant_number: ClassVar[float] = 0.5
    filter_strength: float = eqx.field(static=True, default=23.6)
    max_dt: float = eqx.field(static=True, default=3600.0)

    def __check_init__(self) -> None:
        require_non_negative("scheme.filter_strength", self.filter_strength)
        if not 1 <= self.max_dt <= inf:
            raise InputError(f"scheme.max_dt must be at least 1 second, not {self.max_dt}")

    def needs_periodic_basin(self) -> bool:
        return True

    def compute_filter(self, shape: tuple[int, ...]) -> Float[np.ndarray, "l k"]:
        """Return the factor that each step applies to each mode of a grid of `shape` cells."""
        excess = np.maximum(np.hypot(*compute_wavenumbers(shape)) - FILTER_CUTOFF, 0)
        return np.exp(-self.filter_strength * excess**4)

    def compute_tendency(self, flow: Flow) -> Cells:
        grid = FourierGrid(flow.q.shape, flow.mesh.dx, flow.q.dtype)

        def average_to_cells(faces: Cells, wavenumbers: Cells) -> Cells:
            phase = wavenumbers * grid.dx / 2
            return grid.invert(jnp.exp(1j * phase) * jnp.sinc(phase / pi) * grid.transform(faces))

        u, v = average_to_cells(flow.u[:, :-1], grid.kx), average_to_cells(flow.v[:-1], grid.ky)
        return grid.invert(grid.compute_convergence(u * flow.q, v * flow.q))
