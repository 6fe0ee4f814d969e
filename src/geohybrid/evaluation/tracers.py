"""Advect passive tracers through one forecast, and record their fields, mass and range."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

from geohybrid.catalogue import load_scheme
from geohybrid.errors import BlowUpError, InputError
from geohybrid.evaluation.forecast import compute_intervals
from geohybrid.io import netcdf
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.schemes.linear import Upwind9
from geohybrid.ocean import labels
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.equations import import_definition
from geohybrid.ocean.maps import read_all_maps
from geohybrid.ocean.settings import TracerSettings
from geohybrid.plots.figures import write_figures


class TracerRelease:
    """Passive tracers with the same initial field in every layer.

    Args:
        model: The ocean whose flow advects the tracers.
        settings: The initial fields and the scheme. The default scheme is the model's own, or
            `Upwind9` if that is spectral.

    Raises:
        InputError: If the scheme is not in flux form, the initial fields cannot be read, or one is
            negative and `settings.positive` is set.
    """

    def __init__(self, model: AbstractOceanModel, settings: TracerSettings) -> None:
        default = Upwind9() if model.is_spectral else model.scheme.advection_scheme
        scheme = load_scheme(settings.scheme) if settings.scheme else default
        if not isinstance(scheme, AbstractFluxScheme):
            raise InputError("a tracer needs a flux-form scheme; name one in TracerSettings.scheme")
        self.model, self.scheme, self.positive = model, scheme, settings.positive
        basin = model.domain
        if settings.start == "patch":
            y, x = (np.indices(basin.shape) + 0.5) / np.reshape(basin.shape, (2, 1, 1))
            self.maps = {"patch": 1.0 * (np.hypot(x - 0.35, y - 0.5) < 0.15) * basin.wet}
        else:
            self.maps = read_all_maps(str(settings.start), basin)
        for name, field in self.maps.items():
            if self.positive and field.min() < 0:
                raise InputError(f"TracerSettings.positive is on, but {name} starts below zero")

    def run_tracers(
        self, start: np.ndarray, leads: np.ndarray, out: Path, first_day: float = 0.0
    ) -> dict[str, Any]:
        """Advect the tracers, and write tracers.nc and the figure `tracers`.

        Args:
            start: The initial state, on any grid.
            leads: The days at which to record the tracers, from 0.
            out: The output directory.
            first_day: The model day of `start`, which sets the season of the wind.

        Returns:
            For each tracer, the relative change of its mass as `mass_drift`, and its final minimum
            and maximum as `least` and `greatest`.

        Raises:
            BlowUpError: If a tracer becomes NaN or infinite.
        """
        model, basin, names = self.model, self.model.domain, list(self.maps)
        first = np.array(list(self.maps.values()), model.dtype)
        q = model.encode(start)
        for scheme in (self.scheme, model.scheme):
            model = model.with_scheme(scheme).limit_time_step([q])
        first = tracers = jnp.broadcast_to(first, (*basin.pv_domain.state_shape[:-2], *first.shape))
        state, advance_tracers = model.start_stepper(q), import_definition(model.physics, "tracers")
        file, records = netcdf.Appender(out / "tracers.nc", "lead", "Passive tracers"), []
        for lead, days in zip(leads, [0.0, *compute_intervals(leads)], strict=True):
            if days:
                model = model.with_season(first_day + lead - days, days)
                state, tracers = advance_tracers(
                    model, self.scheme, state, tracers, days, self.positive
                )
            if not np.isfinite(tracers).all():
                raise BlowUpError(f"a tracer diverged by day {lead:g}; try a shorter grid.dt")
            fields = dict(zip(names, np.moveaxis(np.asarray(tracers), -3, 0), strict=True))
            record = labels.to_dataset(
                basin, (), **{f"tracer_{name}": x for name, x in fields.items()}
            )
            for name in names:
                record[f"tracer_{name}"].attrs["long_name"] = f"passive tracer {name}"
            file.append(lead, record)
            records = [*records[:1], record.assign_coords(lead=lead)]
        ends = labels.select_top_layer(xr.concat(records, "lead").to_dataarray("tracer"))
        write_figures(out / "figures", "tracers", tracers=ends.assign_coords(tracer=names))
        before, after = (
            np.moveaxis(np.asarray(x, float), -3, 0)[..., basin.wet] for x in (first, tracers)
        )
        old_weights, new_weights = (
            np.broadcast_to(model.compute_tracer_weights(x), basin.pv_domain.state_shape)[
                ..., basin.wet
            ]
            for x in (q, model.read_stepper(state))
        )
        return {
            name: {
                "mass_drift": abs((new_weights * b).sum() - (old_weights * a).sum())
                / (abs(old_weights * a).sum() or 1),
                "least": b.min(),
                "greatest": b.max(),
            }
            for name, a, b in zip(names, before, after, strict=True)
        }
