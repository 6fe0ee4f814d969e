"""Arakawa's (1966) Jacobian, with a hyperviscosity or with a learned closure."""

from collections.abc import Sequence
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from geohybrid.errors import require_non_negative
from geohybrid.numerics.backend.barriers import Field, apply_optimization_barrier
from geohybrid.numerics.flow import (
    AbstractScheme,
    Flow,
    compute_free_slip_laplacian,
    compute_laplacian,
    pad_by_reflection,
)
from geohybrid.numerics.mesh import Cells
from geohybrid.numerics.operators import slice_shifted_blocks
from geohybrid.numerics.schemes.learned.features import FEATURE_COUNT, LocalFeatures
from geohybrid.numerics.schemes.learned.network import Pointwise
from geohybrid.numerics.window import Faces, Window


def compute_jacobian(a: Field, b: Field, dx: float, dy: float) -> Field:
    """Return J(a, b) inside a ring of ghost cells, as the mean of its three second-order forms."""
    neighbour_offsets = [(1, 2), (2, 2), (2, 1), (2, 0), (1, 0), (0, 0), (0, 1), (0, 2)]
    ring_a = slice_shifted_blocks(a, neighbour_offsets)
    ring_b = slice_shifted_blocks(b, neighbour_offsets)
    result = jnp.zeros_like(ring_a[0])
    for k, neighbour in enumerate(ring_b):
        # Each neighbour's weight is the transport towards it: a on its right minus a on its left.
        distances = (1, 2) if k % 2 == 0 else (1,)
        for n in distances:
            result += (ring_a[k - n] - ring_a[(k + n) % 8]) * neighbour
    return result / (12 * dx * dy)


def compute_conservative_advection(flow: Flow) -> Cells:
    """Return −J(ψ, q) in 1/s², in a basin without land.

    It conserves Σq, Σq² and the energy to round-off, except for the energy that a doubly periodic
    basin's anomalies exchange with its background flow.

    At each wall ψ is odd about that wall's value and q is even, which conserves the first two.
    With the walls on cell faces no local rule conserves all three, so the small energy residual is
    removed along the component of ψ that changes neither Σq nor Σq².
    """
    mesh = flow.mesh
    psi, q = flow.compute_centred_psi(), apply_optimization_barrier(flow.q - flow.q.mean())
    padded = _pad_total_psi(flow, psi), pad_by_reflection(mesh, q, 1)
    tendency = apply_optimization_barrier(-compute_jacobian(*padded, mesh.dx, mesh.dy))
    if len(mesh.periodic) == 2:
        return tendency
    direction = psi - psi.mean()
    direction = apply_optimization_barrier(direction - _project_onto(direction, q))
    return tendency - _project_onto(tendency, direction)


def _pad_total_psi(flow: Flow, psi: Cells) -> Field:
    """Return the centred `psi` with the background flow and one ring of ghost cells."""
    mesh = flow.mesh
    if not mesh.periodic:
        return pad_by_reflection(mesh, psi, -1)
    if len(mesh.periodic) == 2:
        y = mesh.dy * (jnp.arange(len(psi) + 2, dtype=psi.dtype)[:, None] - len(psi) / 2)
        return apply_optimization_barrier(mesh.pad(psi, 1) - flow.u[:, 1:].mean() * y)
    northern_value = flow.psi[-1, 0] - flow.psi[0, 0]
    rows = jnp.concatenate([-psi[:1], psi, 2 * northern_value - psi[-1:]])
    return apply_optimization_barrier(jnp.pad(rows, ((0, 0), (1, 1)), mode="wrap"))


def _project_onto(field: Cells, direction: Cells) -> Cells:
    norm = jnp.sum(direction**2)
    return jnp.sum(field * direction) / jnp.where(norm > 0, norm, 1) * direction


@final
class Arakawa(AbstractScheme):
    """The Jacobian with −ν₄∇⁶ψ, where ν₄ = U Δx³ and U is `hyperviscosity`, in m/s.

    ζ and ∇²ζ are odd across the walls, except for their means along a channel's walls.
    """

    max_courant_number: ClassVar[float] = 1.73
    hyperviscosity: float = eqx.field(static=True, default=0.0005)

    def __check_init__(self) -> None:
        require_non_negative("scheme.hyperviscosity", self.hyperviscosity)

    def compute_tendency(self, flow: Flow) -> Cells:
        mesh = flow.mesh
        biharmonic = compute_free_slip_laplacian(mesh, compute_free_slip_laplacian(mesh, flow.zeta))
        return compute_conservative_advection(flow) - self.hyperviscosity / mesh.dx * biharmonic


@final
class ArakawaClosure(AbstractScheme):
    """The Jacobian with ∇·(κ∇q) − ∇²(ν∇²q), for learned κ, ν ≥ 0: it never adds enstrophy.

    The network reads the same features as learned WENO's.

    Args:
        hidden: The width of each hidden layer of the network.
        key: The random key for the initial weights.
    """

    network: Pointwise
    hidden: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, hidden: Sequence[int] = (16, 16), *, key: PRNGKeyArray) -> None:
        self.network, self.hidden = Pointwise(FEATURE_COUNT, hidden, 2, key), tuple(hidden)

    def compute_tendency(self, flow: Flow) -> Cells:
        return compute_conservative_advection(flow) + self.compute_closure(flow)

    def compute_closure(self, flow: Flow) -> Cells:
        """Return the learned part of the tendency, in 1/s²."""
        mesh = flow.mesh
        (east, in_x), (north, in_y) = map(
            self._compute_face_terms, mesh.make_windows(flow.q, flow.u, flow.v, 3)
        )
        speed = (in_x[:, 1:] + in_x[:, :-1] + in_y[1:] + in_y[:-1]) / 4
        biharmonic = compute_laplacian(mesh, speed * compute_laplacian(mesh, flow.q, 1), 1)
        return mesh.compute_convergence(east, north) - biharmonic / mesh.dx

    def _compute_face_terms(self, window: Window) -> tuple[Faces, Faces]:
        """Return the down-gradient flux and ν/Δx³ at each face."""
        local = LocalFeatures(window)
        kappa, nu = (
            local.compute_normal_flow_factor() * g for g in self.network(local.compute_features())
        )
        flux = -window.to_axis_frame(local.u * jax.nn.softplus(kappa - 5) * local.qx[0])
        return apply_optimization_barrier(
            (flux, 0.04 * local.compute_speed() * jax.nn.sigmoid(nu - 1))
        )
