"""Calculus on the sphere, through dinosaur's spherical harmonics."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from dinosaur.spherical_harmonic import Grid, uv_nodal_to_vor_div_modal, vor_div_to_uv_nodal
from jaxtyping import Array, Bool, Float

type Nodal = Float[Array, "*batch lon lat"]
type Modal = Float[Array, "*batch m l"]


@dataclass(frozen=True)
class Sphere:
    """Spectral operators on the nodal fields of `grid`, for a sphere of radius `grid.radius`.

    Vectors are pairs of eastward and northward components, with no factor of cos(latitude).
    """

    grid: Grid

    @property
    def modes(self) -> Bool[np.ndarray, "m l"]:
        """The mask of resolved harmonics. It excludes the extra degree used for derivatives."""
        return self.grid.mask & (self.grid.modal_axes[1] < self.grid.total_wavenumbers - 1)

    def to_modal(self, field: Nodal) -> Modal:
        """Return the spherical-harmonic coefficients of `field`, with shape (..., m, l)."""
        return self.modes * self.grid.to_modal(field)

    def to_nodal(self, coefficients: Modal) -> Nodal:
        """Return the field with the harmonic `coefficients`, with shape (..., lon, lat)."""
        return self.grid.to_nodal(coefficients)

    def compute_mean(self, field: Nodal) -> Float[Array, "*batch"]:
        """Return the global mean of `field`, weighted by cos(latitude), with shape (...)."""
        weights = np.asarray(self.grid.cos_lat / self.grid.cos_lat.sum(), field.dtype)
        return (field.mean(-2) * weights).sum(-1)

    def compute_power(self, field: Nodal) -> Float[Array, "*batch l"]:
        """Return each degree's contribution to the mean square of `field`, with shape (..., l)."""
        return (self.to_modal(field) ** 2).sum(-2)[..., :-1] / (4 * np.pi)

    def laplacian(self, field: Nodal) -> Nodal:
        """Return the Laplacian of the scalar `field`, with shape (..., lon, lat)."""
        return self.to_nodal(self.grid.laplacian(self.to_modal(field)))

    def gradient(self, field: Nodal) -> tuple[Nodal, Nodal]:
        """Return the eastward and northward derivatives of `field`, each (..., lon, lat)."""
        east, north = self.grid.cos_lat_grad(self.to_modal(field), clip=False)
        return self.to_nodal(east) / self.grid.cos_lat, self.to_nodal(north) / self.grid.cos_lat

    def compute_vorticity_and_divergence(self, u: Nodal, v: Nodal) -> tuple[Nodal, Nodal]:
        """Return the radial curl and the divergence of (`u`, `v`), each (..., lon, lat)."""
        vorticity, divergence = uv_nodal_to_vor_div_modal(self.grid, u, v)
        return self.to_nodal(vorticity), self.to_nodal(divergence)

    def curl(self, u: Nodal, v: Nodal) -> Nodal:
        """Return the radial curl of (`u`, `v`), with shape (..., lon, lat)."""
        return self.compute_vorticity_and_divergence(u, v)[0]

    def divergence(self, u: Nodal, v: Nodal) -> Nodal:
        """Return the horizontal divergence of (`u`, `v`), with shape (..., lon, lat)."""
        return self.compute_vorticity_and_divergence(u, v)[1]

    def compute_winds(self, vorticity: Nodal, divergence: Nodal) -> tuple[Nodal, Nodal]:
        """Return the (u, v) that has `vorticity` and `divergence`, each (..., lon, lat)."""
        modal = self.to_modal(jnp.stack([vorticity, divergence]))
        return vor_div_to_uv_nodal(self.grid, modal[0], modal[1], clip=False)
