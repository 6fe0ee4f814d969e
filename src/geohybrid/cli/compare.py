"""The evaluation command with `compare=`."""

from pathlib import Path

from geohybrid.catalogue import find_scheme
from geohybrid.cli.build import build_ocean, check_memory
from geohybrid.cli.devices import get_device_name
from geohybrid.cli.output_directory import lock_output_directory, make_timestamped_path
from geohybrid.cli.ranking import expand_sweeps
from geohybrid.cli.schema import OceanConfig
from geohybrid.errors import InputError
from geohybrid.evaluation.comparison import compare_models
from geohybrid.evaluation.forecast import Forecasts
from geohybrid.evaluation.gyre import BASELINE
from geohybrid.evaluation.ocean_page import write_comparison
from geohybrid.evaluation.summary import format_comparison_summary
from geohybrid.files import PAGE
from geohybrid.io.weights import hash_tree


def run_comparison(config: OceanConfig, names: list[str]) -> None:
    """Compare named schemes, training runs and sweeps with the basin's baselines.

    Args:
        config: The grid, the truth, the evaluation settings and the output directory.
        names: Scheme names, run directories and sweep directories.

    Raises:
        InputError: If a name is unknown, or any weights were fitted on the test period.
    """
    if config.eval.task != "gyre":
        raise InputError(f"compare= scores forecasts, so use it alone, without {config.eval.task}")
    names = expand_sweeps(names)
    if not names or "truth" in names:
        raise InputError(
            "compare= needs scheme names or run directories; write ./truth for that name"
        )
    entries = {name: find_scheme(name) for name in [BASELINE] * (BASELINE not in names) + names}
    for entry in entries.values():
        check_memory(config, entry.scheme, training=False)
    model, source = build_ocean(config, entries[BASELINE].scheme)
    baselines = {name: find_scheme(name) for name in model.get_baselines() if name not in entries}
    entries |= baselines
    models = {name: model.with_scheme(entry.scheme) for name, entry in entries.items()}
    fitted = [entry.trained_on for entry in entries.values()]
    source.check_unseen(fitted)

    schemes = [entry.scheme for entry in entries.values()]
    inputs = {"data": source.compute_fingerprint(), "weights": hash_tree(schemes)}
    with lock_output_directory(config, make_timestamped_path("comparison"), "evaluate", inputs) as (
        out,
        _,
    ):
        print(f"Comparing {', '.join(entries)} on {get_device_name()}")
        forecasts = Forecasts(source.select_unseen(fitted), config.eval, source.domain)
        reference = source.compute_climate() if config.eval.climate_years else None
        result = compare_models(models, forecasts, reference, config.eval, Path(config.cache))
        setting = (
            f"{len(forecasts.starts)} forecasts on a grid of {config.grid.dx / 1e3:g} km, scored "
            f"against {config.data.path or f'a {config.data.truth.dx / 1e3:g} km run'}."
        )
        origins = {name: entry.origin for name, entry in entries.items()}
        truth = forecasts.get_example_truth()
        metrics = write_comparison(result, truth, model.physics, origins, setting, out)
    print(f"\n{format_comparison_summary(metrics)}\n\nThe page is {out / PAGE}")
