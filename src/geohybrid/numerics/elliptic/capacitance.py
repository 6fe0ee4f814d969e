"""An exact Helmholtz solver for any coast, from two solves on the enclosing rectangle."""

from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int
from scipy import fft, ndimage

from geohybrid.errors import InputError
from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.backend.dispatch import compute_matmul
from geohybrid.numerics.coasts import WetMask, compute_corner_wet_fraction
from geohybrid.numerics.elliptic.helmholtz import (
    AbstractEllipticSolver,
    FourierSolver,
    Interior,
    compute_periodic_inverse,
    extend_oddly,
    make_helmholtz_solver,
)

MAX_BOUNDARY_POINTS = 10_000
"""The capacitance matrix is dense, so its cost is quadratic in the number of boundary points."""


@final
class CapacitanceSolver(AbstractEllipticSolver):
    """ψ is zero on the mainland, and one constant on each island.

    Point sources on the coast cancel the rectangle's solution there. The capacitance matrix, the
    inverse of the Green's function among those points, gives their strengths.

    An island's constant makes the equation hold in its sum over the island's corners, with λ on
    water alone. The circulation around it is then the sum of r over the land.

    With `is_periodic` the rectangle is a channel, as for `FourierSolver`.
    """

    rectangle: AbstractEllipticSolver
    in_water: Bool[Array, "y_interior x_interior"]
    points: Int[Array, " point"]
    capacitance: Float[Array, "point point"]
    island_modes: Float[Array, "island corner"]
    """Unforced solutions, mixed so that their products under −(∇² − λ) are the identity."""

    def __init__(
        self,
        wet: WetMask,
        islands: Bool[np.ndarray, "island y x"],
        screening: float,
        dtype: DTypeLike,
        is_periodic: bool = False,
    ) -> None:
        first_column = 0 if is_periodic else 1
        wet_fraction = compute_corner_wet_fraction(wet, is_periodic)[1:-1, first_column:-1]
        in_water, (ny, nx) = wet_fraction == 1, wet.shape
        touches_water = compute_corner_laplacian(1.0 * in_water, "constant", is_periodic) > 0
        points = np.flatnonzero(touches_water & ~in_water)
        if len(points) > MAX_BOUNDARY_POINTS:
            raise InputError(
                f"the coast has {len(points)} points on {ny} x {nx} cells, and the limit is "
                f"{MAX_BOUNDARY_POINTS}; use a coarser grid or basin.resolution"
            )
        period = 2 * ny, nx if is_periodic else 2 * nx
        inverse = compute_periodic_inverse(period, screening)
        rows, columns = np.divmod(points, in_water.shape[1])
        kernel = np.asarray(fft.irfft2(inverse, period))
        green = _compute_green_matrix(kernel, rows + 1, columns + first_column, is_periodic)
        capacitance = np.linalg.inv(green)

        def apply_operator(psi: np.ndarray) -> np.ndarray:
            laplacian = compute_corner_laplacian(psi, "constant", is_periodic)
            return laplacian - screening * wet_fraction * psi

        def solve_rectangle(r: np.ndarray) -> np.ndarray:
            extended = extend_oddly(r if is_periodic else extend_oddly(r.T).T)
            psi = np.asarray(fft.irfft2(inverse * np.asarray(fft.rfft2(extended)), period))
            return psi[1:ny, first_column:nx]

        island_fractions = compute_corner_wet_fraction(islands, is_periodic)
        modes = (island_fractions[:, 1:-1, first_column:-1] > 0).astype(float)
        for mode in modes:
            r = -apply_operator(mode) * in_water
            r.flat[points] -= capacitance @ solve_rectangle(r).flat[points]
            mode += solve_rectangle(r) * in_water
        flat = modes.reshape(len(modes), in_water.size)
        products = -flat @ np.reshape([apply_operator(mode) for mode in modes], flat.shape).T

        if is_periodic:
            self.rectangle = FourierSolver(wet.shape, screening, dtype)
        else:
            self.rectangle = make_helmholtz_solver(ny, nx, screening, dtype)
        self.in_water, self.points = jnp.asarray(in_water), jnp.asarray(points, jnp.int32)
        self.capacitance = jnp.asarray(capacitance, dtype)
        self.island_modes = jnp.asarray(np.linalg.solve(np.linalg.cholesky(products), flat), dtype)

    def __call__(self, r: Interior) -> Interior:
        r = apply_optimization_barrier(r)
        strengths = compute_matmul(self.capacitance, self.rectangle(r).ravel()[self.points])
        cancelled = r.ravel().at[self.points].add(-strengths, unique_indices=True).reshape(r.shape)
        psi = jnp.where(self.in_water, self.rectangle(cancelled), 0)
        if not len(self.island_modes):
            return psi
        levels = compute_matmul(self.island_modes, r.ravel())
        return psi - compute_matmul(levels, self.island_modes).reshape(r.shape)


def compute_corner_laplacian(psi: np.ndarray, wall_mode: str, is_periodic: bool) -> np.ndarray:
    """Return the five-point Laplacian, with `wall_mode` as SciPy's extension beyond a wall."""
    modes: Any = [wall_mode, "wrap" if is_periodic else wall_mode]
    return ndimage.laplace(psi, mode=modes)


def _compute_green_matrix(
    kernel: np.ndarray, rows: np.ndarray, columns: np.ndarray, is_periodic: bool
) -> Float[np.ndarray, "point point"]:
    """Return the Green's function between corners, from images of the doubly periodic `kernel`."""
    j, i = rows.astype(np.int32), columns.astype(np.int32)
    dy, image_y = j[:, None] - j, j[:, None] + j

    def sum_images(dx: np.ndarray) -> np.ndarray:
        return kernel[dy, dx] - kernel[image_y, dx]

    green = sum_images(i[:, None] - i)
    return green if is_periodic else green - sum_images(i[:, None] + i)
