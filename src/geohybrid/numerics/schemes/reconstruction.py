"""The reconstruction that every WENO scheme shares, after Jiang and Shu (1996).

Each stencil of a bank gives a candidate face value, and a scheme defines their weights. Everything
is written in differences between neighbours, so adding a constant to q only shifts the result.
"""

import abc
from collections.abc import Sequence
from functools import cached_property, reduce
from math import log
from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import stop_gradient

from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.backend.barriers import apply_gradient_barrier
from geohybrid.numerics.operators import sum_arrays
from geohybrid.numerics.scaling import compute_unit_scale, replace_zeros
from geohybrid.numerics.schemes.banks import Stencil, StencilBank
from geohybrid.numerics.window import Faces, Window

EPSILON = 1e-6
"""The floor ε on the normalised smoothness indicator."""

type Scores = Sequence[Faces | float]
"""The candidates' weights, up to a common positive factor."""


def _apply_stencil(stencil: Stencil, differences: dict[int, Faces]) -> Faces:
    return sum_arrays([weight * differences[k] for k, weight in stencil.items()])


class Candidates:
    """The candidate stencils of each face, from the most upwind to the most downwind.

    Attributes:
        prior: The linear weights d.
        upwind: q in the upwind cell.
        offsets: Each candidate's face value minus `upwind`.
        usable: Whether all of a candidate's cells are wet. Its offset is meaningless otherwise.
    """

    def __init__(self, window: Window, bank: StencilBank) -> None:
        self._scoring_window, self._bank = window.scoring_window, bank
        self._indices = range(1 - bank.width, bank.width - 1)
        self.prior, self.upwind = bank.prior, window.q(0)
        differences = {
            k: apply_gradient_barrier(window.q(k + 1) - window.q(k)) for k in self._indices
        }
        self.offsets = [_apply_stencil(stencil, differences) for stencil in bank.offsets]
        self.usable = [
            reduce(jnp.logical_and, [window.wet(first + k) for k in range(bank.width)])
            for first in range(1 - bank.width, 1)
        ]

    @cached_property
    def _scaled_beta(self) -> tuple[list[Faces], Faces]:
        """Each smoothness indicator β and their sum, times a common power of two."""
        differences = {k: self._scoring_window.along(1, k) for k in self._indices}
        scale = compute_unit_scale(list(differences.values()))
        differences = {k: apply_gradient_barrier(scale * x) for k, x in differences.items()}
        betas = [
            apply_gradient_barrier(sum_arrays([_apply_stencil(s, differences) ** 2 for s in rows]))
            for rows in self._bank.roughness
        ]
        return betas, replace_zeros(sum_arrays(betas))

    @cached_property
    def roughness(self) -> list[Faces]:
        """β/Σβ, which is zero where q is constant."""
        betas, beta_sum = self._scaled_beta
        inverse = 1 / beta_sum
        return [inverse * beta for beta in betas]

    @cached_property
    def regularised_beta(self) -> list[Faces]:
        """β + ε Σβ, which is proportional to `roughness` + ε and needs no division."""
        betas, beta_sum = self._scaled_beta
        return [beta + EPSILON * beta_sum for beta in betas]

    @property
    def tau(self) -> Faces:
        """The global smoothness indicator τ of Borges et al. (2008), divided by Σβ."""
        return jnp.abs(self.roughness[0] - self.roughness[-1])

    def compute_logits(self, exponent: Faces | float) -> list[Faces]:
        """Return log d − p log(β/Σβ + ε), for the exponent p."""
        pairs = zip(self.prior, self.roughness, strict=True)
        return [log(d) - exponent * jnp.log(beta + EPSILON) for d, beta in pairs]

    def compute_exponential_scores(self, logits: Sequence[Faces]) -> list[Faces]:
        """Return the numerators of the softmax of `logits` over the usable candidates."""
        logits = self.mask_unusable(logits, -1e30)
        max_logit = stop_gradient(reduce(jnp.maximum, logits))
        return [jnp.exp(logit - max_logit) for logit in logits]

    def mask_unusable(self, values: Scores, fill_value: float) -> list[Faces]:
        """Return one value for each candidate, with `fill_value` where it includes land."""
        fill = jnp.full_like(self.upwind, fill_value)
        return [jnp.where(ok, x, fill) for ok, x in zip(self.usable, values, strict=True)]

    def compute_weighted_mean(self, scores: Scores, values: Scores) -> Faces:
        """Return Σ ω × value over the usable candidates, or zero where there is none."""
        scores = self.mask_unusable(scores, 0.0)
        weighted_sum = sum_arrays([score * x for score, x in zip(scores, values, strict=True)])
        score_sum = sum_arrays(scores)
        return weighted_sum / jnp.where(score_sum > 0, score_sum, 1)


class StencilWeights(NamedTuple):
    """The candidates at each face, their unnormalised weights, and any added diffusion κ."""

    candidates: Candidates
    scores: Scores
    kappa: Faces | None = None

    def compute_offset(self) -> Faces:
        """Return Σ ω q̂ minus q in the upwind cell."""
        return self.candidates.compute_weighted_mean(self.scores, self.candidates.offsets)

    def compute_face_value(self, window: Window) -> Faces:
        """Return Σ ω q̂ − κ (q[1] − q[0]). With no usable candidate, Σ ω q̂ is q[0]."""
        value = self.candidates.upwind + self.compute_offset()
        return value if self.kappa is None else value - self.kappa * window.along(1, 0)


class AbstractWenoScheme(AbstractFluxScheme):
    """A scheme whose face value is a weighted mean of candidate stencils."""

    @abc.abstractmethod
    def compute_weights(self, window: Window) -> StencilWeights:
        """Return the candidates, their scores and any added diffusion."""

    def flux(self, window: Window) -> Faces:
        return window.velocity * self.compute_weights(window).compute_face_value(window)
