"""The figure settings of both commands, and the evaluation command with `redraw=`."""

from pathlib import Path

import matplotlib

from geohybrid.cli.schema import Figures
from geohybrid.errors import InputError
from geohybrid.files import FIGURE_DATA_SUFFIX
lazy from geohybrid.plots.figures import redraw_figures


def configure_figures(settings: Figures) -> None:
    """Make `settings` the format and resolution of every figure that this process saves."""
    matplotlib.rcParams.update({"savefig.format": settings.format, "savefig.dpi": settings.dpi})


def run_redraw(directory: Path) -> None:
    """Draw the figures below `directory` again, or raise `InputError` if it has no figure data."""
    if not (paths := redraw_figures(directory)):
        raise InputError(
            f"redraw={directory} has no *{FIGURE_DATA_SUFFIX} files; give the directory of a run, "
            "or evaluate it again if it is from release 0.1.0"
        )
    print(*paths, sep="\n")
