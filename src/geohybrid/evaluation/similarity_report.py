"""The metrics file, the figures and the printed table of the pyqg benchmark."""

from math import isfinite, nan
from pathlib import Path
from typing import Any

from geohybrid.evaluation.similarity import Similarity
from geohybrid.evaluation.summary import format_text_table
from geohybrid.files import METRICS, write_json
from geohybrid.intervals import format_with_margin
from geohybrid.plots.figures import write_figures


def make_metrics(name: str, result: Similarity) -> dict[str, Any]:
    """Return the contents of metrics.json for the scheme `name`. An undefined value is None."""
    mean, margin = result.mean, result.margin
    member_means = [] if result.statistics is None else result.member_scores.mean(1).tolist()
    return {
        "scheme": name,
        "similarity": _replace_non_finite(mean),
        "similarity_interval": [mean - margin, mean + margin] if isfinite(margin) else None,
        "member_similarities": list(map(_replace_non_finite, member_means)),
        "pooled_similarity": _replace_non_finite(result.pooled_mean),
        "energy_ratio": _replace_non_finite(result.energy_ratio),
        "scores": {key: _replace_non_finite(value) for key, value in result.scores.items()},
        "diverged": result.divergence is not None,
        "divergence": result.divergence,
    }


def write_report(name: str, result: Similarity, output_directory: Path) -> dict[str, Any]:
    """Write metrics.json and two figures to `output_directory`, and return the metrics.

    If the scheme `name` diverged, the figures show only the truth and the baseline.
    """
    metrics = make_metrics(name, result)
    write_json(output_directory / METRICS, metrics)
    runs = {"truth": result.truth, "baseline": result.baseline}
    if result.statistics is not None:
        runs[name] = result.statistics
    spectra = {key: run[["spectra"]] for key, run in runs.items()}
    write_figures(output_directory / "figures", "similarity", runs=spectra)
    return metrics


def format_similarity(metrics: dict[str, Any]) -> str:
    """Return the mean similarity in `metrics` ± its 95% margin, or "diverged"."""
    if (mean := metrics["similarity"]) is None:
        return "diverged" if metrics["diverged"] else "undefined"
    interval = metrics["similarity_interval"]
    return format_with_margin(mean, nan if interval is None else interval[1] - mean, 2)


def format_summary(metrics: dict[str, Any]) -> str:
    """Return a table of the scores in `metrics`, or the message about the divergence."""
    if metrics["diverged"]:
        return f"{metrics['scheme']} has no scores: {metrics['divergence']}"
    values = metrics["scores"] | {"kinetic energy / truth's": metrics["energy_ratio"]}
    rows = [[key, "undefined" if x is None else f"{x:.2f}"] for key, x in values.items()]
    return format_text_table(
        [["Score", metrics["scheme"]], *rows, ["similarity", format_similarity(metrics)]]
    )


def _replace_non_finite(value: float) -> float | None:
    return value if isfinite(value) else None
