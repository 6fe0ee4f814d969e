"""Second-order upwind schemes whose slope is limited, so that total variation cannot grow."""

from collections.abc import Callable
from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp

from geohybrid.errors import require_one_of
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.scaling import compute_unit_scale
from geohybrid.numerics.window import Faces, Window


def _compute_harmonic_mean(a: Faces, b: Faces) -> Faces:
    # The derivative of the quotient squares its denominator, which could underflow.
    scale = compute_unit_scale([a, b])
    return 2 * a * (scale * b / jnp.where(a + b > 0, scale * (a + b), 1))


SLOPE_LIMITERS: dict[str, Callable[[Faces, Faces], Faces]] = {
    "minmod": jnp.minimum,
    "van_leer": _compute_harmonic_mean,
    "superbee": lambda a, b: jnp.maximum(jnp.minimum(2 * a, b), jnp.minimum(a, 2 * b)),
    "mc": lambda a, b: jnp.minimum((a + b) / 2, 2 * jnp.minimum(a, b)),
}
"""Each limiter of Sweby's form φ(r), as the slope φ(a/b) b for differences a, b ≥ 0."""


@final
class Tvd(AbstractFluxScheme):
    """The upwind cell's value plus half its limited slope, which is zero at extrema and by land.

    In one dimension, an Euler or SSP Runge-Kutta step is TVD up to a Courant number of 1/2.

    Attributes:
        limiter: `minmod`, `van_leer`, `superbee` or `mc` (monotonised central).

    Raises:
        InputError: If `limiter` is unknown.
    """

    halo: ClassVar[int] = 2
    max_courant_number: ClassVar[float] = 0.5
    limiter: str = eqx.field(static=True)

    def __check_init__(self) -> None:
        require_one_of("limiter", self.limiter, tuple(SLOPE_LIMITERS))

    def flux(self, window: Window) -> Faces:
        upstream, downstream = window.along(1, -1), window.along(1, 0)
        sign = jnp.where(jnp.sign(upstream) == jnp.sign(downstream), jnp.sign(upstream), 0)
        slope = sign * SLOPE_LIMITERS[self.limiter](jnp.abs(upstream), jnp.abs(downstream))
        return window.velocity * (window.q(0) + slope / 2)
