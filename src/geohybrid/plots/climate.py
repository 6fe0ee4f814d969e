"""Figures of long runs. The first run is the reference, and intervals are of 95%."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from geohybrid.ocean import climate as statistics
from geohybrid.ocean.climate import compute_time_mean, estimate_mean, estimate_statistic
from geohybrid.ocean.physics import DAYS_PER_YEAR
from geohybrid.plots.style import (
    LAND,
    add_legend,
    add_note,
    assign_colours,
    compute_symmetric_limit,
    create_figure,
    escape_label,
    get_image_extent,
    label_basin_axes,
    remove_reference_panel,
)

type Climates = dict[str, xr.Dataset]

MIN_SPECTRUM_RATIO = 1e-7
"""The lower limit of a spectrum's axis over its peak. The spectral filter leaves only round-off."""
_INTERVAL_NOTE = "Shading: 95% interval of the time mean, for runs of at least four blocks of time."


def _get_years(climate: xr.Dataset) -> np.ndarray:
    return climate["time"].values / DAYS_PER_YEAR


def _draw_interval(
    axes: Axes, x: xr.DataArray, mean: np.ndarray, margin: np.ndarray, colour: str, name: str
) -> None:
    axes.plot(x, mean, color=colour, label=escape_label(name))
    if np.any(margin > 0):
        axes.fill_between(x, mean - margin, mean + margin, color=colour, alpha=0.2, linewidth=0)


def draw_land(axes: Axes, climate: xr.Dataset) -> np.ndarray:
    """Draw the land, and return its mask."""
    land = climate["energy_map"][0].isnull()
    style = {
        "origin": "lower",
        "extent": get_image_extent(land),
        "zorder": 3,
        "interpolation": "nearest",
    }
    axes.imshow(land.where(land), ListedColormap([LAND]), **style)
    return land.values


def plot_spectra(climates: Climates) -> Figure:
    """Plot the kinetic energy spectrum, its ratio to the reference's, and the energy over time."""
    figure, colours = create_figure(13, 3.8), assign_colours(climates)
    spectrum, ratio, series = figure.subplots(1, 3)
    first, reference = next(iter(climates.items()))
    resolved = {
        "wavelength": reference["wavelength"].values > 1.999 * float(reference["x_corner"][1])
    }
    kilometres = reference["wavelength"][resolved] / 1e3
    base = estimate_mean(reference.isel(resolved), "spectrum")
    for name, climate in climates.items():
        energy, colour = estimate_mean(climate.isel(resolved), "spectrum"), colours[name]
        _draw_interval(spectrum, kilometres, energy.mean, energy.margin, colour, name)
        with np.errstate(invalid="ignore", divide="ignore"):
            quotient = energy.mean / base.mean
            margin = np.hypot(energy.margin, quotient * base.margin) / base.mean
        _draw_interval(ratio, kilometres, quotient, margin * (name != first), colour, name)
        series.plot(_get_years(climate), climate["kinetic_energy"], color=colour, linewidth=1)
    spectrum.set(ylabel="kinetic energy per shell (m² s⁻²)", yscale="log")
    peak, (low, high) = spectrum.dataLim.y1, spectrum.get_ylim()
    spectrum.set_ylim(max(low, MIN_SPECTRUM_RATIO * peak), min(high, 3 * peak))
    ratio.set(ylabel=f"spectrum / {escape_label(first)}", ylim=(0, 2))
    series.set(xlabel="year", ylabel="kinetic energy (m² s⁻²)")
    for axes in (spectrum, ratio):
        axes.set(xlabel="wavelength (km)", xscale="log")
        axes.invert_xaxis()
    add_legend(spectrum)
    add_note(figure, _INTERVAL_NOTE)
    return figure


def plot_pv_distribution(climates: Climates) -> Figure:
    """Plot the quantiles of q over the basin, and their difference from the reference's."""
    figure, colours = create_figure(11, 3.8), assign_colours(climates)
    whole, difference = figure.subplots(1, 2)
    first, reference = next(iter(climates.items()))
    fractions, base = reference["quantile"], estimate_mean(reference, "pv_quantile")
    for name, climate in climates.items():
        q, colour = estimate_mean(climate, "pv_quantile"), colours[name]
        margin = np.hypot(q.margin, base.margin) * (name != first)
        _draw_interval(whole, fractions, 1e6 * q.mean, 1e6 * q.margin, colour, name)
        _draw_interval(
            difference, fractions, 1e6 * (q.mean - base.mean), 1e6 * margin, colour, name
        )
    whole.set(xlabel="fraction of the basin", ylabel="q (10⁻⁶ s⁻¹)")
    difference.set(xlabel="fraction of the basin", ylabel=f"q − {escape_label(first)} (10⁻⁶ s⁻¹)")
    add_legend(whole)
    add_note(figure, _INTERVAL_NOTE)
    return figure


def plot_zonal_flow(climates: Climates) -> Figure:
    """Plot each run's zonal-mean velocity over time with its jets, above the runs' statistics."""
    figure, colours = create_figure(max(11, 3.2 * len(climates)), 6.6), assign_colours(climates)
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    diagrams = top.subplots(1, len(climates), squeeze=False, sharey=True)[0]
    panels = {"jet_speed": ("peak speed (cm s⁻¹)", 1e2), "jet_count": ("jets", 1)}
    if "transport" in next(iter(climates.values())):
        panels["transport"] = "transport (Sv)", 1e-6
    profile, *series = bottom.subplots(1, 1 + len(panels), squeeze=False)[0]
    velocities = [1e2 * climate["zonal_velocity"].values for climate in climates.values()]
    centre = velocities[0].mean()
    limit = compute_symmetric_limit(np.concatenate(velocities) - centre)
    for axes, velocity, (name, climate) in zip(diagrams, velocities, climates.items(), strict=True):
        years, y, colour = _get_years(climate), climate["y"] / 1e3, colours[name]
        style = {"vmin": centre - limit, "vmax": centre + limit, "rasterized": True}
        axes.pcolormesh(years, y, velocity.T, cmap="RdYlBu_r", **style)
        time_indices, rows = np.nonzero(climate["jet_axis"].values)
        axes.plot(years[time_indices], y.values[rows], "k.", markersize=1)
        axes.set(title=escape_label(name), xlabel="year")
        mean, _, margin = estimate_mean(climate, "zonal_velocity")
        _draw_interval(profile, y, 1e2 * mean, 1e2 * margin, colour, name)
        for panel, (key, (label, factor)) in zip(series, panels.items(), strict=True):
            panel.plot(years, factor * climate[key], color=colour, linewidth=1)
            panel.set(xlabel="year", ylabel=label)
    diagrams[0].set_ylabel("y (km)")
    top.colorbar(diagrams[0].collections[0], ax=diagrams, label="zonal-mean u (cm s⁻¹)")
    profile.set(
        xlabel="y (km)",
        ylabel="time-mean u (cm s⁻¹)",
        ylim=(centre - 1.1 * limit, centre + 1.1 * limit),
    )
    series[1].yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    bottom.legend(loc="outside lower center", ncols=len(climates), frameon=False)
    add_note(figure, f"Black dots: axes of the jets. {_INTERVAL_NOTE}")
    return figure


def plot_mean_flow(climates: Climates) -> Figure:
    """Plot the mean streamfunction and its bias."""
    return _plot_with_bias(
        climates, partial(compute_time_mean, name="psi"), "mean ψ (m² s⁻¹)", "RdBu_r"
    )


def plot_eddy_energy(climates: Climates) -> Figure:
    """Plot the kinetic energy of the eddies and its bias."""
    return _plot_with_bias(
        climates, statistics.compute_eddy_energy, "eddy energy (m² s⁻²)", "magma_r"
    )


def _plot_with_bias(
    climates: Climates, statistic: Callable[..., xr.DataArray], label: str, colours: str
) -> Figure:
    estimates = [estimate_statistic(partial(statistic, each)) for each in climates.values()]
    means = np.array([estimate.mean for estimate in estimates])
    figure = create_figure(3 * len(climates) + 1.2, 6)
    grid = figure.subplots(2, len(climates), squeeze=False, sharex=True, sharey=True)
    top, bottom = grid
    first, reference = next(iter(climates.items()))
    y, x = (
        reference[axis + "_corner" * (means.shape[-1] > reference.sizes["x"])].values / 1e3
        for axis in "yx"
    )
    biases = means - means[0]
    for row, fields, scale, title in (
        (top, means, colours, label),
        (bottom, biases, "RdBu_r", f"bias of {label}"),
    ):
        limit = compute_symmetric_limit(*fields)
        low = -limit if scale == "RdBu_r" else 0
        for axes, field, name in zip(row, fields, climates, strict=True):
            axes.pcolormesh(x, y, field, cmap=scale, vmin=low, vmax=limit, rasterized=True)
            draw_land(axes, reference)
            label_basin_axes(
                axes, name if row is top else f"{name} − {first}", reference["energy_map"][0]
            )
        figure.colorbar(row[0].collections[0], ax=row, label=title, shrink=0.85)
    remove_reference_panel(grid)
    sparse = slice(1, None, max(1, len(x) // 32))
    for axes, bias, estimate in zip(bottom, biases, estimates, strict=True):
        is_significant = abs(bias) > np.hypot(estimate.margin, estimates[0].margin)
        north, east = np.nonzero(is_significant[sparse, sparse])
        axes.plot(x[sparse][east], y[sparse][north], "k.", markersize=1.2)
    add_note(figure, "Dots: the 95% interval of the bias excludes zero.")
    return figure
