"""A small network applied at every face."""

from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from geohybrid.errors import InputError
from geohybrid.numerics.backend.barriers import apply_gradient_barrier, apply_optimization_barrier
from geohybrid.numerics.backend.dispatch import compute_matmul
from geohybrid.numerics.scaling import apply_algebraic_sigmoid
from geohybrid.numerics.window import Faces


class Pointwise(eqx.Module):
    """A multilayer perceptron with the activation x (1 + σ(x))/2, applied at each face.

    Its output layer starts at zero, so every output is zero before training.
    """

    weights: list[Float[Array, "_outputs _inputs"]]
    biases: list[Float[Array, " _outputs"]]

    def __init__(
        self, input_count: int, hidden: Sequence[int], output_count: int, key: PRNGKeyArray
    ) -> None:
        if not all(isinstance(width, int) and 0 < width <= 1024 for width in hidden):
            raise InputError(f"scheme.hidden must list widths from 1 to 1024, not {hidden}")
        sizes = [input_count, *hidden, output_count]
        shapes = [(after, before) for before, after in pairwise(sizes)]
        keys = jax.random.split(key, len(shapes))
        self.weights = [
            1.5 / shape[1] ** 0.5 * jax.random.normal(key, shape, jnp.float32)
            for key, shape in zip(keys[:-1], shapes[:-1], strict=True)
        ] + [jnp.zeros(shapes[-1], jnp.float32)]
        self.biases = [jnp.zeros(size, jnp.float32) for size in sizes[1:]]

    def extend_inputs(self, weights: Float[Array, "outputs more"]) -> Pointwise:
        """Return this network with extra inputs, whose first-layer weights are `weights`."""
        first = jnp.concatenate([self.weights[0], weights], axis=1)
        return eqx.tree_at(lambda network: network.weights[0], self, first)

    def __call__(self, features: Sequence[Faces]) -> list[Faces]:
        x = jnp.stack(apply_optimization_barrier(list(features))).reshape(len(features), -1)
        *hidden, (output_weight, output_biases) = zip(self.weights, self.biases, strict=True)
        for weight, bias in hidden:
            x = compute_matmul(weight, x) + bias[:, None]
            x = x * (1 + apply_algebraic_sigmoid(x)) / 2
        x = apply_optimization_barrier(compute_matmul(output_weight, x))
        rows = map(apply_gradient_barrier, jnp.unstack(x.reshape(-1, *features[0].shape)))
        return [row + bias for row, bias in zip(rows, output_biases, strict=True)]
