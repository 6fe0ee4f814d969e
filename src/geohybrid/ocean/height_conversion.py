"""Convert a map of sea surface height to the potential vorticity of a closed basin.

The model's ψ is constant along each coast, and a real height is not. The flow that the model takes
is therefore the one without any flux through a coast that is closest, in kinetic energy, to the
geostrophic flow of the map. It has the same vorticity, and the same circulation around each island.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float
lazy from scipy import ndimage, sparse

from geohybrid.errors import InputError
from geohybrid.numerics.coasts import compute_corner_wet_fraction, label_islands
from geohybrid.ocean.domain import Domain
from geohybrid.ocean.extrapolation import factorise_symmetric, make_difference_operator

SMOOTHING = 0.1
"""The weight of second differences in each fit, which bounds the amplification of grid noise."""
VORTICITY_SLOPE_WEIGHT = 0.3
"""The weight of q's first differences beside its second, which bounds q in a narrow inlet."""


def smooth_height(
    height: Float[np.ndarray, "y x"], domain: Domain, length: float
) -> Float[np.ndarray, "y x"]:
    """Return the Gaussian mean over water of `height`, whose width `length` is in metres."""
    total, weight = (
        ndimage.gaussian_filter(np.where(domain.wet, field, 0.0), length / domain.dx)
        for field in (height, 1.0)
    )
    return total / np.where(domain.wet, weight, np.inf)


def convert_height_to_state(
    height: Float[np.ndarray, "y x"], domain: Domain
) -> Float[np.ndarray, "*layer y x"]:
    """Return the state whose top layer has the flow of `height`, above layers at rest.

    `QGModel.height` of the result differs from `height` by a harmonic field, which carries the
    differences of level along the coast, and by noise at the scale of the grid.

    Args:
        height: The height in metres above any level surface. Values on land are ignored.
        domain: A closed basin.

    Returns:
        q in 1/s, with the circulation of each island.

    Raises:
        InputError: If the basin is periodic, or f₀ is zero.
    """
    physics = domain.physics
    if domain.periodic or not physics.f0:
        raise InputError("sea surface height as data needs a closed basin, and physics.f0 ≠ 0")
    operators = _get_operators(domain.wet.tobytes(), domain.shape)
    psi = physics.gravity / physics.f0 * operators.fit_streamfunction(height[domain.wet])
    sources = -np.outer(physics.compute_stretching_matrix()[:, 0], operators.wet_fraction * psi)
    sources[0] += operators.laplacian @ psi / domain.dx**2
    anomalies, island_sums = zip(*map(operators.fit_cell_values, sources), strict=True)
    q = domain.rest + np.reshape(anomalies, domain.state_shape)
    circulation = np.reshape(island_sums, (*domain.state_shape[:-2], len(domain.islands)))
    return domain.with_circulation(q, domain.dx**2 * circulation)


class _Operators:
    """Sparse operators between the flattened cells and corners of one wet mask."""

    def __init__(self, wet: Bool[np.ndarray, "y x"]) -> None:
        wet_fraction = compute_corner_wet_fraction(wet)
        self.wet, self.wet_fraction = wet, wet_fraction.ravel()
        self.is_touching, self.is_interior = self.wet_fraction > 0, self.wet_fraction == 1
        mean_y, mean_x = (abs(_make_differences(n + 1)) / 2 for n in wet.shape)
        self.averaging = sparse.csr_array(sparse.kron(mean_y, mean_x))[wet.ravel()]
        in_y, in_x = (-(d := _make_differences(n + 1)).T @ d for n in wet.shape)
        self.laplacian = sparse.csr_array(sparse.kronsum(in_x, in_y))

        padded = np.pad(label_islands(wet), 1)
        labels = np.max([padded[1:, 1:], padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]], 0)
        corners = np.flatnonzero(labels)
        self.island_corners = sparse.csr_array(
            (np.ones(len(corners)), (labels.ravel()[corners] - 1, corners)),
            (labels.max(), labels.size),
        )
        free_corners = sparse.csr_array(sparse.eye_array(labels.size))[self.is_interior]
        self.basis = sparse.csr_array(sparse.vstack([free_corners, self.island_corners]))
        """The fields that span every ψ which is zero on the mainland and level on each island."""
        self.solve_poisson = factorise_symmetric(-self.basis @ self.laplacian @ self.basis.T)
        self.fit_corners = _make_smooth_inverse(
            self.averaging[:, self.is_touching], make_difference_operator(wet_fraction > 0)
        )
        self.fit_cells = _make_smooth_inverse(
            self.averaging[:, self.is_interior].T,
            make_difference_operator(wet, VORTICITY_SLOPE_WEIGHT),
        )

    def fit_streamfunction(self, values: np.ndarray) -> np.ndarray:
        """Return the corner field of zero mean, level on each coast, with the nearest gradient."""
        observed = np.zeros(len(self.wet_fraction))
        observed[self.is_touching] = self.fit_corners(values - values.mean())
        psi = self.basis.T @ self.solve_poisson(-self.basis @ (self.laplacian @ observed))
        return psi - np.average(psi, weights=self.wet_fraction)

    def fit_cell_values(self, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the field on water whose four-cell mean is `source`, and each island's sum."""
        cells = np.zeros(self.wet.shape)
        cells[self.wet] = self.fit_cells(source[self.is_interior])
        return cells, self.island_corners @ (source - self.averaging.T @ cells[self.wet])


@lru_cache(2)
def _get_operators(wet: bytes, shape: tuple[int, ...]) -> _Operators:
    return _Operators(np.frombuffer(wet, bool).reshape(shape))


def _make_differences(count: int) -> sparse.csr_array:
    """Return the matrix of the first differences of `count` values."""
    later, earlier = (sparse.eye_array(count - 1, count, k=k) for k in (1, 0))
    return sparse.csr_array(later - earlier)


def _make_smooth_inverse(
    averaging: sparse.csr_array | sparse.csc_array, differences: sparse.csc_array
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the least-squares inverse of `averaging`, with a penalty on `differences`."""
    average, penalty = sparse.csr_array(averaging), SMOOTHING * sparse.csr_array(differences)
    solve = factorise_symmetric(average.T @ average + penalty.T @ penalty)
    return lambda means: solve(average.T @ means)
