"""The reference simulation that coarse models are trained on and scored against, and its cache."""

import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, inf
from pathlib import Path

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import xarray as xr
from tqdm import tqdm

from geohybrid.errors import BlowUpError, InputError
from geohybrid.files import ROOT
from geohybrid.io import netcdf
from geohybrid.locks import lock_file
from geohybrid.numerics.layers import State
from geohybrid.numerics.regrid import is_multiple_of, remap_field
from geohybrid.numerics.schemes.spectral import Spectral
from geohybrid.numerics.schemes.weno import WenoZ
from geohybrid.ocean.base_model import AbstractOceanModel, create_ocean_model
from geohybrid.ocean.basin_files import resolve_physics
from geohybrid.ocean.domain import Domain, get_domain
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.labels import add_geography, get_coordinates, get_dimensions
from geohybrid.ocean.physics import DAYS_PER_YEAR, Basin, Physics
from geohybrid.progress import create_progress_bar

START_FILE = ROOT / "data" / "gyre_2km_start.nc"
CHECK_DAYS = 8
"""The interval between two checks for divergence."""
SEGMENT_DAYS = 73
DEFAULT_SPINUP_YEARS = 5

REVISION = 1
"""Part of the cache key. Raise it when the model or WENO-Z changes by more than round-off."""

MAX_SEARCHED_SPINUP_YEARS = 100
NOISE_AMPLITUDE = 3e-7
"""The standard deviation in 1/s of the noise that starts a periodic ocean."""

logger = logging.getLogger(__name__)


def _make_physics_recipe(physics: Physics) -> dict[str, float | tuple[float, ...]]:
    """Return the parameters that are set, under their stable identifiers.

    The keys are a file format: caches, weights and the shipped climate store them or their hash,
    so they must not change with the field names. A new parameter must be omitted by default.
    """
    constants = physics.get_constants()
    values = {
        "length": physics.length,
        "length_y": physics.length_y,
        "deformation_radius": physics.deformation_radius,
        "beta": physics.beta,
        "f0": physics.f0,
        "gravity": physics.gravity,
        "depth": physics.depth,
        "rho0": physics.rho0,
        "tau0": physics.tau0,
        "wind_tilt": physics.wind_tilt,
        "wind_asymmetry": physics.wind_asymmetry,
        "drag": physics.drag,
        "viscosity": physics.viscosity,
        "thicknesses": physics.thicknesses,
        "reduced_gravities": physics.reduced_gravities,
        "rigid_lid": physics.rigid_lid or None,
        "background_velocities": physics.background_velocities,
        "pv_gradients": physics.pv_gradients,
        "abyssal_gravity": constants.get("abyssal_gravity"),
        "vortex_rossby_number": constants.get("vortex_rossby_number"),
    }
    return {
        key: value if isinstance(value, tuple) else float(value)
        for key, value in values.items()
        if value is not None and value != ()
    }


def make_noisy_state(model: AbstractOceanModel, seed: int) -> State:
    """Return the background state of `model`, with white noise of zero mean in the top layer."""
    domain = model.domain.pv_domain
    noise = np.random.default_rng(seed).normal(0, NOISE_AMPLITUDE, domain.shape)
    noise = (noise - noise[domain.wet].mean()) * domain.wet
    return model.encode_pv(jnp.asarray(domain.rest + domain.expand_to_layer(0, noise), model.dtype))


def hash_recipe(recipe: str) -> str:
    """Return the name of a recipe's cache directory, which is also its fingerprint."""
    return f"truth-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"


def find_day_offset(recipe: str, fingerprint: str) -> int | None:
    """Return the day of `recipe` that is day 0 of the truth with this fingerprint.

    Two recipes describe one fine run if they differ only in the discarded spin-up and in the
    stored grid. Weights store only a digest, so those two entries are searched.

    Returns:
        The offset in days, or None if `fingerprint` belongs to another run.
    """
    if fingerprint == hash_recipe(recipe):
        return 0
    entries = json.loads(recipe)
    fine_cells = round(entries["physics"]["length"] / entries["grid"][0])
    cell_counts = [count for count in range(1, fine_cells + 1) if fine_cells % count == 0]
    if "coarse_spinup_years" in entries:  # That spin-up runs on the stored grid.
        cell_counts = [entries["stored_cells"]]
    spinups = range(0, MAX_SEARCHED_SPINUP_YEARS * DAYS_PER_YEAR + 1, SEGMENT_DAYS)
    for days, count in product(spinups, cell_counts):
        candidate = entries | {"spinup_days": days, "stored_cells": count}
        if hash_recipe(json.dumps(candidate, sort_keys=True)) == fingerprint:
            return days - entries["spinup_days"]
    return None


@dataclass(frozen=True)
class Truth:
    """A fine run in float32, kept as daily cell averages in files of 73 days.

    Its scheme is `Spectral` in a doubly periodic basin, and WENO-Z in any other.

    Each file also holds the fine state that the next one starts from, so a run can be interrupted,
    extended and shared between processes.
    """

    cache: Path
    physics: Physics = Physics()
    grid: Grid = Grid(dx=2_000.0, dt=3_600.0)
    stored_dx: float = 8_000.0
    spinup_years: float | None = None
    """Years discarded before day 0. By default none for the shipped gyre, and else five."""
    coarse_spinup_years: float = 0.0
    """Years on the stored grid before those."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "physics", resolve_physics(self.physics))
        fine = self.physics.compute_shape(self.grid.count_cells(self.physics.length))
        if not is_multiple_of(fine, self.stored.shape):
            raise InputError(
                "the truth's {} x {} cells cannot be averaged to {} x {}: the sizes have no whole "
                "ratio".format(*fine, *self.stored.shape)
            )

    @property
    def stored(self) -> Domain:
        """The grid of the stored snapshots."""
        return get_domain(self.physics, Grid(self.stored_dx).count_cells(self.physics.length))

    @cached_property
    def recipe(self) -> str:
        """Every parameter that affects the snapshots, as JSON."""
        recipe = {
            "physics": _make_physics_recipe(self.physics),
            "grid": [float(self.grid.dx), float(self.grid.dt)],
            "stored_cells": self.stored.shape[1],
            "spinup_days": self._spinup_segments * SEGMENT_DAYS,
            "start": hashlib.sha256(START_FILE.read_bytes()).hexdigest(),
            "revision": REVISION,
            "format_version": netcdf.FORMAT_VERSION,
        }
        if self.physics.basin != Basin():
            fine = get_domain(self.physics, self.grid.count_cells(self.physics.length)).pv_domain
            maps = b"".join(np.float32(x).tobytes() for x in (fine.wet, fine.rest, fine.wind))
            recipe["basin"] = [self.physics.basin.walls, hashlib.sha256(maps).hexdigest()]
            if fine.monthly_winds is not None:
                seasons = np.float32(fine.monthly_winds).tobytes()
                recipe["monthly_winds"] = hashlib.sha256(seasons).hexdigest()
        if self.physics.basin.periodic:
            recipe["periodic"] = self.physics.basin.periodic
        if self.physics.equations != Physics.equations:
            recipe["equations"] = self.physics.equations
        if self.coarse_spinup_years:
            recipe["coarse_spinup_years"] = float(self.coarse_spinup_years)
        return json.dumps(recipe, sort_keys=True)

    @property
    def directory(self) -> Path:
        """The cache directory of this truth."""
        return self.cache / hash_recipe(self.recipe)

    def make_start_state(self, model: AbstractOceanModel | None = None) -> State:
        """Return the first state of the spin-up, for `model` or the fine model.

        Unless the physics prescribes one, it is the shipped gyre if that fits, and otherwise the
        ocean at rest. Where an axis is periodic, noise breaks the zonal symmetry.
        """
        model, default_physics = model or self.model, Physics()
        if (prescribed := model.make_prescribed_start()) is not None:
            return prescribed
        domain = model.domain.pv_domain
        rest = np.broadcast_to(model.domain.rest, model.domain.state_shape)
        if domain.periodic:
            return make_noisy_state(model, seed=0)
        with netcdf.open_dataset(START_FILE) as dataset:
            q = dataset["q"].values[0]
        is_nested = is_multiple_of(q.shape, domain.shape) or is_multiple_of(domain.shape, q.shape)
        if (
            not is_nested
            or self.physics.extent != default_physics.extent
            or self.physics.thicknesses
        ):
            return model.encode(rest)
        change = self.physics.compute_planetary_vorticity(
            len(q)
        ) - default_physics.compute_planetary_vorticity(len(q))
        return model.encode_pv(
            remap_field(jnp.asarray(q + change, model.dtype), domain.shape) * domain.wet
        )

    def iterate_segments(self, first_year: float, last_year: float) -> Iterator[xr.DataArray]:
        """Yield lazy states for [`first_year`, `last_year`) by file, simulating missing days."""
        first, end = round(first_year * DAYS_PER_YEAR), round(last_year * DAYS_PER_YEAR)
        indices = range(first // SEGMENT_DAYS, ceil(end / SEGMENT_DAYS))
        self._make_missing_segments(indices.stop)
        for index in indices:
            states = netcdf.open_dataset(self._get_path(index))[self.stored.state_name]
            yield states.sel(time=slice(first, end - 1))

    def read_fine_state(self, day: int) -> np.ndarray:
        """Return the fine state on `day`, a positive multiple of `SEGMENT_DAYS`."""
        self._make_missing_segments(day // SEGMENT_DAYS)
        return self._read_restart(day // SEGMENT_DAYS)

    def iterate_heights(self, first_day: int, days: int) -> Iterator[np.ndarray]:
        """Rerun the fine model, and yield `days` + 1 daily heights in metres from `first_day`."""
        restart_day = first_day // SEGMENT_DAYS * SEGMENT_DAYS
        self._make_missing_segments(restart_day // SEGMENT_DAYS)
        q = self._get_segment_start(restart_day // SEGMENT_DAYS)
        state = self.model.start_stepper(q)
        for day in range(restart_day, first_day + days + 1):
            if day >= first_day:
                yield np.asarray(eqx.filter_jit(type(self.model).height)(self.model, q))
            state, q = self.model.with_season(day, 1.0).advance_stepper(state, 1.0)

    def iterate_fine_states(self, first_year: float, last_year: float) -> Iterator[State]:
        """Yield the stored restart states in [`first_year`, `last_year`)."""
        first, end = (ceil(year * DAYS_PER_YEAR / SEGMENT_DAYS) for year in (first_year, last_year))
        for index in range(max(first, 1), end):
            yield self.model.encode(self.read_fine_state(index * SEGMENT_DAYS))

    def _read_restart(self, index: int) -> np.ndarray:
        with netcdf.open_dataset(self._get_path(index - 1)) as previous:
            return previous["restart"].values

    @property
    def _spinup_segments(self) -> int:
        default = 0 if self.physics == Physics() else DEFAULT_SPINUP_YEARS
        years = default if self.spinup_years is None else self.spinup_years
        return ceil(years * DAYS_PER_YEAR / SEGMENT_DAYS)

    @cached_property
    def model(self) -> AbstractOceanModel:
        """The fine model."""
        scheme = Spectral(max_dt=inf) if self.stored.is_doubly_periodic else WenoZ()
        return create_ocean_model(scheme, self.physics, self.grid)

    def _get_path(self, index: int) -> Path:
        return self.directory / f"day{index * SEGMENT_DAYS:+07d}.nc"

    def _make_missing_segments(self, stop: int) -> None:
        missing = [i for i in range(-self._spinup_segments, stop) if not self._get_path(i).exists()]
        if not missing:
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        days = missing[0] * SEGMENT_DAYS, stop * SEGMENT_DAYS
        logger.info("Making the truth once for days %d to %d, in %s", *days, self.directory)
        label = f"truth at {self.grid.dx / 1e3:g} km"
        with create_progress_bar(label, len(missing) * SEGMENT_DAYS, "day") as bar:
            for index in missing:
                with lock_file(self._get_path(index).with_suffix(".lock")):
                    if self._get_path(index).exists():  # Another process held the lock.
                        bar.update(SEGMENT_DAYS)
                    else:
                        self._make_segment(index, bar)

    def _get_segment_start(self, index: int) -> State:
        if index > -self._spinup_segments:
            return self.model.encode(self._read_restart(index))
        q = self.make_start_state()
        if self.coarse_spinup_years:
            coarse = self.model.with_grid(
                Grid(self.stored_dx, self.grid.dt * self.stored_dx / self.grid.dx)
            )
            q = self.make_start_state(coarse)
            for day in range(-round(self.coarse_spinup_years * DAYS_PER_YEAR), 0):
                q = coarse.with_season(index * SEGMENT_DAYS + day, 1.0).advance(q, 1.0)
            if not jnp.isfinite(q).all():
                raise BlowUpError(
                    "the truth diverged in its coarse spin-up; shorten DataSettings.truth.dt"
                )
            q = self.model.encode(q)
        self.model.check_time_step(q, "DataSettings.truth.dt")
        return q

    def _make_segment(self, index: int, bar: tqdm) -> None:
        q = self._get_segment_start(index)
        days, snapshots = index * SEGMENT_DAYS + np.arange(SEGMENT_DAYS, dtype=float), []
        state, checked, checked_day = self.model.start_stepper(q), q, float(days[0])
        for index_in_segment in range(SEGMENT_DAYS):
            snapshots.append(self.stored.regrid_state(q))
            model = self.model.with_season(days[index_in_segment], 1.0)
            state, q = model.advance_stepper(state, 1.0)
            # Only this check waits for the device, so an accelerator's queue stays full.
            if (index_in_segment + 1) % CHECK_DAYS == SEGMENT_DAYS % CHECK_DAYS:
                day, key = float(days[index_in_segment]) + 1, "DataSettings.truth.dt"
                if not jnp.isfinite(q).all():
                    cause = model.explain_divergence(checked, day - checked_day, checked_day, key)
                    raise BlowUpError(f"the truth diverged by day {day:g}; {cause}")
                checked, checked_day = q, day
            bar.update()
        dims = get_dimensions(self.stored)
        dataset = xr.Dataset(
            {
                self.stored.state_name: (("time", *dims), np.stack(snapshots)),
                "restart": ((*dims[:-2], "fine_y", "fine_x"), np.asarray(q)),
            },
            {"time": days} | get_coordinates(self.stored),
        )
        dataset = add_geography(dataset, self.stored)
        netcdf.write_dataset(
            dataset, self._get_path(index), "Cell averages of a fine run", recipe=self.recipe
        )
