"""Both commands, for the ocean."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from geohybrid.catalogue import load_matching_weights, load_source_weights
from geohybrid.cli.build import (
    build_model,
    build_named_scheme,
    build_ocean,
    check_memory,
    check_trainable,
)
from geohybrid.cli.devices import get_device_name
from geohybrid.cli.input_digests import InputDigests
from geohybrid.cli.messages import get_evaluation_command
from geohybrid.cli.output_directory import lock_output_directory, make_timestamped_path
from geohybrid.cli.real_sea import (
    build_model_at_rest,
    draw_basin,
    omit_unforced_free_run,
    run_from_rest,
    should_score_forecasts,
)
from geohybrid.cli.schema import OceanConfig
from geohybrid.errors import InputError
from geohybrid.evaluation.summary import (
    format_gyre_summary,
    format_text_table,
    make_ladder_table,
)
from geohybrid.files import METRICS, WEIGHTS_FILE
from geohybrid.io.weights import Provenance, hash_tree
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.flow import AbstractScheme
from geohybrid.ocean.model import QGModel
lazy from geohybrid.assimilation import report
lazy from geohybrid.cli import compare
lazy from geohybrid.cli.assimilation import prepare_assimilation
lazy from geohybrid.cli.training import run_training
lazy from geohybrid.evaluation import gyre, heights, similarity, similarity_report, spin_up
lazy from geohybrid.evaluation.ladder import run_ladder
lazy from geohybrid.evaluation.tracers import TracerRelease
lazy from geohybrid.training.gyre import create_ocean_task
lazy from geohybrid.training.loop import AbstractTask


def train(config: OceanConfig) -> float:
    """Train the config's scheme against its truth."""
    if config.eval.task != "gyre":
        raise InputError(f"experiment={config.eval.task} trains nothing, so use evaluate.py")
    name, scheme = build_named_scheme(config)
    check_trainable(config, name, scheme)
    scheme, earlier = _load_initial_weights(config, scheme)
    check_memory(config, scheme, training=True)
    model, source = build_ocean(config, scheme)
    source.check_trainable()
    if config.train.corners_only and not model.mesh.has_land:
        raise InputError("train.corners_only needs a basin with land, such as basin=archipelago")

    if config.train.regimes_only and not model.regime_inputs.any():
        raise InputError(
            "train.regimes_only needs cells wider than 0.3 deformation radii, as in grid=16km"
        )

    def make_task() -> AbstractTask:
        task = create_ocean_task(model, source, config.loss, config.train, config.seed)
        task.notes["data"] |= {"earlier": earlier} if earlier else {}
        return task

    inputs, draw = {"data": source.compute_fingerprint()}, partial(draw_basin, model)
    _, score, out = run_training(config, name, scheme, make_task, inputs, draw)
    print(f"Validation error of the weights that were kept: {score:.3f} of WENO5's")
    print(f"Score it on the test period with: {get_evaluation_command()} run={out}")
    return score


def _load_initial_weights(
    config: OceanConfig, scheme: AbstractScheme
) -> tuple[AbstractScheme, Provenance | None]:
    """Return the scheme with its initial weights, and their provenance."""
    if config.resume and (Path(str(config.out)) / WEIGHTS_FILE).exists():
        # A checkpoint lacks the weights that do not train.
        scheme, _, provenance = load_source_weights(Path(str(config.out)), scheme)
        return scheme, provenance and provenance.get("earlier")
    provenance = None
    if config.init_from is not None:
        scheme, _, provenance = load_source_weights(config.init_from, scheme)
    elif any(
        (
            config.train.pretrained,
            config.train.freeze_scheme,
            config.train.corners_only,
            config.train.regimes_only,
        )
    ):
        scheme, _, provenance = load_matching_weights(scheme, name=config.scheme["name"])
    return scheme, provenance


def _build_benchmark_model(config: OceanConfig, scheme: AbstractScheme) -> QGModel:
    """Return the model, or raise `InputError` if the pyqg benchmark cannot score it."""
    if config.data.path is not None:
        raise InputError("experiment=pyqg_benchmark has its own truth, so data.path must be null")
    check_memory(config, scheme, training=False)
    if not isinstance(model := build_model(config, scheme), QGModel):
        raise InputError(f"experiment=pyqg_benchmark needs model=qg, not {config.model.name}")
    similarity.make_references(model, config.data.truth, config.benchmark.years)
    return model


class Candidate(NamedTuple):
    """The scheme that is evaluated.

    Attributes:
        name: Its label in the results.
        scheme: The scheme with its weights.
        trained_on: The provenance of those weights, if any.
        begin: Given digests of further inputs, it locks the output directory and yields its path.
    """

    name: str
    scheme: AbstractScheme
    trained_on: Provenance | None
    begin: Callable[[InputDigests], AbstractContextManager[Path]]


def evaluate(config: OceanConfig) -> float | None:
    """Score the config's scheme against its truth, on a benchmark or in 4D-Var, or compare."""
    if config.compare is not None:
        return compare.run_comparison(config, config.compare)
    directory, task = None if config.run is None else Path(config.run), config.eval.task
    name, untrained = build_named_scheme(config)
    scheme, weights, trained_on = load_matching_weights(untrained, directory, config.scheme["name"])
    label = "evaluation" if task == "gyre" else task
    default = directory / label if directory else make_timestamped_path(f"{name}_{label}")

    @contextmanager
    def begin_evaluation(inputs: InputDigests) -> Iterator[Path]:
        inputs = {"weights": hash_tree(scheme)} | inputs
        with lock_output_directory(config, default, "evaluate", inputs, weights=weights) as (
            out,
            _,
        ):
            print(f"Evaluating {name} with {weights} on {get_device_name()}")
            yield out
        print(f"\nScores are in {out / METRICS} and figures in {out / 'figures'}")

    return _TASKS[task](config, Candidate(name, scheme, trained_on, begin_evaluation))


def _evaluate_ladder(config: OceanConfig, candidate: Candidate) -> None:
    name, scheme = candidate.name, candidate.scheme
    if not isinstance(scheme, AbstractFluxScheme):
        raise InputError(f"the ladder advects a passive scalar, but {name} needs ψ and ζ too")
    with candidate.begin({}) as out:
        metrics = run_ladder(name, scheme, config.eval.positive, out)
        print(f"\n{format_text_table(make_ladder_table(metrics))}")


def _evaluate_benchmark(config: OceanConfig, candidate: Candidate) -> float | None:
    model = _build_benchmark_model(config, candidate.scheme)
    with candidate.begin({}) as out:
        result = similarity.compute_similarity(
            model,
            config.benchmark.members,
            config.seed,
            truth_grid=config.data.truth,
            years=config.benchmark.years,
            cache=Path(config.cache),
        )
        metrics = similarity_report.write_report(candidate.name, result, out)
        print(f"\n{similarity_report.format_summary(metrics)}")
    score = metrics["similarity"]
    return None if score is None else 1 - score  # A sweep minimises the score.


def _evaluate_assimilation(config: OceanConfig, candidate: Candidate) -> float | None:
    check_memory(config, candidate.scheme, training=False)
    model, source = build_ocean(config, candidate.scheme)
    make_twin, metadata = prepare_assimilation(config, model, source, candidate.trained_on)
    with candidate.begin({"data": source.compute_fingerprint()}) as out:
        draw_basin(model, out)
        metadata = {"scheme": candidate.name} | metadata
        metrics = report.run_and_write(model, make_twin(), config.assimilation, metadata, out)
        print(f"\n{report.format_summary(metrics)}")
    return metrics["forecast_rmse"]


def _evaluate_ocean(config: OceanConfig, candidate: Candidate) -> float | None:
    if should_score_forecasts(config, candidate.trained_on):
        return _evaluate_forecasts(config, candidate)
    model = build_model_at_rest(config, candidate.scheme)
    with candidate.begin({"data": "none"}) as out:
        print(f"\n{run_from_rest(candidate.name, model, config.eval, out)}")
    return None


def _evaluate_forecasts(config: OceanConfig, candidate: Candidate) -> float | None:
    name, scheme, trained_on, begin_evaluation = candidate
    check_memory(config, scheme, training=False)
    model, source = build_ocean(config, scheme)
    # This check may simulate the truth, which for a basin in degrees follows its figure.
    is_check_deferred = config.data.path is None and model.domain.projection is not None
    if not is_check_deferred:
        source.check_unseen([trained_on])
    settings, release, inputs = config.eval, None, {"data": source.compute_fingerprint()}
    if source.heights is not None:
        settings = omit_unforced_free_run(settings, model)
    if config.tracer.start is not None:
        release = TracerRelease(model, config.tracer)
        inputs["weights"] = hash_tree((scheme, release.scheme))
    with begin_evaluation(inputs) as out:
        draw_basin(model, out)
        if is_check_deferred:
            source.check_unseen([trained_on])
        forecasts = heights.create_forecasts(source, source.select_unseen([trained_on]), settings)
        metrics = gyre.evaluate_gyre(name, model, source, forecasts, settings, out, release)
        if "climate" in metrics and model.domain.projection is not None:
            spin_up.save_surface_figure(name, out)
        print(f"\n{format_gyre_summary(metrics)}")
        if metrics.get("ssh_rmse"):
            print(f"\n{heights.format_height_summary(metrics)}")
    return next(reversed(metrics.get("ssh_rmse", metrics[forecasts.variable.key]).values()), None)


_TASKS = {
    "gyre": _evaluate_ocean,
    "ladder": _evaluate_ladder,
    "4dvar": _evaluate_assimilation,
    "pyqg_benchmark": _evaluate_benchmark,
}
