"""What training, evaluation and 4D-Var need of an ocean model, whatever its equations."""

import abc
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from math import inf
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PyTree

from geohybrid.errors import InputError
from geohybrid.interfaces import AbstractModel, Diagnostic, Fields
from geohybrid.numerics.flow import AbstractScheme
from geohybrid.numerics.layers import State
from geohybrid.numerics.mesh import Cells, Mesh, XFaces, YFaces
from geohybrid.numerics.schemes.learned.routing import Routing
from geohybrid.numerics.schemes.spectral import Spectral
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.numerics.splitting import SplitStepper
from geohybrid.ocean.domain import Domain, get_domain
from geohybrid.ocean.equations import import_definition
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.physics import DAY, Physics
from geohybrid.ocean.regimes import compute_regime_inputs

MIN_STEP_REDUCTION = 1.1
"""The least factor by which a step is shortened, since each new step needs a new compilation."""

FRICTION_LIMIT = 2.51
"""The largest stable product of SSP-RK3's time step and a damping rate."""


class AbstractOceanModel(AbstractModel):
    """An ocean whose advection scheme holds its weights. A state is one array, as `domain` defines.

    A subclass is constructed from a scheme, physics, a grid, a dtype and `get_options()`.
    """

    scheme: eqx.AbstractVar[AbstractScheme]
    mesh: eqx.AbstractVar[Mesh]
    physics: eqx.AbstractVar[Physics]
    grid: eqx.AbstractVar[Grid]
    correct_every: eqx.AbstractVar[int]
    height_offset: eqx.AbstractVar[Cells | None]

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype:
        """The precision of a state."""

    @property
    @abc.abstractmethod
    def stepper(self) -> SplitStepper[Any]:
        """The time stepper for the result of `start_stepper`, which works in seconds."""

    @property
    @abc.abstractmethod
    def max_courant_number(self) -> float:
        """The largest stable value of `compute_courant_number`."""

    @abc.abstractmethod
    def encode(self, snapshot: Array | np.ndarray | Fields, /) -> State:
        """Return the state for a state on any grid, or for the fields that `decode` returns."""

    @abc.abstractmethod
    def get_options(self) -> dict[str, Any]:
        """Return the constructor's arguments after `dtype`, by name."""

    @abc.abstractmethod
    def get_static_fields(self) -> PyTree:
        """Return the arrays that the basin's files determine, such as the mask and the wind."""

    @abc.abstractmethod
    def check_scheme(self, scheme: AbstractScheme) -> None:
        """Raise `InputError` if this ocean cannot use `scheme`."""

    @abc.abstractmethod
    def with_season(self, first_day: ArrayLike, days: float) -> Self:
        """Return a copy whose wind is the mean over `days` days from the model day `first_day`."""

    @abc.abstractmethod
    def start_stepper(self, state: State, /) -> PyTree:
        """Return the time stepper's form of `state`, with no history of earlier steps."""

    @abc.abstractmethod
    def read_stepper(self, stepper_state: PyTree, /) -> State:
        """Return the state for a state of the time stepper."""

    @abc.abstractmethod
    def height(self, state: State, /) -> Cells:
        """Return the sea surface height at cell centres, in metres."""

    @abc.abstractmethod
    def select_advected_fields(self, state: State, /) -> tuple[Mesh, Cells, XFaces, YFaces]:
        """Return the mesh, potential vorticity and velocity that the top layer's scheme reads."""

    @abc.abstractmethod
    def compute_output_fields(self, state: State, /) -> dict[str, Any]:
        """Return the fields that a free run stores beside those of `Domain.to_fields`."""

    @abc.abstractmethod
    def compute_courant_number(self, state: State, /) -> Float[Array, ""]:
        """Return a number that is proportional to the time step, and limits its stability."""

    @abc.abstractmethod
    def check_time_step(self, state: State, key: str = "grid.dt", /) -> None:
        """Raise `InputError` if `grid.dt` is unstable for `state`, naming it as `key`."""

    def encode_pv(self, q: State) -> State:
        """Return the balanced state whose quasi-geostrophic potential vorticity is `q`, in 1/s."""
        return self.encode(q)

    def create_balance(self) -> Callable[[State], State] | None:
        """Return the linear map from a change of q to a change of state, or None if q is one."""
        return None

    def make_prescribed_start(self) -> State | None:
        """Return the initial state that `physics` prescribes, if it has one."""
        return None

    def compute_tracer_weights(self, state: State) -> Any:
        """Return the factor by which a tracer's concentration gives its mass in each cell."""
        return 1.0

    def explain_divergence(self, state: State, days: float, day: float, key: str) -> str:
        """Return the cause or remedy for a run of `days` from `state` that is not finite.

        Args:
            state: The last finite state.
            days: The length of the run from it.
            day: The time of `state`.
            key: The name of the time step in the message.
        """
        return f"try a shorter {key}"

    @property
    def domain(self) -> Domain:
        """The land, the shape of a state and the state at rest."""
        return get_domain(self.physics, self.mesh.wet.shape)

    @property
    def cells(self) -> int:
        """The number of cells from west to east."""
        return self.mesh.wet.shape[1]

    def with_scheme(self, scheme: AbstractScheme) -> Self:
        """Return a copy that uses `scheme`. Raise `InputError` if this ocean cannot use it."""
        self.check_scheme(scheme)
        return eqx.tree_at(lambda model: model.scheme, self, scheme)

    @property
    def kappa_scale(self) -> Cells | None:
        """The factor in each cell on a learned WENO scheme's κ, if there is one."""
        return _get_routing(self).kappa_scale

    def with_kappa_scale(self, scale: Cells) -> Self:
        """Return this model with a learned WENO scheme's κ multiplied by `scale` in each cell."""
        return eqx.tree_at(_get_routing, self, replace(_get_routing(self), kappa_scale=scale))

    def with_height_offset(self, offset: np.ndarray) -> Self:
        """Return a copy whose `height` includes `offset`, a field in metres on any grid."""
        field = jnp.asarray(self.domain.average_field(offset), self.dtype)
        return eqx.tree_at(lambda m: m.height_offset, self, field, is_leaf=lambda x: x is None)

    def with_grid(self, grid: Grid, dtype: DTypeLike | None = None) -> Self:
        """Return a copy on `grid`, with precision `dtype` (by default the current one)."""
        model_type: Any = type(self)
        model = model_type(
            self.scheme, self.physics, grid, dtype or self.dtype, **self.get_options()
        )
        offset = self.height_offset
        return model if offset is None else model.with_height_offset(np.asarray(offset))

    @property
    def core_scheme(self) -> AbstractScheme:
        """The scheme that the Runge-Kutta stages run."""
        core = self.scheme.get_split_core() if self.correct_every else None
        return self.scheme if core is None else core

    @property
    def stride(self) -> int:
        """The number of steps from one correction to the next, or 1 if there are none."""
        return 1 if self.core_scheme is self.scheme else self.correct_every

    @property
    def is_spectral(self) -> bool:
        """Whether the advection scheme is pseudo-spectral."""
        return isinstance(self.scheme.advection_scheme, Spectral)

    @property
    def time_step(self) -> float:
        """The longest time step in seconds: `grid.dt`, or the spectral scheme's own limit."""
        scheme = self.scheme.advection_scheme
        return min(self.grid.dt, scheme.max_dt) if isinstance(scheme, Spectral) else self.grid.dt

    @property
    def regime_inputs(self) -> Float[Array, "*layer regime"]:
        """The argument of `AbstractScheme.with_regime` for each layer."""
        return jnp.asarray(compute_regime_inputs(self.domain.pv_domain), self.dtype)

    @property
    def top_layer_scheme(self) -> AbstractScheme:
        """The scheme with the weights that it has in the top layer on this grid."""
        return self.scheme.with_regime(jnp.atleast_2d(self.regime_inputs)[0])

    def count_steps(self, days: float) -> int:
        """Return the fewest steps of at most `grid.dt` that span `days` and end on a correction."""
        return self.stepper.count_steps(days * DAY)

    @eqx.filter_jit
    def advance(self, q: State, days: float, forcing: Fields | None = None) -> State:
        """Return the state after `days` days, in steps of at most `grid.dt`, without `forcing`."""
        return self.read_stepper(self.stepper.advance(self.start_stepper(q), days * DAY))

    @eqx.filter_jit
    def advance_stepper(self, state: PyTree, days: float) -> tuple[PyTree, State]:
        """Return the stepper's state and the model's after `days` days, keeping any history."""
        state = self.stepper.advance(state, days * DAY)
        return state, self.read_stepper(state)

    @eqx.filter_jit
    def advance_dynamic_steps(self, q: State, step_count: ArrayLike, dt: ArrayLike) -> State:
        """Take steps whose number and length are traced, so that a search compiles only once."""
        state = self.stepper.advance_dynamic_steps(self.start_stepper(q), step_count, dt)
        return self.read_stepper(state)

    def get_diagnostics(self) -> Mapping[str, Diagnostic]:
        """Return the sea surface height and the Courant number."""
        return {
            "height": Diagnostic(self.height, "m", ("y", "x")),
            "courant_number": Diagnostic(self.compute_courant_number, "1"),
        }

    def get_baselines(self) -> Mapping[str, Self]:
        """Return the same ocean advected by WENO5."""
        return {"weno5": self.with_scheme(Weno5())}

    def get_weights(self) -> AbstractScheme:
        """Return the scheme, which holds every trainable array."""
        return self.scheme

    def with_weights(self, weights: AbstractScheme) -> Self:
        """Return a copy whose scheme is `weights`."""
        return self.with_scheme(weights)

    def limit_time_step(self, states: Iterable[State]) -> Self:
        """Return this model, with `grid.dt` shortened if any state exceeds its Courant limit."""
        courant_number = max(float(self.compute_courant_number(q)) for q in states)
        excess = courant_number / self.max_courant_number
        if not 1 < excess < inf:
            return self
        return self.with_grid(Grid(self.grid.dx, self.time_step / max(excess, MIN_STEP_REDUCTION)))

    def check_damping_rate(self, rate: float, key: str) -> None:
        """Raise `InputError`, naming `key`, if the time step is unstable for `rate` in 1/s."""
        if rate * self.time_step > FRICTION_LIMIT:
            raise InputError(
                f"{key}={self.time_step:g} s is too long for this drag and viscosity: "
                f"use at most {FRICTION_LIMIT / rate:.0f} s"
            )


def create_ocean_model(
    scheme: AbstractScheme,
    physics: Physics,
    grid: Grid,
    dtype: DTypeLike = "float32",
    **options: Any,
) -> AbstractOceanModel:
    """Return the model of the equations of `physics`. The arguments are its constructor's."""
    return import_definition(physics, "model")(scheme, physics, grid, dtype, **options)


def _get_routing(model: AbstractOceanModel) -> Routing:
    routing = getattr(model.scheme.advection_scheme, "routing", None)
    if routing is None:
        raise InputError("kappa_scale requires learned_weno or learned_weno_basic as the scheme")
    return routing
