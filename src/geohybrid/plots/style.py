"""Shared figure styles and drawing functions."""

from collections.abc import Iterable
from pathlib import Path
from zlib import crc32

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from geohybrid.files import write_atomically
from geohybrid.plots.graticule import draw_geography

LAND = "#B8B2A7"
"""The background colour of a map, which is visible where it is NaN."""
_COLOURS = {"truth": "black", "weno5": "#0072B2", "spectral": "#7A4DB3", "persistence": "#999999"}
_COLOURS |= {"learned_weno": "#D55E00", "weno_z": "#56B4E9", "upwind9": "#009E73"}
_COLOURS |= {"arakawa": "#E69F00", "upwind1": "#DDCC77", "upwind5": "#117733"}
_COLOURS |= {"weno7": "#004488", "centred6": "#997700"}
_OTHERS = ("#CC79A7", "#332288", "#999933", "#882255", "#44AA99", "#8C564B")
"""With `_COLOURS`, mostly from the palettes of Okabe and Ito and of Tol, for colour blindness."""


def assign_colours(names: Iterable[str]) -> dict[str, str]:
    """Return a colour for each of `names`.

    The built-in schemes have fixed colours. Any other name is hashed to a colour, and keeps it in
    every figure unless an earlier name has the same hash.
    """
    colours: dict[str, str] = {}
    for name in dict.fromkeys(names):
        first = crc32(name.encode()) % len(_OTHERS)
        candidates = _OTHERS[first:] + _OTHERS[:first]
        colours[name] = _COLOURS.get(name) or min(candidates, key=[*colours.values()].count)
    return colours


def escape_label(text: str) -> str:
    """Return `text` escaped, so that Matplotlib neither parses it nor omits it from a legend."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def create_figure(width: float, height: float) -> Figure:
    """Return an empty headless figure of `width` by `height` inches."""
    return Figure((width, height), dpi=110, layout="constrained")


def add_note(figure: Figure, text: str) -> None:
    """Write a line below the panels, to explain their shading or markers."""
    figure.supxlabel(text, fontsize="small", color="0.25")


def add_legend(axes: Axes) -> None:
    """List the labelled lines of `axes` to the right of all panels, where it covers no data."""
    handles, labels = axes.get_legend_handles_labels()
    axes.figure.legend(handles, labels, loc="outside right center", frameon=False)


def label_basin_axes(axes: Axes, title: str, field: xr.DataArray | None = None) -> None:
    """Label a map in kilometres, or in degrees if `field`, a map with NaN on land, has them."""
    axes.set_title(escape_label(title), y=1)  # An automatic position would measure every tick.
    axes.set(xlabel="x (km)", ylabel="y (km)", aspect="equal", facecolor=LAND)
    if field is not None and "longitude" in field.coords:
        draw_geography(axes, field)
    axes.label_outer()


def remove_reference_panel(grid: np.ndarray) -> None:
    """Hide the first panel of the second row of maps, and move its labels to its neighbours."""
    above, hidden = grid[:, 0]
    hidden.set_visible(False)
    above.set_xlabel(grid[1, -1].get_xlabel())
    above.tick_params(labelbottom=True)
    for beside in grid[1, 1:2]:
        beside.set_ylabel(above.get_ylabel())
        beside.tick_params(labelleft=True)


def get_image_extent(field: xr.DataArray) -> tuple[float, float, float, float]:
    """Return the edges of a map of cells, in kilometres."""
    east, north = (float(field[axis][0] + field[axis][-1]) / 1e3 for axis in "xy")
    return 0, east, 0, north


def draw_field(axes: Axes, field: xr.DataArray, colours: str, low: float, high: float) -> AxesImage:
    """Draw a map of cells."""
    style = {"origin": "lower", "extent": get_image_extent(field), "interpolation": "none"}
    return axes.imshow(field, colours, vmin=low, vmax=high, **style)


def compute_symmetric_limit(*fields: np.ndarray) -> float:
    """Return a colour limit that only the rarest values exceed."""
    return float(np.nanquantile(np.abs(fields), 0.999)) or 1.0


def get_figure_path(directory: Path, stem: str) -> Path:
    """Return the path of a figure in the format of Matplotlib's `savefig.format`."""
    return directory / f"{stem}.{matplotlib.rcParams['savefig.format']}"


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` in the format of the suffix of `path`."""
    # With its layout engine removed, `savefig` draws a figure once and not twice.
    if (layout := figure.get_layout_engine()) is not None:
        layout.execute(figure)
        figure.set_layout_engine(None)
    # Publishers reject the Type 3 fonts that Matplotlib embeds by default.
    with write_atomically(path) as temporary, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, format=path.suffix[1:])
