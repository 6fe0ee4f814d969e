"""The fields of one quasi-geostrophic layer, and the base class of advection schemes."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geohybrid.numerics.backend.barriers import Field, apply_optimization_barrier
from geohybrid.numerics.fourier import FourierGrid, SpectralFlow, Spectrum
from geohybrid.numerics.mesh import Cells, Mesh, XFaces, YFaces
from geohybrid.numerics.operators import average_four_points, sum_neighbours
from geohybrid.numerics.schemes.learned.wall_law import WallLaw


class Flow(NamedTuple):
    """The fields of one layer on square cells, in SI units.

    Attributes:
        mesh: The grid.
        q: The potential vorticity at cell centres.
        zeta: The relative vorticity at cell centres.
        psi: The streamfunction at cell corners. A doubly periodic one omits the background flow.
        u: The velocity through the x-faces, with the background flow.
        v: The velocity through the y-faces.
        dt: The time step.
    """

    mesh: Mesh
    q: Cells
    zeta: Cells
    psi: Float[Array, "y_corner x_corner"]
    u: XFaces
    v: YFaces
    dt: float

    def compute_centred_psi(self) -> Cells:
        """Return ψ at cell centres, in m²/s. A tendency T adds the energy −Σ ψ T.

        With walls it is relative to the southern wall's value. In a doubly periodic basin it is the
        Fourier inversion's own ψ, which has zero mean and omits the background flow.
        """
        if len(self.mesh.periodic) < 2:
            return apply_optimization_barrier(average_four_points(self.psi) - self.psi[0, 0])
        grid = FourierGrid(self.zeta.shape, self.mesh.dx, self.zeta.dtype)
        eigenvalues = -grid.square_wavenumbers.at[0, 0].set(jnp.inf)
        return grid.invert((1 / eigenvalues) * grid.transform(self.zeta))

    def compute_centred_velocity(self) -> tuple[Cells, Cells]:
        """Return u and v averaged to cell centres."""
        return (self.u[:, 1:] + self.u[:, :-1]) / 2, (self.v[1:] + self.v[:-1]) / 2


class AbstractScheme(eqx.Module):
    """A discretisation of the advection of q. Its array leaves are its trainable weights."""

    max_courant_number: ClassVar[float] = 1.09
    """The largest stable (|u| + |v|) dt/Δx with SSP-RK3. The default is the sixth-order centred
    kernel's, which is the lowest of the built-in schemes."""

    @property
    def advection_scheme(self) -> AbstractScheme:
        """This scheme without the closures that were added to it."""
        return self

    def get_split_core(self) -> AbstractScheme | None:
        """Return the cheap scheme for the Runge-Kutta stages, or None if this one is not split."""
        return None

    @abc.abstractmethod
    def compute_tendency(self, flow: Flow) -> Cells:
        """Return −∇·(u q) plus any dissipation that the scheme adds, in 1/s²."""

    def supports_land_mask(self) -> bool:
        """Return whether the scheme works in a basin with land, and not only in a rectangle."""
        return False

    def with_regime(self, inputs: Float[Array, " regime"]) -> AbstractScheme:
        """Return the scheme for one layer of an ocean, given `compute_regime_inputs` for it."""
        return self

    def get_wall_law(self) -> WallLaw | None:
        """Return the law for the viscous flux through walls, or None for the resolved flux."""
        return None

    def needs_periodic_basin(self) -> bool:
        """Return whether the scheme works only in a doubly periodic basin."""
        return False

    def compute_spectral_closure(self, flow: SpectralFlow) -> Spectrum | None:
        """Return the transform of the closure terms that read every layer, if there are any."""
        return None


def pad_by_reflection(mesh: Mesh, field: Cells, parity: int) -> Field:
    """Return `field` with one ring of ghost cells, in a basin without land.

    Args:
        mesh: The grid. Its periodic axes wrap.
        field: The values at cell centres.
        parity: 1 if `field` is even across the walls, and −1 if it is odd. In a channel the mean
            along each wall is always even, so that a diffusive flux through it sums to zero.
    """
    field = apply_optimization_barrier(field)
    if mesh.periodic:
        for axis, name in enumerate("yx"):
            if name not in mesh.periodic:
                edges = (jnp.take(field, np.array([index]), axis) for index in (0, -1))
                first, last = (
                    parity * edge + (1 - parity) * edge.mean(keepdims=True) for edge in edges
                )
                field = apply_optimization_barrier(jnp.concatenate([first, field, last], axis))
        widths = [(int(name in mesh.periodic),) * 2 for name in "yx"]
        return apply_optimization_barrier(jnp.pad(field, widths, mode="wrap"))
    ghosts = jnp.pad(field, 1, mode="edge")
    if parity == -1:
        rows, columns = (
            jnp.pad(jnp.ones(n, field.dtype), 1, constant_values=-1) for n in field.shape
        )
        ghosts = rows[:, None] * columns[None, :] * ghosts
    return apply_optimization_barrier(ghosts)


def compute_free_slip_laplacian(mesh: Mesh, field: Cells) -> Cells:
    """Return the undivided Laplacian of a `field` that is odd, as `pad_by_reflection` defines."""
    if not mesh.periodic:
        return compute_laplacian(mesh, field, -1)
    return sum_neighbours(pad_by_reflection(mesh, field, -1)) - 4 * field


def remove_water_mean(mesh: Mesh, field: Cells) -> Cells:
    """Return `field` minus its mean over the wet cells, and zero on land."""
    if not mesh.has_land:
        return field - field.mean()
    return jnp.where(mesh.wet, field - field.mean(where=mesh.wet), 0)


def compute_laplacian(mesh: Mesh, field: Cells, parity: float) -> Cells:
    """Return the undivided five-point Laplacian of `field`.

    A neighbour on land counts as `parity` times the cell's own value. Periodic axes wrap.
    """
    wet = mesh.pad(mesh.wet, 1) if mesh.periodic else jnp.pad(mesh.wet, 1)
    land_count = 4 - sum_neighbours(wet.astype(field.dtype))
    return sum_neighbours(mesh.pad(field, 1, mesh.wet)) - (4 - parity * land_count) * field
