"""The inversion of one vertical mode in a channel that is periodic in x."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.coasts import compute_corner_wet_fraction
from geohybrid.numerics.elliptic.capacitance import CapacitanceSolver, compute_corner_laplacian
from geohybrid.numerics.elliptic.helmholtz import AbstractEllipticSolver, FourierSolver
from geohybrid.numerics.mesh import Cells
from geohybrid.numerics.operators import average_four_points
from geohybrid.ocean.domain import Domain
from geohybrid.ocean.vertical_modes import Corners

type DistinctCorners = Float[Array, "y_corner x"]
"""The corners without the last column, which repeats the first."""


class ChannelSolver(eqx.Module):
    """Solve ∇²ψ − λψ = r, in units of the cell width, with ψ constant on each coast.

    Two conditions fix the values on the southern and northern coasts. The mean of ψ is zero, and
    the mean of the two coasts' eastward circulations is given (Phillips 1954; McWilliams 1977). If
    land joins the two coasts, they share one value and only the first condition applies.
    """

    solver: AbstractEllipticSolver
    coast_signs: DistinctCorners
    """1 on the northern coast, −1 on the southern one and 0 elsewhere."""
    constraints: Float[Array, "2 y_corner x"]
    """The weights on ψ that give its integral, and the sum of `coast_signs` (∇² − λ) ψ."""
    wall_modes: Float[Array, "2 y_corner x"]
    """The unforced solutions for which one constraint is 1 and the other is 0."""

    def __init__(self, domain: Domain, screening: float, dtype: DTypeLike) -> None:
        if domain.has_land:
            self.solver = CapacitanceSolver(domain.wet, domain.islands, screening, dtype, True)
        else:
            self.solver = FourierSolver(domain.shape, screening, dtype)
        wet_fraction = compute_corner_wet_fraction(domain.wet, True)[:, :-1]
        south, north = compute_corner_wet_fraction(domain.outer_coasts, True)[:, 1:-1, :-1] > 0
        signs = north.astype(float) - south

        def apply_operator(psi: np.ndarray) -> np.ndarray:
            return compute_corner_laplacian(psi, "nearest", True) - screening * wet_fraction * psi

        def solve_unforced(psi: np.ndarray) -> np.ndarray:
            interior = self.solver(jnp.asarray(apply_operator(psi)[1:-1], dtype))
            return psi - np.pad(interior, ((1, 1), (0, 0)))

        constraints = np.stack([wet_fraction, apply_operator(signs)])
        modes = np.stack([solve_unforced(np.ones_like(signs)), solve_unforced(signs)])
        values = np.einsum("mji,cji->mc", modes, constraints)
        values[1, 1] = values[1, 1] or 1  # Both are zero if the coasts are joined.
        self.coast_signs = jnp.asarray(signs, dtype)
        self.constraints = jnp.asarray(constraints, dtype)
        self.wall_modes = jnp.asarray(np.tensordot(np.linalg.inv(values), modes, 1), dtype)

    def __call__(self, r: Cells) -> Corners:
        padded = jnp.pad(jnp.concatenate([r[:, -1:], r], axis=1), ((1, 1), (0, 0)))
        return self.solve_corners(average_four_points(apply_optimization_barrier(padded)), 0.0)

    def solve_corners(self, r: DistinctCorners, wall_velocity: ArrayLike) -> Corners:
        """Return ψ, given r weighted by the corners' wet fractions and the walls' mean Δx u."""
        psi = jnp.pad(self.solver(r[1:-1]), ((1, 1), (0, 0)))
        mass, flux = (self.constraints * psi[None]).sum((1, 2))
        expected_flux = jnp.sum(self.coast_signs * r) + 2 * r.shape[1] * wall_velocity
        mass, excess = apply_optimization_barrier((mass, flux - expected_flux))
        psi = psi - mass * self.wall_modes[0] - excess * self.wall_modes[1]
        return apply_optimization_barrier(jnp.concatenate([psi, psi[:, :1]], axis=1))
