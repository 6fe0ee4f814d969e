"""The vertical modes of a layered ocean, and the interface of an inversion that uses them."""

import abc

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from geohybrid.numerics.layers import State
from geohybrid.ocean.physics import Physics

type Corners = Float[Array, "*layer y+1 x+1"]
type LayerMatrix = Float[np.ndarray, "layer layer"]


def compute_vertical_modes(
    physics: Physics, dx: float
) -> tuple[Float[np.ndarray, " layer"], LayerMatrix, LayerMatrix]:
    """Return each mode's (Δx/Ld)², the map from q to Δx² times its modes, and the modes' shapes."""
    screenings, vectors = map(np.real, np.linalg.eig(physics.compute_stretching_matrix() * dx**2))
    return np.maximum(screenings, 0), dx**2 * np.linalg.inv(vectors), vectors


class AbstractInversion(eqx.Module):
    """The map from potential vorticity at cell centres to the streamfunction at corners.

    Attributes:
        rest: q in 1/s for the background state.
        stretching: The matrix S of q = ∇²ψ − Sψ + `rest`, in 1/m².
        background_velocities: The zonal velocity in m/s of each layer that ψ does not include.
    """

    rest: eqx.AbstractVar[Float[Array, "*layer y #x"]]
    stretching: eqx.AbstractVar[Float[Array, "layer layer"]]
    background_velocities: eqx.AbstractVar[Float[Array, "*layer"] | None]

    @abc.abstractmethod
    def __call__(self, q: State) -> Corners:
        """Return ψ in m²/s."""

    @abc.abstractmethod
    def invert_anomaly(self, anomaly: State) -> Corners:
        """Return the change of ψ for a change of q. This map is linear."""

    @abc.abstractmethod
    def compute_vorticity(self, q: State, psi: Corners) -> State:
        """Return the relative vorticity in 1/s at cell centres, given q and its ψ."""
