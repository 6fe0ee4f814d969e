"""Classical WENO schemes, made scale-free by normalising their roughness."""

from functools import reduce
from math import inf
from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp

from geohybrid.errors import InputError
from geohybrid.numerics.schemes.banks import derive_polynomial_bank
from geohybrid.numerics.schemes.boundary_stencils import AbstractStabilisedWenoScheme
from geohybrid.numerics.schemes.reconstruction import (
    AbstractWenoScheme,
    Candidates,
    Scores,
    StencilWeights,
)
from geohybrid.numerics.window import Window


def _compute_jiang_shu_scores(candidates: Candidates, exponent: float) -> Scores:
    if exponent == 2:
        return [
            d / beta**2
            for d, beta in zip(candidates.prior, candidates.regularised_beta, strict=True)
        ]
    if exponent == inf:
        min_beta = reduce(jnp.minimum, candidates.mask_unusable(candidates.roughness, inf))
        pairs = zip(candidates.prior, candidates.roughness, strict=True)
        return [jnp.where(beta <= min_beta + 1e-7, d, 0) for d, beta in pairs]
    return candidates.compute_exponential_scores(candidates.compute_logits(exponent))


@final
class Weno5(AbstractWenoScheme):
    """Jiang and Shu (1996): ω ∝ d / (β + ε)ᵖ. p = 0 is linear upwinding and p = inf is ENO."""

    max_courant_number: ClassVar[float] = 1.43
    exponent: float = eqx.field(static=True, default=2.0)

    def __check_init__(self) -> None:
        if not (0 <= self.exponent <= 1000 or self.exponent == inf):
            raise InputError(f"scheme.exponent must be 0 to 1000, or inf, not {self.exponent}")

    def compute_weights(self, window: Window) -> StencilWeights:
        candidates = Candidates(window, derive_polynomial_bank(3))
        return StencilWeights(candidates, _compute_jiang_shu_scores(candidates, self.exponent))


@final
class Weno7(AbstractStabilisedWenoScheme):
    """Balsara and Shu (2000): four cubics, with ω ∝ d / (β + ε)²."""

    halo: ClassVar[int] = 4
    max_courant_number: ClassVar[float] = 1.24

    def compute_weights(self, window: Window) -> StencilWeights:
        candidates = Candidates(window, derive_polynomial_bank(4))
        return StencilWeights(candidates, _compute_jiang_shu_scores(candidates, 2))


@final
class WenoZ(AbstractWenoScheme):
    """Borges et al. (2008): ω ∝ d (1 + τ / (β + ε))."""

    max_courant_number: ClassVar[float] = 1.43

    def compute_weights(self, window: Window) -> StencilWeights:
        candidates = Candidates(window, derive_polynomial_bank(3))
        tau = jnp.abs(candidates.regularised_beta[0] - candidates.regularised_beta[-1])
        pairs = zip(candidates.prior, candidates.regularised_beta, strict=True)
        return StencilWeights(candidates, [d * (1 + tau / beta) for d, beta in pairs])
