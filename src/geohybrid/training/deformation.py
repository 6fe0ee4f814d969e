"""The training task for passive tracers that a random flow stretches into filaments."""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from geohybrid.catalogue import describe_module
from geohybrid.numerics.advection import AbstractFluxScheme, advect
from geohybrid.numerics.backend.dispatch import map_on_device
from geohybrid.numerics.mesh import Cells, Mesh, XFaces, YFaces
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.numerics.stepping import repeat_step, step_ssp_rk3
from geohybrid.ocean.settings import TrainSettings
from geohybrid.training.loop import AbstractTask

CELLS, SUBCELLS = 32, 4
HALF_PERIOD_STEPS, EPISODE_PERIODS = 80, 3
TRAJECTORY_STEPS = 24
SHARP_FRACTION = 0.15
"""The fraction of plateaus. With more, a scheme learns to turn smooth bells into plateaus."""
ERROR_FLOOR, OVERSHOOT_WEIGHT = 2e-3, 30
_WAVENUMBERS = 2 * np.pi / CELLS * np.float32([[1, 0], [0, 1], [1, 1], [1, -1]])

type Trajectory = Float[Array, "step y x"]


class Problem(NamedTuple):
    """A tracer in a periodic flow that reverses, with cells and time steps of size one.

    Attributes:
        start: The exact cell averages at the start, and so after every period.
        stretched: Those after half a period.
        u: The velocity through the x-faces at the start. It varies as a cosine in time.
        v: The same through the y-faces.
    """

    start: Cells
    stretched: Cells
    u: XFaces
    v: YFaces


def _sum_waves(coefficients: Float[Array, "2 wave"], point: Float[Array, "2"]) -> Float[Array, ""]:
    phases = (_WAVENUMBERS * point[None]).sum(axis=1)
    return jnp.sum(coefficients[0] * jnp.cos(phases) + coefficients[1] * jnp.sin(phases))


@jax.jit
def make_problem(key: PRNGKeyArray) -> Problem:
    """Return a random problem, whose exact solution follows the trajectories of subcells."""
    flow_key, tracer_key, shape_key = jax.random.split(key, 3)
    flow, pattern = (jax.random.normal(k, (2, len(_WAVENUMBERS))) for k in (flow_key, tracer_key))
    courant, level, softness, exponent = jax.random.uniform(shape_key, (4,))
    corners = jnp.moveaxis(jnp.indices((CELLS + 1, CELLS + 1), flow.dtype)[::-1], 0, -1)
    psi = jnp.vectorize(lambda point: _sum_waves(flow, point), signature="(2)->()")(corners)
    u, v = -jnp.diff(psi, axis=0), jnp.diff(psi, axis=1)
    scale = (0.55 + 0.35 * courant) / (abs(u[:, 1:]) + abs(v[1:])).max()
    duration = scale * 2 * HALF_PERIOD_STEPS / np.pi

    def compute_velocity(point: Array) -> Array:
        return jax.grad(_sum_waves, 1)(flow, point)[::-1] * jnp.array([-1, 1])

    def compute_pattern_pair(point: Array) -> Array:
        origin = repeat_step(
            lambda x: step_ssp_rk3(compute_velocity, x, -duration / TRAJECTORY_STEPS),
            TRAJECTORY_STEPS,
        )(point)
        return jnp.stack([_sum_waves(pattern, point), _sum_waves(pattern, origin)])

    points = (jnp.indices((CELLS * SUBCELLS,) * 2, flow.dtype)[::-1] + 0.5) / SUBCELLS
    values = jax.vmap(compute_pattern_pair, 1, 1)(points.reshape(2, -1)).reshape(points.shape)
    # The pattern above a level is a patch. It is a smooth bell, or else a plateau with an edge.
    height = (values / values[0].max() - 0.6 * level) / (1 - 0.6 * level)
    width = jnp.where(softness < SHARP_FRACTION, 0.01, 1)
    tracer = jnp.sin(np.pi / 2 * (height / width).clip(0, 1)) ** (2 + 2 * exponent)
    start, stretched = coarsen_field(tracer, CELLS)
    return Problem(start, stretched, scale * u, scale * v)


def advance_period(scheme: AbstractFluxScheme, problem: Problem, q: Cells) -> Trajectory:
    """Return `q` after each time step of one period, with any limiter of `scheme`."""
    mesh = Mesh(jnp.ones(q.shape, bool), 1.0, 1.0, periodic=True, has_land=False)
    steps = np.arange(2 * HALF_PERIOD_STEPS, dtype=q.dtype)
    factors = jnp.cos(np.pi * (steps + 0.5) / len(steps))

    def take_step(q: Cells, factor: Array) -> tuple[Cells, Cells]:
        u, v = factor * problem.u, factor * problem.v
        q = step_ssp_rk3(lambda q: advect(scheme, mesh, q, u, v, 1.0), q, 1.0)
        return q, q

    return jax.lax.scan(take_step, q, factors)[1]


def _compute_errors(trajectory: Trajectory, problem: Problem) -> Float[Array, "2"]:
    """Return the mean absolute error after half a period and after the whole."""
    fields = trajectory[HALF_PERIOD_STEPS - 1 :: HALF_PERIOD_STEPS]
    return abs(fields - jnp.stack([problem.stretched, problem.start])).mean((1, 2))


@jax.jit
def _compute_episode_error(scheme: AbstractFluxScheme, problems: Problem) -> Float[Array, ""]:
    """Return the geometric mean over `problems` of the error in an episode's last period."""

    def compute_error(problem: Problem) -> Array:
        run_period = repeat_step(lambda x: advance_period(scheme, problem, x[-1]), EPISODE_PERIODS)
        start = jnp.broadcast_to(problem.start, (2 * HALF_PERIOD_STEPS, CELLS, CELLS))
        return _compute_errors(run_period(start), problem).mean()

    return jnp.exp(jnp.log(map_on_device(compute_error, problems)).mean())


@final
class DeformationTask(AbstractTask):
    """Episodes of several periods, with one period in each step. A member's state is its tracer.

    The loss is the log of the mean absolute error after half a period, plus that after the whole.
    The first term keeps a scheme from scoring by not moving the tracer. Any overshoot is
    penalised too, because the range limiter lets a smooth peak grow. The validation score is
    the error on other problems over WENO5's.

    Args:
        scheme: The scheme that is trained.
        settings: The batch size, and the number of validation problems as `validation_starts`.
        seed: The seed of the problems.
    """

    def __init__(self, scheme: AbstractFluxScheme, settings: TrainSettings, seed: int) -> None:
        data = {"source": "random deformational flows", "spans": []}
        self.notes = {"scheme": describe_module(scheme), "data": data}
        self.batch_size = settings.batch_size
        self._training_key, validation_key = jax.random.split(jax.random.key(seed))
        self._validation_problems = _make_problems(validation_key, settings.validation_starts)
        self._weno5_error = float(_compute_episode_error(Weno5(), self._validation_problems))

    def make_batch(self, step: int) -> tuple[np.ndarray, Problem]:
        episode, period = divmod(step, EPISODE_PERIODS)
        key = jax.random.fold_in(self._training_key, episode)
        return np.full(self.batch_size, period == 0), _make_problems(key, self.batch_size)

    def make_initial_states(self) -> np.ndarray:
        return np.zeros((self.batch_size, CELLS, CELLS), self._validation_problems.start.dtype)

    def compute_loss(
        self, weights: AbstractFluxScheme, state: Cells, example: tuple[Array, Problem]
    ) -> tuple[Float[Array, ""], Cells]:
        is_first, problem = example
        fields = advance_period(weights, problem, jnp.where(is_first, problem.start, state))
        overshoot = jnp.maximum(abs(fields - 0.5).max((1, 2)) - 0.5, 0).mean()
        error = jnp.log(_compute_errors(fields, problem) + ERROR_FLOOR).sum()
        return error + OVERSHOOT_WEIGHT * overshoot, fields[-1]

    def compute_validation_score(self, weights: AbstractFluxScheme) -> float:
        return float(_compute_episode_error(weights, self._validation_problems)) / self._weno5_error


def _make_problems(key: PRNGKeyArray, count: int) -> Problem:
    problems = [make_problem(each) for each in jax.random.split(key, count)]
    return jax.tree.map(lambda *fields: np.stack(fields), *problems)
