"""The fixed flux terms Tₖ that learned WENO adds to its one-dimensional reconstruction.

Each is a velocity times differences of q, positive downstream, so it vanishes for constant q. In a
uniform flow each is O(Δx⁵) where q is smooth. The constant factors only set the range of each term.
"""

from math import comb

import jax.numpy as jnp

from geohybrid.numerics.backend.barriers import apply_optimization_barrier
from geohybrid.numerics.operators import sum_arrays
from geohybrid.numerics.scaling import compute_inverse_norm
from geohybrid.numerics.schemes.learned.features import LocalFeatures
from geohybrid.numerics.schemes.linear import compute_linear_weights
from geohybrid.numerics.window import Faces, Window

WIDE_FEATURE_COUNT, UPWIND_TERM_COUNT, SHEAR_TERM_COUNT = 3, 17, 4


class WideStencilFeatures:
    """Differences that extend beyond `LocalFeatures`: five cells along the flow and two across.

    Attributes:
        ninth_order: The ninth-order upwind face value minus the fifth-order one.
        ninth_difference: δx⁹ q / 512, which responds only to the shortest waves.
        qyyy: The third difference across the flow, summed over the face's two cells.
    """

    def __init__(self, window: Window) -> None:
        ninth, fifth = (compute_linear_weights(window, width).compute_offset() for width in (5, 3))
        self.ninth_order = apply_optimization_barrier(ninth - fifth)
        terms = [(-1) ** k * comb(8, k) / 512 * window.along(1, k - 4) for k in range(9)]
        ends_wet = window.wet(-4) & window.wet(5)
        self.ninth_difference = apply_optimization_barrier(
            jnp.where(ends_wet, sum_arrays(terms), 0)
        )
        terms = [
            weight * window.compute_difference((k, j), (k, j + 1))
            for k in (0, 1)
            for j, weight in zip(range(-2, 2), (0.5, -0.5, -0.5, 0.5), strict=True)
        ]
        self.qyyy = apply_optimization_barrier(sum_arrays(terms))

    def compute_relative_features(self, local: LocalFeatures) -> tuple[Faces, list[Faces]]:
        """Return the smoothness ratio, and the three differences as normalised network inputs.

        The ratio is the squared norm of the local differences over that of all differences. It is
        near 0 where the only front is outside the local stencil, which then contributes nothing.
        """
        local_norm = 2 / local.inverse_q_norm
        differences = [local_norm, 4 * self.ninth_order, 2 * self.ninth_difference, self.qyyy / 2]
        inverse_norm = compute_inverse_norm(differences)
        sign_x, sign_y = local.signs
        signed = 16 * sign_x * self.ninth_order, 8 * sign_x * self.ninth_difference
        features = [inverse_norm * x for x in (*signed, sign_y * self.qyyy)]
        return apply_optimization_barrier((local_norm * inverse_norm) ** 2), features


def compute_upwind_terms(
    local: LocalFeatures,
    wide: WideStencilFeatures,
    gate: Faces,
    normal_flow_factor: Faces,
    smoothness_ratio: Faces,
) -> list[Faces]:
    """Return the terms that vanish at u = 0, and so may depend on the sign of u."""
    qy, qyy, u = local.qy, local.qyy, local.u
    gated_u, gated_v = u * gate / 4, gate * normal_flow_factor * local.v / 4
    return [
        u * smoothness_ratio * wide.ninth_order * 4,
        u * smoothness_ratio * wide.ninth_difference * 2,
        u * local.along(5, -2) / 8,
        gated_u * local.along(2, -1) * 2,
        gated_u * local.along(3, -1) * 2,
        gated_u * qyy[0],
        gated_u * qyy[1],
        gated_u * (qyy[2] - qyy[1] - qyy[0] + qyy[-1]) / 2,
        gated_v * local.face_qy,
        gated_v * (qy[-1] - qy[0]),
        gated_v * (qy[2] - qy[1] - qy[0] + qy[-1]) / 2,
        gated_v * (qy[2] - 3 * qy[1] + 3 * qy[0] - qy[-1]) / 2,
        gated_v * smoothness_ratio * wide.qyyy / 2,
        normal_flow_factor * local.uy * smoothness_ratio * wide.qyyy / 3,
        normal_flow_factor * local.uy * (qy[1] - qy[0]) * 2 / 3,
        normal_flow_factor * local.uyy * qyy[0] / 4,
        normal_flow_factor * local.ux * local.along(3, -1) / 3,
    ]


def compute_shear_terms(local: LocalFeatures, gate: Faces) -> list[Faces]:
    """Return the terms that are independent of the sign of u, such as subgrid covariances.

    `gate` must be independent of that sign too.
    """
    return [
        local.uy * local.face_qy * 2 / 3,
        local.vx * local.face_qy * 2 / 3,
        local.ux * local.qx[0] * 2 / 3,
        gate * local.v * (local.qy[1] - local.qy[0]) / 4,
    ]
