"""Adam in the eigenbasis of the gradient's covariance (SOAP).

The inputs of a face's network are strongly correlated, and a gradient through the solver costs
far more than an eigendecomposition, so preconditioning is nearly free and saves many steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from geohybrid.settings import LoopSettings

type Matrix = Float[Array, "_ _"]
MOMENTUM_DECAY, VARIANCE_DECAY = 0.9, 0.98


class _Moments(NamedTuple):
    mean: Matrix
    variance: Matrix
    covariances: tuple[Matrix, Matrix]
    bases: tuple[Matrix, Matrix]


def _reshape_to_matrix(leaf: Array) -> Matrix:
    return leaf.reshape(len(leaf) if leaf.ndim > 1 else 1, -1)


def _initialise_moments(leaf: Array) -> _Moments:
    zero = jnp.zeros_like(_reshape_to_matrix(leaf))
    left, right = (jnp.eye(size, dtype=zero.dtype) for size in zero.shape)
    return _Moments(zero, zero, (1e-12 * left, 1e-12 * right), (left, right))


def _update_moving_average(average: Matrix, latest: Matrix, rate: float = VARIANCE_DECAY) -> Matrix:
    return rate * average + (1 - rate) * latest


def _precondition_gradient(
    gradient: Array, previous: _Moments, count: Array
) -> tuple[Array, _Moments]:
    g, (left, right) = _reshape_to_matrix(gradient), previous.bases
    mean = _update_moving_average(previous.mean, g, MOMENTUM_DECAY)
    variance = _update_moving_average(previous.variance, (left.T @ g @ right) ** 2)
    covariances = (
        _update_moving_average(previous.covariances[0], g @ g.T),
        _update_moving_average(previous.covariances[1], g.T @ g),
    )
    rotated = left.T @ mean @ right / (1 - MOMENTUM_DECAY**count)
    root_variance = jnp.sqrt(variance / (1 - VARIANCE_DECAY**count))
    update = left @ (rotated / (root_variance + 1e-10)) @ right.T

    new_left, new_right = (jnp.linalg.eigh(covariance)[1] for covariance in covariances)
    variance = (new_left.T @ left) ** 2 @ variance @ (right.T @ new_right) ** 2
    moments = _Moments(mean, variance, covariances, (new_left, new_right))
    return update.reshape(gradient.shape), moments


def scale_by_soap() -> optax.GradientTransformation:
    """Return the SOAP preconditioner, which must be chained with a learning rate."""

    def init(params: Any) -> Any:
        return jnp.zeros((), jnp.int32), [
            _initialise_moments(leaf) for leaf in jax.tree.leaves(params)
        ]

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        (count, moments), (leaves, structure) = state, jax.tree.flatten(updates)
        results = [
            _precondition_gradient(g, m, count + 1) for g, m in zip(leaves, moments, strict=True)
        ]
        return structure.unflatten([u for u, _ in results]), (count + 1, [m for _, m in results])

    return optax.GradientTransformation(init, update)


def create_optimiser(settings: LoopSettings) -> optax.GradientTransformation:
    """Return the optimiser that `settings.optimiser` names, with gradient-norm clipping.

    "adam" has a constant learning rate. "soap" warms up for 5% of `settings.steps`, and then decays
    along a cosine to 2% of `settings.learning_rate`.
    """
    rate, steps = settings.learning_rate, settings.steps
    if settings.optimiser == "adam":
        return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))
    schedule = optax.warmup_cosine_decay_schedule(
        rate / 50, rate, steps // 20, steps + 1, rate / 50
    )
    return optax.chain(
        optax.clip_by_global_norm(3.0), scale_by_soap(), optax.scale_by_learning_rate(schedule)
    )
