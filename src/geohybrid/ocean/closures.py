"""Subgrid closures, each of which can be added to any scheme."""

import abc
from collections.abc import Sequence
from itertools import zip_longest
from math import pi
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from geohybrid.errors import InputError, require_non_negative
from geohybrid.numerics.backend.barriers import Field, apply_optimization_barrier, pad_with_zeros
from geohybrid.numerics.backend.dispatch import compute_matmul
from geohybrid.numerics.flow import (
    AbstractScheme,
    Flow,
    compute_free_slip_laplacian,
    pad_by_reflection,
    remove_water_mean,
)
from geohybrid.numerics.fourier import FourierGrid, SpectralFlow, Spectrum
from geohybrid.numerics.mesh import Cells, Mesh
from geohybrid.numerics.operators import (
    average_four_points,
    compute_difference,
    slice_shifted_blocks,
    sum_arrays,
)
from geohybrid.numerics.schemes.learned.wall_law import WallLaw
from geohybrid.numerics.schemes.spectral import Spectral

CNN_OUTPUT_SCALE = 0.1
"""The CNN's unit of forcing in a periodic basin or a channel, over RMS(u) RMS(ζ)/Δx."""


class AbstractClosure(eqx.Module):
    """A term in the tendency of q. `closure + closure` and `scheme + closure` add the terms."""

    is_forcing: ClassVar[bool] = False
    """Whether the term reads neither the advection nor a wall, and so suits any core and coast."""

    @abc.abstractmethod
    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        """Return this term in 1/s², given the flow and the scheme's advective tendency."""

    def needs_periodic_basin(self) -> bool:
        """Return whether the term works only in a doubly periodic basin."""
        return False

    def compute_spectral_term(self, flow: SpectralFlow) -> Spectrum | None:
        """Return the transform of a further term that reads every layer, if there is one."""
        return None

    def get_wall_law(self) -> WallLaw | None:
        """Return a law for the viscous flux through walls, which replaces the scheme's own."""
        return None

    def __add__(self, other: AbstractClosure) -> AbstractClosure:
        return ClosureSum(self, other)

    def __radd__(self, scheme: AbstractScheme) -> SchemeWithClosure:
        if isinstance(scheme, SchemeWithClosure):
            return SchemeWithClosure(scheme.scheme, scheme.closure + self)
        return SchemeWithClosure(scheme, self)


class AbstractSpectralClosure(AbstractClosure):
    """A term that is computed from the Fourier transforms of every layer at once."""

    is_forcing: ClassVar[bool] = True

    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        return jnp.zeros_like(advection)

    def needs_periodic_basin(self) -> bool:
        return True

    @abc.abstractmethod
    def compute_spectral_term(self, flow: SpectralFlow) -> Spectrum:
        """Return the transform of this term, in 1/s², with shape (layer, l, k)."""


@final
class ClosureSum(AbstractClosure):
    """The sum of two closures."""

    first: AbstractClosure
    second: AbstractClosure

    @property
    def is_forcing(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.first.is_forcing and self.second.is_forcing

    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        return self.first(flow, advection) + self.second(flow, advection)

    def needs_periodic_basin(self) -> bool:
        return self.first.needs_periodic_basin() or self.second.needs_periodic_basin()

    def compute_spectral_term(self, flow: SpectralFlow) -> Spectrum | None:
        first, second = (each.compute_spectral_term(flow) for each in (self.first, self.second))
        return first if second is None else second if first is None else first + second

    def get_wall_law(self) -> WallLaw | None:
        return self.second.get_wall_law() or self.first.get_wall_law()


@final
class SchemeWithClosure(AbstractScheme):
    """The result of `scheme + closure`, which trains and runs like any other scheme."""

    scheme: AbstractScheme
    closure: AbstractClosure

    @property
    def advection_scheme(self) -> AbstractScheme:
        return self.scheme

    def compute_tendency(self, flow: Flow) -> Cells:
        advection = apply_optimization_barrier(self.scheme.compute_tendency(flow))
        return advection + self.compute_closure(flow, advection)

    def compute_closure(self, flow: Flow, advection: Cells) -> Cells:
        """Return the closure's term for one layer in 1/s², given the scheme's tendency.

        The spectral scheme dissipates through its filter, so the closure reads that as a tendency.
        """
        if isinstance(self.scheme, Spectral):
            grid = FourierGrid(flow.q.shape, flow.mesh.dx, flow.q.dtype)
            rate = jnp.asarray(self.scheme.compute_filter(grid.shape) - 1, flow.q.dtype) / flow.dt
            advection += grid.invert(rate * grid.transform(flow.q + flow.dt * advection))
        return jnp.where(flow.mesh.wet, self.closure(flow, advection), 0)

    def supports_land_mask(self) -> bool:
        return self.scheme.supports_land_mask() and self.closure.is_forcing

    def needs_periodic_basin(self) -> bool:
        return self.scheme.needs_periodic_basin() or self.closure.needs_periodic_basin()

    def with_regime(self, inputs: Float[Array, " regime"]) -> SchemeWithClosure:
        return SchemeWithClosure(self.scheme.with_regime(inputs), self.closure)

    def get_wall_law(self) -> WallLaw | None:
        return self.closure.get_wall_law() or self.scheme.get_wall_law()

    def compute_spectral_closure(self, flow: SpectralFlow) -> Spectrum | None:
        return self.closure.compute_spectral_term(flow)

    def get_split_core(self) -> AbstractScheme | None:
        core = self.scheme.get_split_core() if self.closure.is_forcing else None
        return None if core is None else core + self.closure


@final
class Leith(AbstractClosure):
    """∇·(ν∇ζ) with ν = (C Δx/π)³ |∇ζ|. Its flux through each wall of a channel sums to zero.

    Attributes:
        coefficient: The dimensionless constant C, which must not be negative.
    """

    coefficient: float = eqx.field(static=True, default=0.5)

    def __check_init__(self) -> None:
        require_non_negative("closure.coefficient", self.coefficient)

    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        dx, zeta = flow.mesh.dx, pad_by_reflection(flow.mesh, flow.zeta, -1)
        in_x, in_y = compute_difference(zeta, 1), compute_difference(zeta, 0)

        def compute_flux(normal: Field, tangential: Field) -> Field:
            # In units of 1e-6/s, so that a floor far below any real ζ keeps the sqrt smooth.
            gradient_norm = 1e-6 * jnp.sqrt((1e6 * normal) ** 2 + (1e6 * tangential) ** 2 + 1e-12)
            return apply_optimization_barrier(
                -((self.coefficient / pi) ** 3) * dx * gradient_norm * normal
            )

        east = compute_flux(in_x[1:-1], average_four_points(in_y))
        north = compute_flux(in_y[:, 1:-1], average_four_points(in_x))
        if flow.mesh.periodic == ("x",):
            for row in (0, -1):
                north = north.at[row].subtract(north[row].mean())
        return flow.mesh.compute_convergence(east, north)


@final
class Backscatter(AbstractClosure):
    """Jansen and Held (2014): a negative viscosity returns energy that the scheme removed.

    Each layer has its own viscosity and energy budget. In a channel the viscosity acts on the
    deviation from the zonal mean, so it carries no net flux through a wall.

    Attributes:
        fraction: The fraction of the removed energy to return, which must not be negative.
    """

    fraction: float = eqx.field(static=True, default=0.1)

    def __check_init__(self) -> None:
        require_non_negative("closure.fraction", self.fraction)

    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        mesh, psi, zeta = flow.mesh, flow.compute_centred_psi(), flow.zeta
        if mesh.periodic == ("x",):
            zeta -= zeta.mean(axis=1, keepdims=True)
        elif len(mesh.periodic) == 2:  # The energy that the background flow exchanges is no loss.
            grid = FourierGrid(zeta.shape, mesh.dx, zeta.dtype)
            gradient = grid.invert(grid.differentiate(grid.transform(flow.q), x_order=1))
            advection += flow.u[:, 1:].mean() * gradient
        laplacian = apply_optimization_barrier(compute_free_slip_laplacian(mesh, zeta))
        removed, returned = jnp.maximum(jnp.sum(psi * advection), 0), jnp.sum(psi * laplacian)
        return -self.fraction * removed / jnp.where(returned > 0, returned, jnp.inf) * laplacian


@final
class ZannaBolton(AbstractClosure):
    """The curl of Zanna and Bolton's (2020) momentum forcing, with κ = −C Δx².

    That is κ [(∂ₓₓ − ∂ᵧᵧ)(ζ D̃) + 2 ∂ₓᵧ(ζ D)], for the stretching D̃ and the shear D.

    Attributes:
        coefficient: The dimensionless constant C, from −10 to 10.
    """

    coefficient: float = eqx.field(static=True, default=-0.02)

    def __check_init__(self) -> None:
        if not abs(self.coefficient) <= 10:
            raise InputError(f"closure.coefficient must be -10 to 10, not {self.coefficient}")

    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        dx = flow.mesh.dx
        stretching = (compute_difference(flow.u, 1) - compute_difference(flow.v, 0)) / dx
        neighbours = slice_shifted_blocks(
            pad_by_reflection(flow.mesh, flow.zeta * stretching, -1),
            [(1, 0), (1, 2), (0, 1), (2, 1)],
        )
        west, east, south, north = neighbours
        corners = _compute_corner_stress(flow)
        return -self.coefficient * (
            west + east - south - north + 2 * compute_difference(compute_difference(corners, 0), 1)
        )


def _compute_corner_stress(flow: Flow) -> Field:
    """Return ζ D at every cell corner. It is zero on the walls."""
    mesh, (u, v, zeta) = flow.mesh, (flow.u, flow.v, flow.zeta)
    rows, columns = (slice(None) if axis in mesh.periodic else slice(1, -1) for axis in "yx")
    if mesh.periodic:
        u, v = mesh.pad(u, 1)[rows, 1:-1], mesh.pad(v, 1)[1:-1, columns]
        zeta = mesh.pad(zeta, 1)[rows, columns]
    shear = (compute_difference(v, 1)[rows] + compute_difference(u, 0)[:, columns]) / mesh.dx
    widths = [(0, 0) if axis in mesh.periodic else (1, 1) for axis in "yx"]
    return pad_with_zeros(average_four_points(zeta) * shear, widths)


@final
class CnnForcing(AbstractClosure):
    """Three 3 x 3 convolutions from ζ, u and v to a tendency with zero mean.

    It enforces neither symmetry nor a sign, and every layer shares its weights. In a closed basin
    its scales are constants that suit the default gyre. In a channel or a doubly periodic basin
    they are each layer's own RMS values, since those differ tenfold between layers.

    Args:
        channels: The width of the two hidden layers, from 1 to 256.
        key: The random key for the initial weights. The last kernel starts at zero.

    Raises:
        InputError: If `channels` is out of range.
    """

    is_forcing: ClassVar[bool] = True
    kernels: list[Float[Array, "_outputs _inputs"]]
    biases: list[Float[Array, " _outputs"]]
    channels: int = eqx.field(static=True)

    def __init__(self, channels: int = 8, *, key: PRNGKeyArray) -> None:
        if not 0 < channels <= 256:
            raise InputError(f"closure.channels must be from 1 to 256, not {channels}")
        initialiser = jax.nn.initializers.he_normal(in_axis=1, out_axis=0)
        shapes = zip(jax.random.split(key), (3, channels), strict=True)
        self.kernels = [initialiser(key, (channels, 9 * n), jnp.float32) for key, n in shapes]
        self.kernels.append(jnp.zeros((1, 9 * channels), jnp.float32))
        self.biases, self.channels = [jnp.zeros(channels, jnp.float32) for _ in range(2)], channels

    def __call__(self, flow: Flow, advection: Cells) -> Cells:
        mesh, fields = flow.mesh, (flow.zeta, *flow.compute_centred_velocity())
        if mesh.periodic:
            zeta_scale, speed = (
                _compute_rms(mesh, fields[:1], 1e-6),
                _compute_rms(mesh, fields[1:], 0.01),
            )
            output_scale = CNN_OUTPUT_SCALE * speed * zeta_scale
            inputs = [
                pad_with_zeros(mesh.pad(field / scale, 3, mesh.wet), [(0, 1), (0, 0)])
                for field, scale in zip(fields, (zeta_scale, speed, speed), strict=True)
            ]
        else:
            output_scale = 2e-8
            inputs = [
                pad_with_zeros(field / scale, [(3, 4), (3, 3)])
                for field, scale in zip(fields, (3e-6, 0.2, 0.2), strict=True)
            ]
        (ny, nx), x = advection.shape, apply_optimization_barrier(jnp.stack(inputs).reshape(3, -1))
        # On flattened rows a 3 x 3 convolution is one matrix product, which XLA does far faster.
        offsets = [(0, j * (nx + 6) + i) for j in range(3) for i in range(3)]
        for kernel, bias in zip_longest(self.kernels, self.biases):
            x = compute_matmul(
                kernel,
                apply_optimization_barrier(jnp.concatenate(slice_shifted_blocks(x, offsets))),
            )
            x = x if bias is None else apply_optimization_barrier(jax.nn.silu(x + bias[:, None]))
        forcing = output_scale / mesh.dx * x[0, : ny * (nx + 6)].reshape(ny, -1)[:, :nx]
        return remove_water_mean(mesh, forcing) if mesh.periodic else forcing - forcing.mean()


def _compute_rms(mesh: Mesh, components: Sequence[Cells], unit: float) -> Float[Array, ""]:
    """Return the RMS magnitude of a vector on water. Its floor, 1e-4 `unit`, keeps it smooth."""
    squares = sum_arrays([jnp.where(mesh.wet, field / unit, 0) ** 2 for field in components])
    return unit * jnp.sqrt(squares.sum() / mesh.wet.sum(dtype=squares.dtype) + 1e-8)
