"""The figure of the jet's mean path and separation point. The first run is the reference."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from geohybrid.intervals import format_with_margin
from geohybrid.ocean.climate import compute_time_mean, estimate_mean, estimate_statistic
from geohybrid.ocean.separation import (
    SPREAD_PERCENTILES,
    compute_jet_paths,
    compute_median_separation,
)
from geohybrid.plots.climate import Climates, draw_land
from geohybrid.plots.style import (
    assign_colours,
    compute_symmetric_limit,
    create_figure,
    escape_label,
    label_basin_axes,
    remove_reference_panel,
)

STREAMFUNCTION_UNIT = 1e3


def plot_jet_separation(climates: Climates) -> Figure:
    """Plot each mean flow and its bias, the jets' paths, and the separation's distribution."""
    row_count = min(2, len(climates))
    width, map_height = max(9, 2.6 * len(climates) + 1.4), 2.9 * row_count
    figure, colours = create_figure(width, map_height + 3.6), assign_colours(climates)
    top, bottom = figure.subfigures(2, 1, height_ratios=[map_height, 3.6], squeeze=False)[:, 0]
    grid = top.subplots(row_count, len(climates), squeeze=False, sharex=True, sharey=True)
    first, reference = next(iter(climates.items()))
    flows = {name: compute_time_mean(run, "psi").values for name, run in climates.items()}
    biases = {name: psi - flows[first] for name, psi in flows.items() if name != first}

    for row, fields, label in zip(grid, (flows, biases), ("mean ψ", "bias of ψ"), strict=False):
        limit = compute_symmetric_limit(*fields.values()) / STREAMFUNCTION_UNIT
        x, y = (reference[key] / 1e3 for key in ("x_corner", "y_corner"))
        levels = np.linspace(-limit, limit, 20)
        for axes, (name, psi) in zip(row[-len(fields) :], fields.items(), strict=True):
            axes.contourf(x, y, psi / STREAMFUNCTION_UNIT, levels, cmap="RdBu_r", extend="both")
            land = draw_land(axes, climates[name])
            if fields is flows:
                _mark_separation(axes, climates[name], name, colours[name], land)
            else:
                label_basin_axes(axes, f"{name} − {first}", reference["energy_map"][0])
        colour_bar = top.colorbar(row[-1].collections[0], ax=row, shrink=0.9, format="{x:.2g}")
        colour_bar.set_label(f"{label} (10³ m² s⁻¹)")
        colour_bar.set_ticks([-limit, 0, limit])
    if biases:
        remove_reference_panel(grid)

    paths, distributions = bottom.subplots(1, 2)
    _draw_paths(paths, climates, colours)
    _draw_distributions(distributions, climates, colours)
    bottom.legend(handles=_make_legend_handles(), loc="outside lower center", ncols=3)
    return figure


def _mark_separation(
    axes: Axes, climate: xr.Dataset, name: str, colour: str, land: np.ndarray
) -> None:
    mean, _, margin = (float(value) / 1e3 for value in estimate_mean(climate, "separation"))
    x = climate["x_corner"].values / 1e3
    coast = x[land[int(mean / x[1])].argmin()]
    axes.plot(coast, mean, "o", color=colour, mec="white", ms=9, clip_on=False, zorder=5)
    title = f"{name}\nseparates at {format_with_margin(mean, margin, 0)} km"
    label_basin_axes(axes, title, climate["energy_map"][0])


def _draw_paths(axes: Axes, climates: Climates, colours: dict[str, str]) -> None:
    for name, climate in climates.items():
        x, mean, lowest, highest = (values / 1e3 for values in compute_jet_paths(climate))
        axes.plot(x, mean, color=colours[name], label=escape_label(name))
        axes.fill_between(x, lowest, highest, color=colours[name], alpha=0.15, linewidth=0)
    axes.set(title="Axis of the mean jet", xlabel="x (km)", ylabel="y (km)")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_distributions(axes: Axes, climates: Climates, colours: dict[str, str]) -> None:
    for position, (name, climate) in enumerate(climates.items()):
        colour, kilometres = colours[name], climate["separation"].values / 1e3
        for percentiles, width, alpha in ((SPREAD_PERCENTILES, 1, 1), ((25, 75), 9, 0.35)):
            low, high = np.percentile(kilometres, percentiles)
            axes.vlines(position, low, high, colour, linewidth=width, alpha=alpha)
        median = estimate_statistic(partial(compute_median_separation, climate))
        for offset, marker, estimate in (
            (-0.22, "o", estimate_mean(climate, "separation")),
            (0.22, "D", median),
        ):
            value, _, margin = (float(x) / 1e3 for x in estimate)
            axes.errorbar(position + offset, value, margin, color=colour, marker=marker, ms=5)
    axes.set_xticks(range(len(climates)), list(map(escape_label, climates)), rotation=20)
    axes.set(title="Separation point", ylabel="y (km)", xlim=(-0.6, len(climates) - 0.4))


def _make_legend_handles() -> list[Line2D | Patch]:
    style = {"color": "0.3", "xdata": [], "ydata": []}
    return [
        Patch(color="0.3", alpha=0.15, label="axis in 80% of the blocks of time"),
        Line2D(**style, marker="o", linestyle="", label="mean separation, 95% interval"),
        Line2D(**style, marker="D", linestyle="", label="median separation, 95% interval"),
        Line2D(**style, linewidth=7, alpha=0.35, label="25th to 75th percentile"),
        Line2D(**style, linewidth=1, label="10th to 90th percentile"),
    ]
