"""Spectral transfers of energy and enstrophy by advection, for schemes and for the truth."""

from math import prod

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float

from geohybrid.numerics.layers import State
from geohybrid.numerics.operators import average_four_points
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.ocean.diagnostics import Diagnostics
from geohybrid.ocean.fourier_inversion import FourierInversion
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import DAY
from geohybrid.ocean.vertical_modes import compute_vertical_modes
from geohybrid.program_cache import jit_with_cache


def _transform_cells(diagnostics: Diagnostics, field: State) -> Float[Array, "layer l k"]:
    """Return each layer's modes of `field`, at the points where the inversion reads it."""
    domain = diagnostics.domain
    layers = field.reshape(-1, *domain.shape)
    if domain.is_channel:
        layers = jnp.concatenate([layers[..., -1:], layers], axis=-1)
    if not domain.is_doubly_periodic:
        layers = jax.vmap(average_four_points)(layers)
    return jax.vmap(diagnostics.compute_modes)(layers)


def _compute_inverse_operator(diagnostics: Diagnostics) -> Float[np.ndarray, "layer layer l k"]:
    """Return (K² + S)⁻¹ in m², which maps each mode of q to that of −ψ."""
    domain, square_wavenumbers = diagnostics.domain, diagnostics.square_wavenumbers
    if domain.is_doubly_periodic:  # The inversion is spectral, and the mean of ψ is zero.
        ky, kx = (2 * np.pi * np.fft.fftfreq(n, domain.dx) for n in domain.shape)
        square_wavenumbers = ky[:, None] ** 2 + kx**2
        square_wavenumbers[0, 0] = np.inf
    screenings, to_modes, to_layers = compute_vertical_modes(domain.physics, 1.0)
    inverses = 1 / (square_wavenumbers + screenings[:, None, None])
    return np.einsum("am,mlk,mb->ablk", to_layers, inverses, to_modes)


@eqx.filter_jit
def _compute_transfer_rates(
    diagnostics: Diagnostics, q: State, tendency: State
) -> Float[Array, "2 shells"]:
    """Return the volume-mean gain of energy and enstrophy in each shell, for a tendency of q."""
    anomaly = _transform_cells(diagnostics, q - diagnostics.inversion.rest)
    weights = diagnostics.domain.thickness_fractions / prod(diagnostics.domain.shape)
    rate = jnp.asarray(weights[:, None, None], q.dtype) * _transform_cells(diagnostics, tendency)
    operator = jnp.asarray(_compute_inverse_operator(diagnostics), q.dtype)
    fields = (operator * anomaly[None]).sum(axis=1), anomaly
    return jnp.stack([diagnostics.sum_by_shell((field * rate).sum(axis=0)) for field in fields])


def _compute_forcing(model: QGModel, q: State) -> State:
    inversion = model.inversion
    if not isinstance(inversion, FourierInversion):
        return model.map_layers(lambda flow, sources: sources(flow), q)
    flow = inversion.make_spectral_flow(inversion.grid.transform(q), model.time_step)
    return inversion.grid.invert(model.sources.compute_spectral_terms(flow)).reshape(q.shape)


def _compute_advection(model: QGModel, q: State) -> State:
    if model.is_spectral:
        return model.compute_tendency(q) - _compute_forcing(model, q)
    tendency = model.compute_advection(q)
    return tendency + model.compute_spectral_closure(q, model.time_step)


@jit_with_cache
def _compute_tendency(model: QGModel, snapshot: np.ndarray, advective: bool) -> State:
    tendency = (_compute_advection if advective else _compute_forcing)(
        model, model.encode(snapshot)
    )
    return coarsen_field(tendency, snapshot.shape[-2:])


def transfers(models: dict[str, QGModel], truth: xr.DataArray) -> xr.Dataset:
    """Return the time-mean spectral transfers, evaluated on the truth's snapshots.

    A scheme's transfers come from its advective tendency. The truth's are the residual of its
    budget: the change over the period minus wind and friction. They include unresolved scales.
    In a doubly periodic basin the background gradient's term counts as forcing. The spectral
    scheme's filter is not a tendency, and is omitted. Layers are weighted by their thickness.

    Args:
        models: Models without land, by name.
        truth: q in 1/s, with dimensions (time, *layer, y, x) and at least two times in days.

    Returns:
        `energy_transfer` in m²/s³ and `enstrophy_transfer` in 1/s³, by `run` and `wavelength`.
    """
    model, days, states = next(iter(models.values())), truth["time"].values, truth.variable
    diagnostics = Diagnostics(model.physics, truth.sizes["x"], model.dtype)
    duration = days[-1] - days[0]

    def compute_mean_rates(model: QGModel, advective: bool) -> np.ndarray:
        values = (state.values for state in states)
        rates = [
            _compute_transfer_rates(diagnostics, q, _compute_tendency(model, q, advective))
            for q in values
        ]
        return np.trapezoid(np.array(rates, float), days, axis=0) / duration

    first, last = states[0].values, states[-1].values
    mean_and_trend = (
        jnp.asarray(first + last) / 2,
        jnp.asarray(last - first) / float(duration * DAY),
    )
    rows = {
        "truth": np.asarray(_compute_transfer_rates(diagnostics, *mean_and_trend))
        - compute_mean_rates(model, False)
    }
    rows |= {name: compute_mean_rates(each, True) for name, each in models.items()}
    energy, enstrophy = np.stack(list(rows.values()), axis=1)
    dims = ("run", "wavelength")
    attributes = {"long_name": "wavelength of the shell of modes"}
    return xr.Dataset(
        {"energy_transfer": (dims, energy), "enstrophy_transfer": (dims, enstrophy)},
        {"run": list(rows), "wavelength": ("wavelength", diagnostics.wavelengths, attributes)},
    )
