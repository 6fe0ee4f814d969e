"""A learned forcing, and its projection onto scales too large to cancel a dissipation."""

from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from geohybrid.errors import InputError
from geohybrid.numerics.cosines import from_cosine_modes, to_cosine_modes
from geohybrid.numerics.flow import Flow, remove_water_mean
from geohybrid.numerics.mesh import Cells, Mesh
from geohybrid.ocean.closures import AbstractClosure, CnnForcing

SAFE_MODES, PATTERN_MODES = 8, 16
FORCING_SCALE = 1e-13
"""The forcing in 1/s² for an amplitude of one. The default wind's is 2.5e-13."""


@final
class LearnedForcing(AbstractClosure):
    """A steady pattern, plus a CNN of the flow.

    The pattern is a sum of cosines between walls and of Fourier modes along periodic axes. In a
    channel or a doubly periodic basin its mean over the water is removed, which conserves Σq.

    Args:
        channels: The width of the `CnnForcing`, or 0 for none.
        key: The random key for the CNN's initial weights.
    """

    is_forcing: ClassVar[bool] = True
    pattern: Float[Array, "l k"]
    response: CnnForcing | None

    def __init__(self, channels: int = 0, *, key: PRNGKeyArray) -> None:
        self.pattern = jnp.zeros((PATTERN_MODES, PATTERN_MODES), jnp.float32)
        self.response = CnnForcing(channels, key=key) if channels else None

    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        amplitudes = FORCING_SCALE * self.pattern.astype(advection.dtype)
        steady = _synthesise_forcing(flow.mesh, amplitudes)
        return steady if self.response is None else steady + self.response(flow, advection)


@final
class LargeScale(AbstractClosure):
    """The projection of a forcing onto its largest scales.

    Attributes:
        closure: The forcing.
        modes: The number of cosines between walls. A periodic axis keeps the same wavelengths:
            the Fourier modes with fewer than `modes` / 2 periods.
    """

    is_forcing: ClassVar[bool] = True
    closure: AbstractClosure
    modes: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        if type(self.modes) is not int or self.modes < 1:
            raise InputError(f"closure.modes must be auto, all or a count, not {self.modes!r}")
        if not self.closure.is_forcing or self.closure.needs_periodic_basin():
            raise InputError("closure.modes is for closure=cnn and closure=forcing")

    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        amplitudes = to_cosine_modes(self.closure(flow, advection), self.modes, flow.mesh.periodic)
        return _synthesise_forcing(flow.mesh, amplitudes)


def _synthesise_forcing(mesh: Mesh, amplitudes: Float[Array, "l k"]) -> Cells:
    forcing = from_cosine_modes(amplitudes, mesh.wet.shape, mesh.periodic)
    return remove_water_mean(mesh, forcing) if mesh.periodic else forcing
