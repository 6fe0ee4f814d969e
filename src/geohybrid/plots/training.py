"""Figures of training runs and of sweeps."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from geohybrid.plots.style import create_figure, escape_label

MAX_SHOWN_TRIALS = 60


def plot_curves(history: list[dict[str, Any]]) -> Figure:
    """Plot the training loss and the validation score, by step."""
    figure, labels = create_figure(9, 3.4), {"loss": "training loss", "score": "validation score"}
    for axes, (key, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        values = np.array([row[key] for row in history], float)
        axes.plot([row["step"] for row in history], values, ".-")
        axes.set(xlabel="step", ylabel=label)
    return figure


def plot_ranking(scores: dict[str, float | None]) -> Figure:
    """Plot `scores`, which maps each trial's label to its score, in the order given."""
    shown = list(scores.items())[:MAX_SHOWN_TRIALS]
    figure = create_figure(10, 1.2 + 0.25 * len(shown))
    axes = figure.subplots()
    axes.plot(np.array([score for _, score in shown], float), range(len(shown)), "o")
    labels = [escape_label(name[:90]) + " (no score)" * (score is None) for name, score in shown]
    axes.set_yticks(range(len(shown)), labels, fontsize=8)
    axes.set(xlabel="score (lower is better)", ylim=(len(shown) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    return figure
