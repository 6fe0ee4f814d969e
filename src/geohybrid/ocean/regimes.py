"""How poorly a grid resolves the deformation radius in each layer, as inputs of a scheme."""

import numpy as np
from jaxtyping import Float

from geohybrid.ocean.domain import Domain
from geohybrid.ocean.vertical_modes import compute_vertical_modes

SINGLE_LAYER_RAMP = (0.3, 0.53)
LAYERED_RAMP = (0.3, 1.0)
"""The values of Δx/Ld between which an input rises from 0 to 1, linearly in its square."""


def compute_regime_inputs(domain: Domain) -> Float[np.ndarray, "*layer regime"]:
    """Return the weight, from 0 to 1, of each of `REGIMES` in each layer.

    Ld is the deformation radius of a single layer, or of the first baroclinic mode of several. All
    the weights are zero on a grid with more than three cells to Ld.
    """
    layer_count = domain.physics.layers
    screenings = np.sort(compute_vertical_modes(domain.physics, domain.dx)[0])
    inputs = np.zeros((layer_count, 3))
    if layer_count == 1:
        inputs[0, 0] = np.interp(screenings[0], np.square(SINGLE_LAYER_RAMP), [0, 1])
    else:
        inputs[0, 1] = inputs[1:, 2] = np.interp(screenings[1], np.square(LAYERED_RAMP), [0, 1])
    return inputs.reshape(*domain.state_shape[:-2], -1)
