"""Optimisation barriers, and the slices and pads that need them to compile to fast CPU loops.

XLA's CPU backend fuses a producer into each of its consumers, so a stencil recomputes its input
once for each point. It also fails to vectorise a loop that has both arithmetic and a pad in it,
and the adjoint of a slice is a pad. The barriers keep those operations in separate loops.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Shaped

from geohybrid.numerics.backend.dispatch import uses_cpu_optimisations

type Field = Shaped[Array, "_ _"]


def apply_optimization_barrier[Tree](values: Tree) -> Tree:
    """Return `values`, with each array and its adjoint computed once for all their consumers."""
    return jax.tree.map(optimization_barrier, values) if uses_cpu_optimisations() else values


@jax.custom_jvp
def apply_gradient_barrier(array: Array) -> Array:
    """Return `array`, with a barrier only under differentiation."""
    return array


@apply_gradient_barrier.defjvp
def _differentiate_gradient_barrier(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    return apply_optimization_barrier((primals[0], tangents[0]))


def pad_with_zeros(
    field: Field,
    widths: int | Sequence[tuple[int, int]],
    mask: Shaped[Array, "_ _"] | None = None,
) -> Field:
    """Return `field` with a margin of zeros, and with zeros wherever `mask` is false."""
    field = apply_optimization_barrier(field)
    if mask is not None:
        field = jnp.where(mask, field, 0)
    margins = [(widths, widths)] * 2 if isinstance(widths, int) else widths
    if not uses_cpu_optimisations():
        return jnp.pad(field, margins)
    # Without AVX-512, XLA compiles a pad to scalar code and this update to vector code.
    shape = [size + sum(margin) for size, margin in zip(field.shape, margins, strict=True)]
    zeros = optimization_barrier(jnp.zeros(shape, field.dtype))
    start = [before for before, _ in margins]
    return optimization_barrier(jax.lax.dynamic_update_slice(zeros, field, start))


def _slice_field(field: Field, start: tuple[int, int], shape: tuple[int, ...]) -> Field:
    return jax.lax.slice(field, start, (start[0] + shape[0], start[1] + shape[1]))


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def slice_block(field: Field, start: tuple[int, int], shape: tuple[int, ...]) -> Field:
    """Return the block of `field` that begins at `start`. Only its derivative has barriers."""
    return _slice_field(field, start, shape)


@slice_block.defjvp
def _differentiate_slice_block(
    start: tuple[int, int], shape: tuple[int, ...], primals: tuple[Field], tangents: tuple[Field]
) -> tuple[Field, Field]:
    tangent = _slice_field(apply_optimization_barrier(tangents[0]), start, shape)
    return _slice_field(primals[0], start, shape), apply_optimization_barrier(tangent)
