"""Errors and climate statistics as plain numbers, each with its uncertainty."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from geohybrid.intervals import MIN_SAMPLE_COUNT, compute_rmse_interval
from geohybrid.ocean.climate import Estimate, compute_eddy_energy, estimate_mean, estimate_statistic
from geohybrid.ocean.physics import DAYS_PER_YEAR
from geohybrid.ocean.separation import compute_median_separation
from geohybrid.ocean.zonal_flow import JET_WINDOW_DAYS

_SCALAR_SERIES = ("kinetic_energy", "depth_mean_kinetic_energy", "separation", "roughness")
_SCALAR_SERIES += ("jet_count", "jet_speed", "transport")


def _select_verified_errors(scores: xr.Dataset) -> dict[str, np.ndarray]:
    """Return the square errors of the verified starts, for each positive lead that has any."""
    errors = scores["square_error"].values.T
    leads = zip(scores["lead"].values[1:], errors[1:], strict=True)
    return {f"{day:.10g}": row[~np.isnan(row)] for day, row in leads if not np.isnan(row).all()}


def select_coastal_errors(scores: xr.Dataset) -> xr.Dataset:
    """Return `scores` with the errors beside land as its `square_error`."""
    return scores.assign(square_error=scores["coastal_square_error"])


def compute_rmse(scores: xr.Dataset) -> dict[str, float]:
    """Return the RMSE in SI units by lead day, for a result of `Forecasts.score`."""
    return {
        day: float(np.sqrt(errors.mean()))
        for day, errors in _select_verified_errors(scores).items()
    }


def compute_error_intervals(scores: xr.Dataset) -> dict[str, dict[str, Any]]:
    """Return the RMSE's `value` and 95% `interval` (None for too few starts) by lead day."""
    return {
        day: {"value": float(np.sqrt(errors.mean())), "interval": compute_rmse_interval(errors)}
        for day, errors in _select_verified_errors(scores).items()
    }


def compute_error_ratio(scores: xr.Dataset, baseline: xr.Dataset) -> dict[str, dict[str, Any]]:
    """Return the RMSE over that of `baseline`, in the layout of `compute_error_intervals`."""
    pairs = zip(
        _select_verified_errors(scores).items(),
        _select_verified_errors(baseline).values(),
        strict=True,
    )
    return {
        day: {
            "value": float(np.sqrt(model_errors.mean() / baseline_errors.mean())),
            "interval": compute_rmse_interval(model_errors, baseline_errors),
        }
        for (day, model_errors), baseline_errors in pairs
        if baseline_errors.all()
    }


def _serialise_estimate(estimate: Estimate) -> dict[str, Any]:
    mean, standard_error, margin = map(float, estimate)
    if np.isnan(margin):
        return {"mean": mean, "standard_error": None, "interval": None}
    interval = [mean - margin, mean + margin]
    return {"mean": mean, "standard_error": standard_error, "interval": interval}


def compute_climate_metrics(climate: xr.Dataset) -> dict[str, Any]:
    """Return the scalar statistics of a result of `compute_climate`, in SI units.

    Each has a `mean`, a `standard_error` and a 95% `interval`, or None for too few blocks of time.
    `jet_positions` lists the y of each jet in the last year of a basin that is periodic in x.
    """
    estimates = {name: estimate_mean(climate, name) for name in _SCALAR_SERIES if name in climate}
    estimates["eddy_energy"] = estimate_statistic(
        lambda jackknife: compute_eddy_energy(climate, jackknife).mean(["y", "x"])
    )
    if "separation" in climate:
        median = partial(compute_median_separation, climate)
        estimates["median_separation"] = estimate_statistic(median)
    days = np.ptp(climate["time"].values)
    if round(days / JET_WINDOW_DAYS) < MIN_SAMPLE_COUNT:  # Blocks within a window are identical.
        for name in estimates.keys() & {"jet_count", "jet_speed"}:
            estimates[name] = Estimate(estimates[name].mean, np.array(np.nan), np.array(np.nan))
    metrics = {
        "years": float(days / DAYS_PER_YEAR),
        **{name: _serialise_estimate(estimate) for name, estimate in estimates.items()},
        "band_energy": {
            str(band): _serialise_estimate(estimate_mean(climate.sel(band=band), "band_energy"))
            for band in climate["band"].values
        },
    }
    if "jet_axis" in climate:
        metrics["jet_positions"] = climate["y"].values[climate["jet_axis"].values[-1] > 0].tolist()
    return metrics
