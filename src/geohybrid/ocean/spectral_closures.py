"""The closures that Ross et al. (2023) compare in doubly periodic flow, with their coefficients.

Derivatives are spectral and products are taken on the grid with no dealiasing, as in pyqg. They
are derivatives with respect to x/Δx, because sixth derivatives in SI units underflow in float32.
"""

from math import sqrt
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geohybrid.errors import InputError, require_non_negative
from geohybrid.numerics.fourier import FourierGrid, SpectralFlow, Spectrum
from geohybrid.ocean.closures import AbstractSpectralClosure

type Layers = Float[Array, "layer y x"]

SYMBOLIC_WEIGHTS = np.array(
    [
        [1.4077349573135765e07, 5.196460289865505e06],
        [1.9300721349777748e15, 7.031351150824246e14],
        [2.3311494532833229e22, 1.130130768679029e11],
        [1.1828024430000000e09, 8.654265196250000e08],
        [1.1410567621344224e17, 7.496556547888773e16],
        [-6.7029178551956909e10, -8.300923156070618e11],
        [8.9901990193476257e10, 9.790139405295905e11],
    ]
)
"""The published w₁ to w₇ of `Symbolic` in SI units, for the upper and the lower layer."""

_SYMBOLIC_LENGTH_POWERS = np.array([3, 5, 7, 4, 6, 4, 4])
"""The power of 1/Δx in each term, when it is written with q, u and derivatives in x/Δx."""


@final
class Smagorinsky(AbstractSpectralClosure):
    """The curl of ∇·(2νS), for the strain rate S and ν = (C Δx)² |S|, with |S|² = 2 S:S.

    Attributes:
        coefficient: The Smagorinsky constant C.
    """

    coefficient: float = eqx.field(static=True, default=0.15)

    def __check_init__(self) -> None:
        require_non_negative("closure.coefficient", self.coefficient)

    def compute_spectral_term(self, flow: SpectralFlow) -> Spectrum:
        grid = _make_unit_grid(flow)
        stretching, shear, strain = _compute_strain(grid, flow.psi / flow.grid.dx**2)
        normal, tangential = (grid.transform(strain * x) for x in (stretching, shear))
        curl = grid.differentiate(tangential, x_order=2) - grid.differentiate(tangential, y_order=2)
        return self.coefficient**2 * (curl - 2 * grid.differentiate(normal, 1, 1))


@final
class JansenHeld(AbstractSpectralClosure):
    """Biharmonic Smagorinsky friction, and a negative viscosity that returns its energy.

    The term is −∇²(ν₄ ∇⁴ψ) − ν₂ ∇⁴ψ, with ν₄ = C² Δx⁴ |S|. ν₂ is uniform over all layers.

    Attributes:
        coefficient: The Smagorinsky constant C.
        fraction: The energy that ν₂ adds, over the energy that ν₄ removes.
    """

    coefficient: float = eqx.field(static=True, default=sqrt(0.007))
    fraction: float = eqx.field(static=True, default=1.2)

    def __check_init__(self) -> None:
        require_non_negative("closure.coefficient", self.coefficient)
        require_non_negative("closure.fraction", self.fraction)

    def compute_spectral_term(self, flow: SpectralFlow) -> Spectrum:
        grid, psi = _make_unit_grid(flow), flow.grid.symmetrise(flow.psi) / flow.grid.dx**2
        zeta = grid.compute_laplacian(psi)
        biharmonic = grid.compute_laplacian(zeta)
        flux = self.coefficient**2 * _compute_strain(grid, psi)[2] * grid.invert(biharmonic)
        friction = -grid.compute_laplacian(grid.transform(flux))
        multiplicity = np.where(2 * np.arange(psi.shape[-1]) % grid.shape[1], 2, 1)
        weights = flow.thickness_fractions * jnp.asarray(multiplicity[None, None], flux.dtype)
        removed, returned = (
            (weights * (psi.conj() * term).real).sum() for term in (friction, biharmonic)
        )
        viscosity = self.fraction * removed / jnp.where(returned > 0, returned, jnp.inf)
        return friction - viscosity * biharmonic


@final
class Symbolic(AbstractSpectralClosure):
    """The expression that Ross et al. found by symbolic regression, on the eddy case at 64².

    With D f = ∇·((u + U) f), the term is

        (w₁∇² + w₂∇⁴ + w₃∇⁶) D q + (w₄∇⁴ + w₅∇⁶) q + D D (w₆ ∇²∂v/∂x + w₇ ∇²∂u/∂y).

    The weights are dimensional and differ between the two layers. No other grid rescales them.
    """

    def compute_spectral_term(self, flow: SpectralFlow) -> Spectrum:
        if len(flow.q) != 2:
            raise InputError(f"closure=symbolic has weights for 2 layers, not for {len(flow.q)}")
        grid, dx = _make_unit_grid(flow), flow.grid.dx
        u, v = flow.compute_velocity()
        u += flow.background_velocities
        scaled = SYMBOLIC_WEIGHTS / dx ** _SYMBOLIC_LENGTH_POWERS[:, None]
        w1, w2, w3, w4, w5, w6, w7 = jnp.asarray(scaled[..., None, None], u.dtype)
        laplacian = -grid.square_wavenumbers[None]

        def compute_flux_divergence(spectrum: Spectrum) -> Spectrum:
            field = grid.invert(spectrum)
            return -grid.compute_convergence(u * field, v * field)

        advection = -dx * flow.compute_advection()
        zeta = grid.compute_laplacian(flow.psi / dx**2)
        shear = w6 * grid.differentiate(zeta, x_order=2) - w7 * grid.differentiate(zeta, y_order=2)
        return (
            laplacian * (w1 + laplacian * (w2 + laplacian * w3)) * advection
            + laplacian**2 * (w4 + laplacian * w5) * grid.symmetrise(flow.q)
            + compute_flux_divergence(compute_flux_divergence(shear))
        )


def _make_unit_grid(flow: SpectralFlow) -> FourierGrid:
    return FourierGrid(flow.grid.shape, 1.0, flow.grid.kx.dtype)


def _compute_strain(grid: FourierGrid, psi: Spectrum) -> tuple[Layers, Layers, Layers]:
    """Return ∂u/∂x − ∂v/∂y, ∂v/∂x + ∂u/∂y and their norm |S|, whose gradient at zero is zero."""
    stretching = grid.invert(-2 * grid.differentiate(psi, 1, 1))
    shear = grid.invert(grid.differentiate(psi, x_order=2) - grid.differentiate(psi, y_order=2))
    square = stretching**2 + shear**2
    return stretching, shear, jnp.sqrt(jnp.where(square > 0, square, 1)) * (square > 0)
