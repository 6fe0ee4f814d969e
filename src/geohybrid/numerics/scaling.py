"""Scale-free arithmetic that neither overflows nor needs an absolute floor."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax.lax import rsqrt, stop_gradient
from jaxtyping import Array

from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.operators import sum_arrays

_MIN_EXPONENT = 27
"""Values with a smaller biased exponent count as zero. That is 1e-30 in float32."""


def compute_unit_scale(values: Sequence[Array]) -> Array:
    """Return a power of two that scales the sum of the absolute `values` to about 1.

    It is piecewise constant, so a result that does not depend on it keeps its exact gradient.
    """
    size = stop_gradient(sum_arrays([jnp.abs(value) for value in values]))
    info = jnp.finfo(size.dtype)
    exponent = jnp.maximum(size.view(f"int{info.bits}") >> info.nmant, _MIN_EXPONENT)
    return ((2 * (info.maxexp - 1) - exponent) << info.nmant).view(size.dtype)


def replace_zeros(squares: Array) -> Array:
    """Return a sum of squares of unit-scaled values, with 1 where it is zero."""
    return jnp.where(squares > 1e-12, squares, 1)


def compute_inverse_norm(values: Sequence[Array]) -> Array:
    """Return 1/√(Σ value²), or a finite number where all the values are zero."""
    scale = apply_optimization_barrier(compute_unit_scale(values))
    squared_norm = replace_zeros(sum_arrays([(scale * value) ** 2 for value in values]))
    return apply_optimization_barrier(scale * rsqrt(squared_norm))


def apply_algebraic_sigmoid(x: Array) -> Array:
    """Return σ(x) = x/√(1 + x²), which is odd, bounded by ±1 and cheaper than tanh."""
    return x * rsqrt(1 + x * x)


def compute_covered_fraction(available: Array, demand: Array) -> Array:
    """Return min(1, x) for x = `available` / `demand`, which must both be non-negative.

    The corner is rounded for 3/4 < x < 5/4, so that the result has a continuous derivative and
    never exceeds x. It is 1 where `demand` is zero.
    """
    is_limited = 1.25 * demand > available
    # The derivative of the quotient squares its denominator, which could underflow.
    scale = compute_unit_scale([demand])
    ratio = scale * available / jnp.where(is_limited, scale * demand, 1)
    return jnp.where(is_limited, ratio - jnp.maximum(ratio - 0.75, 0) ** 2, 1)
