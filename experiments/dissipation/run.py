"""Bin the face diagnostics of learned WENO, WENO5 and the truth by properties of the front."""

from pathlib import Path

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import study
from geohybrid import load_scheme
from geohybrid.evaluation.anatomy import gyre_anatomy
from geohybrid.intervals import compute_margin
from geohybrid.numerics.advection import AbstractFluxScheme, fluxes
from geohybrid.numerics.flow import Flow
from geohybrid.numerics.schemes.linear import Centred6
from geohybrid.ocean.model import QGModel
from geohybrid.plots.style import add_legend, add_note, assign_colours, create_figure

HERE = Path(__file__).parent
BINS = {
    "front strength, 10⁻⁶ s⁻¹ a cell": [0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, np.inf],
    "angle of ∇q from the face's normal, degrees": [0, 15, 30, 45, 60, 75, 90],
    "cells from the wall": [0, 1, 2, 3, 4, 8, 16, 32, 64],
}
QUANTITIES = {
    "net": "net diffusivity / |u|Δx",
    "damping": "damping rate at kΔx = 1.5",
    "kappa": "κ",
    "entropy": "entropy of ω",
}


def concatenate_faces(east: np.ndarray, north: np.ndarray) -> np.ndarray:
    """Stack each cell's east and north face values, in the layout of `gyre_anatomy`."""
    return np.stack([east[:, 1:], north[1:]]).astype(float)


def compute_excess_flux(scheme: AbstractFluxScheme, flow: Flow, coarse: Flow) -> np.ndarray:
    """Return the flux through the coarse faces minus the centred flux of the same transport."""
    cells, ratio = len(coarse.q), len(flow.q) // len(coarse.q)

    def average_faces(east: jnp.ndarray, north: jnp.ndarray) -> tuple[jnp.ndarray, jnp.ndarray]:
        east = east[:, ::ratio].reshape(cells, ratio, -1)
        north = north[::ratio].reshape(-1, cells, ratio)
        return east.mean(1), north.mean(2)

    compute_fluxes = eqx.filter_jit(fluxes)
    total = average_faces(*compute_fluxes(scheme, flow.mesh, flow.q, flow.u, flow.v, flow.dt))
    centred = compute_fluxes(Centred6(0.0), coarse.mesh, coarse.q, *average_faces(flow.u, flow.v))
    return concatenate_faces(*total) - concatenate_faces(*centred)


def diagnose_snapshot(fine: Flow, model: QGModel) -> xr.Dataset:
    """Return each scheme's `QUANTITIES`, and the variables of `BINS`, on the interior faces."""
    flow = eqx.filter_jit(QGModel.flow)(model, model.encode(fine.q))
    q, cells = np.asarray(flow.q, float), model.cells
    normal_difference = np.stack([np.diff(q, axis=axis, append=np.nan) for axis in (1, 0)])
    tangential_gradients = [np.gradient(q, axis=0), np.gradient(q, axis=1)]
    tangential_difference = np.stack(
        [
            (g + np.roll(g, -1, axis)) / 2
            for g, axis in zip(tangential_gradients, (1, 0), strict=True)
        ]
    )
    y, x = np.indices(q.shape) + 0.5
    locations = np.array([[y, x + 0.5], [y + 0.5, x]])
    keys = (
        1e6 * np.hypot(normal_difference, tangential_difference),
        np.degrees(np.arctan2(abs(tangential_difference), abs(normal_difference))),
    )
    keys += (np.minimum(locations, cells - locations).min(axis=1),)
    is_interior = np.isfinite(normal_difference)

    def diagnose_scheme(name: str) -> xr.Dataset:
        scheme, scheme_flow = (
            (load_scheme("weno_z"), fine) if name == "truth" else (load_scheme(name), flow)
        )
        diagnostics = {"flux": compute_excess_flux(scheme, scheme_flow, flow)}
        diagnostics["net"] = -diagnostics["flux"] * normal_difference
        if name != "truth":
            maps = gyre_anatomy(scheme, model, flow.q)
            diagnostics |= {key: maps[key].values for key in ("kappa", "entropy")}
            diagnostics["damping"] = -maps["damping"].values
        return xr.Dataset(
            {key: ("face", values[is_interior]) for key, values in diagnostics.items()}
        )

    names = ["truth", "weno5", "learned_weno"]
    shared = dict(zip(BINS, keys, strict=True)) | {
        "weight": abs(concatenate_faces(flow.u, flow.v)) * normal_difference**2
    }
    schemes = xr.concat([diagnose_scheme(name) for name in names], "scheme").assign_coords(
        scheme=names
    )
    return schemes.assign({key: ("face", values[is_interior]) for key, values in shared.items()})


def bin_diagnostics(state: xr.Dataset, bin_variable: str) -> xr.Dataset:
    groups = state.groupby_bins(bin_variable, BINS[bin_variable])
    means = groups.mean().rename({f"{bin_variable}_bins": "bin"})
    return means.assign(net=means["net"] / means["weight"])


def draw_figure(states: list[xr.Dataset]) -> Figure:
    figure = create_figure(12, 9.5)
    grid = figure.subplots(len(QUANTITIES), len(BINS), sharex="col")
    for column, bin_variable in zip(grid.T, BINS, strict=True):
        curves = xr.concat([bin_diagnostics(state, bin_variable) for state in states], "state")
        x, mean = curves[bin_variable].mean("state"), curves.mean("state")
        for axes, (key, title) in zip(column, QUANTITIES.items(), strict=True):
            for name, colour in assign_colours(curves["scheme"].values).items():
                samples = curves[key].sel(scheme=name).transpose("state", ...).values
                y, margin = mean[key].sel(scheme=name), compute_margin(samples)
                axes.errorbar(x, y, margin, marker=".", color=colour, label=name)
            axes.set(ylabel=title, xscale="linear" if "angle" in bin_variable else "log")
        column[0].axhline(0, color="grey", linewidth=0.5)
        column[-1].set(xlabel=bin_variable)
    add_legend(grid[0, 0])
    add_note(figure, "Bars: 95% interval over the states.")
    return figure


def main() -> None:
    source, model = study.make_truth_source(), QGModel(load_scheme("weno5"))
    fine, flow = source.truth.model, eqx.filter_jit(QGModel.flow)
    states = [
        diagnose_snapshot(flow(fine, q), model)
        for q in source.truth.iterate_fine_states(*source.get_span("test"))
    ]
    combined = xr.concat(states, "state")
    flux, net = combined["flux"], combined["net"]
    measures = {
        "net diffusivity / \\|u\\|Δx": net.sum("face") / combined["weight"].sum("face"),
        "variance returned / removed": -net.clip(max=0).sum("face") / net.clip(min=0).sum("face"),
        "correlation with the truth's flux": xr.corr(flux, flux.sel(scheme="truth"), "face"),
    }
    rows = [[f"Over {len(states)} states", *combined["scheme"].values]]
    for title, values in measures.items():
        rows.append(
            [
                title,
                *(
                    study.format_mean(series, 4, independent=False)
                    for series in values.transpose("scheme", ...).values
                ),
            ]
        )
    study.write_results(HERE, {"The flux beyond the centred one": rows}, draw_figure(states))


if __name__ == "__main__":
    main()
