"""Isotropic spectra and the spectral energy budget of two-layer periodic turbulence."""

from collections.abc import Mapping

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geohybrid.plots.style import add_legend, add_note, assign_colours, create_figure, escape_label

_SPECTRA = {
    "KEspec1": ("Upper layer", "density of |u|² (m³/s²)"),
    "KEspec2": ("Lower layer", "density of |u|² (m³/s²)"),
    "Ensspec1": ("Upper layer", "density of q² (m/s²)"),
    "Ensspec2": ("Lower layer", "density of q² (m/s²)"),
}
_BUDGET = {
    "KEflux": "Kinetic energy flux",
    "APEflux": "Potential energy flux",
    "APEgenspec": "Potential energy generation",
    "KEfrictionspec": "Bottom drag",
}


def plot_similarity_figures(runs: Mapping[str, xr.Dataset]) -> dict[str, Figure]:
    """Return the figures of the pyqg benchmark by file stem. `runs` is as in `plot_spectra`."""
    figures = {"spectra": plot_spectra(runs), "energy_budget": plot_energy_budget(runs)}
    for figure in figures.values():
        add_legend(figure.axes[0])
        add_note(figure, "Shading: range of the ensemble members. The baseline is pyqg's scheme.")
    return figures


def plot_spectra(runs: Mapping[str, xr.Dataset]) -> Figure:
    """Draw the energy and enstrophy spectra of each layer.

    Args:
        runs: The result of `run_ensemble` under each label, one of which is `truth`.
    """
    figure = create_figure(10, 6.5)
    for axes, (term, (title, label)) in zip(
        figure.subplots(2, 2).flat, _SPECTRA.items(), strict=True
    ):
        peak = _draw_term(axes, runs, term)
        axes.set(title=title, ylabel=label, yscale="log", ylim=(1e-5 * peak, 2 * peak))
    return figure


def plot_energy_budget(runs: Mapping[str, xr.Dataset]) -> Figure:
    """Draw four terms of the depth-mean energy budget. `runs` is as in `plot_spectra`."""
    figure = create_figure(10, 6.5)
    panels = figure.subplots(2, 2, sharey=True)
    for axes, (term, title) in zip(panels.flat, _BUDGET.items(), strict=True):
        axes.axhline(0, color="0.85", linewidth=0.8)
        _draw_term(axes, runs, term)
        axes.set(title=title, ylabel="density of energy gain (m³/s³)")
        axes.label_outer()
    return figure


def _draw_term(axes: Axes, runs: Mapping[str, xr.Dataset], term: str) -> float:
    """Draw each ensemble's mean and range, and return the largest value."""
    colours = assign_colours(name for name in runs if name != "baseline") | {"baseline": "0.55"}
    for name, run in runs.items():
        wavenumbers, values = 1e3 * run["wavenumber"].values, run["spectra"].sel(term=term).values
        axes.plot(wavenumbers, values.mean(0), color=colours[name], label=escape_label(name))
        axes.fill_between(
            wavenumbers, values.min(0), values.max(0), color=colours[name], alpha=0.2, linewidth=0
        )
    axes.set(xscale="log", xlabel="wavenumber (rad/km)")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    return max(float(run["spectra"].sel(term=term).max()) for run in runs.values())
