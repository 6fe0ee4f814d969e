"""The mapping from a network's outputs to the stencil weights ω and the diffusion κ."""

from collections.abc import Sequence
from math import log

import equinox as eqx
import jax
import jax.numpy as jnp

from geohybrid.errors import InputError, require_one_of
from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.mesh import Cells
from geohybrid.numerics.scaling import apply_algebraic_sigmoid
from geohybrid.numerics.schemes import banks
from geohybrid.numerics.schemes.learned.features import LocalFeatures
from geohybrid.numerics.schemes.reconstruction import Candidates, StencilWeights
from geohybrid.numerics.window import Faces, Window

ROUTING_OUTPUT_COUNT = 4
KAPPA_OFFSET = -5.0
"""Makes the initial κ less than 0.007. At exactly zero it would have no gradient."""

_BANK_FACTORIES = {
    "polynomial": lambda _: banks.derive_polynomial_bank(),
    "trigonometric": banks.derive_trigonometric_bank,
    "gaussian_process": banks.derive_gaussian_process_bank,
}
_CHOICES = {
    "router": ("exponent_logit", "logit", "exponent", "gibbs"),
    "gate": ("roughness", "tau2", "tau", "none"),
    "bank": tuple(_BANK_FACTORIES),
}


class Routing(eqx.Module):
    """The fixed options of a learned WENO scheme.

    Attributes:
        router: What the network sets: the `exponent` p, an added `logit`, both, or the
            temperature of `gibbs` weights.
        gate: The factor that makes the learned terms vanish where q is smooth.
        bank: The family of candidate stencils.
        wavelength: The scale in cells for which a non-polynomial bank is designed.
        dissipation: Whether the scheme has the diffusion κ.
        kappa_scale: A factor on κ in each cell, which 4D-Var can estimate.
    """

    router: str = eqx.field(static=True, default="exponent_logit")
    gate: str = eqx.field(static=True, default="roughness")
    bank: str = eqx.field(static=True, default="polynomial")
    wavelength: float = eqx.field(static=True, default=8.0)
    dissipation: bool = eqx.field(static=True, default=True)
    kappa_scale: Cells | None = None

    def __check_init__(self) -> None:
        for name, choices in _CHOICES.items():
            require_one_of(f"scheme.{name}", getattr(self, name), choices)
        if not 5 <= self.wavelength <= 32:
            raise InputError(f"scheme.wavelength must be 5 to 32 cells, not {self.wavelength}")

    def get_cell_fields(self) -> dict[str, Cells]:
        """Return the auxiliary fields that `compute_weights` reads from its window."""
        return {} if self.kappa_scale is None else {"kappa_scale": self.kappa_scale}

    def make_candidates(self, window: Window) -> Candidates:
        """Return the bank's candidate values at each face."""
        return Candidates(window, _BANK_FACTORIES[self.bank](self.wavelength))

    def compute_gate(self, candidates: Candidates, local: LocalFeatures) -> Faces:
        """Return the factor between 0 and 1 on the learned logits and on κ."""
        if self.gate == "roughness":
            return local.gate
        if self.gate == "none":
            return jnp.ones_like(candidates.upwind)
        return candidates.tau**2 if self.gate == "tau2" else candidates.tau

    def compute_weights(
        self, window: Window, candidates: Candidates, gate: Faces, outputs: Sequence[Faces]
    ) -> StencilWeights:
        """Return ω and κ, given outputs for the sharpness, the two outer logits and κ."""
        sharpness, first_logit, last_logit, kappa_output = outputs
        if self.router == "gibbs":
            inverse_temperature = 4 * jnp.exp(3 * apply_algebraic_sigmoid(sharpness))
            pairs = zip(candidates.prior, candidates.roughness, strict=True)
            logits = [log(d) - inverse_temperature * beta for d, beta in pairs]
        elif self.router.startswith("exponent"):
            exponent = 2 - 2 * apply_algebraic_sigmoid(2 * sharpness)
            logits = candidates.compute_logits(apply_optimization_barrier(exponent))
        else:
            logits = candidates.compute_logits(2.0)
        if self.router.endswith("logit"):
            logits[0] += 4 * gate * first_logit
            logits[2] += 4 * gate * last_logit
        kappa = None
        if self.dissipation:
            kappa = apply_optimization_barrier(gate * jax.nn.softplus(kappa_output + KAPPA_OFFSET))
            if self.kappa_scale is not None:
                kappa *= window.average_to_faces("kappa_scale")
        scores = candidates.compute_exponential_scores(apply_optimization_barrier(logits))
        return StencilWeights(candidates, apply_optimization_barrier(scores), kappa)
