"""The stencil of every face along one axis, in the frame of the flow through that face."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, cast

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from geohybrid.errors import InputError
from geohybrid.numerics.backend.barriers import Field, apply_gradient_barrier, slice_block

type Faces = Float[Array, "..."]
type FaceMask = Bool[Array, "..."]


def _cache_method[Method: Callable[..., Any]](method: Method) -> Method:
    """Memoise a method per window, so that it is traced once and its adjoint is padded once."""

    @wraps(method)
    def call_cached(window: Window, *arguments: Any) -> Any:
        if (key := (method, *arguments)) not in window.cache:
            window.cache[key] = method(window, *arguments)
        return window.cache[key]

    return cast(Method, call_cached)


def compute_higher_difference(
    get_first_difference: Callable[[int], Faces], order: int, start: int
) -> Faces:
    """Return the forward difference of `order` that begins at cell `start`."""
    if order == 1:
        return get_first_difference(start)
    upper = compute_higher_difference(get_first_difference, order - 1, start + 1)
    return upper - compute_higher_difference(get_first_difference, order - 1, start)


class Window:
    """The stencils of all faces normal to one axis, each in the frame of its own flow.

    Cell `(0, 0)` is upwind of the face and `(1, 0)` is downwind. The second offset runs across
    the flow. A scheme that reads only this view treats both axes and both signs of the velocity
    alike. Every method returns one value for each face.

    Args:
        velocity: The signed velocity through each face.
        padded: The scalar `q`, the mask `wet`, the `normal` and `tangential` velocities and any
            auxiliary cell fields, each with a margin of `halo`. The mask has the dtype of `q`.
        axis: The array axis that the faces are normal to: 0 for y and 1 for x.
        halo: The width of the margin, in cells.
        dt_over_dx: The time step over the cell width, if a time step is known.
        has_land: Whether the mask may have land inside its edges.
    """

    def __init__(
        self,
        velocity: Faces,
        padded: dict[str, Field],
        axis: Literal[0, 1],
        halo: int,
        dt_over_dx: ArrayLike | None = None,
        has_land: bool = True,
    ) -> None:
        self.velocity, self.has_land = velocity, has_land
        self.scoring_window = self
        """The window that nonlinear weights are computed from. An impulse probe replaces it."""
        self._is_forward, self._dt_over_dx = velocity >= 0, dt_over_dx
        self._padded, self._axis, self._halo = padded, axis, halo
        self.cache: dict[tuple[Any, ...], Array] = {}

    @property
    def is_open(self) -> FaceMask:
        """Whether there is water on both sides of the face."""
        return (self._slice_shifted("wet", -1, 0) > 0) & (self._slice_shifted("wet", 0, 0) > 0)

    def q(self, along: int, across: int = 0) -> Faces:
        """Return the scalar in cell `(along, across)`, which is zero on land."""
        return self._select_cell("q", along, across)

    def wet(self, along: int, across: int = 0) -> FaceMask:
        """Return whether cell `(along, across)` is water."""
        return self._select_cell("wet", along, across) > 0

    @_cache_method
    def compute_difference(self, start: tuple[int, int], end: tuple[int, int]) -> Faces:
        """Return q in cell `end` minus q in cell `start`, or zero if either is land."""
        both_wet = self.wet(*start) & self.wet(*end)
        return apply_gradient_barrier(jnp.where(both_wet, self.q(*end) - self.q(*start), 0))

    def along(self, order: int, start: int) -> Faces:
        """Return the downstream difference of `order` that begins at cell `start`.

        A first difference that involves land counts as zero.
        """
        return compute_higher_difference(
            lambda k: self.compute_difference((k, 0), (k + 1, 0)), order, start
        )

    def average_to_faces(self, name: str) -> Faces:
        """Return the mean of the cell field `name` over the two cells of each face."""
        return (self._slice_shifted(name, -1, 0) + self._slice_shifted(name, 0, 0)) / 2

    def compute_courant_number(self) -> Faces:
        """Return |u| dt/Δx, or raise `InputError` if no time step was given."""
        if self._dt_over_dx is None:
            raise InputError("this scheme reads the Courant number, so it needs the time step dt")
        return jnp.abs(self.velocity) * self._dt_over_dx

    def u(self, along: int = 0, across: int = 0) -> Faces:
        """Return the downstream velocity through a parallel face, where `(0, 0)` is this face."""
        forward = self._slice_shifted("normal", along, across)
        backward = self._slice_shifted("normal", -along, across)
        return jnp.where(self._is_forward, forward, -backward)

    def v(self, along: int, side: int) -> Faces:
        """Return the cross-stream velocity on the lower (0) or upper (1) side of a cell."""
        return self._select_cell("tangential", along, side)

    def to_axis_frame(self, downstream_flux: Faces) -> Faces:
        """Convert a flux that is positive downstream to one that is positive along the axis."""
        return jnp.where(self._is_forward, downstream_flux, -downstream_flux)

    @_cache_method
    def _slice_shifted(self, name: str, along: int, across: int) -> Array:
        j, i = (across, along) if self._axis == 1 else (along, across)
        start = self._halo + j, self._halo + i
        return slice_block(self._padded[name], start, self.velocity.shape)

    @_cache_method
    def _select_cell(self, name: str, along: int, across: int) -> Array:
        forward = self._slice_shifted(name, along - 1, across)
        backward = self._slice_shifted(name, -along, across)
        return jnp.where(self._is_forward, forward, backward)
