"""Figures of weather forecasts."""

from textwrap import fill

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from geohybrid.plots.style import (
    add_legend,
    assign_colours,
    compute_symmetric_limit,
    create_figure,
    escape_label,
)

HEADLINE_FIELDS = {
    "Z500 (m² s⁻²)": {"variable": "geopotential", "level": 500},
    "T850 (K)": {"variable": "temperature", "level": 850},
    "U850 (m s⁻¹)": {"variable": "u_component_of_wind", "level": 850},
    "Q700 (kg kg⁻¹)": {"variable": "specific_humidity", "level": 700},
}


def plot_weather_figures(
    means: xr.Dataset, maps: dict[str, xr.Dataset], is_ensemble: bool
) -> dict[str, Figure]:
    """Return the figures of an evaluation, by file stem.

    Args:
        means: The scores by run, variable, lead and level. The last run is the truth.
        maps: The fields at the last lead of the first forecast, by run.
        is_ensemble: Whether to plot the CRPS and the spread.
    """
    runs, lead_label = means.isel(run=slice(-1)), f"at hour {float(means['lead'][-1]):g}"
    has_truth = runs["rmse"].notnull().any(["run", "variable", "level"])
    last_scored = runs.isel(lead=np.flatnonzero(has_truth)[-1])
    spectra = means["power"].isel(lead=-1).assign_coords(degree=range(means.sizes["degree"]))
    figures = {
        "error_growth": _plot_curves(runs["rmse"], "lead", "RMSE"),
        "bias": _plot_curves(runs["bias"], "lead", "Bias"),
        "error_by_level": _plot_curves(
            last_scored["rmse"], "level", f"RMSE at hour {last_scored['lead']:g}"
        ),
        "spectra": _plot_curves(
            spectra.isel(degree=slice(1, None)), "degree", f"Power {lead_label}"
        ),
        "maps": _plot_maps(maps, f"The first forecast {lead_label}"),
    }
    keys = ["acc"] * bool(runs["acc"].count()) + ["crps", "spread", "spread_skill"] * is_ensemble
    return figures | {
        key: _plot_curves(runs[key], "lead", key.upper().replace("_", " / ")) for key in keys
    }


def plot_scorecard(
    scores: dict[str, dict[str, xr.DataArray]], name: str, reference_name: str, score_name: str
) -> Figure:
    """Plot the change of a score from one run to another, by level and lead. Blue is better.

    Args:
        scores: For each region and variable, the score by run, lead and level.
        name: The run that is judged.
        reference_name: The run that it is compared with.
        score_name: The name of the score in the title.
    """
    changes = {
        (region, variable): 100 * (x.sel(run=name) / x.sel(run=reference_name) - 1)
        for region, variables in scores.items()
        for variable, x in variables.items()
    }
    values = np.concatenate([change.values.ravel() for change in changes.values()])
    limit = compute_symmetric_limit(np.append(values[np.isfinite(values)], 0))
    column_count = len(changes) // len(scores)
    figure = create_figure(2.2 * column_count + 1, 2.2 * len(scores) + 1)
    grid, images = figure.subplots(len(scores), column_count, squeeze=False), []
    for axes, ((region, variable), change) in zip(grid.flat, changes.items(), strict=True):
        cells = change.transpose("level", "lead").values
        images.append(axes.imshow(cells, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto"))
        for axis, dimension in ((axes.xaxis, "lead"), (axes.yaxis, "level")):
            size = change.sizes[dimension]
            indices = np.arange(0, size, -(-size // 6))
            labels = [f"{x:g}" for x in change[dimension].values[indices]]
            axis.set_ticks(indices, labels if dimension in change.coords else ["surface"])
        axes.set_title(fill(variable.replace("_", " "), 22), fontsize="medium")
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel(f"{region}\npressure (hPa)")
    figure.supxlabel("lead (hours)", fontsize="medium")
    figure.colorbar(images[0], ax=grid, label="change (%)")
    figure.suptitle(
        escape_label(f"{score_name} of {name} against {reference_name}; blue is better")
    )
    return figure


def plot_drift(means: xr.Dataset) -> Figure:
    """Plot the global means of a free run, by `time` in days, with a line for each member."""
    series = {
        label: means[selection["variable"]].sel(level=selection["level"])
        for label, selection in HEADLINE_FIELDS.items()
    }
    for name, values in means.items():
        if "level" not in values.dims:
            series[f"{str(name).replace('_', ' ')} ({values.attrs['units']})"] = values
    figure = create_figure(13, 3 * (row_count := -(-len(series) // 3)))
    for index, (label, values) in enumerate(series.items(), 1):
        axes = figure.add_subplot(row_count, 3, index)
        axes.plot(values["time"], values.transpose("time", ...), color="#0072B2", linewidth=1)
        axes.set(title=escape_label(label), xlabel="days")
        axes.ticklabel_format(axis="y", useOffset=False)
    figure.suptitle("Global means of the free run")
    return figure


def _plot_curves(values: xr.DataArray, x_dimension: str, title: str) -> Figure:
    figure, colours = create_figure(13, 3.8), assign_colours(values["run"].values)
    labels = {"lead": "lead (hours)", "level": "pressure (hPa)", "degree": "total wavenumber"}
    for axes, (name, selection) in zip(
        figure.subplots(1, len(HEADLINE_FIELDS)), HEADLINE_FIELDS.items(), strict=True
    ):
        for run, colour in colours.items():
            line = values.sel(
                {k: v for k, v in selection.items() if k != x_dimension} | {"run": run}
            )
            axes.plot(
                line[x_dimension], line, ".-", color=colour, label=escape_label(run), markersize=3
            )
        if x_dimension == "level":
            name = selection["variable"].replace("_", " ") + name[name.index(" ") :]
        axes.set(xlabel=labels[x_dimension], title=name)
        if x_dimension == "degree":
            axes.set(xscale="log", yscale="log", title=f"{name}²")
    add_legend(figure.axes[0])
    figure.suptitle(title)
    return figure


def _plot_maps(maps: dict[str, xr.Dataset], title: str) -> Figure:
    """Plot the first run's fields, and beside them each run's error if the truth is known."""
    compared_names = [name for name in maps if name != "truth"] if "truth" in maps else []
    main_name, figure = (
        next(iter(maps)),
        create_figure(4.6 * (1 + len(compared_names)), 2.3 * len(HEADLINE_FIELDS)),
    )
    grid = figure.subplots(len(HEADLINE_FIELDS), 1 + len(compared_names), squeeze=False)
    for row, (label, selection) in zip(grid, HEADLINE_FIELDS.items(), strict=True):
        fields = {
            name: x[selection["variable"]].sel(level=selection["level"]) for name, x in maps.items()
        }
        errors = {f"{name} − truth": fields[name] - fields["truth"] for name in compared_names}
        limit = (
            compute_symmetric_limit(*(error.values for error in errors.values())) if errors else 1
        )
        for axes, (name, field) in zip(
            row, ({main_name: fields[main_name]} | errors).items(), strict=True
        ):
            style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit} if name in errors else {}
            image = axes.pcolormesh(
                field["longitude"], field["latitude"], field, rasterized=True, **style
            )
            figure.colorbar(image, ax=axes, label=label)
            axes.set(title=escape_label(name), xlabel="longitude (°E)", ylabel="latitude (°N)")
            axes.label_outer()
    figure.suptitle(title)
    return figure
