"""Smooth fields on a rectangle of cells: cosines between walls, Fourier modes on periodic axes."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geohybrid.numerics.backend.dispatch import compute_matmul


def make_cosine_basis(
    modes: int, cells: int, is_periodic: bool = False
) -> Float[np.ndarray, "modes cells"]:
    """Return `modes` basis functions at the centres of `cells` cells between x = 0 and 1.

    Between walls, row k is cos(π k x). On a periodic axis the rows are 1, cos 2πx, sin 2πx,
    cos 4πx and so on. A last cosine without its sine is zero, so that the span is shift-invariant.
    """
    index, centres = np.arange(modes)[:, None], np.arange(cells) + 0.5
    if not is_periodic:
        return np.cos(np.pi / cells * (index * centres))
    wavenumber = (index + 1) // 2
    phase = 2 * np.pi / cells * wavenumber * centres
    is_sine = (index > 0) & (index % 2 == 0)
    return np.where(is_sine, np.sin(phase), np.cos(phase)) * (2 * wavenumber < modes)


def from_cosine_modes(
    amplitudes: Float[Array, "l k"], shape: tuple[int, ...], periodic: tuple[str, ...] = ()
) -> Float[Array, "y x"]:
    """Return the sum of the products of the basis functions of `make_cosine_basis`.

    Args:
        amplitudes: The weight of each product of a function of y and a function of x.
        shape: The row and column counts of the result.
        periodic: The names of the periodic axes.
    """
    in_y, in_x = (
        jnp.asarray(make_cosine_basis(modes, cells, axis in periodic), amplitudes.dtype)
        for modes, cells, axis in zip(amplitudes.shape, shape, "yx", strict=True)
    )
    return compute_matmul(compute_matmul(in_y.T, amplitudes), in_x)


def to_cosine_modes(
    field: Float[Array, "y x"], modes: int, periodic: tuple[str, ...] = ()
) -> Float[Array, "l k"]:
    """Return the amplitudes for which `from_cosine_modes` is the orthogonal projection of `field`.

    Args:
        field: The values at cell centres.
        modes: The number of basis functions per axis, which is limited to those the grid resolves.
        periodic: The names of the periodic axes.
    """

    def make_dual_basis(cells: int, is_periodic: bool) -> Array:
        basis = make_cosine_basis(min(modes, cells + is_periodic), cells, is_periodic)
        norms = (basis**2).sum(1, keepdims=True)  # A two-cell cosine is zero at the centres.
        return jnp.asarray(basis / np.where(norms > 1e-9, norms, np.inf), field.dtype)

    in_y, in_x = (
        make_dual_basis(n, axis in periodic) for n, axis in zip(field.shape, "yx", strict=True)
    )
    return compute_matmul(compute_matmul(in_y, field), in_x.T)
