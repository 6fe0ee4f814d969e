"""Classical schemes that lower their order near land, so that the whole stencil is in water.

This is gridax's rule at coasts. The schemes of the module `weno` drop single candidates instead.
"""

from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp

from geohybrid.errors import InputError
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.schemes.banks import derive_polynomial_bank
from geohybrid.numerics.schemes.reconstruction import Candidates, StencilWeights
from geohybrid.numerics.window import Faces, Window


@final
class Centred2(AbstractFluxScheme):
    """Second-order centred differences: the face value is the mean of its two cells."""

    halo: ClassVar[int] = 1
    max_courant_number: ClassVar[float] = 1.73

    def flux(self, window: Window) -> Faces:
        return window.velocity * (window.q(0) + window.q(1)) / 2


@final
class Upwind2(AbstractFluxScheme):
    """The kernel (−1, 3)/2 on the two upstream cells, or the upwind cell if land is behind it."""

    halo: ClassVar[int] = 2
    max_courant_number: ClassVar[float] = 0.62

    def flux(self, window: Window) -> Faces:
        return window.velocity * (window.q(0) + window.along(1, -1) / 2)


@final
class Upwind3(AbstractFluxScheme):
    """The kernel (−1, 5, 2)/6 centred on the upwind cell, or that cell if land is behind it."""

    halo: ClassVar[int] = 2
    max_courant_number: ClassVar[float] = 1.62

    def flux(self, window: Window) -> Faces:
        offset = window.along(1, -1) / 6 + window.along(1, 0) / 3
        return window.velocity * (window.q(0) + jnp.where(window.wet(-1), offset, 0))


@final
class NarrowingWeno(AbstractFluxScheme):
    """WENO of the highest odd order, up to `order`, whose cells are all wet.

    Attributes:
        order: The order in open water: 3, 5, 7 or 9.
        z_weights: Whether to use the weights of Borges et al. (2008), for orders 3 and 5, and not
            those of Jiang and Shu (1996).

    Raises:
        InputError: If `order` is not available with these weights.
    """

    order: int = eqx.field(static=True)
    z_weights: bool = eqx.field(static=True, default=False)

    def __check_init__(self) -> None:
        orders = (3, 5) if self.z_weights else (3, 5, 7, 9)
        if self.order not in orders:
            raise InputError(
                f"order must be one of {orders} with z_weights={self.z_weights}, not {self.order!r}"
            )

    @property
    def halo(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return (self.order + 1) // 2

    def _compute_offset(self, window: Window, width: int) -> Faces:
        """Return the face value of order 2 `width` − 1, minus the upwind cell's value."""
        candidates = Candidates(window, derive_polynomial_bank(width))
        betas = candidates.regularised_beta
        tau = jnp.abs(betas[0] - betas[-1])
        scores = [
            d * (1 + tau / beta) if self.z_weights else d / beta**2
            for d, beta in zip(candidates.prior, betas, strict=True)
        ]
        return StencilWeights(candidates, scores).compute_offset()

    def flux(self, window: Window) -> Faces:
        offset, fits = jnp.zeros_like(window.velocity), window.wet(0)
        for radius in range(1, self.halo):
            fits &= window.wet(-radius) & window.wet(radius)
            offset = jnp.where(fits, self._compute_offset(window, radius + 1), offset)
        return window.velocity * (window.q(0) + offset)
