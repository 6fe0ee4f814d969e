"""Check that a user's truth fits the configured physics."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil, inf, prod
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Float
lazy from scipy import ndimage
lazy from scipy.optimize import minimize_scalar

from geohybrid.errors import InputError
from geohybrid.numerics.layers import State
from geohybrid.numerics.schemes.linear import Upwind5
from geohybrid.ocean.conventions import check_conventions, check_periodicity
from geohybrid.ocean.domain import Domain, get_domain, list_nested_domains
from geohybrid.ocean.forcing_terms import ForcingTerms
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.inversion import create_inversion
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import DAY, Physics
from geohybrid.ocean.presets import list_presets, load_preset
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.snapshots import Snapshots, open_snapshots
from geohybrid.program_cache import jit_with_cache

SAMPLE_COUNT = 4
MIN_CELLS_PER_AXIS = 8
MAX_CELL_COUNT = 160**2
MAX_STEP_COUNT = 500
"""For a candidate. The given physics has four times as many, so the limit favours no other."""
COURANT_NUMBER = 0.5
SMOOTHING_CELLS = 2.0
"""The width of the Gaussian filter that removes most of the discretisation error."""
ACCEPTED_ERROR = 0.1
"""A forecast error below this fraction of persistence's needs no search for other physics."""
REJECTION_RATIO = 0.4
"""Other physics must reduce the errors of both the given physics and persistence to this."""


class _Candidate(NamedTuple):
    """An alternative hypothesis about the truth: its physics, and a field to add to q."""

    physics: Physics
    correction: Float[np.ndarray, "*layer y x"] | float
    advice: str


class _Hindcast:
    """A forecast of one snapshot from the previous one, over the last of the shortest intervals."""

    def __init__(self, snapshots: Snapshots, domain: Domain) -> None:
        index = np.flatnonzero((gaps := np.diff(snapshots.days).round(4)) == gaps.min())[-1]
        self.domain, self.days = domain, snapshots.days[index : index + 2]
        self.start, self.end = (
            domain.regrid_state(read()) for read in snapshots.readers[index : index + 2]
        )
        self.model = QGModel(Upwind5(), domain.physics, Grid(domain.dx))
        self.persistence_error = self._compute_distance(self.start)
        self.error = self.compute_error(_Candidate(domain.physics, 0.0, ""), 4 * MAX_STEP_COUNT)

    def compute_error(self, candidate: _Candidate, max_steps: int = MAX_STEP_COUNT) -> float:
        """Return the forecast's error, which is infinite if it needs more than `max_steps`."""
        # Only arrays are replaced, so all candidates share one compilation.
        inversion = create_inversion(candidate.physics, self.domain.shape[1])
        model = eqx.tree_at(lambda model: model.inversion, self.model, inversion)
        if self.domain.is_doubly_periodic:  # The background gradient is a forcing term.
            sources = ForcingTerms(
                get_domain(candidate.physics, self.domain.shape), None, "float32"
            )
            model = eqx.tree_at(lambda model: model.sources, model, sources)
        duration = float(self.days[1] - self.days[0]) * DAY
        q = _run_forecast(model, self.start + candidate.correction, duration, max_steps)
        return self._compute_distance(q - candidate.correction)

    def _compute_distance(self, q: Float[np.ndarray, "*layer y x"]) -> float:
        difference = ((q - self.end) * self.domain.wet).astype(float)
        modes: Any = ["wrap" if axis in self.domain.periodic else "reflect" for axis in "yx"]
        smoothed = ndimage.gaussian_filter(difference, SMOOTHING_CELLS, mode=modes, axes=(-2, -1))
        error = np.linalg.norm(smoothed)
        return float(error) if np.isfinite(error) else inf


def open_checked_snapshots(settings: DataSettings, physics: Physics, cells: int) -> Snapshots:
    """Return `open_snapshots` of the arguments, after `check_consistency`."""
    snapshots = open_snapshots(settings, physics, cells)
    try:
        check_consistency(snapshots, physics, settings)
    except InputError as error:
        raise InputError(f"{settings.path}: {error}") from None
    return snapshots


def check_consistency(snapshots: Snapshots, physics: Physics, settings: DataSettings) -> None:
    """Check a truth against `physics`, by a short forecast and by the conventions of its q.

    Only positive evidence refuses a truth, and an accurate forecast overrules the conventions.

    Raises:
        InputError: If q is not periodic where the basin is, or if another deformation radius, β,
            background flow or convention of q fits much better.
    """
    domains = list_nested_domains(physics, snapshots.shape)
    usable = [each for each in domains if min(each.shape) >= MIN_CELLS_PER_AXIS]
    affordable = [each for each in usable if prod(each.shape) <= MAX_CELL_COUNT]
    domain = (affordable or usable[:1] or domains)[-1]
    indices = np.unique(np.linspace(0, len(snapshots.days) - 1, SAMPLE_COUNT).astype(int))
    samples = np.stack([domain.regrid_state(snapshots.readers[index]()) for index in indices])
    if usable:
        check_periodicity(samples, domain, settings)
    hindcast = _Hindcast(snapshots, domain) if usable and len(snapshots.days) > 1 else None
    if hindcast is None or hindcast.error >= REJECTION_RATIO * hindcast.persistence_error:
        check_conventions(samples, domain, settings)
    if hindcast is not None and hindcast.error > ACCEPTED_ERROR * hindcast.persistence_error > 0:
        _check_alternatives(hindcast)


def _check_alternatives(hindcast: _Hindcast) -> None:
    domain, physics, error = hindcast.domain, hindcast.domain.physics, hindcast.error
    mean_anomaly = float((hindcast.start - domain.rest)[..., domain.wet].mean())
    families: list[Callable[[float], _Candidate]] = [
        partial(_scale_radii, physics),
        partial(_scale_beta, physics),
    ]
    if any(physics.background_velocities):
        families.append(partial(_scale_background_flow, physics))
    if domain.is_doubly_periodic:
        candidates = _list_preset_candidates(physics)
    else:
        families.append(lambda factor: _subtract_offset(domain, factor * mean_anomaly))
        advice = "the planetary part added; set DataSettings.anomaly=true"
        candidates = [_Candidate(physics, domain.rest, advice)]
    fits = [_fit_factor(hindcast.compute_error, family) for family in families]
    fits += [(hindcast.compute_error(candidate), candidate) for candidate in candidates]
    best_error, best = min(fits, key=lambda fit: fit[0])
    if best_error < REJECTION_RATIO * min(error, hindcast.persistence_error):
        raise InputError(
            f"q does not evolve as the physics predicts: the forecast error from day "
            f"{hindcast.days[0]:g} to {hindcast.days[1]:g} falls to "
            f"{best_error / error:.0%} with {best.advice}"
        )


def _run_forecast(
    model: QGModel, start: Float[np.ndarray, "*layer y x"], duration: float, max_steps: int
) -> Float[np.ndarray, "*layer y x"]:
    """Advance by `duration` seconds at a stable time step, or return NaN if that is too costly."""
    q = model.encode(start)
    advection_rate = float(model.compute_courant_number(q)) / model.grid.dt / COURANT_NUMBER
    wave_rate = abs(model.physics.beta) * max(model.domain.extent)
    step_count = duration * max(
        advection_rate, wave_rate, model.sources.compute_max_damping_rate(), 1 / DAY
    )
    if not step_count <= max_steps:
        return np.full(start.shape, np.nan)
    step_count = ceil(step_count)
    return np.asarray(_advance(model, q, np.array(step_count), np.float32(duration / step_count)))


@jit_with_cache
def _advance(model: QGModel, q: State, step_count: ArrayLike, dt: ArrayLike) -> State:
    return model.advance_dynamic_steps(q, step_count, dt)


def _fit_factor(
    compute_error: Callable[[_Candidate], float], family: Callable[[float], _Candidate]
) -> tuple[float, _Candidate]:
    """Return the least error, and its candidate, over factors from 1/8 to 8."""

    def compute_objective(exponent: float) -> float:
        return min(compute_error(family(2 ** float(exponent))), 1e30)

    result: Any = minimize_scalar(compute_objective, bounds=(-3, 3), options={"xatol": 0.03})
    return float(result.fun), family(2 ** float(result.x))


def _scale_radii(physics: Physics, factor: float) -> _Candidate:
    if physics.layers > 1:
        gravities = tuple(factor**2 * gravity for gravity in physics.reduced_gravities)
        return _replace_parameter(physics, "reduced_gravities", gravities)
    if physics.thicknesses:
        return _replace_parameter(physics, "gravity", factor**2 * physics.gravity)
    return _replace_parameter(physics, "deformation_radius", factor * physics.deformation_radius)


def _scale_beta(physics: Physics, factor: float) -> _Candidate:
    return _replace_parameter(physics, "beta", factor * physics.beta)


def _scale_background_flow(physics: Physics, factor: float) -> _Candidate:
    velocities = tuple(factor * velocity for velocity in physics.background_velocities)
    return _replace_parameter(physics, "background_velocities", velocities)


def _list_preset_candidates(physics: Physics) -> list[_Candidate]:
    """Return the other named oceans that have the basin, extent and layer count of `physics`."""
    presets = {name: load_preset(name)[0] for name in list_presets()}
    return [
        _Candidate(preset, 0.0, f"physics={name}")
        for name, preset in presets.items()
        if preset != physics
        and (preset.basin, preset.extent, preset.layers)
        == (physics.basin, physics.extent, physics.layers)
    ]


def _replace_parameter(physics: Physics, key: str, value: Any) -> _Candidate:
    advice = (
        f"physics.{key} near {_format_value(value)} instead of "
        f"{_format_value(getattr(physics, key))}; set it to the value of that run"
    )
    return _Candidate(replace(physics, **{key: value}), 0.0, advice)


def _subtract_offset(domain: Domain, offset: float) -> _Candidate:
    advice = (
        f"about {offset:.2g} /s subtracted; set DataSettings.offset to the constant of that run"
    )
    return _Candidate(domain.physics, -offset * domain.wet, advice)


def _format_value(value: float | tuple[float, ...]) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(_format_value, value))}]"
    return f"{float(f'{value:.3g}'):g}"
