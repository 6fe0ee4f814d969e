"""The exact inversion of potential vorticity in a doubly periodic basin."""

from typing import final

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Complex, Float

from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.fourier import (
    FourierGrid,
    SpectralFlow,
    Spectrum,
    compute_wavenumbers,
    scale_modes,
)
from geohybrid.numerics.layers import State
from geohybrid.numerics.operators import sum_arrays
from geohybrid.ocean.domain import Domain
from geohybrid.ocean.vertical_modes import AbstractInversion, Corners, compute_vertical_modes


@final
class FourierInversion(AbstractInversion):
    """Solve ∇²ψ − Sψ = q − q at rest for each Fourier mode. The mean of ψ is zero.

    q and ψ are anomalies from the background flow. ψ at the corners is that of the band-limited
    field whose cell averages are q, so the face velocities are exact averages over the faces.
    """

    grid: FourierGrid
    rest: Float[Array, "*layer y #x"]
    stretching: Float[Array, "layer layer"]
    background_velocities: Float[Array, "*layer"] | None
    thickness_fractions: Float[Array, " layer"]
    to_modes: Float[Array, "layer layer"]
    to_layers: Float[Array, "layer layer"]
    inverse_eigenvalues: Float[Array, "layer l k"]
    to_corners: Complex[Array, "l k"]

    def __init__(self, domain: Domain, dtype: DTypeLike) -> None:
        physics, dx = domain.physics, domain.dx
        screenings, to_modes, to_layers = compute_vertical_modes(physics, dx)
        ky, kx = compute_wavenumbers(domain.shape)
        eigenvalues = -(kx**2 + ky**2 + screenings[:, None, None])
        eigenvalues[:, 0, 0] = np.inf
        self.grid = FourierGrid(domain.shape, dx, dtype)
        self.rest = jnp.asarray(domain.rest, dtype)
        self.stretching = jnp.asarray(physics.compute_stretching_matrix(), dtype)
        self.background_velocities = jnp.asarray(domain.background_velocities, dtype)
        self.thickness_fractions = jnp.asarray(domain.thickness_fractions, dtype)
        self.to_modes, self.to_layers = jnp.asarray(to_modes, dtype), jnp.asarray(to_layers, dtype)
        self.inverse_eigenvalues = jnp.asarray(1 / eigenvalues, dtype)
        # A two-cell wave of cell averages is zero on the faces.
        in_y, in_x = (
            (abs(k) < np.pi - 1e-9) * np.exp(-0.5j * k) / np.sinc(k / (2 * np.pi)) for k in (ky, kx)
        )
        self.to_corners = jnp.asarray(in_y * in_x, np.result_type(dtype, np.complex64))

    def __call__(self, q: State) -> Corners:
        return self.invert_anomaly(q - self.rest)

    def invert_anomaly(self, anomaly: State) -> Corners:
        spectrum = self.invert_spectrum(self.grid.transform(anomaly))
        psi = self.grid.invert(scale_modes(self.to_corners, spectrum))
        widths = [(0, 0)] * (psi.ndim - 2) + [(0, 1)] * 2
        return apply_optimization_barrier(jnp.pad(psi, widths, mode="wrap"))

    def compute_vorticity(self, q: State, psi: Corners) -> State:
        spectrum = self.invert_spectrum(self.grid.transform(q - self.rest))
        return self.grid.invert(self.grid.compute_laplacian(spectrum))

    def invert_spectrum(self, anomaly: Spectrum) -> Spectrum:
        """Return the transform of ψ, given that of q minus its value at rest."""
        modes = _mix_spectra(self.to_modes, anomaly.reshape(self.inverse_eigenvalues.shape))
        return _mix_spectra(self.to_layers, self.inverse_eigenvalues * modes).reshape(anomaly.shape)

    def make_spectral_flow(self, q: Spectrum, dt: ArrayLike) -> SpectralFlow:
        """Return the flow whose potential vorticity has the transform `q`."""
        q = q.reshape(self.inverse_eigenvalues.shape)
        anomaly = q
        if self.rest.shape[-1] > 1:  # Without topography, q at rest is zero.
            anomaly = q - self.grid.transform(self.rest).reshape(q.shape)
        assert self.background_velocities is not None
        layer_constants = self.background_velocities, self.thickness_fractions
        velocities, fractions = (values.reshape(-1, 1, 1) for values in layer_constants)
        return SpectralFlow(self.grid, q, self.invert_spectrum(anomaly), velocities, fractions, dt)


def _mix_spectra(
    matrix: Float[Array, "layer layer"], spectra: Complex[Array, "layer l k"]
) -> Complex[Array, "layer l k"]:
    """Return the product along the layer axis, as a sum that fuses with its neighbours."""
    return sum_arrays([matrix[:, k, None, None] * spectra[k, None] for k in range(len(matrix))])
