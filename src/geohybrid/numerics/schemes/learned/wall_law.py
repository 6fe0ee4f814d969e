"""The viscous flux of vorticity through a wall whose boundary layer is thinner than a cell."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from geohybrid.numerics.scaling import apply_algebraic_sigmoid

REFERENCE_COEFFICIENTS = (0.12, 0.01, 0.06)
"""The onshore, offshore and alongshore coefficients that the weights multiply."""
ALONGSHORE_LENGTH = 100e3
"""The distance in metres over which a boundary layer grows in a flow along the wall."""


class WallLaw(eqx.Module):
    """A factor on the resolved flux through a free-slip wall, in terms of cell Péclet numbers:

        √(1 + (Δx/ν) (a u_onshore + b u_offshore + c |v| Δx/100 km))

    The factor is at least 1, so the flux only removes the variance of vorticity, and it tends to 1
    as the grid is refined.

    Attributes:
        coefficients: a, b and c, which must not be negative.
    """

    coefficients: Float[Array, "3"]

    def __call__(self, onshore: Array, alongshore: Array, dx: float, viscosity: float) -> Array:
        """Return the factor, given the velocities in m/s towards the wall and along it."""
        normal, tangential = (velocity * (dx / viscosity) for velocity in (onshore, alongshore))
        a, b, c = self.coefficients.astype(onshore.dtype)
        onshore_fraction = (1 + apply_algebraic_sigmoid(normal)) / 2
        peclet = (b + (a - b) * onshore_fraction) * _compute_smooth_magnitude(normal)
        peclet += c * dx / ALONGSHORE_LENGTH * _compute_smooth_magnitude(tangential)
        return jnp.sqrt(1 + peclet)


def create_wall_law(weights: Float[Array, "3"], strength: Float[Array, ""]) -> WallLaw:
    """Return the law whose coefficients are 0 to 4 times the reference, and 1 for zero weights."""
    factors = 4 * jax.nn.sigmoid(weights - jnp.log(3.0))
    return WallLaw(strength * factors * jnp.asarray(REFERENCE_COEFFICIENTS, weights.dtype))


def _compute_smooth_magnitude(x: Array) -> Array:
    return x * apply_algebraic_sigmoid(x)
