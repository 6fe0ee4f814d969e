"""The choice between the CPU's optimised code and the plain reference code."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

_REFERENCE_MODE = jax.make_user_context(default_value=False)
_MAX_THIN_SIZE = 3


def use_reference_code() -> AbstractContextManager[Any]:
    """Return a context in which barriers, tiling and every other CPU optimisation are off.

    The results agree with the optimised ones to round-off. Accelerators always run this code. A
    model chooses its elliptic solver when it is constructed, so construct it inside the context.
    """
    return _REFERENCE_MODE(True)


def is_cpu() -> bool:
    """Return whether JAX computes on a CPU by default."""
    return jax.default_backend() == "cpu"


def uses_cpu_optimisations() -> bool:
    """Return whether code that is traced now should be tuned for XLA's CPU backend."""
    return is_cpu() and not _REFERENCE_MODE.value


def map_on_device(function: Callable[[Any], Any], batch: PyTree) -> PyTree:
    """Apply `function` to each member along the first axis of `batch`, on one device.

    A CPU processes the members sequentially, which keeps a small grid in its cache.
    """
    if uses_cpu_optimisations():
        return jax.lax.map(function, batch)
    return jax.vmap(function)(batch)


def compute_matmul(a: Array, b: Array) -> Array:
    """Return `a @ b` in full precision. By default a GPU would round the factors to three digits.

    On a CPU a vector is duplicated, since JAX 0.12 takes ten times as long for one as for two.
    """
    if uses_cpu_optimisations():
        if min(a.shape) > _MAX_THIN_SIZE and b.size == len(b) < a.size:
            return compute_matmul(a, jnp.column_stack([b, b]))[:, 0].reshape(len(a), *b.shape[1:])
        if min(b.shape) > _MAX_THIN_SIZE and a.ndim == 1 < b.ndim:
            return compute_matmul(jnp.stack([a, a]), b)[0]
    return jnp.matmul(a, b, precision="highest")
