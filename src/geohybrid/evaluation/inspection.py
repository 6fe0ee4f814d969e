"""Write the maps, dispersion curves and spectral transfers of an evaluation."""

from pathlib import Path
from typing import cast

import xarray as xr

from geohybrid.evaluation.anatomy import dispersion, gyre_anatomy
from geohybrid.evaluation.transfers import transfers
from geohybrid.io import netcdf
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.model import QGModel
from geohybrid.plots.figures import write_figures


def write_inspection(
    models: dict[str, AbstractOceanModel], truth: xr.DataArray, wavenumber: float, out: Path
) -> None:
    """Write anatomy.nc, dispersion.nc and transfers.nc, each with a figure, where they apply.

    Args:
        models: The models by name. Only the first is mapped, if its scheme is in flux form.
        truth: The states by time. Transfers need two snapshots of q, and a basin without land.
        wavenumber: The kΔx of the map of damping.
        out: The output directory.
    """
    schemes = {name: model.top_layer_scheme.advection_scheme for name, model in models.items()}
    in_flux_form = {name: s for name, s in schemes.items() if isinstance(s, AbstractFluxScheme)}
    name, model = next(iter(models.items()))
    if name in in_flux_form:
        maps = gyre_anatomy(in_flux_form[name], model, model.encode(truth[0].values), wavenumber)
        netcdf.write_dataset(maps, out / "anatomy.nc", f"What {name} does at each face")
        write_figures(out / "figures", "dissipation_maps", anatomy=maps)
        curves = {key: dispersion(scheme) for key, scheme in in_flux_form.items()}
        together = xr.concat(list(curves.values()), "run").assign_coords(run=list(curves))
        netcdf.write_dataset(together, out / "dispersion.nc", "The response to pure waves")
        write_figures(out / "figures", "dispersion", curves=curves)
    domain = model.domain  # Transfers are budgets of q, in the modes of a rectangle.
    if len(truth) > 1 and domain.pv_domain is domain and not domain.has_land:
        rates = transfers(cast(dict[str, QGModel], models), truth)
        netcdf.write_dataset(rates, out / "transfers.nc", "Spectral transfers by advection")
        write_figures(out / "figures", "transfers", rates=rates)
