"""Figures of what a scheme does."""

from math import ceil

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from geohybrid.plots.style import (
    add_legend,
    assign_colours,
    compute_symmetric_limit,
    create_figure,
    draw_field,
    escape_label,
    label_basin_axes,
)


def plot_maps(anatomy: xr.Dataset) -> Figure:
    """Plot q, the damping rate, κ, the entropy and each ω, as the mean of a cell's two faces."""
    cells = anatomy.mean("face")
    panels = [("q (10⁻⁶ s⁻¹)", 1e6 * cells["q"], "RdYlBu_r")] if "q" in cells else []
    wavenumber = anatomy["damping"].attrs["wavenumber"]
    panels.append((f"growth at kΔx = {wavenumber:g}, per |u|/Δx", cells["damping"], "RdBu_r"))
    if "omega" in cells:
        panels += [("κ", cells["kappa"], "magma_r"), ("entropy of ω", cells["entropy"], "viridis")]
        panels += [(f"ω{k + 1}", omega, "cividis") for k, omega in enumerate(cells["omega"])]
    columns = min(4, len(panels))
    figure = create_figure(4 * columns, 3.3 * ceil(len(panels) / columns))
    for index, (title, field, colours) in enumerate(panels, start=1):
        axes = figure.add_subplot(ceil(len(panels) / columns), columns, index)
        limit = compute_symmetric_limit(np.nan_to_num(field.values))
        low = -limit if colours.startswith("Rd") else 0
        figure.colorbar(draw_field(axes, field, colours, low, limit))
        label_basin_axes(axes, title, cells.get("q"))
    return figure


def plot_weights(anatomies: dict[str, xr.Dataset]) -> Figure:
    """Plot each scheme's ω and κ in a row, as the mean of a cell's two faces."""
    columns = 1 + max(anatomy.sizes["candidate"] for anatomy in anatomies.values())
    figure = create_figure(2.9 * columns + 1.5, 2.9 * len(anatomies) + 0.4)
    grid = figure.subplots(len(anatomies), columns, squeeze=False)
    limit = compute_symmetric_limit(*(np.nan_to_num(each["kappa"]) for each in anatomies.values()))
    for row, (name, anatomy) in zip(grid, anatomies.items(), strict=True):
        cells = anatomy.mean("face")
        draw_field(row[-1], cells["kappa"], "magma_r", 0, limit)
        label_basin_axes(row[-1], "κ", cells.get("q"))
        for k, axes in enumerate(row[:-1]):
            axes.set_visible(k < len(cells["omega"]))
            if axes.get_visible():
                draw_field(axes, cells["omega"][k], "cividis", 0, 1)
                label_basin_axes(axes, f"{name}\nω1" if k == 0 else f"ω{k + 1}", cells.get("q"))
    for column, label in ((-1, "κ"), (0, "ω")):
        figure.colorbar(grid[0, column].images[0], ax=grid, label=label, shrink=0.5)
    return figure


def plot_dispersion(curves: dict[str, xr.Dataset]) -> Figure:
    """Plot the frequency and the growth rate against wavenumber."""
    figure = create_figure(10, 3.8)
    frequency, growth = figure.subplots(1, 2)
    frequency.plot([0, np.pi], [0, np.pi], "k", linewidth=1, label="exact")
    growth.axhline(0, color="k", linewidth=1)
    for name, curve in curves.items():
        frequency.plot(
            curve["wavenumber"],
            curve["frequency"],
            color=assign_colours(curves)[name],
            label=escape_label(name),
        )
        growth.plot(curve["wavenumber"], curve["growth"], color=assign_colours(curves)[name])
    frequency.set(xlabel="kΔx", ylabel="frequency × Δx/u", title="Dispersion of a pure wave")
    growth.set(xlabel="kΔx", ylabel="growth rate × Δx/u", title="Damping of a pure wave")
    add_legend(frequency)
    return figure


def plot_transfers(rates: xr.Dataset) -> Figure:
    """Plot the cumulative transfers by advection into all shorter wavelengths."""
    figure = create_figure(11, 3.8)
    row = figure.subplots(1, 2)
    for axes, kind, units in zip(row, ("energy", "enstrophy"), ("m² s⁻³", "s⁻³"), strict=True):
        for name in rates["run"].values:
            gain = rates[f"{kind}_transfer"].sel(run=name).values[::-1].cumsum()[::-1]
            axes.semilogx(
                rates["wavelength"] / 1e3,
                gain,
                color=assign_colours(rates["run"].values)[name],
                label=escape_label(name),
            )
        axes.set(xlabel="wavelength (km)", ylabel=f"{kind} gained at shorter scales ({units})")
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.invert_xaxis()
    add_legend(row[0])
    return figure
