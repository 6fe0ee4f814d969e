"""Diagnostics of a flux-form scheme: its weights and kernel at each face, and its dispersion."""

from functools import partial
from math import log

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike

from geohybrid.numerics.advection import AbstractFluxScheme, advect
from geohybrid.numerics.layers import State
from geohybrid.numerics.mesh import Cells, Mesh, XFaces, YFaces
from geohybrid.numerics.schemes.reconstruction import AbstractWenoScheme
from geohybrid.numerics.window import Faces, Window
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.labels import add_geography
from geohybrid.program_cache import jit_with_cache


class _ImpulseWindow(Window):
    """A unit impulse in each cell along the flow in turn, with the real window's weights."""

    def __init__(self, window: Window, cells: Array) -> None:
        vars(self).update(vars(window), cache={})
        self.cells = cells[:, None, None]

    def q(self, along: int, across: int = 0) -> Faces:
        return (self.cells == along) + jnp.zeros_like(self.velocity)[None]

    def u(self, along: int = 0, across: int = 0) -> Faces:
        return jnp.abs(self.velocity)

    def v(self, along: int, side: int) -> Faces:
        return jnp.zeros_like(self.velocity)


def _compute_face_diagnostics(scheme: AbstractFluxScheme, window: Window) -> dict[str, Array]:
    cells = jnp.arange(1 - scheme.halo, scheme.halo + 1)
    with jax.numpy_rank_promotion("allow"):  # The impulses add a leading axis to the faces.
        flux = scheme.flux(_ImpulseWindow(window, cells))
        maps = {"kernel": flux / jnp.where(window.velocity == 0, jnp.nan, window.velocity)}
    if isinstance(scheme, AbstractWenoScheme):
        candidates, scores, kappa = scheme.compute_weights(window)
        maps["omega"] = jnp.stack(
            [candidates.compute_weighted_mean(scores, row.tolist()) for row in np.eye(len(scores))]
        )
        maps["entropy"] = jax.scipy.special.entr(maps["omega"]).sum(axis=0)
        maps["kappa"] = jnp.zeros_like(window.velocity) if kappa is None else kappa
    return {name: jnp.where(window.is_open, values, jnp.nan) for name, values in maps.items()}


@jit_with_cache
def _compute_on_both_axes(
    scheme: AbstractFluxScheme, mesh: Mesh, q: Cells, u: XFaces, v: YFaces, dt: float | None
) -> dict[str, Array]:
    diagnose = partial(_compute_face_diagnostics, scheme)
    cell_fields = scheme.compute_cell_fields(mesh, q)
    east, north = mesh.map_faces(diagnose, (q, u, v), scheme.halo, dt, cell_fields=cell_fields)
    return {name: jnp.stack([east[name][..., 1:], north[name][..., 1:, :]], -3) for name in east}


def face_maps(
    scheme: AbstractFluxScheme,
    mesh: Mesh,
    q: Cells,
    u: XFaces,
    v: YFaces,
    dt: float | None = None,
    wavenumber: float = 1.5,
) -> xr.Dataset:
    """Return the effective kernel and its damping rate on each cell's east and north face.

    The kernel is the linear stencil that a face applies along the flow with its weights held fixed.

    Args:
        scheme: The flux-form scheme.
        mesh: The grid and its wet mask.
        q: The scalar, with shape (y, x).
        u: The velocity through the x-faces, with shape (y, x + 1).
        v: The velocity through the y-faces, with shape (y + 1, x).
        dt: The time step, for a scheme that reads the Courant number.
        wavenumber: The kΔx at which `damping` is evaluated.

    Returns:
        `kernel(cell, face, y, x)`, where `cell` counts downstream from the upwind cell, and
        `damping(face, y, x)` per unit |u|/Δx, which is negative where the wave decays. A WENO
        scheme also has `omega`, its `entropy` and `kappa`. Faces beside land are NaN.
    """
    leading = {"kernel": ["cell"], "omega": ["candidate"]}
    results = _compute_on_both_axes(scheme, mesh, q, u, v, dt)
    ny, nx = mesh.wet.shape
    maps = xr.Dataset(
        {
            name: ([*leading.get(name, []), "face", "y", "x"], np.asarray(values))
            for name, values in results.items()
        },
        {
            "cell": np.arange(1 - scheme.halo, scheme.halo + 1),
            "face": ["east", "north"],
            "y": (np.arange(ny) + 0.5) * mesh.dy,
            "x": (np.arange(nx) + 0.5) * mesh.dx,
        },
    )
    return maps.assign(damping=compute_damping_rate(maps["kernel"], wavenumber))


def compute_damping_rate(kernel: xr.DataArray, wavenumber: float) -> xr.DataArray:
    """Return Re[−ĉ(k)(1 − exp(−ik))] for a kernel over `cell`, at kΔx = `wavenumber`."""
    phase = wavenumber * kernel["cell"]
    rate = (kernel * (np.cos(phase - wavenumber) - np.cos(phase))).sum("cell", skipna=False)
    return rate.assign_attrs(wavenumber=wavenumber)


def window_anatomy(
    scheme: AbstractFluxScheme,
    values: ArrayLike | list[float],
    wavenumber: float = 1.5,
    courant: float = 0.5,
) -> xr.Dataset:
    """Return the variables of `face_maps` at the face after the middle cell of one row.

    Args:
        scheme: The flux-form scheme.
        values: The cell values, in a uniform flow towards higher indices.
        wavenumber: The kΔx at which `damping` is evaluated.
        courant: The Courant number, for a scheme that reads it.
    """
    row = jnp.asarray(values, float)
    middle, row = (len(row) - 1) // 2 + scheme.halo, jnp.pad(row, scheme.halo, mode="edge")
    mesh = Mesh(jnp.ones((1, len(row)), bool), 1.0, 1.0, periodic=True)
    flow = jnp.ones((1, len(row) + 1)), jnp.zeros((2, len(row)))
    maps = face_maps(scheme, mesh, row[None], *flow, courant, wavenumber)
    return maps.isel(face=0, y=0, x=middle, drop=True)


def gyre_anatomy(
    scheme: AbstractFluxScheme, model: AbstractOceanModel, q: State, wavenumber: float = 1.5
) -> xr.Dataset:
    """Return `face_maps` and `q` for the top layer of an ocean state.

    Args:
        scheme: The flux-form scheme to inspect, which need not be the model's.
        model: The ocean that gives the grid and the flow.
        q: A state of `model`.
        wavenumber: The kΔx at which `damping` is evaluated.
    """
    mesh, pv, u, v = eqx.filter_jit(type(model).select_advected_fields)(model, q)
    maps = face_maps(scheme, mesh, pv, u, v, model.grid.dt, wavenumber)
    maps = maps.assign(q=(("y", "x"), np.where(mesh.wet, pv, np.nan)))
    return add_geography(maps, model.domain)


@eqx.filter_jit
def compute_entropy_deficit(model: AbstractOceanModel, q: State) -> Cells:
    """Return the maximum entropy of ω minus its entropy, averaged over each top cell's faces."""
    scheme = model.top_layer_scheme.advection_scheme
    assert isinstance(scheme, AbstractWenoScheme)
    maps = _compute_on_both_axes(scheme, *model.select_advected_fields(q), model.grid.dt)
    east, north = log(len(maps["omega"])) - maps["entropy"]
    faces = jnp.stack([east, north, jnp.roll(east, 1, axis=1), jnp.roll(north, 1, axis=0)])
    return jnp.nan_to_num(jnp.nanmean(faces, axis=0)).clip(0)


def dispersion(scheme: AbstractFluxScheme, speed: float = 0.3, courant: float = 0.5) -> xr.Dataset:
    """Return the `frequency` and `growth` of each sinusoid by `wavenumber`, per unit u/Δx.

    For a nonlinear scheme, only the response at the sinusoid's own wavenumber counts.

    Args:
        scheme: The flux-form scheme.
        speed: The uniform velocity in m/s, which matters only for a fixed hyperviscosity.
        courant: The Courant number, for a scheme that reads it.
    """
    cells = 67  # Prime, so that every wave meets the grid at every phase.
    k = 2 * np.pi * np.arange(1, cells // 2 + 1) / cells
    waves = np.exp(1j * (k[:, None] * np.arange(cells) + 0.3))
    tendencies = _compute_wave_tendencies(
        scheme, jnp.asarray(np.real(waves)), speed, courant / speed
    )
    response = 2 * np.mean(np.asarray(tendencies) * waves.conj(), axis=1) / speed
    curves = {"frequency": ("wavenumber", -response.imag), "growth": ("wavenumber", response.real)}
    return xr.Dataset(curves, {"wavenumber": k})


@jit_with_cache
def _compute_wave_tendencies(
    scheme: AbstractFluxScheme, waves: Array, speed: float, dt: float
) -> Array:
    cells = waves.shape[1]
    mesh = Mesh(jnp.ones((1, cells), bool), 1.0, 1.0, periodic=True)
    u, v = jnp.full((1, cells + 1), speed, waves.dtype), jnp.zeros((2, cells), waves.dtype)
    return jax.lax.map(lambda q: advect(scheme, mesh, q[None], u, v, dt)[0], waves)
