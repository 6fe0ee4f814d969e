"""Figures of forecasts."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from geohybrid.intervals import compute_rmse_interval
from geohybrid.plots.style import (
    add_legend,
    assign_colours,
    compute_symmetric_limit,
    create_figure,
    draw_field,
    escape_label,
    label_basin_axes,
    remove_reference_panel,
)


def select_snapshot_panels(
    trajectories: dict[str, xr.DataArray], lead: float
) -> list[dict[str, np.ndarray]]:
    """Return each q(lead, y, x) at `lead` in 1e-6/s, and then their errors if one is the truth."""
    fields = {
        name: 1e6 * trajectory.sel(lead=lead).values for name, trajectory in trajectories.items()
    }
    if "truth" not in fields:
        return [fields]
    return [fields, {name: q - fields["truth"] for name, q in fields.items() if name != "truth"}]


def plot_snapshots(trajectories: dict[str, xr.DataArray]) -> Figure:
    """Plot each q(lead, y, x) at the last lead, above the errors if one is the truth."""
    first = next(iter(trajectories.values()))
    lead = float(first["lead"][-1])
    styles = [("q", "RdYlBu_r"), ("error", "RdBu_r")]
    rows = [
        (*style, row)
        for style, row in zip(styles, select_snapshot_panels(trajectories, lead), strict=False)
    ]
    columns = len(trajectories)
    figure = create_figure(3.4 * columns + 1.2, 3.3 * len(rows) + 0.4)
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for row, (label, colours, panels) in zip(grid, rows, strict=True):
        limit = compute_symmetric_limit(*panels.values())
        for axes, (name, field) in zip(row[-len(panels) :], panels.items(), strict=True):
            draw_field(axes, first[-1].copy(data=field), colours, -limit, limit)
            label_basin_axes(axes, name if label == "q" else f"{name} − truth", first[-1])
        figure.colorbar(row[-1].images[0], ax=row, label=f"{label} (10⁻⁶ s⁻¹)", shrink=0.85)
    if len(rows) > 1:
        remove_reference_panel(grid)
    figure.suptitle(f"Potential vorticity after {lead:g} days")
    return figure


def plot_tracer_maps(tracers: xr.DataArray) -> Figure:
    """Plot a row for each tracer, at each lead."""
    figure = create_figure(4 * tracers.sizes["lead"] + 1, 3.6 * len(tracers))
    grid = figure.subplots(len(tracers), tracers.sizes["lead"], squeeze=False)
    for row, trajectory in zip(grid, tracers, strict=True):
        low, high = float(trajectory.min()), float(trajectory.max())
        for axes, field in zip(row, trajectory, strict=True):
            draw_field(axes, field, "viridis", low, high)
            label_basin_axes(axes, f"{field['tracer'].item()}, day {float(field['lead']):g}", field)
        figure.colorbar(row[0].images[0], ax=row, label="concentration, in its initial units")
    return figure


def plot_error_growth(square_errors: dict[str, xr.DataArray], label: str) -> Figure:
    """Plot the RMSE against lead, with its 95% interval where there are enough starts.

    Args:
        square_errors: Each run's mean square error, with dimensions (start, lead).
        label: The label of the vertical axis, with units.
    """
    figure = create_figure(7.5, 4)
    axes, colours = figure.subplots(), assign_colours(square_errors)
    for name, square_error in square_errors.items():
        errors = square_error[:, 1:].dropna("lead", how="all")
        lead, colour = errors["lead"], colours[name]
        axes.plot(lead, np.sqrt(errors.mean("start")), ".-", color=colour, label=escape_label(name))
        intervals = [compute_rmse_interval(row[~np.isnan(row)]) for row in errors.values.T]
        low, high = np.transpose([interval or [np.nan, np.nan] for interval in intervals])
        axes.fill_between(lead, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel="lead (days)", ylabel=label, yscale="log")
    axes.set_title("Forecast error (shaded: 95% interval)")
    add_legend(axes)
    return figure
