"""Stable stencils for faces near land.

Dropping the candidates that include land can leave only downwind-biased ones, which amplify q.
Every value here is an offset: the face value minus the upwind cell's value.
"""

import jax.numpy as jnp

from geohybrid.numerics.operators import sum_arrays
from geohybrid.numerics.schemes.banks import derive_polynomial_stencil
from geohybrid.numerics.schemes.reconstruction import AbstractWenoScheme
from geohybrid.numerics.window import Faces, Window


def _apply_polynomial_stencil(window: Window, first_cell: int, last_cell: int) -> Faces:
    stencil = derive_polynomial_stencil(first_cell, last_cell)
    return sum_arrays([weight * (window.q(k + 1) - window.q(k)) for k, weight in stencil.items()])


def apply_boundary_stencil(window: Window, offset: Faces) -> Faces:
    """Replace `offset` at each face whose upwind cell has land directly upstream.

    On a straight coast the replacement is the parabola through cells 0 to 2. At a convex corner
    the velocity through the face is not small, so the face takes the upwind cell's value.
    """
    is_straight = window.wet(2)
    if window.has_land:
        is_straight &= ~(window.wet(-1, -1) | window.wet(-1, 1))
    one_sided = jnp.where(is_straight, _apply_polynomial_stencil(window, 0, 2), 0)
    return jnp.where(window.wet(-1), offset, one_sided)


class AbstractStabilisedWenoScheme(AbstractWenoScheme):
    """A weighted sum of candidates that `apply_boundary_stencil` replaces beside land."""

    def flux(self, window: Window) -> Faces:
        offset = apply_boundary_stencil(window, self.compute_weights(window).compute_offset())
        return window.velocity * (window.q(0) + offset)


def compute_widest_upwind_offset(window: Window, max_radius: int) -> Faces:
    """Return the offset of the widest all-wet stencil that is centred on the upwind cell."""
    offset, fits = jnp.zeros_like(window.velocity), window.wet(0)
    for radius in range(1, max_radius + 1):
        fits &= window.wet(-radius) & window.wet(radius)
        offset = jnp.where(fits, _apply_polynomial_stencil(window, -radius, radius), offset)
    return apply_boundary_stencil(window, offset)
