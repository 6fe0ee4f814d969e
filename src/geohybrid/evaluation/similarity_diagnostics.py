"""The fields and spectra of one state that the scores of Ross et al. (2023) compare.

The definitions are those of pyqg's diagnostics. The values of q are used as they are stored, so
cell averages are not deconvolved.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geohybrid.numerics.fourier import SpectralFlow, Spectrum, scale_modes
from geohybrid.numerics.layers import State
from geohybrid.numerics.schemes.spectral import Spectral
from geohybrid.ocean.fourier_inversion import FourierInversion
from geohybrid.ocean.model import QGModel

FIELDS = ("q1", "q2", "u1", "u2", "v1", "v2", "KE1", "KE2", "Ens1", "Ens2")
"""q, u + U, v, (u + U)² + v² and ζ², in the upper (1) and the lower (2) layer."""

SPECTRA = (
    *("KEspec1", "KEspec2", "Ensspec1", "Ensspec2"),
    *("KEflux", "APEflux", "APEgenspec", "KEfrictionspec"),
)
"""|u|² and q² in each layer, and four terms of the energy budget, under pyqg's names."""


def compute_fields(model: QGModel, q: State) -> Float[Array, "field y x"]:
    """Return the `FIELDS` of the two-layer state `q`, in SI units."""
    flow = _make_flow(model, q)
    u, v = flow.compute_velocity()
    u += flow.background_velocities
    zeta = flow.grid.invert(flow.grid.compute_laplacian(flow.psi))
    return jnp.concatenate([q, u, v, u**2 + v**2, zeta**2])


def compute_spectra(model: QGModel, q: State) -> Float[Array, "spectrum l k"]:
    """Return the contribution of each Fourier mode of `q` to the `SPECTRA`, in SI units.

    The budget terms are depth means. The two fluxes include `compute_parameterization`.
    """
    inversion, flow = _get_inversion(model), _make_flow(model, q)
    grid, psi, fractions = flow.grid, flow.psi, flow.thickness_fractions
    u, v = flow.compute_velocity()

    def multiply_modes(first: Spectrum, second: Spectrum) -> Array:
        return (first.conj() / q[0].size * (second / q[0].size)).real

    def compute_energy_rate(tendency: Spectrum) -> Array:
        return -(fractions * multiply_modes(psi, tendency)).sum(0)

    def compute_stretching(psi: Spectrum) -> Spectrum:
        return -(inversion.stretching[:, :, None, None] * psi[None]).sum(1)

    vorticity = grid.compute_laplacian(psi)
    zeta, shear = grid.invert(vorticity), grid.invert(psi[0] - psi[1])
    vorticity_rate = grid.compute_convergence(u * zeta, v * zeta)
    shear_rate = grid.compute_convergence(*(shear * (fractions * x).sum(0) for x in (u, v)))
    coupling = -inversion.thickness_fractions[0] * inversion.stretching[0, 1]
    psi_rate = inversion.invert_spectrum(grid.transform(compute_parameterization(model, q)))
    energy = -multiply_modes(psi, vorticity)
    budget = [
        compute_energy_rate(vorticity_rate + grid.compute_laplacian(psi_rate)),
        coupling * multiply_modes(psi[0] - psi[1], shear_rate)
        + compute_energy_rate(compute_stretching(psi_rate)),
        compute_energy_rate(
            flow.background_velocities * scale_modes(-1j * grid.kx, compute_stretching(psi))
        ),
        -model.physics.drag * fractions[-1] * energy[-1],
    ]
    return jnp.concatenate([energy, multiply_modes(flow.q, flow.q), jnp.stack(budget)])


def compute_parameterization(model: QGModel, q: State) -> State:
    """Return the tendency that `model` applies to `q` minus the plain spectral one, in 1/s².

    A split scheme contributes its core and its saturated correction. The spectral filter is not
    a tendency, and is omitted as it is from pyqg's budget.
    """
    if isinstance(model.scheme, Spectral):
        return jnp.zeros_like(q)
    tendency = model.with_scheme(model.core_scheme).compute_tendency(q)
    if model.core_scheme is not model.scheme:
        tendency += model.compute_correction_rate(q, model.time_step)
    return tendency - model.with_scheme(Spectral()).compute_tendency(q, model.time_step)


def compute_isotropic_spectra(
    spectra: Float[np.ndarray, "*batch l k"], extent: tuple[float, float], column_count: int
) -> tuple[Float[np.ndarray, " ring"], Float[np.ndarray, "*batch ring"]]:
    """Average spectra over rings, as `pyqg.diagnostic_tools.calc_ispec` does.

    Args:
        spectra: The contribution of each mode of a real transform.
        extent: The lengths of the domain along y and x, in metres.
        column_count: The number of cells along x.

    Returns:
        The central wavenumber of each ring in rad/m, and the density for each unit of wavenumber.
    """
    row_count, (dl, dk) = spectra.shape[-2], 2 * np.pi / np.array(extent)
    ky = dl * np.rint(np.fft.fftfreq(row_count) * row_count)[:, None]
    kx = dk * np.arange(spectra.shape[-1])
    # Diagonal modes lie on the edges of the rings, so the order of rounding must be pyqg's.
    width = np.sqrt(dk**2 + dl**2)
    starts = np.arange(0, min(abs(ky).max(), kx.max()), width)
    rings = np.searchsorted([*starts, starts[-1] + width], np.sqrt(kx**2 + ky**2), "right") - 1
    weighted = spectra * np.where(2 * np.arange(len(kx)) % column_count, 1, 0.5)
    means = np.stack([weighted[..., rings == i].mean(-1) for i in range(len(starts))], axis=-1)
    centres = starts + width / 2
    return centres, means * 2 * np.pi * centres / (dk * dl)


def _get_inversion(model: QGModel) -> FourierInversion:
    assert isinstance(model.inversion, FourierInversion)
    return model.inversion


def _make_flow(model: QGModel, q: State) -> SpectralFlow:
    inversion = _get_inversion(model)
    return inversion.make_spectral_flow(inversion.grid.transform(q), model.time_step)
