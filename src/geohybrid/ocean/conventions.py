"""Check from single snapshots that a user's q has the model's units, background and topology."""

import numpy as np
from jaxtyping import Float
lazy from scipy import ndimage

from geohybrid.errors import InputError
from geohybrid.ocean.domain import Domain
from geohybrid.ocean.physics import DAY, Physics
from geohybrid.ocean.settings import DataSettings

MAX_ROSSBY_NUMBER = 100
"""The largest plausible |q|, relative to the planetary vorticity."""

MAX_SEAM_RATIO = 3
"""The largest plausible difference across a periodic boundary, over the largest in the interior."""

_LAND_ADVICE = "if those cells are land, set basin or basin.path to the coast of that run"


def check_values(values: Float[np.ndarray, " cell"], physics: Physics, day: float) -> None:
    """Check one snapshot's values on water, in 1/s, for missing data and wrong units.

    Raises:
        InputError: If a value is not finite, or is too large to be potential vorticity.
    """
    if count := np.count_nonzero(~np.isfinite(values)):
        raise InputError(
            f"q has NaN or infinite values on day {day:g}, or unwritten ones, in {count} water "
            f"cells; {_LAND_ADVICE}"
        )
    scale = max(abs(physics.f0), abs(physics.beta) * physics.extent[0], Physics.f0)
    outliers = values[abs(values) > MAX_ROSSBY_NUMBER * scale]
    if not outliers.size:
        return
    largest = outliers[abs(outliers).argmax()]
    if len(np.unique(outliers)) <= 2:
        raise InputError(
            f"q is {largest:g} /s in {outliers.size} water cells on day {day:g}, which is probably "
            f"an undeclared fill value; {_LAND_ADVICE}"
        )
    if abs(largest) / DAY < MAX_ROSSBY_NUMBER * scale:
        raise InputError(
            f"q reaches {largest:.3g} on day {day:g}, which is too large for 1/s, so it is "
            "probably per day; set DataSettings.units=day-1, or its true units"
        )
    raise InputError(
        f"q reaches {largest:.3g} on day {day:g}, too large for 1/s; set DataSettings.units"
    )


def check_conventions(
    states: Float[np.ndarray, "time *layer y x"], domain: Domain, settings: DataSettings
) -> None:
    """Check that sampled states include the state at rest, and no constant.

    A convention that `settings` declares is not checked. `check_periodicity` replaces this check in
    a doubly periodic basin, where q has no planetary part and a constant has no effect.

    Raises:
        InputError: If another convention explains the states much better, or land is unmasked.
    """
    if domain.is_doubly_periodic:
        return
    rest = np.broadcast_to(domain.rest, domain.state_shape)
    anomalies = states - rest
    # ψ is constant along a coast, so q is closest to the state at rest there.
    wet = np.pad(domain.wet, ((0, 0), (1, 1)), mode="wrap" if domain.is_channel else "constant")
    is_coastal = domain.wet & ~ndimage.binary_erosion(wet)[:, 1:-1]
    total_spread, anomaly_spread = (
        _compute_spread(field[..., is_coastal]) for field in (states, anomalies)
    )
    if settings.anomaly is None and total_spread < 0.5 * anomaly_spread:
        raise InputError(
            f"q does not vary along the coast as physics.beta={domain.physics.beta:g} implies, so "
            "it probably lacks the planetary part; set DataSettings.anomaly=true to add "
            "it, or correct physics.beta (DataSettings.anomaly=false reads q as it is)"
        )
    if settings.offset is None:
        _check_offset(anomalies[..., domain.wet], domain.physics)
    _check_zero_fill(states, domain)


def check_periodicity(
    states: Float[np.ndarray, "time *layer y x"], domain: Domain, settings: DataSettings
) -> None:
    """Check that sampled states in 1/s are continuous across each periodic boundary.

    `settings.anomaly=True` declares that they are, in a doubly periodic basin.

    Raises:
        InputError: If q has a jump there, as total potential vorticity has along y.
    """
    if not domain.periodic or (domain.is_doubly_periodic and settings.anomaly):
        return
    layers = states.reshape(len(states), -1, *domain.shape).astype(float)
    if domain.is_doubly_periodic and _has_seam_jump(profiles := layers.mean(-1), layers):
        gradients = (profiles[..., -1] - profiles[..., 0]).mean(0) / (domain.extent[0] - domain.dx)
        raise InputError(_describe_meridional_jump(gradients, domain, settings))
    is_open_row = domain.wet.all(axis=1)
    if is_open_row.any() and _has_seam_jump(np.moveaxis(layers[:, :, is_open_row], 2, 0), layers):
        raise InputError(
            f"q has a jump between its last and first columns, so it is not periodic in x as "
            f"basin={domain.physics.basin.name} requires; set basin to the basin of that run"
        )


def _has_seam_jump(
    lines: Float[np.ndarray, "*sample layer cell"], layers: Float[np.ndarray, "time layer y x"]
) -> bool:
    """Return whether the ends of `lines` differ far more than any neighbours do, in any layer."""
    differences = (np.roll(lines, -1, axis=-1) - lines).reshape(-1, *lines.shape[-2:])
    sizes = np.sqrt(np.mean(differences**2, axis=0))
    is_significant = sizes[:, -1] > 0.1 * layers.std(axis=(-2, -1)).mean(axis=0)
    return bool((is_significant & (sizes[:, -1] > MAX_SEAM_RATIO * sizes[:, :-1].max(1))).any())


def _describe_meridional_jump(
    gradients: Float[np.ndarray, " layer"], domain: Domain, settings: DataSettings
) -> str:
    """Return the error message for a q whose jump along y implies these northward gradients."""
    background = domain.pv_gradients.ravel()
    expected = -background if settings.anomaly is False else background
    problem = "q has a jump between its last and first rows"
    if np.linalg.norm(gradients - expected) > 0.25 * np.linalg.norm(background):
        values = ",".join(f"{gradient:.2g}" for gradient in gradients)
        return (
            f"{problem}, as for a northward gradient of {values} /(m s), but basin=periodic needs "
            "the periodic anomaly; subtract that gradient, or set basin to the basin of that run"
        )
    if settings.anomaly is False:
        return (
            f"{problem} once the background gradient is subtracted, so it is probably the anomaly "
            "already; remove DataSettings.anomaly=false"
        )
    return (
        f"{problem} that matches the background gradient, so it is probably total potential "
        "vorticity, but basin=periodic needs the anomaly; set DataSettings.anomaly=false to "
        "subtract the background, or basin=channel if that run had walls"
    )


def _check_zero_fill(states: Float[np.ndarray, "time *layer y x"], domain: Domain) -> None:
    """Check that no area of water is zero throughout, as land is in many files."""
    rest = abs(np.broadcast_to(domain.select_top_layer(domain.rest), domain.shape))
    is_zero = (domain.select_top_layer(states) == 0).all(axis=0) & domain.wet
    is_filled = ndimage.binary_erosion(is_zero, np.ones((3, 3))) & (rest > 0.05 * rest.max())
    if is_filled.any() and not is_zero[domain.wet].all():
        raise InputError(f"q is exactly 0 in {is_zero.sum()} water cells; {_LAND_ADVICE}")


def _compute_spread(values: Float[np.ndarray, "... cell"]) -> float:
    """Return the median absolute deviation over cells, averaged over the other axes."""
    deviations = abs(values - np.median(values, axis=-1, keepdims=True))
    return float(np.median(deviations, axis=-1).mean())


def _check_offset(anomalies: Float[np.ndarray, "... cell"], physics: Physics) -> None:
    mean, half_range = float(anomalies.mean()), physics.beta * physics.extent[0] / 2
    causes = {
        physics.f0 + half_range: "includes f0 and measures y from the southern wall",
        half_range: "measures y from the southern wall",
        physics.f0: "includes f0",
    }
    offset = min(causes, key=lambda candidate: abs(candidate - mean))
    if abs(mean - offset) < 0.5 * abs(offset) and abs(mean) > anomalies.std():
        raise InputError(
            f"q exceeds the state at rest by {mean:.3g} /s on average, so it probably "
            f"{causes[offset]}; set DataSettings.offset={offset:g}, or the constant of "
            "that run, to subtract it (DataSettings.offset=0 reads q as it is)"
        )
