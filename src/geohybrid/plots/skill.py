"""Figures that set several schemes' forecast errors side by side."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from geohybrid.ocean.scored_variables import find_scored_variable
from geohybrid.plots.style import add_legend, add_note, assign_colours, create_figure, escape_label


def _split_interval(estimates: list[dict[str, Any]]) -> np.ndarray:
    """Return rows of values, lower bounds and upper bounds. A missing interval gives NaN."""
    return np.array([[e["value"], *(e["interval"] or [np.nan] * 2)] for e in estimates]).T


def plot_error_by_lead(forecasts: dict[str, dict[str, Any]]) -> Figure:
    """Plot the RMSE, and its ratio to WENO5's, with their intervals."""
    figure, colours = create_figure(11, 4), assign_colours(forecasts)
    error, ratio = figure.subplots(1, 2)
    variable = find_scored_variable(next(iter(forecasts.values())))
    for name, metrics in forecasts.items():
        for axes, key, unit in (
            (error, variable.key, variable.scale),
            (ratio, "ratio_to_weno5", 1),
        ):
            if by_day := metrics[key]:
                days = [float(day) for day in by_day]
                value, low, high = _split_interval(list(by_day.values())) / unit
                axes.plot(days, value, ".-", color=colours[name], label=escape_label(name))
                axes.fill_between(days, low, high, color=colours[name], alpha=0.2, linewidth=0)
    error.set(
        xlabel="lead (days)",
        ylabel=f"RMSE of {variable.name} ({variable.figure_units})",
        ylim=(0, None),
    )
    ratio.set(xlabel="lead (days)", ylabel="RMSE over WENO5's", ylim=(0, None))
    add_legend(error)
    add_note(figure, "Shading: 95% interval over the forecast starts.")
    return figure


def plot_error_against_cost(costs: list[dict[str, Any]]) -> Figure:
    """Plot one line for each scheme, through its grids."""
    figure, colours = create_figure(9, 4.8), assign_colours(row["scheme"] for row in costs)
    axes, variable = figure.subplots(), find_scored_variable(costs[0])
    for name, colour in colours.items():
        rows = [row for row in costs if row["scheme"] == name]
        cost = [1e3 * row["cpu_seconds_a_day"] for row in rows]
        value, low, high = _split_interval([row[variable.key] for row in rows]) / variable.scale
        bars = abs(value - low), abs(high - value)
        axes.errorbar(
            cost, value, bars, fmt="o-", color=colour, label=escape_label(name), linewidth=1
        )
        for row, *point in zip(rows, cost, value, strict=True):
            style = {"textcoords": "offset points", "fontsize": 7, "color": colour}
            axes.annotate(f"{row['dx'] / 1e3:.2g} km", tuple(point), (5, 3), **style)
    axes.set(xscale="log", yscale="log", xlabel="CPU time for a model day (ms)")
    axes.set_ylabel(f"RMSE of {variable.name} at day {costs[0]['day']:g} ({variable.figure_units})")
    for axis, digits in ((axes.xaxis, (1, 2, 5)), (axes.yaxis, (1, 1.5, 2, 3, 4, 5, 7))):
        axis.set_major_locator(LogLocator(subs=digits))
        axis.set_major_formatter("{x:g}")
    axes.margins(x=0.09)  # Leaves room for the last label.
    axes.minorticks_off()
    axes.grid(linewidth=0.3)
    add_legend(axes)
    add_note(figure, "Labels: cell width. Bars: 95% interval over the forecast starts.")
    return figure
