"""Save a run's figures with their data, and draw them again from that data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from geohybrid.errors import InputError
from geohybrid.files import FIGURE_DATA_SUFFIX
from geohybrid.io.figure_data import read_figure_data, write_figure_data
from geohybrid.plots import (
    anatomy,
    assimilation,
    climate,
    forecast,
    jet,
    ladder,
    sea,
    similarity,
    skill,
    training,
    weather,
)
from geohybrid.plots.animation import save_animation
from geohybrid.plots.style import get_figure_path, save_figure

ANIMATION = "pv"


def _plot_climate_figures(
    climates: climate.Climates, is_periodic: bool, with_details: bool
) -> dict[str, Figure]:
    plots = [climate.plot_zonal_flow if is_periodic else jet.plot_jet_separation]
    plots += [climate.plot_spectra]
    if with_details:
        plots += [climate.plot_mean_flow, climate.plot_eddy_energy, climate.plot_pv_distribution]
    return {plot.__name__.removeprefix("plot_"): plot(climates) for plot in plots}


PLOTS: dict[str, Callable[..., Figure | dict[str, Figure]]] = {
    "basin": sea.plot_basin,
    "climate": _plot_climate_figures,
    "cost": assimilation.plot_costs,
    "dispersion": anatomy.plot_dispersion,
    "dissipation_maps": anatomy.plot_maps,
    "drift": weather.plot_drift,
    "error_against_cost": skill.plot_error_against_cost,
    "error_by_lead": skill.plot_error_by_lead,
    "error_growth": forecast.plot_error_growth,
    "errors": assimilation.plot_errors,
    "ladder": ladder.plot_rungs,
    "omega_and_kappa": anatomy.plot_weights,
    "pv_snapshots": forecast.plot_snapshots,
    "ranking": training.plot_ranking,
    "scorecard": weather.plot_scorecard,
    "sea_surface": sea.plot_sea_surface,
    "similarity": similarity.plot_similarity_figures,
    "spectra": climate.plot_spectra,
    "ssh_error_growth": forecast.plot_error_growth,
    "ssh_snapshots": sea.plot_height_forecasts,
    "tracers": forecast.plot_tracer_maps,
    "tracks": assimilation.plot_tracks,
    "training": training.plot_curves,
    "transfers": anatomy.plot_transfers,
    "weather": weather.plot_weather_figures,
}
"""The function that draws each data file. It returns one figure, or several by file stem.

These keys and the names of the functions' parameters are part of the stored format.
"""


def write_figures(directory: Path, plot_name: str, /, **arguments: Any) -> list[Path]:
    """Write the data file `plot_name` and its figures, and return the figures' paths.

    Args:
        directory: The output directory, which is created if necessary.
        plot_name: A key of `PLOTS`, or `ANIMATION`.
        **arguments: The arguments of the plotting function, as `write_figure_data` accepts them.
    """
    directory.mkdir(exist_ok=True)
    write_figure_data(directory / f"{plot_name}{FIGURE_DATA_SUFFIX}", arguments)
    return _draw_figures(directory, plot_name, arguments)


def redraw_figures(directory: Path, with_animation: bool = True) -> list[Path]:
    """Draw the figures of every data file below `directory` again, and return their paths.

    Raises:
        InputError: If a data file is damaged, or has a name that is not in `PLOTS`.
    """
    paths = []
    for path in sorted(directory.rglob(f"*{FIGURE_DATA_SUFFIX}")):
        plot_name = path.name.removesuffix(FIGURE_DATA_SUFFIX)
        if plot_name == ANIMATION and not with_animation:
            continue
        arguments = read_figure_data(path)
        try:
            paths += _draw_figures(path.parent, plot_name, arguments)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"cannot draw {path}: {type(error).__name__}: {error}") from None
    return paths


def ensure_png_figures(directory: Path) -> None:
    """Draw the figures below `directory` as PNG too, if the current format is another."""
    if matplotlib.rcParams["savefig.format"] != "png":
        with matplotlib.rc_context({"savefig.format": "png"}):
            redraw_figures(directory, with_animation=False)


def _draw_figures(directory: Path, plot_name: str, arguments: dict[str, Any]) -> list[Path]:
    if plot_name == ANIMATION:
        save_animation(arguments["trajectories"], path := directory / f"{ANIMATION}.gif")
        return [path]
    result = PLOTS[plot_name](**arguments)
    figures = result if isinstance(result, dict) else {plot_name: result}
    paths = [get_figure_path(directory, stem) for stem in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        save_figure(figure, path)
    return paths
