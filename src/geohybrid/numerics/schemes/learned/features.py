"""Finite differences of q and of the velocity near a face, and the network's scale-free inputs."""

from functools import cached_property, reduce

import jax.numpy as jnp

from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.operators import sum_arrays
from geohybrid.numerics.scaling import apply_algebraic_sigmoid, compute_inverse_norm
from geohybrid.numerics.window import FaceMask, Faces, Window, compute_higher_difference

FEATURE_COUNT, CORNER_COUNT = 21, 16
GATE_THRESHOLD = 1e-3
"""The roughness at which the gate is 1/2, which is that of a wave about 20 cells long."""
_CORNER_POSITIONS = [(k, (i, 1)) for k in (-1, 0, 1) for i in (k, k + 1)]
_CORNER_POSITIONS += [(-1, (-1, 0)), (1, (2, 0))]
"""The first column of each 2 x 2 block that can hold a convex corner, and its cell of land."""


def _compute_centred_differences(
    lower: Faces, upper: Faces, both_wet: FaceMask
) -> tuple[Faces, Faces]:
    """Return the centred first and second differences, given the two one-sided first differences.

    Beside land the first difference is one-sided and the second is zero.
    """
    first = jnp.where(both_wet, 0.5, 1) * (lower + upper)
    return apply_optimization_barrier((first, jnp.where(both_wet, upper - lower, 0)))


class LocalFeatures:
    """Undivided differences on the 6 x 3 cells around a face, in the frame of its flow.

    x runs downstream and y across the flow. Dictionary keys count cells along x, from the upwind
    cell at 0. So `qx[k]` is q[k + 1] − q[k], and `qy[k]` and `qyy[k]` are the centred first and
    second differences across the flow at cell k. The velocity's differences are at the face.
    """

    def __init__(self, window: Window) -> None:
        self._window = window
        self.qx = apply_optimization_barrier({k: window.along(1, k) for k in range(-2, 3)})
        self.qy: dict[int, Faces] = {}
        self.qyy: dict[int, Faces] = {}
        for k in range(-1, 3):
            lower = window.compute_difference((k, -1), (k, 0))
            upper = window.compute_difference((k, 0), (k, 1))
            both_wet = window.wet(k, -1) & window.wet(k, 1)
            self.qy[k], self.qyy[k] = _compute_centred_differences(lower, upper, both_wet)
        self.face_qy = (self.qy[0] + self.qy[1]) / 2

        self.u = window.u()
        lower_open, upper_open = (window.wet(0, side) & window.wet(1, side) for side in (-1, 1))
        lower = jnp.where(lower_open, self.u - window.u(0, -1), 0)
        upper = jnp.where(upper_open, window.u(0, 1) - self.u, 0)
        self.uy, self.uyy = _compute_centred_differences(lower, upper, lower_open & upper_open)
        upstream, downstream = window.u(-1), window.u(1)
        self.ux = apply_optimization_barrier((downstream - upstream) / 2)
        self.uxx = apply_optimization_barrier(downstream + upstream - 2 * self.u)
        upwind, downwind = ((window.v(k, 0) + window.v(k, 1)) / 2 for k in (0, 1))
        self.v, self.vx = apply_optimization_barrier(((upwind + downwind) / 2, downwind - upwind))

        self._land_flags = [~(lower_open & upper_open), ~window.wet(-1), ~window.wet(2)]
        # Each norm includes every difference that it divides, so the features are bounded.
        qy, qyy = self.qy, self.qyy
        cross_stream = [qy[-1] / 2, qy[0], qy[1], qy[2] / 2, qyy[0], qyy[1]]
        self.inverse_q_norm = 2 * compute_inverse_norm([*self.qx.values(), *cross_stream])
        shears = [2 * self.uy, 2 * self.vx, 2 * self.ux, self.uxx, self.uyy]
        self._inverse_speed = compute_inverse_norm([self.u, self.v, *shears])

    def along(self, order: int, start: int) -> Faces:
        """Return the difference of `order` along x that begins at cell `start`."""
        return compute_higher_difference(self.qx.__getitem__, order, start)

    @cached_property
    def gate(self) -> Faces:
        """ρ/(ρ + 10⁻³), for the normalised sum ρ of squared third and fourth differences.

        It is near 1 at a front, O(Δx⁴) where q is smooth, and independent of the sign of u.
        """
        qy, qyy = self.qy, self.qyy
        qxxxx = (self.along(4, -2) + self.along(4, -1)) / 2
        qxxy, qxyy = (qy[2] - qy[1] - qy[0] + qy[-1]) / 2, qyy[1] - qyy[0]
        differences = [self.along(3, -1), qxxxx, qxxy, qxyy]
        roughness = sum_arrays([(self.inverse_q_norm * x) ** 2 for x in differences])
        return apply_optimization_barrier(roughness / (roughness + GATE_THRESHOLD))

    @cached_property
    def signs(self) -> list[Faces]:
        """Smooth approximations of the sign of q's slope along the flow and across it."""
        slopes = self.qx[0], self.face_qy
        signs = [apply_algebraic_sigmoid(4 * self.inverse_q_norm * slope) for slope in slopes]
        return apply_optimization_barrier(signs)

    def compute_normal_flow_factor(self) -> Faces:
        """Return a factor that is near 1 where the flow is normal to the face, and 0 at u = 0."""
        return apply_optimization_barrier(apply_algebraic_sigmoid(4 * self.u * self._inverse_speed))

    def compute_speed(self) -> Faces:
        """Return the norm of the velocity and of its differences over a cell."""
        return 1 / self._inverse_speed

    def compute_orientation(self) -> list[Faces]:
        """Return cos 2θ, sin 2θ and the squared coherence of the 3 x 3 structure tensor of ∇q.

        The first two are multiplied by the coherence, which keeps them smooth where θ is
        undefined. The sine is also multiplied by v, which makes it invariant under reflection.
        """
        cells = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        difference = self._window.compute_difference
        in_x = apply_optimization_barrier([difference((i - 1, j), (i + 1, j)) for i, j in cells])
        in_y = apply_optimization_barrier([difference((i, j - 1), (i, j + 1)) for i, j in cells])
        inverse_norm = compute_inverse_norm(in_x + in_y)
        slopes = [(inverse_norm * x, inverse_norm * y) for x, y in zip(in_x, in_y, strict=True)]
        cos = sum_arrays([x * x - y * y for x, y in slopes])
        sin = sum_arrays([2 * x * y for x, y in slopes])
        return [cos, sin * self.v * self._inverse_speed, cos**2 + sin**2]

    def compute_corner_features(self) -> list[Faces]:
        """Return, for each position of a convex corner of land, its count and its signed side.

        A convex corner has three wet cells around it, so all of these are zero in a rectangle.
        """

        def detect_convex_corner(column: int, land_cell: tuple[int, int], side: int) -> Faces:
            cells = [(i, j) for i in (column, column + 1) for j in (0, 1)]
            matches = [self._window.wet(i, j * side) ^ ((i, j) == land_cell) for i, j in cells]
            return reduce(jnp.logical_and, matches).astype(self.u.dtype)

        pairs = [[detect_convex_corner(*at, side) for side in (1, -1)] for at in _CORNER_POSITIONS]
        parity = self.signs[0] * self.signs[1]
        counts = [left + right for left, right in pairs]
        return counts + [parity * (left - right) for left, right in pairs]

    def compute_features(self) -> list[Faces]:
        """Return the normalised differences and three flags for land.

        They are invariant to the scale, offset and sign of q. Multiplying by the signs of the two
        slopes makes them invariant under reflection too.
        """
        q_scale, u_scale = self.inverse_q_norm, self._inverse_speed
        sign_x, sign_y = self.signs
        return [
            *(sign_x * q_scale * x for x in [*self.qx.values(), self.qyy[0], self.qyy[1]]),
            *(sign_y * q_scale * x for x in self.qy.values()),
            *(u_scale * x for x in [self.u, 3 * self.ux, 3 * self.uxx, 3 * self.uyy]),
            *(sign_x * sign_y * u_scale * x for x in [self.v, 3 * self.uy, 3 * self.vx]),
            *(flag.astype(q_scale.dtype) for flag in self._land_flags),
        ]
