"""The 18 online similarity scores of Ross et al. (2023), for two-layer periodic turbulence.

A score is 1 − d(model, truth) / d(baseline, truth). The truth is a fine pseudo-spectral ensemble,
and the baseline is the same method on the model's grid.
"""

from dataclasses import dataclass
from math import nan
from pathlib import Path

import numpy as np
import xarray as xr

from geohybrid.errors import BlowUpError, InputError
from geohybrid.evaluation.quantiles import compute_wasserstein_distance, pool_quantiles
from geohybrid.evaluation.similarity_diagnostics import FIELDS, SPECTRA
from geohybrid.evaluation.similarity_ensemble import (
    PUBLISHED_YEARS,
    check_benchmark_model,
    compute_schedule,
    make_start_state,
    run_ensemble,
)
from geohybrid.evaluation.similarity_reference import MODEL_STREAM, Reference
from geohybrid.files import CACHE
from geohybrid.intervals import compute_margin
from geohybrid.numerics.schemes.spectral import FILTER_CUTOFF
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel

SCORE_NAMES = (*(f"distrib_diff_{x}" for x in FIELDS), *(f"spectral_diff_{x}" for x in SPECTRA))
"""The names of the scores in the authors' code."""

TRUTH_GRID = Grid(3906.25, 3600.0)
REFERENCE_MEMBER_COUNT = 3


@dataclass(frozen=True)
class Similarity:
    """The scores of an ensemble. If a member diverged, every score is NaN.

    Attributes:
        statistics: The result of `run_ensemble` for the model, or None if a member diverged.
        truth: The same for the fine reference.
        baseline: The same for the plain spectral scheme on the model's grid.
        divergence: The message that gives the day of divergence, if there is one.
    """

    statistics: xr.Dataset | None
    truth: xr.Dataset
    baseline: xr.Dataset
    divergence: str | None = None

    @property
    def member_scores(self) -> np.ndarray:
        """The scores of each member alone, with shape (member, 18), ordered as `SCORE_NAMES`."""
        if (statistics := self.statistics) is None:
            return np.full((1, len(SCORE_NAMES)), nan)
        members = (statistics.isel(member=[i]) for i in range(statistics.sizes["member"]))
        return np.stack([compute_scores(each, self.truth, self.baseline) for each in members])

    @property
    def scores(self) -> dict[str, float]:
        """The mean of each score over the members."""
        return dict(zip(SCORE_NAMES, self.member_scores.mean(0).tolist(), strict=True))

    @property
    def mean(self) -> float:
        """The mean over the 18 scores and the members, which estimates the score of one run."""
        return float(self.member_scores.mean())

    @property
    def margin(self) -> float:
        """The half-width of the 95% interval of `mean` for fixed references. NaN for one member."""
        return float(compute_margin(self.member_scores.mean(1), independent=True))

    @property
    def pooled_mean(self) -> float:
        """The mean score of the pooled members, which rises with the ensemble size."""
        if self.statistics is None:
            return nan
        return float(compute_scores(self.statistics, self.truth, self.baseline).mean())

    @property
    def energy_ratio(self) -> float:
        """The depth-mean kinetic energy over the truth's."""
        if self.statistics is None:
            return nan
        return float(self.statistics["kinetic_energy"].mean() / self.truth["kinetic_energy"].mean())


def compute_similarity(
    model: QGModel,
    member_count: int = 3,
    seed: int = 0,
    *,
    truth_grid: Grid = TRUTH_GRID,
    years: float = PUBLISHED_YEARS,
    cache: Path = CACHE,
) -> Similarity:
    """Run an ensemble of `model` from noise and score it.

    Args:
        model: Two layers in a doubly periodic basin, with any scheme and closure.
        member_count: The ensemble size.
        seed: Selects the initial noise. A larger ensemble extends a smaller one.
        truth_grid: The cell width in metres and the time step in seconds of the truth.
        years: The length of a run, in years of 360 days.
        cache: The directory for references that are not shipped, which are computed once.

    Returns:
        The scores. A divergence of `model` is recorded in them and is not raised.

    Raises:
        InputError: If the basin, the layers, the grids or another argument is unsupported.
        BlowUpError: If a reference run diverges.
    """
    if member_count < 1 or seed < 0:
        raise InputError(
            f"member_count must be positive and seed non-negative, not {member_count} and {seed}"
        )
    references = make_references(model, truth_grid, years)
    truth, baseline = (reference.load_or_compute(cache) for reference in references)
    starts = np.stack(
        [make_start_state(model, (MODEL_STREAM, seed, i)) for i in range(member_count)]
    )
    try:
        return Similarity(run_ensemble(model, starts, years), truth, baseline)
    except BlowUpError as error:
        return Similarity(None, truth, baseline, str(error))


def make_references(
    model: QGModel, truth_grid: Grid = TRUTH_GRID, years: float = PUBLISHED_YEARS
) -> tuple[Reference, Reference]:
    """Return the truth and the baseline for `model`, without running them.

    Raises:
        InputError: If the benchmark does not support `model`, `truth_grid` or `years`.
    """
    check_benchmark_model(model)
    compute_schedule(years)
    if model.grid.dx <= truth_grid.dx:
        raise InputError(
            f"the pyqg benchmark needs a grid coarser than the truth's, but grid.dx="
            f"{model.grid.dx:g} m and the truth has dx={truth_grid.dx:g} m"
        )
    baseline_grid = Grid(model.grid.dx, truth_grid.dt)
    return (
        Reference(model.physics, truth_grid, REFERENCE_MEMBER_COUNT, years),
        Reference(model.physics, baseline_grid, REFERENCE_MEMBER_COUNT, years),
    )


def compute_scores(model: xr.Dataset, truth: xr.Dataset, baseline: xr.Dataset) -> np.ndarray:
    """Return the 18 scores for three results of `run_ensemble`, each with its members pooled."""
    return 1 - compute_distances(model, truth) / compute_distances(baseline, truth)


def compute_distances(first: xr.Dataset, second: xr.Dataset) -> np.ndarray:
    """Return the 18 distances between two results of `run_ensemble`, each with its members pooled.

    They are the Wasserstein distances of `FIELDS`, and the root-mean-square differences of
    `SPECTRA` below `compute_max_wavenumber` of the coarser grid.
    """
    limit = min(compute_max_wavenumber(each) for each in (first, second))
    ring_count = int((first["wavenumber"].values < limit).sum())
    quantiles = [
        map(pool_quantiles, each["quantiles"].values.swapaxes(0, 1)) for each in (first, second)
    ]
    spectra = [each["spectra"].values[..., :ring_count].mean(0) for each in (first, second)]
    wasserstein = list(map(compute_wasserstein_distance, *quantiles, strict=True))
    return np.concatenate([wasserstein, np.sqrt(np.square(spectra[0] - spectra[1]).mean(-1))])


def compute_max_wavenumber(statistics: xr.Dataset) -> float:
    """Return the lowest zonal wavenumber, in rad/m, that the filter damps on this run's grid."""
    fundamental = 2 * np.pi / statistics.attrs["length"]
    return fundamental * (FILTER_CUTOFF / statistics.attrs["dx"] // fundamental + 1)
