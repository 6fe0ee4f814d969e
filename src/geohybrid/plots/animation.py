"""Animations of forecasts beside the truth."""

from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from geohybrid.files import write_atomically
from geohybrid.plots.forecast import plot_snapshots, select_snapshot_panels

MAX_FRAMES = 31


def save_animation(trajectories: dict[str, xr.DataArray], path: Path) -> None:
    """Write a GIF of q(lead, y, x) for the truth and for each forecast."""
    leads = trajectories["truth"]["lead"].values
    leads = leads[np.unique(np.linspace(0, len(leads) - 1, MAX_FRAMES).round().astype(int))]
    figure = plot_snapshots(trajectories)
    figure.set_dpi(72)
    canvas, frames = FigureCanvasAgg(figure), []
    canvas.draw()
    figure.set_layout_engine("none")  # Laying out every frame would take most of the time.
    images = [image for axes in figure.axes for image in axes.images]
    for lead in leads:
        fields = [
            field for row in select_snapshot_panels(trajectories, lead) for field in row.values()
        ]
        for image, field in zip(images, fields, strict=True):
            image.set_data(field)
        figure.suptitle(f"Potential vorticity after {lead:g} days")
        canvas.draw()
        frames.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
    with write_atomically(path) as temporary:
        frames[0].save(
            temporary, "GIF", save_all=True, append_images=frames[1:], duration=250, loop=0
        )
