"""Flux-form advection, with the scheme as an argument."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from geohybrid.errors import InputError
from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.flow import AbstractScheme, Flow
from geohybrid.numerics.mesh import Cells, FacePair, Mesh, XFaces, YFaces
from geohybrid.numerics.scaling import compute_covered_fraction
from geohybrid.numerics.window import Faces, Window


class AbstractFluxScheme(AbstractScheme):
    """A rule for the flux through a face, which can advect any scalar in any flow."""

    halo: ClassVar[int] = 3
    """The number of cells that the scheme reads on each side of a face."""

    @abc.abstractmethod
    def flux(self, window: Window) -> Faces:
        """Return the flux through each face of `window`, positive along its axis."""

    def compute_cell_fields(self, mesh: Mesh, q: Cells) -> dict[str, Cells]:
        """Return the auxiliary fields that `flux` reads with `Window.average_to_faces`."""
        return {}

    def limit_fluxes(
        self, mesh: Mesh, q: Cells, flux: FacePair, velocity: FacePair, dt: ArrayLike
    ) -> FacePair:
        """Return the fluxes for an Euler step of `dt`. A bounded scheme limits them here."""
        return flux

    def core(self) -> AbstractFluxScheme:
        """Return a cheaper scheme for the Runge-Kutta stages, or `self` if there is none."""
        return self

    def get_split_core(self) -> AbstractFluxScheme | None:
        return None if self.core() is self else self.core()

    def supports_land_mask(self) -> bool:
        return True

    def compute_tendency(self, flow: Flow) -> Cells:
        return advect(self, flow.mesh, flow.q, flow.u, flow.v, flow.dt)


def fluxes(
    scheme: AbstractFluxScheme,
    mesh: Mesh,
    q: Cells,
    u: XFaces,
    v: YFaces,
    dt: ArrayLike | None = None,
    positive: bool = False,
) -> tuple[XFaces, YFaces]:
    """Return the fluxes through the x-faces and y-faces. They are zero beside land.

    The arguments and errors are those of `advect`.
    """

    def compute_masked_flux(window: Window) -> Faces:
        return jnp.where(window.is_open, scheme.flux(window), 0)

    has_weights, cell_fields = bool(jax.tree.leaves(scheme)), scheme.compute_cell_fields(mesh, q)
    arguments = (q, u, v), scheme.halo, dt, has_weights, cell_fields
    east, north = mesh.map_faces(compute_masked_flux, *arguments)
    if dt is not None:
        east, north = scheme.limit_fluxes(mesh, q, (east, north), (u, v), dt)
    if not positive:
        return east, north
    if dt is None:
        raise InputError("the positivity limiter needs the time step dt")
    return _limit_outgoing_flux(mesh, q, east, north, dt)


def advect(
    scheme: AbstractFluxScheme,
    mesh: Mesh,
    q: Cells,
    u: XFaces,
    v: YFaces,
    dt: ArrayLike | None = None,
    positive: bool = False,
) -> Cells:
    """Return the advective tendency −∇·(u q), in units of `q` per unit time.

    Args:
        scheme: The flux-form scheme.
        mesh: The grid and its wet mask.
        q: The scalar at cell centres, with shape (y, x). Values on land are not read.
        u: The velocity through the x-faces, with shape (y, x + 1).
        v: The velocity through the y-faces, with shape (y + 1, x).
        dt: The time step. With it, learned WENO keeps `q` within its range through an Euler or SSP
            Runge-Kutta step. `positive` and a scheme that reads the Courant number need it.
        positive: Whether to limit the outflow of each cell, so that a non-negative `q` stays so
            through an Euler or SSP Runge-Kutta step of `dt`.

    Raises:
        InputError: If `dt` is needed and is None.
    """
    return mesh.compute_convergence(*fluxes(scheme, mesh, q, u, v, dt, positive))


def _limit_outgoing_flux(
    mesh: Mesh, q: Cells, east: XFaces, north: YFaces, dt: ArrayLike
) -> tuple[XFaces, YFaces]:
    """Scale the fluxes that leave each cell, so that they remove no more than it contains."""
    # The margin keeps rounding from taking an emptied cell below zero.
    available = (1 - 16 * jnp.finfo(q.dtype).eps) * jnp.where(mesh.wet, q, 0)
    fraction = compute_outflow_fraction(mesh, east, north, dt, available)
    in_x, in_y = select_upwind_values(mesh, fraction, east, north)
    return apply_optimization_barrier((east * in_x, north * in_y))


def compute_outflow_rate(mesh: Mesh, east: XFaces, north: YFaces) -> Cells:
    """Return the sum of the fluxes that leave each cell, each divided by the cell's width."""
    in_x = (jnp.maximum(east[:, 1:], 0) - jnp.minimum(east[:, :-1], 0)) / mesh.dx
    return in_x + (jnp.maximum(north[1:], 0) - jnp.minimum(north[:-1], 0)) / mesh.dy


def compute_outflow_fraction(
    mesh: Mesh, east: XFaces, north: YFaces, dt: ArrayLike, available: Cells
) -> Cells:
    """Return the fraction of each cell's outflow during `dt` that `available` covers."""
    outflow = jnp.asarray(dt * compute_outflow_rate(mesh, east, north))
    return compute_covered_fraction(jnp.maximum(available, 0), outflow)


def select_upwind_values(
    mesh: Mesh, field: Cells, east: XFaces, north: YFaces
) -> tuple[XFaces, YFaces]:
    """Return, on each face, the value of `field` in the cell that the flux leaves."""
    padded = mesh.pad(field, 1)
    return (
        jnp.where(east > 0, padded[1:-1, :-1], padded[1:-1, 1:]),
        jnp.where(north > 0, padded[:-1, 1:-1], padded[1:, 1:-1]),
    )
