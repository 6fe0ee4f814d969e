"""The zonal-mean flow of a basin that is periodic in x, its jets and a channel's transport."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
lazy from scipy.signal import find_peaks

from geohybrid.ocean.domain import Domain
from geohybrid.ocean.physics import DAYS_PER_YEAR
from geohybrid.ocean.vertical_modes import Corners

JET_WINDOW_DAYS = DAYS_PER_YEAR
"""The averaging time of the profile in which jets are detected. It is the same for every run,
because jets migrate, and a longer mean has weaker peaks."""

MIN_JET_PROMINENCE = 0.5
"""A jet's least prominence, over the root mean square of one component of the non-uniform flow."""


def compute_zonal_velocity(domain: Domain, psi: Corners) -> Float[Array, " y"]:
    """Return the top layer's mean eastward velocity in m/s over the open faces of each row.

    Args:
        domain: A domain that is periodic in x.
        psi: The streamfunction of every layer in m²/s, as the inversion returns it.

    Returns:
        The total velocity, which includes the background flow. It is zero in a row of land.
    """
    top = domain.select_top_layer(psi)[:, :-1]
    face_counts = (domain.wet & np.roll(domain.wet, 1, axis=1)).sum(axis=1).clip(min=1)
    velocity = (top[:-1] - top[1:]).sum(axis=1) / jnp.asarray(face_counts * domain.dx, psi.dtype)
    return velocity + float(domain.background_velocities.flat[0]) * domain.is_doubly_periodic


def compute_transport(domain: Domain, psi: Corners) -> Float[Array, ""]:
    """Return a channel's eastward volume transport in m³/s, summed over the layers.

    Args:
        domain: A channel.
        psi: The streamfunction of every layer in m²/s.
    """
    thicknesses = jnp.asarray(domain.physics.thicknesses or [domain.physics.depth], psi.dtype)
    return jnp.sum(thicknesses * jnp.ravel(psi[..., 0, 0] - psi[..., -1, 0]))


def find_jet_rows(
    domain: Domain, velocity: Float[np.ndarray, " y"], kinetic_energy: float
) -> Int[np.ndarray, " jet"]:
    """Return the rows in which a zonal-mean profile has a prominent eastward maximum.

    Args:
        domain: A domain that is periodic in x. A maximum on a wall is not a jet.
        velocity: A time mean of `compute_zonal_velocity`.
        kinetic_energy: The top layer's mean kinetic energy over the same time, in m²/s².
    """
    uniform_velocity = abs(velocity.mean())
    variance = kinetic_energy - domain.is_channel * uniform_velocity**2 / 2
    # The lower bound excludes the round-off of a uniform flow.
    prominence = MIN_JET_PROMINENCE * np.sqrt(max(variance, 1e-4 * uniform_velocity**2))
    if domain.is_channel:
        water_rows = np.flatnonzero(domain.wet.any(axis=1))
        return water_rows[find_peaks(velocity[water_rows], prominence=prominence)[0]]
    rows = (velocity.argmin() + np.arange(len(velocity) + 1)) % len(velocity)
    return np.sort(rows[find_peaks(velocity[rows], prominence=prominence)[0]])


def compute_jet_series(
    domain: Domain,
    days: Float[np.ndarray, " time"],
    velocities: Float[np.ndarray, "time y"],
    kinetic_energies: Float[np.ndarray, " time"],
) -> dict[str, np.ndarray]:
    """Detect the jets in consecutive windows of about `JET_WINDOW_DAYS`.

    Args:
        domain: A domain that is periodic in x.
        days: The increasing times of the samples.
        velocities: `compute_zonal_velocity` of each sample.
        kinetic_energies: The top layer's kinetic energy in each sample, in m²/s².

    Returns:
        The values of each sample's window: `jet_axis` (time, y), which is 1 in a jet's row and
        else 0, `jet_count` (time), and `jet_speed` (time), the profile's maximum in m/s.
    """
    axes, speeds = np.zeros(velocities.shape, np.int8), np.zeros(len(days), np.float32)
    window_count = np.clip(round(np.ptp(days) / JET_WINDOW_DAYS), 1, len(days))
    for window in np.array_split(np.arange(len(days)), window_count):
        profile, energy = velocities[window].mean(axis=0), float(kinetic_energies[window].mean())
        axes[np.ix_(window, find_jet_rows(domain, profile, energy))] = 1
        speeds[window] = profile[domain.wet.any(axis=1)].max()
    counts = np.asarray(axes.sum(axis=1), np.int32)
    return {"jet_axis": axes, "jet_count": counts, "jet_speed": speeds}
