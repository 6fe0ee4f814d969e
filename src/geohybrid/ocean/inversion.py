"""From potential vorticity at cell centres to the streamfunction at corners."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from geohybrid.errors import InputError
from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.backend.dispatch import compute_matmul
from geohybrid.numerics.elliptic.helmholtz import AbstractEllipticSolver, make_helmholtz_solver
from geohybrid.numerics.layers import State, map_layers, mix_layers
from geohybrid.numerics.mesh import Cells, XFaces, YFaces
from geohybrid.numerics.operators import average_four_points, compute_difference
from geohybrid.ocean.domain import Domain, get_domain
from geohybrid.ocean.fourier_inversion import FourierInversion
from geohybrid.ocean.physics import Physics
from geohybrid.ocean.vertical_modes import AbstractInversion, Corners, compute_vertical_modes
lazy from geohybrid.numerics.coasts import compute_corner_wet_fraction
lazy from geohybrid.numerics.elliptic.capacitance import CapacitanceSolver
lazy from geohybrid.ocean.channel_solver import ChannelSolver


def compute_velocities(psi: Corners, dx: float) -> tuple[XFaces, YFaces]:
    """Return u = −∂ψ/∂y and v = ∂ψ/∂x in m/s on the faces of one layer."""
    return -compute_difference(psi, 0) / dx, compute_difference(psi, 1) / dx


class ModeSolver(eqx.Module):
    """Solve ∇²ψ − λψ = r for one vertical mode, with ψ constant on each coast and a zero mean."""

    solver: AbstractEllipticSolver
    wet_fraction: Float[Array, "y-1 x-1"] | None
    """The water fraction of each corner, if there is land."""
    wall_mode: Corners
    """The unforced solution that is not zero on the mainland, scaled to an integral of one."""

    def __init__(self, domain: Domain, screening: float, dtype: DTypeLike) -> None:
        if domain.has_land:
            self.solver = CapacitanceSolver(domain.wet, domain.islands, screening, dtype)
        else:
            self.solver = make_helmholtz_solver(domain.shape[0], domain.shape[1], screening, dtype)
        wet_fraction, self.wall_mode = _compute_wall_mode(
            self.solver, domain.wet.astype(dtype), screening
        )
        self.wet_fraction = wet_fraction if domain.has_land else None

    def __call__(self, r: Cells) -> Corners:
        interior = self.solver(average_four_points(r))
        wet_interior = interior if self.wet_fraction is None else self.wet_fraction * interior
        mass = compute_matmul(
            jnp.ones(len(wet_interior), r.dtype), wet_interior
        )  # Far faster than XLA's own sum.
        return apply_optimization_barrier(
            jnp.pad(interior, 1)
            - apply_optimization_barrier(apply_optimization_barrier(mass).sum()) * self.wall_mode
        )


@jax.jit
def _compute_wall_mode(
    solver: AbstractEllipticSolver, wet: Cells, screening: float
) -> tuple[Array, Corners]:
    wet_fraction = average_four_points(wet)
    mode = 1 + jnp.pad(solver(screening * wet_fraction), 1)
    return wet_fraction, mode / (wet * average_four_points(mode)).sum()


@final
class WallInversion(AbstractInversion):
    """Solve ∇²ψ − Sψ = q − q at rest in a basin with walls, one vertical mode at a time."""

    modes: ModeSolver | ChannelSolver
    """Stacked, if there are several layers."""
    rest: Float[Array, "*layer y #x"]
    planetary: Float[Array, "*layer y #x"]
    """`rest` without the stretching by the background flow."""
    background: Corners | None
    """ψ for `rest`, in a channel with a background flow."""
    background_velocities: Float[Array, "*layer"] | None
    wet: Bool[Array, "y x"] | None
    stretching: Float[Array, "layer layer"]
    to_modes: Float[Array, "layer layer"]
    to_layers: Float[Array, "layer layer"]

    def __init__(self, domain: Domain, dtype: DTypeLike) -> None:
        stretching = domain.physics.compute_stretching_matrix()
        screenings, to_modes, to_layers = compute_vertical_modes(domain.physics, domain.dx)
        solver_type = ChannelSolver if domain.is_channel else ModeSolver
        modes = [solver_type(domain, float(screening), dtype) for screening in screenings]
        self.modes = jax.tree.map(lambda *x: jnp.stack(x), *modes) if modes[1:] else modes[0]
        self.rest, self.stretching, self.to_modes, self.to_layers = (
            jnp.asarray(x, dtype) for x in (domain.rest, stretching, to_modes, to_layers)
        )
        self.wet = jnp.asarray(domain.wet) if domain.has_land else None
        self.planetary, self.background, self.background_velocities = self.rest, None, None
        if (velocities := domain.background_velocities.ravel()).any():
            y = domain.cell_centres[0][:, None]
            distance = (y - _find_centroid_row(domain) * domain.dx) * domain.wet
            tilt = np.multiply.outer(stretching @ velocities, distance).reshape(domain.state_shape)
            self.planetary = jnp.asarray(domain.rest - tilt, dtype)
            mode_velocities = to_modes @ velocities / domain.dx
            mode_flows = [
                _solve_background_flow(domain, *mode, dtype)
                for mode in zip(modes, screenings, mode_velocities, strict=True)
            ]
            psi = np.tensordot(to_layers, mode_flows, 1)
            self.background = jnp.asarray(psi if modes[1:] else psi[0], dtype)

    def __call__(self, q: State) -> Corners:
        psi = self.invert_anomaly(q - self.rest)
        return psi if self.background is None else psi + self.background

    def invert_anomaly(self, anomaly: State) -> Corners:
        psi = map_layers(lambda r, mode: mode(r), mix_layers(self.to_modes, anomaly), self.modes)
        return psi if psi.ndim == 2 else mix_layers(self.to_layers, psi)

    def compute_vorticity(self, q: State, psi: Corners) -> State:
        def average_to_cells(corners: Array) -> Cells:
            cells = average_four_points(corners)
            return cells if self.wet is None else jnp.where(self.wet, cells, 0)

        return q - self.planetary + map_layers(average_to_cells, mix_layers(self.stretching, psi))


def _find_centroid_row(domain: Domain) -> float:
    """Return the mean y of the water in cells, about which the background ψ has zero mean."""
    return float(np.nonzero(domain.wet)[0].mean()) + 0.5


def _solve_background_flow(
    domain: Domain,
    solver: ModeSolver | ChannelSolver,
    screening: float,
    velocity: float,
    dtype: DTypeLike,
) -> Corners:
    """Return ψ for a uniform flow whose Δx u is `velocity`, deflected by the channel's land."""
    assert isinstance(solver, ChannelSolver)
    if np.array_equal(*domain.outer_coasts):
        raise InputError(
            f"the land in {domain.physics.basin.path} joins the channel's two walls, so "
            "physics.background_velocities must be zero"
        )
    rows = np.arange(domain.shape[0] + 1)[:, None] - _find_centroid_row(domain)
    wet_fraction = compute_corner_wet_fraction(domain.wet, is_periodic=True)[:, :-1]
    r = jnp.asarray(screening * velocity * rows * wet_fraction, dtype)
    return solver.solve_corners(r, float(velocity))


def create_inversion(
    physics: Physics, cells: int, dtype: DTypeLike = jnp.float32
) -> AbstractInversion:
    """Return the inversion for the topology of `physics`, on a grid with `cells` columns."""
    domain = get_domain(physics, cells)
    return (FourierInversion if domain.is_doubly_periodic else WallInversion)(domain, dtype)
