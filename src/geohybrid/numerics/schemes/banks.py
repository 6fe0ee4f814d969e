"""Fixed banks of candidate stencils, derived from the functions that each is exact for.

Cells are one unit wide, the upwind cell is centred on 0, and the face is at 1/2.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.legendre import leggauss

type Stencil = dict[int, float]
"""Coefficients of the differences q[k + 1] − q[k], by k."""

_Fit = Callable[[np.ndarray], np.ndarray]
"""From the cells of a stencil to their weights in its face value."""

_NODES, _QUADRATURE = (x / 2 for x in leggauss(8))


@dataclass(frozen=True, eq=False)
class StencilBank:
    """`width` candidates of `width` cells each, from the most upwind to the most downwind."""

    offsets: list[Stencil]
    """Each candidate's face value minus the upwind cell's."""
    roughness: list[list[Stencil]]
    """For each candidate, the combinations whose squares sum to Jiang and Shu's β."""
    prior: tuple[float, ...]
    """The weights that best reproduce the stencil over all the cells."""

    @property
    def width(self) -> int:
        return len(self.prior)


def _to_differences(cells: np.ndarray, weights: np.ndarray) -> Stencil:
    """Rewrite Σ weight × (q[cell] − q[0]) as a combination of first differences."""
    terms = {
        int(k): float(weights[cells > k].sum() if k >= 0 else -weights[cells <= k].sum())
        for k in cells[:-1]
    }
    return {k: value for k, value in terms.items() if abs(value) > 1e-12}


def _compute_monomial_means(cells: np.ndarray) -> np.ndarray:
    powers = np.arange(1, len(cells) + 1)
    return ((cells[:, None] + 0.5) ** powers - (cells[:, None] - 0.5) ** powers) / powers


def _derive_smoothness_stencils(cells: np.ndarray) -> list[Stencil]:
    """Factor β = Σₗ ∫ (∂ˡp)² over the upwind cell into squares, so that it cannot be negative."""
    orders = range(1, len(cells))
    values = np.array([[Polynomial.basis(m).deriv(n)(_NODES) for n in orders] for m in orders])
    gram = np.einsum("anx,bnx,x->ab", values, values, _QUADRATURE)
    rows = np.linalg.cholesky(gram).T @ np.linalg.inv(_compute_monomial_means(cells))[1:]
    return [_to_differences(cells, row) for row in rows]


def _derive_bank(width: int, fit_stencil: _Fit) -> StencilBank:
    all_cells = np.arange(1 - width, width)
    stencils = [all_cells[first : first + width] for first in range(width)]
    padded_weights = [
        np.pad(fit_stencil(cells), (i, width - 1 - i)) for i, cells in enumerate(stencils)
    ]
    prior = np.linalg.lstsq(np.transpose(padded_weights), fit_stencil(all_cells))[0]
    return StencilBank(
        [_to_differences(cells, fit_stencil(cells)) for cells in stencils],
        [_derive_smoothness_stencils(cells) for cells in stencils],
        tuple((prior / prior.sum()).tolist()),
    )


def _fit_polynomial(cells: np.ndarray) -> np.ndarray:
    return np.linalg.solve(_compute_monomial_means(cells).T, 0.5 ** np.arange(len(cells)))


@cache
def derive_polynomial_stencil(first_cell: int, last_cell: int) -> Stencil:
    """Return the face value minus q[0], for the polynomial through this range of cells."""
    cells = np.arange(first_cell, last_cell + 1)
    return _to_differences(cells, _fit_polynomial(cells))


@cache
def derive_polynomial_bank(width: int = 3) -> StencilBank:
    """Return `width` polynomial candidates, whose linear combination has order 2 `width` − 1."""
    return _derive_bank(width, _fit_polynomial)


@cache
def derive_trigonometric_bank(wavelength: float) -> StencilBank:
    """Return three candidates that are exact for a constant plus a wave of `wavelength` cells."""

    def evaluate_basis(x: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(2 * np.pi * x / wavelength), np.sin(2 * np.pi * x / wavelength)
        return np.array([np.ones_like(x), cos, sin, x * cos, x * sin])

    def fit_stencil(cells: np.ndarray) -> np.ndarray:
        means = evaluate_basis(cells[:, None] + _NODES) @ _QUADRATURE
        return np.linalg.solve(means[: len(cells)], evaluate_basis(np.array(0.5))[: len(cells)])

    return _derive_bank(3, fit_stencil)


@cache
def derive_gaussian_process_bank(wavelength: float) -> StencilBank:
    """Return three kriging predictors, for a Gaussian covariance of length `wavelength`/π."""

    def compute_covariance(distance: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * (np.pi * distance / wavelength) ** 2)

    def fit_stencil(cells: np.ndarray) -> np.ndarray:
        x = cells[:, None] + _NODES
        gram_matrix = (
            compute_covariance(x[:, None, :, None] - x[None, :, None, :])
            @ _QUADRATURE
            @ _QUADRATURE
        )
        system = np.pad(gram_matrix, (0, 1), constant_values=1)  # The weights must sum to one.
        system[-1, -1] = 0
        return np.linalg.solve(system, np.append(compute_covariance(x - 0.5) @ _QUADRATURE, 1))[:-1]

    return _derive_bank(3, fit_stencil)
