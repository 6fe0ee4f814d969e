"""The ladder: idealised advection benchmarks, with thresholds relative to WENO5."""

from collections.abc import Callable
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from geohybrid.evaluation import rungs
from geohybrid.evaluation.deformational_flow import (
    PUBLISHED_ERRORS,
    TRACERS,
    advect_deformational_flow,
)
from geohybrid.files import METRICS, write_json
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.plots.figures import write_figures
from geohybrid.workers import run_jobs

ROUND_OFF = 1e-12
MIN_ORDER = 4.7
MAX_SMOOTH_ERROR_RATIO = 2
MAX_ADDED_EXCURSION = 0.05
RUNGS = {
    "sine": ("sine_order", "sine_rmse"),
    "square": ("square_l1", "square_overshoot"),
    "scaling": ("scale_error",),
    "disc": ("disc_l1", "disc_overshoot"),
    "coast": ("mass_drift", "land_flux"),
    "deformation": tuple(
        f"deformation_{tracer}_{score}" for score in ("error", "excursion") for tracer in TRACERS
    ),
}
"""The scores that each rung holds to a threshold."""
UNCHECKED_SCORES = tuple(
    f"deformation_{tracer}_{score}"
    for score in ("peak_excursion", "notebook_error")
    for tracer in TRACERS
)
"""The scores that are reported without a threshold."""


def _run_deformation_rung(scheme: AbstractFluxScheme, positive: bool) -> xr.Dataset:
    """Return the deformational flow's fields, and one scalar for each score of each tracer."""
    result = advect_deformational_flow(scheme, positive)
    fields = {f"deformation_{name}": field for name, field in result.items() if field.ndim > 1}
    scores = {
        f"deformation_{tracer}_{name}": score.sel(tracer=tracer, drop=True)
        for name, score in result.items()
        if score.ndim == 1
        for tracer in TRACERS
    }
    return xr.Dataset(fields | scores)


def _run_in_float64(rung: Callable[..., xr.Dataset], *arguments: Any) -> xr.Dataset:
    with jax.enable_x64():
        return rung(*arguments).as_numpy()


def _make_jobs(scheme: AbstractFluxScheme, positive: bool) -> list[Callable[[], xr.Dataset]]:
    """Return a picklable job for each problem, with the slowest first."""
    non_negative = _run_deformation_rung, rungs.advect_slotted_disc, rungs.advect_square_wave
    others = rungs.advect_smooth_wave, rungs.measure_convergence, rungs.measure_scale_error
    return [
        *(
            partial(_run_in_float64, rung, scheme, positive)
            for rung in (*non_negative, rungs.advect_past_coast)
        ),
        *(partial(_run_in_float64, rung, scheme) for rung in others),
    ]


def run_benchmarks(scheme: AbstractFluxScheme, positive: bool = False) -> xr.Dataset:
    """Run every rung in float64.

    Args:
        scheme: Any flux-form scheme.
        positive: Whether the rungs with non-negative fields use the limiter of `advect`.

    Returns:
        The fields that the figures show, and a dimensionless scalar for each score in `RUNGS` and
        `UNCHECKED_SCORES`.
    """
    return xr.merge([job() for job in _make_jobs(scheme, positive)])


def is_within_threshold(key: str, value: float, weno5: float) -> bool:
    """Return whether one score passes.

    Args:
        key: The name of a score in `RUNGS`.
        value: The scheme's score. NaN fails.
        weno5: WENO5's score on the same problem.
    """
    if key == "sine_order":
        return value >= MIN_ORDER
    if key == "sine_rmse":
        return value <= MAX_SMOOTH_ERROR_RATIO * weno5
    if key.endswith("_excursion"):
        return value <= weno5 + MAX_ADDED_EXCURSION
    is_relative = key.endswith(("_l1", "_overshoot")) or key in RUNGS["deformation"]
    return value <= ROUND_OFF + (weno5 if is_relative else 0)


def extract_scores(result: xr.Dataset) -> dict[str, float]:
    """Return the scalar scores in a result of `run_benchmarks`."""
    return {key: float(result[key]) for keys in (*RUNGS.values(), UNCHECKED_SCORES) for key in keys}


def check_thresholds(scores: dict[str, float], weno5: dict[str, float]) -> dict[str, bool]:
    """Return whether each rung passes, given the scheme's scores and WENO5's."""
    return {
        rung: all(is_within_threshold(k, scores[k], weno5[k]) for k in keys)
        for rung, keys in RUNGS.items()
    }


def run_ladder(
    name: str, scheme: AbstractFluxScheme, positive: bool, output_directory: Path
) -> dict[str, Any]:
    """Run every rung for a scheme and for WENO5 in parallel, and write the results.

    Args:
        name: The scheme's label in the metrics and figures.
        scheme: Any flux-form scheme.
        positive: Whether `scheme` runs with the positivity limiter of `advect`.
        output_directory: The directory that receives metrics.json and a figure for each rung.

    Returns:
        The contents of metrics.json: each score, which is None if its run diverged, `passed` for
        each rung, WENO5's scores under `baselines`, and Zhuang et al.'s under `published`.
    """
    jobs = {name: _make_jobs(scheme, positive)}
    jobs.setdefault("weno5", _make_jobs(Weno5(), False))
    parts: dict[Any, xr.Dataset] = run_jobs(
        "ladder", {job: job for each in jobs.values() for job in each}
    )
    results = {key: xr.merge([parts[job] for job in each]) for key, each in jobs.items()}
    scores, weno5 = extract_scores(results[name]), extract_scores(results["weno5"])
    passed = check_thresholds(scores, weno5)
    metrics: dict[str, Any] = {
        key: value if isfinite(value) else None for key, value in scores.items()
    }
    metrics |= {"scheme": name, "passed": passed, "baselines": {"weno5": weno5}}
    metrics["published"] = {
        f"zhuang_{method}": {
            f"deformation_{tracer}_notebook_error": error
            for tracer, error in zip(TRACERS, errors, strict=True)
        }
        for method, errors in PUBLISHED_ERRORS.items()
    }
    write_json(output_directory / METRICS, metrics)
    write_figures(output_directory / "figures", "ladder", results=results, passed=passed)
    return metrics
