"""Schemes whose kernel does not depend on q."""

from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from geohybrid.errors import require_non_negative
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.operators import sum_arrays
from geohybrid.numerics.schemes.banks import derive_polynomial_bank
from geohybrid.numerics.schemes.boundary_stencils import (
    AbstractStabilisedWenoScheme,
    compute_widest_upwind_offset,
)
from geohybrid.numerics.schemes.reconstruction import Candidates, StencilWeights
from geohybrid.numerics.window import Faces, Window


def compute_linear_weights(window: Window, width: int) -> StencilWeights:
    """Return `width` polynomial candidates with their linear weights, ω = d."""
    candidates = Candidates(window, derive_polynomial_bank(width))
    return StencilWeights(candidates, candidates.prior)


@final
class Upwind1(AbstractFluxScheme):
    """First-order upwinding: the face value is that of the upwind cell."""

    halo: ClassVar[int] = 1
    max_courant_number: ClassVar[float] = 1.25

    def flux(self, window: Window) -> Faces:
        return window.velocity * window.q(0)


@final
class Upwind5(AbstractStabilisedWenoScheme):
    """Fifth-order upwinding: WENO5's candidates with ω = d."""

    max_courant_number: ClassVar[float] = 1.43

    def compute_weights(self, window: Window) -> StencilWeights:
        return compute_linear_weights(window, 3)


@final
class Upwind9(AbstractFluxScheme):
    """Ninth-order upwinding. Near land the order drops to 7, 5, 3 and 1."""

    halo: ClassVar[int] = 5
    max_courant_number: ClassVar[float] = 1.12

    def flux(self, window: Window) -> Faces:
        return window.velocity * (window.q(0) + compute_widest_upwind_offset(window, 4))


@final
class Centred6(AbstractFluxScheme):
    """The kernel (1, −8, 37, 37, −8, 1)/60, with a hyperviscosity U Δx⁵/60 along each axis.

    U is `hyperviscosity`, in m/s. Beside land the kernel drops to fourth and then second order.
    """

    hyperviscosity: float = eqx.field(static=True, default=0.035)

    def __check_init__(self) -> None:
        require_non_negative("scheme.hyperviscosity", self.hyperviscosity)

    def flux(self, window: Window) -> Faces:
        inner_jump, outer_jump = (window.along(1, k) - window.along(1, -k) for k in (1, 2))
        fits_four_cells = window.wet(-1) & window.wet(2)
        fits_six_cells = fits_four_cells & window.wet(-2) & window.wet(3)
        curvature = jnp.where(
            fits_six_cells,
            (outer_jump - 7 * inner_jump) / 60,
            jnp.where(fits_four_cells, -inner_jump / 12, 0),
        )
        value = (window.q(0) + window.q(1)) / 2 + curvature
        return window.velocity * value - window.to_axis_frame(
            self.hyperviscosity / 60 * window.along(5, -2)
        )


@final
class FixedKernel(AbstractFluxScheme):
    """One learned six-point kernel: upwind 5 plus a multiple of each difference up to the fifth.

    Differences vanish for constant q, so the kernel sums to one for any weights.
    """

    weights: Float[Array, "5"]

    def __init__(self) -> None:
        self.weights = jnp.zeros(5, jnp.float32)

    def flux(self, window: Window) -> Faces:
        orders = enumerate(self.weights, start=1)
        learned = sum_arrays([w / 2 ** (n + 1) * window.along(n, -(n // 2)) for n, w in orders])
        return Upwind5().flux(window) + window.velocity * learned
