"""Plot one figure for each rung of the ladder."""

import numpy as np
import xarray as xr
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from geohybrid.plots.style import add_legend, assign_colours, create_figure, escape_label

type Results = dict[str, xr.Dataset]
"""The result of `run_benchmarks` for each scheme's name. It must include `weno5`."""


def plot_rungs(results: Results, passed: dict[str, bool]) -> dict[str, Figure]:
    """Return each rung's figure, with a title that says whether the first scheme `passed` it."""
    results = {escape_label(name): result for name, result in results.items()}
    figures = {}
    for plot in (plot_sine, plot_square, plot_scaling, plot_disc, plot_coast, plot_deformation):
        rung = plot.__name__.removeprefix("plot_")
        figures[rung] = plot(results)
        verdict = "passes" if passed[rung] else "fails"
        figures[rung].suptitle(f"{rung}: {next(iter(results))} {verdict}")
    return figures


def plot_sine(results: Results) -> Figure:
    """Plot the tendency's error against the cell count, and map the advected wave's error."""
    figure = create_figure(4.5 * (len(results) + 1), 4)
    axes, *map_axes = figure.subplots(1, len(results) + 1)
    for (name, result), panel in zip(results.items(), map_axes, strict=True):
        image = panel.imshow(result["sine_error"], "RdBu_r", norm=CenteredNorm(), origin="lower")
        panel.set(title=f"{name}: RMSE {float(result['sine_rmse']):.2g}", xticks=[], yticks=[])
        figure.colorbar(image, ax=panel, label="error after two crossings")
        label = f"{name}: order {float(result['sine_order']):.2f}"
        axes.loglog(
            result["cells"], result["sine"], "o-", color=assign_colours(results)[name], label=label
        )
    axes.set(xlabel="cells in a wavelength", ylabel="relative error of the tendency")
    axes.set_xticks(cells := results["weno5"]["cells"].values, list(map(str, cells)))
    axes.minorticks_off()
    figure.legend(loc="outside lower left", frameon=False)
    return figure


def plot_square(results: Results) -> Figure:
    """Plot the wave after ten periods."""
    figure = create_figure(8, 4)
    axes = figure.subplots()
    axes.plot(results["weno5"]["square_exact"][0], "k", drawstyle="steps-mid", lw=1, label="exact")
    for name, result in results.items():
        axes.plot(result["square"][0], ".-", color=assign_colours(results)[name], label=name)
    axes.set(xlabel="cell", ylabel="concentration")
    add_legend(axes)
    return figure


def plot_scaling(results: Results) -> Figure:
    """Plot the error of each scaled flux."""
    figure = create_figure(7, 4)
    axes = figure.subplots()
    for name, result in results.items():
        errors = np.maximum(result["scaling"], 1e-17)
        axes.loglog(result["factor"], errors, "o", color=assign_colours(results)[name], label=name)
    axes.set(xlabel="factor on q", ylabel="largest error of the flux", ylim=(5e-18, 1))
    add_legend(axes)
    return figure


def plot_disc(results: Results) -> Figure:
    """Plot the disc after one revolution."""
    exact = {"exact": results["weno5"]["disc_exact"]}
    fields = exact | {name: result["disc"] for name, result in results.items()}
    return _plot_maps({name: field[50:, 25:75] for name, field in fields.items()})


def plot_coast(results: Results) -> Figure:
    """Plot the disc beside the island."""
    return _plot_maps({name: result["coast"] for name, result in results.items()})


def plot_deformation(results: Results) -> Figure:
    """Map each tracer at the start, and for each scheme after half a period and at the end."""
    initial = results["weno5"]["deformation_initial"]
    figure = create_figure(2.5 * (2 * len(results) + 1) + 1, 2.7 * len(initial) + 0.5)
    panels = figure.subplots(len(initial), 2 * len(results) + 1)
    for row, tracer in zip(panels, initial["tracer"].values, strict=True):
        fields = {f"{tracer}\ninitial and exact": initial}
        for name, result in results.items():
            error = float(result[f"deformation_{tracer}_error"])
            fields[f"{name}\nafter half a period"] = result["deformation_stretched"]
            fields[f"{name}\nat the end, error {error:.3g}"] = result["deformation_final"]
        for axes, (title, field) in zip(row, fields.items(), strict=True):
            axes.imshow(field.sel(tracer=tracer), "viridis", vmin=0, vmax=1, origin="lower")
            axes.set(xticks=[], yticks=[])
            axes.set_title(title, fontsize="medium")
    figure.colorbar(panels[0, 0].images[0], ax=panels, shrink=0.6, label="concentration")
    return figure


def _plot_maps(fields: dict[str, xr.DataArray]) -> Figure:
    figure = create_figure(3.4 * len(fields) + 1, 3.8)
    row = figure.subplots(1, len(fields), squeeze=False)[0]
    for axes, (name, field) in zip(row, fields.items(), strict=True):
        axes.imshow(field, "RdBu_r", vmin=-1.2, vmax=1.2, origin="lower")
        title = f"{name}\n{float(field.min()):z.3f} to {float(field.max()):.3f}"
        axes.set(title=title, facecolor="grey", xticks=[], yticks=[])
    figure.colorbar(row[0].images[0], ax=row, shrink=0.8, label="concentration")
    return figure
