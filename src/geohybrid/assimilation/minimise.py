"""Minimise the 4D-Var cost of one window with SciPy's L-BFGS."""

import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import OptimizeResult, minimize

from geohybrid.assimilation.cost import Control, Problem, compute_cost_and_gradient
from geohybrid.progress import create_progress_bar


def minimise_cost(
    problem: Problem, zero: Control, iterations: int, label: str
) -> tuple[Control, list[float]]:
    """Minimise the cost of `problem` with L-BFGS.

    Args:
        problem: The window.
        zero: The zero control, which gives the structure and the starting point.
        iterations: The maximum iteration count.
        label: The label of the progress bar.

    Returns:
        The best control, and the cost at the start and after each iteration.
    """
    flat, unravel = ravel_pytree(zero)
    costs: list[float] = []

    def compute_objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = compute_cost_and_gradient(problem, unravel(jnp.asarray(x, flat.dtype)))
        flat_gradient = np.asarray(ravel_pytree(gradient)[0], float)
        if not costs:
            costs.append(float(cost))
        # A non-finite trial step gets a large cost, so that the line search backtracks.
        return (
            (float(cost), flat_gradient)
            if np.isfinite(cost + flat_gradient.sum())
            else (10 * costs[0], 0 * x)
        )

    with create_progress_bar(label, iterations, "iteration") as bar:

        def record_iteration(intermediate_result: OptimizeResult) -> None:
            costs.append(float(intermediate_result.fun))
            bar.set_postfix(cost=f"{costs[-1]:.5g}", refresh=False)
            bar.update()

        result = minimize(
            compute_objective,
            np.zeros(flat.shape),
            method="L-BFGS-B",
            jac=True,
            callback=record_iteration,
            options={"maxiter": iterations, "maxcor": 20, "maxls": 10},
        )
    return unravel(jnp.asarray(result.x, flat.dtype)), costs
