"""Learned WENO with a one-dimensional stencil and six features."""

from collections.abc import Sequence
from typing import final

import equinox as eqx
from jaxtyping import PRNGKeyArray

from geohybrid.numerics.mesh import Cells, Mesh
from geohybrid.numerics.operators import sum_arrays
from geohybrid.numerics.schemes.learned.features import LocalFeatures
from geohybrid.numerics.schemes.learned.network import Pointwise
from geohybrid.numerics.schemes.learned.routing import ROUTING_OUTPUT_COUNT, Routing
from geohybrid.numerics.schemes.reconstruction import AbstractWenoScheme, StencilWeights
from geohybrid.numerics.window import Window


@final
class LearnedWenoBasic(AbstractWenoScheme):
    """ω = softmax(log d − 2 log(β + ε) + τ² g) and κ = τ² softplus(g).

    The features are the three β, the Courant number, and the fractions of wet cells upstream and
    downstream. Untrained and with `dissipation` off, it is WENO5.
    """

    network: Pointwise
    routing: Routing
    hidden: tuple[int, ...] = eqx.field(static=True)
    orientation: bool = eqx.field(static=True)

    def __init__(
        self,
        hidden: Sequence[int] = (16,),
        router: str = "logit",
        gate: str = "tau2",
        bank: str = "polynomial",
        wavelength: float = 8.0,
        orientation: bool = False,
        dissipation: bool = True,
        *,
        key: PRNGKeyArray,
    ) -> None:
        self.routing = Routing(router, gate, bank, wavelength, dissipation)
        self.network = Pointwise(6 + 3 * orientation, hidden, ROUTING_OUTPUT_COUNT, key)
        self.hidden, self.orientation = tuple(hidden), orientation

    def compute_cell_fields(self, mesh: Mesh, q: Cells) -> dict[str, Cells]:
        return self.routing.get_cell_fields()

    def compute_weights(self, window: Window) -> StencilWeights:
        candidates = self.routing.make_candidates(window)
        local, dtype = LocalFeatures(window.scoring_window), candidates.upwind.dtype
        wet = [
            sum_arrays([window.wet(k).astype(dtype) for k in side]) / 2
            for side in ((-2, -1), (2, 3))
        ]
        features = [*candidates.roughness, window.compute_courant_number(), *wet]
        outputs = self.network(features + (local.compute_orientation() if self.orientation else []))
        gate = self.routing.compute_gate(candidates, local)
        return self.routing.compute_weights(window, candidates, gate, outputs)
