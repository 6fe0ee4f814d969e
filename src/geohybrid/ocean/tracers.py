"""Passive tracers, advected by a model's flow."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from geohybrid.numerics.advection import AbstractFluxScheme, fluxes
from geohybrid.numerics.backend.dispatch import map_on_device
from geohybrid.numerics.flow import Flow
from geohybrid.numerics.layers import State, map_layers
from geohybrid.numerics.schemes.range_limiter import FacePair, apply_limited_fluxes
from geohybrid.numerics.splitting import SplitStepper
from geohybrid.numerics.stepping import step_ssp_rk3
from geohybrid.ocean.forcing_terms import ForcingTerms
from geohybrid.ocean.model import QGModel, StepperState
from geohybrid.ocean.physics import DAY

type Tracers = Float[Array, "*layer tracer y x"]
type _JointState = tuple[StepperState, Tracers]


class _StageState(NamedTuple):
    """The Runge-Kutta state. After a step, `flux` and `velocity` are their means over it."""

    q: State
    tracers: Tracers
    flux: FacePair
    velocity: FacePair


@eqx.filter_jit
def carry(
    model: QGModel,
    scheme: AbstractFluxScheme,
    q: State,
    tracers: Tracers,
    days: float,
    positive: bool = False,
) -> tuple[State, Tracers]:
    """Advance the state and passive tracers together by `days`.

    Each tracer conserves its mass, and stays within the range that it has in its layer at the
    start. The state is the same as without tracers.

    Args:
        model: The ocean whose flow advects the tracers.
        scheme: The scheme for the tracers' fluxes.
        q: The state of `model` in 1/s, with shape (*layer, y, x).
        tracers: The concentrations, with shape (*layer, tracer, y, x). Values on land are ignored,
            and are zero in the result.
        days: The length of the run.
        positive: Whether the intermediate Runge-Kutta stages also stay non-negative.

    Returns:
        The state and the tracers at the end.
    """
    state, tracers = advance_tracers(model, scheme, model.start_stepper(q), tracers, days, positive)
    return model.read_stepper(state), tracers


@eqx.filter_jit
def advance_tracers(
    model: QGModel,
    scheme: AbstractFluxScheme,
    state: StepperState,
    tracers: Tracers,
    days: float,
    positive: bool = False,
) -> tuple[StepperState, Tracers]:
    """Run `carry` on a `state` from `model.start_stepper`, which keeps a multistep history.

    The spectral scheme steps q by itself, and the tracers then take the mean flow of that step.
    """
    mesh, stepper = model.mesh, model.stepper
    dt = days * DAY / model.count_steps(days)
    tracers = jnp.where(mesh.wet, jnp.asarray(tracers, model.read_stepper(state).dtype), 0)
    minimum = tracers.min((-2, -1), initial=jnp.inf, where=mesh.wet)
    maximum = tracers.max((-2, -1), initial=-jnp.inf, where=mesh.wet)
    bounds = jnp.stack([minimum, maximum], axis=-1)

    def compute_layer_rates(flow: Flow, _: ForcingTerms, tracers: Tracers) -> _StageState:
        flux = map_on_device(
            lambda c: fluxes(scheme, mesh, c, flow.u, flow.v, dt, positive), tracers
        )
        rates = jnp.zeros_like(flow.q), jax.vmap(mesh.compute_convergence)(*flux)
        return _StageState(*rates, *jax.tree.map(lambda x: x / dt, (flux, (flow.u, flow.v))))

    def compute_rates(state: _StageState) -> _StageState:
        rates = model.map_layers(compute_layer_rates, state.q, dt, state.tracers)
        if model.is_spectral:
            return rates
        return rates._replace(q=model.compute_core_tendency(state.q, dt))

    def limit_layer(_: Array, velocity: FacePair, *per_tracer: Array | FacePair) -> Tracers:
        def limit_tracer(parts: tuple[Array, FacePair, Array]) -> Array:
            tracer, flux, bounds = parts
            return apply_limited_fluxes(mesh, tracer, flux, velocity, dt, bounds)

        return map_on_device(limit_tracer, per_tracer)

    def advance_step(pair: tuple[State, Tracers], dt: float) -> tuple[State, Tracers]:
        start = _StageState(*pair, *map(_create_face_zeros, reversed(pair)))
        end = step_ssp_rk3(compute_rates, start, dt)
        return end.q, map_layers(limit_layer, end.q, end.velocity, start.tracers, end.flux, bounds)

    def advance_spectral_step(pair: _JointState, dt: float) -> _JointState:
        state = stepper.step(pair[0], dt)
        midpoint = (model.read_stepper(pair[0]) + model.read_stepper(state)) / 2
        return state, advance_step((midpoint, pair[1]), dt)[1]

    def correct_state(start: _JointState, end: _JointState, dt: float, count: int) -> _JointState:
        return stepper.correct(start[0], end[0], dt, count), end[1]

    step: Any = advance_spectral_step if model.is_spectral else advance_step
    joint_stepper = SplitStepper(step, correct_state, stepper.stride, stepper.max_dt)
    return joint_stepper.advance((state, tracers), days * DAY)


def _create_face_zeros(field: Array) -> FacePair:
    *leading, ny, nx = field.shape
    east, north = (*leading, ny, nx + 1), (*leading, ny + 1, nx)
    return jnp.zeros(east, field.dtype), jnp.zeros(north, field.dtype)
