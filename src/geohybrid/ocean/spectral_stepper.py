"""The time step of the pseudo-spectral scheme."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from geohybrid.numerics.fourier import Spectrum, scale_modes
from geohybrid.numerics.layers import State
from geohybrid.numerics.schemes.spectral import Spectral
from geohybrid.ocean.fourier_inversion import FourierInversion

ADAMS_BASHFORTH_WEIGHTS = ((1, 0, 0), (3 / 2, -1 / 2, 0), (23 / 12, -16 / 12, 5 / 12))
"""The weights of the last three tendencies, in the first, the second and every later step."""


class SpectralState(NamedTuple):
    """The transform of q, and the history that a multistep method needs.

    Attributes:
        q: The transform of the potential vorticity.
        tendencies: The transforms of its tendency one and two steps earlier.
        history_length: How many of those are valid.
        dt: The time step between them, in seconds.
    """

    q: Spectrum
    tendencies: tuple[Spectrum, Spectrum]
    history_length: Int[Array, ""]
    dt: Float[Array, ""]


def create_spectral_state(inversion: FourierInversion, q: State) -> SpectralState:
    """Return the state for `q` with no history, from which the first step is an Euler step."""
    spectrum = inversion.grid.transform(q)
    zeros = jnp.zeros_like(spectrum)
    return SpectralState(spectrum, (zeros, zeros), jnp.zeros((), "int32"), jnp.zeros((), q.dtype))


def step_adams_bashforth(
    scheme: Spectral,
    compute_tendency: Callable[[Spectrum], Spectrum],
    shape: tuple[int, ...],
    state: SpectralState,
    dt: ArrayLike,
) -> SpectralState:
    """Take one filtered step on a grid of `shape` cells. A change of `dt` discards the history."""
    dt = jnp.asarray(dt, state.dt.dtype)
    length = jnp.where(dt == state.dt, state.history_length, 0)
    newest, older, oldest = dt * jnp.array(ADAMS_BASHFORTH_WEIGHTS, dt.dtype)[length]
    tendency, (previous, earliest) = compute_tendency(state.q), state.tendencies
    q = state.q + newest * tendency + older * previous + oldest * earliest
    q = scale_modes(jnp.asarray(scheme.compute_filter(shape), dt.dtype), q)
    return SpectralState(q, (tendency, previous), jnp.minimum(length + 1, 2), dt)
