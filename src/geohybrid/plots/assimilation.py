"""Figures of an assimilation."""

import xarray as xr
from matplotlib.figure import Figure

from geohybrid.plots.style import (
    add_legend,
    assign_colours,
    compute_symmetric_limit,
    create_figure,
    get_image_extent,
    label_basin_axes,
)


def plot_tracks(table: xr.Dataset, height: xr.DataArray) -> Figure:
    """Plot the position of each observation, coloured by its time and by its value.

    Args:
        table: The variables `time` in days, and `x`, `y` and `value` in metres.
        height: A height field in metres, which sets the extent, the land and the colour range.
    """
    figure, limit = create_figure(11, 4.4), compute_symmetric_limit(height.values)
    panels: list[tuple[str, str, dict]] = [("time", "day", {"cmap": "viridis"})]
    panels.append(
        ("value", "height minus offset (m)", {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit})
    )
    for axes, (column, label, style) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.imshow(
            0 * height, "Greys", vmin=0, vmax=1, origin="lower", extent=get_image_extent(height)
        )
        dots = axes.scatter(table["x"] / 1e3, table["y"] / 1e3, 3, table[column], **style)
        figure.colorbar(dots, label=label)
        label_basin_axes(axes, f"by {column}", height)
    figure.suptitle(f"{table['time'].size} observations in the first window")
    return figure


def plot_errors(
    maps: dict[str, xr.DataArray], windows: list[dict[str, list[tuple[int, float]]]]
) -> Figure:
    """Plot maps of height, above the RMSE by day.

    Args:
        maps: Heights or their errors in metres, by panel title.
        windows: For each window, the pairs (day, RMSE in metres) by curve name. It may be empty.
    """
    figure = create_figure(4.2 * len(maps), 6.6 if windows else 3.6)
    rows = figure.add_gridspec(1 + bool(windows), len(maps))
    for column, (title, field) in enumerate(maps.items()):
        axes, limit = figure.add_subplot(rows[0, column]), compute_symmetric_limit(field.values)
        style = {
            "vmin": -limit,
            "vmax": limit,
            "origin": "lower",
            "extent": get_image_extent(field),
        }
        figure.colorbar(axes.imshow(field, "RdBu_r", **style), label="height (m)", shrink=0.8)
        label_basin_axes(axes, title, field)
        axes.set(xlabel="" if "longitude" in field.coords else "x (km)")
        axes.tick_params(labelbottom=True)
    if windows:
        axes = figure.add_subplot(rows[1, :])
        for curves in windows:
            for (name, curve), colour in zip(
                curves.items(), assign_colours(curves).values(), strict=True
            ):
                label = name if curves is windows[0] else None
                axes.semilogy(*zip(*curve, strict=True), color=colour, label=label)
        axes.set(xlabel="day", ylabel="RMSE of height (m)")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def plot_costs(windows: list[list[float]]) -> Figure:
    """Plot the cost J against the iteration, with one curve for each of `windows`."""
    figure = create_figure(7, 4)
    axes = figure.subplots()
    for number, values in enumerate(windows, start=1):
        axes.plot(values, label=f"window {number}" if len(windows) <= 10 else None)
    axes.set(xlabel="iteration", ylabel="cost J (dimensionless)", yscale="symlog")
    if len(windows) <= 10:
        add_legend(axes)
    return figure
