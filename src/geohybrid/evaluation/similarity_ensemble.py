"""Ensembles of free runs from noise, reduced to the statistics that the similarity scores need."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from geohybrid.errors import BlowUpError, InputError
from geohybrid.evaluation.quantiles import compute_quantiles
from geohybrid.evaluation.similarity_diagnostics import (
    FIELDS,
    SPECTRA,
    compute_fields,
    compute_isotropic_spectra,
    compute_spectra,
)
from geohybrid.numerics.backend.dispatch import map_on_device
from geohybrid.ocean.model import QGModel, StepperState
from geohybrid.ocean.physics import DAY
from geohybrid.progress import create_progress_bar

PUBLISHED_YEARS = 10.0
"""The length of a published run, in years of 360 days."""

MAX_CHUNK_DAYS = 100
"""The longest interval between two checks for divergence."""

type Member = tuple[StepperState, Float[Array, "spectrum l k"]]
"""The stepper's state, and the sum of the spectra so far."""


def compute_schedule(years: float) -> tuple[int, list[int]]:
    """Return the first day of the daily spectra and the days of the ten snapshots.

    The published runs average from year 5, and their last ten snapshots are at 77,000 to 86,000
    hours. Another value of `years` scales those times.

    Raises:
        InputError: If `years` is less than 0.25, at which the snapshots are a day apart.
    """
    if not 0.25 <= years < inf:
        raise InputError(f"the benchmark's years must be at least 0.25, not {years}")
    hours = np.arange(77, 87) * 1000 * years / PUBLISHED_YEARS
    return round(180 * years), np.rint(hours / 24).astype(int).tolist()


def check_benchmark_model(model: QGModel) -> None:
    """Raise `InputError` unless `model` has two layers in a doubly periodic basin."""
    if not model.domain.is_doubly_periodic or model.physics.layers != 2:
        raise InputError(
            "the pyqg benchmark needs two layers and basin=periodic, as in physics=two_layer_eddy "
            f"or physics=two_layer_jet, but got {model.physics.layers} layer(s) and "
            f"basin={model.physics.basin.name}"
        )


def make_start_state(model: QGModel, seed: Sequence[int]) -> Float[np.ndarray, "layer y x"]:
    """Return pyqg's initial q: uniform noise in the upper layer, most of it constant along y."""
    generator, (row_count, column_count) = np.random.default_rng(seed), model.domain.shape
    noise = 1e-7 * generator.random((row_count, column_count))
    noise += 1e-6 * generator.random((1, column_count))
    return model.domain.rest + np.stack([noise, np.zeros_like(noise)])


def run_ensemble(
    model: QGModel,
    starts: Float[np.ndarray, "member layer y x"],
    years: float = PUBLISHED_YEARS,
    start_day: int = 0,
) -> xr.Dataset:
    """Run `model` and return the statistics of each ensemble member.

    Args:
        model: Two layers in a doubly periodic basin.
        starts: The initial q of each member, in 1/s.
        years: The length of a run, in years of 360 days.
        start_day: The day of `starts`, which must precede the averaging period.

    Returns:
        In SI units, `quantiles` (member, field, bin) of the snapshots, the time-mean isotropic
        `spectra` (member, term, wavenumber) and the depth-mean `kinetic_energy` (member).

    Raises:
        InputError: If the basin, the number of layers or `years` is unsupported.
        BlowUpError: If a member diverges.
    """
    check_benchmark_model(model)
    first_day, snapshot_days = compute_schedule(years)
    last_day, snapshots = snapshot_days[-1], []
    members = _start_members(model, jnp.asarray(starts, model.dtype))
    stops = sorted({*range(start_day, last_day, MAX_CHUNK_DAYS), *snapshot_days})
    label = f"ensemble of {len(starts)} on {model.cells} cells"
    with create_progress_bar(label, last_day, "day", start_day) as bar:
        for start, stop in pairwise(stops):
            members, fields = _advance_members(model, members, np.int32([start, stop, first_day]))
            fields, sums = np.asarray(fields), np.asarray(members[1], float)
            if not (np.isfinite(fields).all() and np.isfinite(sums).all()):
                raise BlowUpError(f"a run on {model.cells} cells diverged by day {stop}")
            if stop in snapshot_days:
                snapshots.append(fields)
            bar.update(stop - start)
    spectra = np.asarray(members[1], float) / (last_day - first_day + 1)
    return summarise_members(model, np.stack(snapshots, axis=2), spectra)


def summarise_members(
    model: QGModel,
    snapshots: Float[np.ndarray, "member field time y x"],
    spectra: Float[np.ndarray, "member spectrum l k"],
) -> xr.Dataset:
    """Return the result of `run_ensemble` for snapshots of `FIELDS` and time means of `SPECTRA`."""
    wavenumbers, densities = compute_isotropic_spectra(spectra, model.physics.extent, model.cells)
    quantiles = np.array([[compute_quantiles(x.ravel()) for x in member] for member in snapshots])
    multiplicity = np.where(2 * np.arange(spectra.shape[-1]) % model.cells, 2, 1)
    layer_energies = (spectra[:, :2] * multiplicity).sum((-2, -1)) / 2
    energy = np.average(layer_energies, 1, model.physics.thicknesses)
    return xr.Dataset(
        {
            "quantiles": (("member", "field", "bin"), quantiles.astype(np.float32)),
            "spectra": (("member", "term", "wavenumber"), densities),
            "kinetic_energy": ("member", energy, {"long_name": "depth-mean kinetic energy"}),
        },
        {
            "field": list(FIELDS),
            "term": list(SPECTRA),
            "wavenumber": ("wavenumber", wavenumbers, {"units": "m-1", "long_name": "wavenumber"}),
        },
        {"dx": model.grid.dx, "length": model.physics.length},
    )


@eqx.filter_jit
def _start_members(model: QGModel, starts: Float[Array, "member layer y x"]) -> Member:
    shape = len(starts), len(SPECTRA), starts.shape[-2], model.cells // 2 + 1
    return jax.vmap(model.start_stepper)(starts), jnp.zeros(shape, starts.dtype)


@eqx.filter_jit
def _advance_members(
    model: QGModel, members: Member, days: Int[np.ndarray, "3"]
) -> tuple[Member, Float[Array, "member field y x"]]:
    """Advance from `days[0]` to `days[1]`, and add the spectra of each day from `days[2]` on."""

    def advance_day(day: Array, member: Member) -> Member:
        state, total = model.stepper.advance(member[0], DAY), member[1]
        return state, jax.lax.cond(
            day + 1 >= days[2],
            lambda: total + compute_spectra(model, model.read_stepper(state)),
            lambda: total,
        )

    def advance_member(member: Member) -> tuple[Member, Array]:
        member = jax.lax.fori_loop(days[0], days[1], advance_day, member)
        return member, compute_fields(model, model.read_stepper(member[0]))

    return map_on_device(advance_member, members)
