"""Time steppers, as combinators over functions from a state to a state."""

from collections.abc import Callable
from functools import partial
from math import isqrt

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

type Step = Callable[[Array], Array]

MAX_STORED_STEPS = 64
"""The number of states that a gradient stores at once. Longer runs are checkpointed in chunks."""


def step_ssp_rk3[State](tendency: Callable[[State], State], state: State, dt: ArrayLike) -> State:
    """Take one step of the third-order SSP method of Shu and Osher (1988), for any pytree.

    The stages run in a loop so that the tendency is compiled once, and a gradient stores only
    their inputs. Each is written as an increment to the state, because 1/3 and 2/3 do not sum to
    one in floating point.
    """

    @partial(jax.checkpoint, prevent_cse=False)
    def run_stage(current: State, weight: Array) -> tuple[State, None]:
        def update_array(start: Array, value: Array, rate: Array) -> Array:
            return start + weight * (value - start + dt * rate)

        return jax.tree.map(update_array, state, current, tendency(current)), None

    weights = jnp.array([1, 1 / 4, 2 / 3], jax.tree.leaves(state)[0].dtype)
    return jax.lax.scan(run_stage, state, weights)[0]


def repeat_step[State](step: Callable[[State], State], count: int) -> Callable[[State], State]:
    """Return a function that applies `step` `count` times, with O(√count) gradient memory."""
    if count <= MAX_STORED_STEPS:
        return lambda state: jax.lax.fori_loop(0, count, lambda _, x: step(x), state)
    chunk_size = isqrt(count)
    run_chunks = repeat_step(
        jax.checkpoint(repeat_step(step, chunk_size), prevent_cse=False), count // chunk_size
    )
    return lambda state: repeat_step(step, count % chunk_size)(run_chunks(state))
