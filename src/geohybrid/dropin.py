"""An advection operator for models built on gridax, or on finitevolX, its former name."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from geohybrid.catalogue import list_options, load_scheme
from geohybrid.errors import InputError, require_one_of
from geohybrid.numerics.advection import AbstractFluxScheme, advect
from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.correction import compute_correction_transports
from geohybrid.numerics.mesh import Cells, FacePair, Mesh, XFaces, YFaces, parse_periodic_axes
from geohybrid.numerics.schemes.linear import Upwind1
from geohybrid.numerics.schemes.narrowing import Centred2, NarrowingWeno, Upwind2, Upwind3
from geohybrid.numerics.schemes.range_limiter import (
    compute_range,
    limit_cycle_change,
)
from geohybrid.numerics.schemes.tvd import SLOPE_LIMITERS, Tvd
from geohybrid.numerics.window import Faces, Window

type GhostedField = Float[Array, "Ny Nx"]
type Wall = Literal["closed", "open"]

GRIDAX_METHODS: dict[str, AbstractFluxScheme] = {
    "naive": Centred2(),
    "upwind1": Upwind1(),
    "upwind2": Upwind2(),
    "upwind3": Upwind3(),
    **{f"weno{order}": NarrowingWeno(order) for order in (3, 5, 7, 9)},
    **{f"wenoz{order}": NarrowingWeno(order, z_weights=True) for order in (3, 5)},
    **{limiter: Tvd(limiter) for limiter in SLOPE_LIMITERS},
}
"""The scheme that computes gridax's fluxes, for each of its method names."""
_ZERO_RING_WIDTHS = {"closed": 2, "open": 1}


class Advection2D(eqx.Module):
    """The operator −∇·(h u) on a C-grid whose arrays have shape (Ny, Nx), ghost ring included.

    Args:
        grid: A gridax `CartesianCGrid2D`, or any object with `dx`, `dy`, `Nx` and `Ny`.
        mask: A `Mask2D`, an array of shape (Ny, Nx) that is true on water, or None for no land.
        run: A training run's directory. The method that it trained then uses its weights.
        periodic: "x", "y" or "xy". Along such an axis the cells inside the ghost ring repeat, and
            the ghost cells are not read.

    Raises:
        InputError: If the grid is not uniform, the mask has another shape, `periodic` is invalid,
            or `run` has no flux-form scheme.
    """

    mesh: Mesh
    shape: tuple[int, int] = eqx.field(static=True)
    trained: dict[str, AbstractFluxScheme]

    def __init__(
        self,
        grid: Any,
        mask: Any = None,
        *,
        run: str | Path | None = None,
        periodic: bool | Sequence[str] = False,
    ) -> None:
        shape = (int(grid.Ny), int(grid.Nx))
        wet = jnp.ones(shape, bool) if mask is None else _get_wet_cells(mask)
        if wet.shape != shape:
            raise InputError(f"the mask has the shape {wet.shape} and the grid {shape}")
        axes = parse_periodic_axes(periodic)
        self.mesh = Mesh(
            _remove_ghost_cells(wet, axes), *_get_cell_widths(grid), axes, has_land=mask is not None
        )
        self.shape = shape
        schemes = [] if run is None else [_require_flux_form(load_scheme(Path(run)), str(run))]
        self.trained = {type(scheme).__name__.lower(): scheme for scheme in schemes}

    def __call__(
        self,
        h: GhostedField,
        u: GhostedField,
        v: GhostedField,
        method: str | AbstractFluxScheme | Any = "upwind1",
        wall: Wall = "closed",
        *,
        dt: ArrayLike | None = None,
        positive: bool = False,
    ) -> GhostedField:
        """Return the advective tendency of `h`, in its units per unit time.

        Args:
            h: The scalar at cell centres.
            u: The velocity on the east face of each cell.
            v: The velocity on the north face of each cell.
            method: A name in `GRIDAX_METHODS`, the object of `gridax.schemes` that equals it,
                or any other flux-form scheme or its name.
            wall: "closed" leaves the cells beside the ghost ring unchanged. "open" advances them,
                with first-order upwind fluxes to and from the ghost cells, which the caller fills.
            dt: The time step, for `positive` and for a scheme that reads the Courant number.
            positive: Whether to keep `h` non-negative through an Euler step of `dt`.

        Returns:
            The tendency, with shape (Ny, Nx). It is zero on land, in the ghost ring and, along a
            closed wall, in the ring of cells inside that.

        Raises:
            InputError: If a shape is not the grid's, `method` or `wall` is unknown, or `dt` is
                needed and is None.
        """
        self._check_shapes(h, u, v)
        require_one_of("wall", wall, tuple(_ZERO_RING_WIDTHS))
        scheme, dt = self._get_scheme(method), None if dt is None else jnp.asarray(dt)
        return _compute_tendency(scheme, self.mesh, h, u, v, wall, dt, positive)

    def apply_correction(
        self,
        h: GhostedField,
        u: GhostedField,
        v: GhostedField,
        duration: ArrayLike,
        method: str | AbstractFluxScheme = "learned_weno",
        *,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> GhostedField:
        """Return `h` plus the difference between `method` and its core over `duration`.

        Call it after a few steps with the core, which is "upwind9" for "learned_weno". The network
        then runs once for all of those steps. Walls are closed, and the sum of `h` is kept.

        Args:
            h: The scalar after those steps.
            u: The velocity on the east face of each cell.
            v: The velocity on the north face of each cell.
            duration: The time since the last correction.
            method: A flux-form scheme or its name.
            bounds: The least and the greatest value of the result, except at a smooth extremum. The
                default is the range of `h`, which includes any overshoot of the core.

        Raises:
            InputError: If a shape is not the grid's, or `method` is unknown.
        """
        self._check_shapes(h, u, v)
        duration, limits = jnp.asarray(duration), None if bounds is None else jnp.asarray(bounds)
        return _apply_correction(self._get_scheme(method), self.mesh, h, u, v, duration, limits)

    def _check_shapes(self, *fields: GhostedField) -> None:
        for name, field in zip("huv", fields, strict=True):
            if field.shape != self.shape:
                raise InputError(
                    f"{name} has the shape {field.shape} and the grid {self.shape}; "
                    "use jax.vmap for layers or batches"
                )

    def _get_scheme(self, method: Any) -> AbstractFluxScheme:
        if isinstance(method, AbstractFluxScheme):
            return method
        name = method if isinstance(method, str) else _get_gridax_method_name(method)
        return self.trained.get(name.replace("_", "")) or _load_method(name)


def _get_wet_cells(mask: Any) -> Array:
    """Return the wet cells of a gridax mask, a finitevolX mask or an array."""
    is_gridax = callable(getattr(mask, "wet", None))
    return jnp.asarray(mask.wet() if is_gridax else getattr(mask, "h", mask), bool)


def _get_cell_widths(grid: Any) -> tuple[float, float]:
    dx, dy = (grid.dx, grid.dy) if hasattr(grid, "dx") else map(grid.spacing, "xy")
    if np.ndim(dx) or np.ndim(dy):
        raise InputError(
            f"grid must be uniform and Cartesian, but the spacings of this {type(grid).__name__} "
            f"have the shapes {np.shape(dx)} and {np.shape(dy)}"
        )
    return float(dx), float(dy)


def _get_gridax_method_name(scheme: Any) -> str:
    """Return the name in `GRIDAX_METHODS` of an object of `gridax.schemes`."""
    match type(scheme).__name__:
        case "Centred" if scheme.order == 2:
            name = "naive"
        case "Upwind":
            name = f"upwind{scheme.order}"
        case "WENO":
            name = f"weno{'z' if scheme.variant == 'z' else ''}{scheme.order}"
        case "TVD":
            name = scheme.limiter
        case _:
            name = ""
    if name not in GRIDAX_METHODS:
        raise InputError(
            "method must be a name, a flux-form scheme, or gridax's scheme for one of "
            f"{', '.join(GRIDAX_METHODS)}, not {type(scheme).__name__}"
            + (f" for {name}" if name else "")
        )
    return name


@cache
def _load_method(name: str) -> AbstractFluxScheme:
    if name in GRIDAX_METHODS:
        return GRIDAX_METHODS[name]
    require_one_of("method", name, tuple(sorted({*list_options("scheme"), *GRIDAX_METHODS})))
    with jax.ensure_compile_time_eval():  # The first call may come from inside a trace.
        return _require_flux_form(load_scheme(name), name)


def _require_flux_form(scheme: object, name: str) -> AbstractFluxScheme:
    if not isinstance(scheme, AbstractFluxScheme):
        raise InputError(f"{name} needs a streamfunction, so it cannot advect from u and v alone")
    return scheme


def _remove_ghost_cells(field: Array, axes: Sequence[str]) -> Array:
    return field[*(slice(1, -1) if axis in axes else slice(None) for axis in "yx")]


@final
class _SchemeWithOpenWalls(AbstractFluxScheme):
    """`scheme` between interior cells, and first-order upwinding to and from the ghost ring."""

    scheme: AbstractFluxScheme

    @property
    def halo(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.scheme.halo

    def compute_cell_fields(self, mesh: Mesh, q: Cells) -> dict[str, Cells]:
        is_ghost = ~_make_interior_mask(mesh, 1)
        return self.scheme.compute_cell_fields(mesh, q) | {"is_ghost": is_ghost.astype(q.dtype)}

    def limit_fluxes(
        self, mesh: Mesh, q: Cells, flux: FacePair, velocity: FacePair, dt: ArrayLike
    ) -> FacePair:
        return self.scheme.limit_fluxes(mesh, q, flux, velocity, dt)

    def flux(self, window: Window) -> Faces:
        ghost_fraction = window.average_to_faces("is_ghost")
        # The positivity limiter would count a flux between two ghost cells as outflow.
        wall_flux = jnp.where(ghost_fraction < 1, Upwind1().flux(window), 0)
        return jnp.where(ghost_fraction > 0, wall_flux, self.scheme.flux(window))


def _make_interior_mask(mesh: Mesh, ring_width: int) -> Bool[Array, "y x"]:
    """Return a mask that is false within `ring_width` cells of an edge that is not periodic."""
    widths = [0 if axis in mesh.periodic else ring_width for axis in "yx"]
    rows, columns = (
        (jnp.arange(size) >= width) & (jnp.arange(size) < size - width)
        for size, width in zip(mesh.wet.shape, widths, strict=True)
    )
    return rows[:, None] & columns[None, :]


@eqx.filter_jit
def _compute_tendency(
    scheme: AbstractFluxScheme,
    mesh: Mesh,
    h: GhostedField,
    u: GhostedField,
    v: GhostedField,
    wall: Wall,
    dt: Array | None,
    positive: bool,
) -> GhostedField:
    h, u, v = _to_mesh_layout(mesh, h, u, v)
    scheme = _SchemeWithOpenWalls(scheme) if wall == "open" else scheme
    tendency = advect(scheme, mesh, h, u, v, None if dt is None else dt.astype(h.dtype), positive)
    is_advanced = _make_interior_mask(mesh, _ZERO_RING_WIDTHS[wall])
    return _add_ghost_cells(jnp.where(is_advanced, tendency, 0), mesh.periodic)


@eqx.filter_jit
def _apply_correction(
    scheme: AbstractFluxScheme,
    mesh: Mesh,
    h: GhostedField,
    u: GhostedField,
    v: GhostedField,
    duration: Array,
    bounds: Float[Array, "2"] | None,
) -> GhostedField:
    is_advanced = mesh.wet & _make_interior_mask(mesh, _ZERO_RING_WIDTHS["closed"])
    mesh = eqx.tree_at(lambda mesh: mesh.wet, mesh, is_advanced)
    q, u, v = _to_mesh_layout(mesh, h, u, v)
    q, duration = jnp.where(is_advanced, q, 0), duration.astype(q.dtype)
    transports = compute_correction_transports(scheme, mesh, (q, u, v), duration, duration)
    lower, upper = compute_range(mesh, q) if bounds is None else bounds.astype(q.dtype)
    end = apply_optimization_barrier(q + mesh.compute_convergence(*transports))
    end = limit_cycle_change(mesh, q, q, end, (lower, upper))
    end, is_advanced = (_add_ghost_cells(x, mesh.periodic) for x in (end, is_advanced))
    return jnp.where(is_advanced, end, h)


def _to_mesh_layout(mesh: Mesh, *fields: GhostedField) -> tuple[Cells, XFaces, YFaces]:
    dtype = jnp.result_type(*fields, 0.0)
    h, u, v = (_remove_ghost_cells(field.astype(dtype), mesh.periodic) for field in fields)
    # The first face is the last one again. It is closed unless the axis is periodic.
    faces = jnp.concatenate([u[:, -1:], u], axis=1), jnp.concatenate([v[-1:], v])
    return h, *apply_optimization_barrier(faces)


def _add_ghost_cells(field: Array, axes: Sequence[str]) -> Array:
    return jnp.pad(field, [(int(axis in axes),) * 2 for axis in "yx"])
