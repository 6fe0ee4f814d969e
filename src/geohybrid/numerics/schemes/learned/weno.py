"""Learned WENO: WENO5 with a network that scores its candidates and a few fixed flux terms."""

from collections.abc import Sequence
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from geohybrid.numerics.backend.barriers import apply_gradient_barrier, apply_optimization_barrier
from geohybrid.numerics.mesh import Cells, FacePair, Mesh
from geohybrid.numerics.operators import sum_arrays
from geohybrid.numerics.scaling import apply_algebraic_sigmoid
from geohybrid.numerics.schemes.learned.features import CORNER_COUNT, FEATURE_COUNT, LocalFeatures
from geohybrid.numerics.schemes.learned.flux_terms import (
    SHEAR_TERM_COUNT,
    UPWIND_TERM_COUNT,
    WIDE_FEATURE_COUNT,
    WideStencilFeatures,
    compute_shear_terms,
    compute_upwind_terms,
)
from geohybrid.numerics.schemes.learned.network import Pointwise
from geohybrid.numerics.schemes.learned.resolution_gate import compute_resolution_gate
from geohybrid.numerics.schemes.learned.routing import ROUTING_OUTPUT_COUNT, Routing
from geohybrid.numerics.schemes.learned.wall_law import WallLaw, create_wall_law
from geohybrid.numerics.schemes.linear import Upwind9
from geohybrid.numerics.schemes.range_limiter import limit_stage_fluxes
from geohybrid.numerics.schemes.reconstruction import AbstractWenoScheme, StencilWeights
from geohybrid.numerics.window import Faces, Window

TERMS_PER_FUSION = 4
"""A fused loop that sums more terms than this runs out of registers."""
REGIMES = ("coarse", "upper", "lower")
"""Where the deformation radius is poorly resolved: a single layer, a top layer and those below."""
UNTRAINED_NORM = 1e-3
"""An output layer whose norm is well below this counts as untrained."""


@final
class LearnedWeno(AbstractWenoScheme):
    """WENO5 in which a network sets the weights, an added diffusion and a few flux terms.

    With σ(x) = x/√(1 + x²) and each g an output of the network:

        ω       = softmax(log d − p log(β + ε) + 4 gate σ(g)),    p = 2 − 2 σ(2g)
        κ       = gate · softplus(g − 5) ≥ 0
        learned = u Σ ω q̂ − |u| κ δq + Σ σ(gₖ/2) Tₖ
        flux    = learned + b (1 − G) (upwind9 − learned)

    G is the resolution gate, and b is 0 before training and 1 after it. So untrained and with
    `dissipation` off, the scheme is WENO5. Given a time step, it limits its fluxes so that q stays
    within its range for any weights.

    Args:
        hidden: The widths of the network's hidden layers.
        router: See `Routing`, as for `gate`, `bank`, `wavelength` and `dissipation`.
        orientation: Whether the network also reads the structure tensor of ∇q.
        wall_law: Whether the scheme includes a `WallLaw` for an ocean model's free-slip walls.
        regimes: Whether the weights depend on the grid's resolution of the deformation radius.
        key: The random key for the hidden layers' initial weights.

    Raises:
        InputError: If an option is out of range.
    """

    halo: ClassVar[int] = 5
    max_courant_number: ClassVar[float] = Upwind9.max_courant_number
    network: Pointwise
    shear_factors: Float[Array, " terms"]
    corner_weights: Float[Array, "width corner"]
    """The first layer's weights for the corner features, which can be trained separately."""
    wall_weights: Float[Array, "3"] | None
    regime_offsets: dict[str, tuple[Pointwise, Float[Array, " terms"]]]
    """For each of `REGIMES`, what it adds to `network` and `shear_factors`."""
    routing: Routing
    hidden: tuple[int, ...] = eqx.field(static=True)
    orientation: bool = eqx.field(static=True)
    wall_law: bool = eqx.field(static=True)
    regimes: bool = eqx.field(static=True)

    def __init__(
        self,
        hidden: Sequence[int] = (24, 24),
        router: str = "exponent_logit",
        gate: str = "roughness",
        bank: str = "polynomial",
        wavelength: float = 8.0,
        orientation: bool = False,
        dissipation: bool = True,
        wall_law: bool = True,
        regimes: bool = True,
        *,
        key: PRNGKeyArray,
    ) -> None:
        self.routing = Routing(router, gate, bank, wavelength, dissipation)
        input_count = FEATURE_COUNT + WIDE_FEATURE_COUNT + 3 * orientation
        output_count = ROUTING_OUTPUT_COUNT + SHEAR_TERM_COUNT + UPWIND_TERM_COUNT
        self.network = Pointwise(input_count, hidden, output_count, key)
        self.shear_factors = jnp.zeros(SHEAR_TERM_COUNT, jnp.float32)
        self.corner_weights = jnp.zeros((len(self.network.biases[0]), CORNER_COUNT), jnp.float32)
        self.wall_weights = jnp.zeros(3, jnp.float32) if wall_law else None
        zeros = jax.tree.map(jnp.zeros_like, (self.network, self.shear_factors))
        self.regime_offsets = dict.fromkeys(REGIMES if regimes else (), zeros)
        self.hidden, self.orientation = tuple(hidden), orientation
        self.wall_law, self.regimes = wall_law, regimes

    def with_regime(self, inputs: Float[Array, " regime"]) -> LearnedWeno:
        """Return the scheme with each of `regime_offsets` added, times its entry of `inputs`."""
        weights = self.network, self.shear_factors
        for name, offsets in self.regime_offsets.items():
            factor = inputs[REGIMES.index(name)].astype(self.shear_factors.dtype)
            weights = eqx.apply_updates(weights, jax.tree.map(factor.__mul__, offsets))
        return eqx.tree_at(lambda scheme: (scheme.network, scheme.shear_factors), self, weights)

    def get_wall_law(self) -> WallLaw | None:
        if self.wall_weights is None:
            return None
        return create_wall_law(self.wall_weights, self._compute_trained_fraction())

    def limit_fluxes(
        self, mesh: Mesh, q: Cells, flux: FacePair, velocity: FacePair, dt: ArrayLike
    ) -> FacePair:
        return limit_stage_fluxes(mesh, q, flux, velocity, dt)

    def _compute_trained_fraction(self) -> Float[Array, ""]:
        """Return b, which is 0 while the output layer is zero and 1 once it has been trained."""
        output_layer = self.network.weights[-1], self.network.biases[-1]
        squared_norm = sum_arrays([jnp.sum(array**2) for array in output_layer])
        return squared_norm / (squared_norm + UNTRAINED_NORM**2)

    def core(self) -> Upwind9:
        return Upwind9()

    def compute_weights(self, window: Window) -> StencilWeights:
        return self._run_network(window, *_make_features(window.scoring_window))[0]

    def compute_cell_fields(self, mesh: Mesh, q: Cells) -> dict[str, Cells]:
        is_trained = self._compute_trained_fraction().astype(q.dtype)
        linear_fraction = is_trained * (1 - compute_resolution_gate(mesh, q))
        return self.routing.get_cell_fields() | {"linear_fraction": linear_fraction}

    def flux(self, window: Window) -> Faces:
        learned = apply_optimization_barrier(self._compute_learned_flux(window))
        linear = self.core().flux(window)
        return learned + window.average_to_faces("linear_fraction") * (linear - learned)

    def _compute_learned_flux(self, window: Window) -> Faces:
        scoring_features = _make_features(window.scoring_window)
        weights, gate, smoothness_ratio, outputs = self._run_network(window, *scoring_features)
        normal_flow_factor = scoring_features[0].compute_normal_flow_factor()
        # The frame flips at u = 0, where the shear terms do not vanish, so their scores are
        # constants there.
        scores = [
            self.shear_factors[k] + normal_flow_factor * outputs[k] for k in range(SHEAR_TERM_COUNT)
        ]
        scores += outputs[SHEAR_TERM_COUNT:]

        is_probe = window is not window.scoring_window
        local, wide = _make_features(window) if is_probe else scoring_features
        terms = compute_shear_terms(local, scoring_features[0].gate)
        terms += compute_upwind_terms(local, wide, gate, normal_flow_factor, smoothness_ratio)
        flux = local.u * apply_optimization_barrier(weights.compute_face_value(window))
        for k, (score, term) in enumerate(zip(scores, terms, strict=True)):
            flux += apply_algebraic_sigmoid(score / 2) * apply_gradient_barrier(term)
            flux = flux if k % TERMS_PER_FUSION else apply_optimization_barrier(flux)
        return window.to_axis_frame(flux)

    def _run_network(
        self, window: Window, local: LocalFeatures, wide: WideStencilFeatures
    ) -> tuple[StencilWeights, Faces, Faces, list[Faces]]:
        """Return the stencil weights, the gate, the smoothness ratio and the terms' outputs."""
        candidates = self.routing.make_candidates(window)
        gate = self.routing.compute_gate(candidates, local)
        smoothness_ratio, wide_features = wide.compute_relative_features(local)
        network, features = self.network, local.compute_features() + wide_features
        if self.orientation:
            features += local.compute_orientation()
        if window.has_land:
            network = network.extend_inputs(self.corner_weights)
            features += local.compute_corner_features()
        sharpness, first_logit, last_logit, kappa, *term_outputs = network(features)
        outputs = [sharpness, *map(apply_algebraic_sigmoid, (first_logit, last_logit)), kappa]
        weights = self.routing.compute_weights(window, candidates, gate, outputs)
        return weights, gate, smoothness_ratio, term_outputs


def _make_features(window: Window) -> tuple[LocalFeatures, WideStencilFeatures]:
    return LocalFeatures(window), WideStencilFeatures(window)
