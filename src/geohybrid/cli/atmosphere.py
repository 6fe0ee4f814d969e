"""The train and evaluate commands for `model=neuralgcm`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax

from geohybrid.atmosphere import checkpoint
from geohybrid.atmosphere.era5 import Era5
from geohybrid.atmosphere.heads import create_heads
from geohybrid.atmosphere.model import Atmosphere
from geohybrid.atmosphere.reshape import (
    describe_architecture,
    describe_untrained,
    reshape_checkpoint,
    select_trainable,
)
from geohybrid.atmosphere.teacher import PHYSICS, Teacher
from geohybrid.atmosphere.weather import AbstractWeather, OneSnapshot
from geohybrid.catalogue import enable_local_import
from geohybrid.cli.devices import get_device_name, require_memory
from geohybrid.cli.messages import get_evaluation_command
from geohybrid.cli.output_directory import lock_output_directory, make_timestamped_path
from geohybrid.cli.ranking import expand_sweeps
from geohybrid.cli.schema import AtmosphereConfig
from geohybrid.cli.training import run_training
from geohybrid.errors import InputError
from geohybrid.evaluation import weather as evaluation
from geohybrid.evaluation.page import write_page
from geohybrid.evaluation.summary import format_text_table
from geohybrid.evaluation.weather_free_run import FreeRun
from geohybrid.evaluation.weather_report import make_headline_table
from geohybrid.files import EXPORT_FILE, METRICS, PAGE
from geohybrid.io.weights import hash_tree
from geohybrid.training.weather import MemoryEstimate, WeatherTask

_TRAINING_REMEDY = "shorten the rollout or lower train.batch_size"


def _read_checkpoint(config: AtmosphereConfig, run: str | None = None) -> checkpoint.Checkpoint:
    """Read the exported checkpoint of `run`, or `config.model.checkpoint` if `run` is None."""
    model, cache = config.model, Path(config.cache)
    for name in model.allow:
        enable_local_import(name)
    if run is None:
        return checkpoint.read(checkpoint.locate(model.checkpoint, cache, model.store), model.allow)
    if not (path := Path(run).expanduser() / EXPORT_FILE).is_file():
        raise InputError(f"{run} is not a NeuralGCM training run: it has no {EXPORT_FILE}")
    return checkpoint.read(path, model.allow)


def _create_model(config: AtmosphereConfig, stored: checkpoint.Checkpoint) -> Atmosphere:
    for spec in config.model.heads.values():
        enable_local_import(spec["_target_"])
    heads = create_heads(config.model.heads, stored, config.seed)
    return Atmosphere(stored, config.model.towers == "native", heads)


def _build_atmosphere(config: AtmosphereConfig) -> tuple[Atmosphere, AbstractWeather, str]:
    """Return the initial model, the data source and a description of the weights' origin."""
    initial_checkpoint, origin = reshape_checkpoint(
        _read_checkpoint(config, config.init_from), config.model, config.seed
    )
    model, data, cache = _create_model(config, initial_checkpoint), config.data, Path(config.cache)
    if data.source == "era5":
        return model, Era5(data, model, cache), origin
    if data.source == "snapshot":
        return model, OneSnapshot(model, data.every_hours), origin
    base = Atmosphere(_read_checkpoint(config), model.fixed.native)
    if str(base.coords) != str(model.coords):
        raise InputError("data=teacher needs a model on the grid of model.checkpoint")
    return model, Teacher(base, model, data.every_hours, cache), origin


def _check_memory(estimate: MemoryEstimate) -> None:
    local_count = estimate.device_count // jax.process_count()
    device_bytes, host_bytes = estimate.device_bytes, estimate.host_bytes
    print(
        f"Training needs about {(host_bytes + local_count * device_bytes) / 1e9:.1f} GB of memory, "
        f"with {device_bytes / 1e9:.1f} GB for each device's step"
    )
    require_memory(device_bytes, estimate.device_count, host_bytes, _TRAINING_REMEDY)


def train(config: AtmosphereConfig) -> float:
    """Train NeuralGCM, and return the validation loss of the saved weights."""
    model, weather, origin = _build_atmosphere(config)
    settings, train_only = config.model, config.model.train_only
    if isinstance(weather, Teacher) and settings.init == "official" and not settings.freeze:
        train_only = train_only or ([] if config.loss.reconstruct else [PHYSICS])
    trainable, summary = select_trainable(model, settings.freeze, train_only)
    hours = config.train.final_rollout_hours or config.train.rollout_hours
    # The targets alone are a lower bound, which is known without compiling the step.
    target_bytes = model.snapshot_bytes * config.train.batch_size * hours / weather.every_hours
    require_memory(0, 1, 0 if config.loss.reconstruct else 5 * target_bytes, _TRAINING_REMEDY)
    for spec in config.loss.terms.values():
        enable_local_import(spec["_target_"])
    task = WeatherTask(
        model, weather, config.loss, config.train, config.seed, trainable, _check_memory
    )
    print(f"NeuralGCM starts from {origin}", describe_architecture(model), summary, sep="\n")
    for line in describe_untrained(model, trainable):
        print(line)
    if omitted := [name for name in model.outputs if name not in task.loss_function.part_names]:
        print(f"Not in the loss, for lack of a truth or by loss.variables: {', '.join(omitted)}")
    inputs = {"data": weather.name, "weights": hash_tree(model)}
    initial_score, score, out = run_training(config, "neuralgcm", model, lambda: task, inputs)
    ratio = score / initial_score
    print(f"Validation loss: {score:.3g}, which is {ratio:.3f} of the starting weights'")
    print(f"The official package opens {out / EXPORT_FILE}")
    print(f"Score it on the test period with: {get_evaluation_command()} run={out}")
    if weather.note:
        print(weather.note)
    return score


def _load_models(config: AtmosphereConfig) -> tuple[dict[str, Atmosphere], AbstractWeather]:
    """Return the models of any runs followed by the initial model, and the data source."""
    initial_model, weather, _ = _build_atmosphere(config)
    runs = expand_sweeps(config.compare or []) or [run for run in [config.run] if run]
    names = ["neuralgcm"] if config.run else runs
    trained = [_create_model(config, _read_checkpoint(config, run)) for run in runs]
    models = dict(zip(names, trained, strict=True)) | {
        "start" if runs else "neuralgcm": initial_model
    }
    main_model = next(iter(models.values()))
    for name, model in models.items():
        if str(model.coords) != str(main_model.coords) or model.outputs != main_model.outputs:
            raise InputError(
                f"{name} differs from the first model in grid or variables; set model.checkpoint"
            )
        if isinstance(weather, Era5):
            weather.check_unseen(model.fixed.checkpoint.fitted)
    if isinstance(weather, Teacher) and runs:
        weather = Teacher(weather.base, main_model, weather.every_hours, Path(config.cache))
    return models, weather


@contextmanager
def _begin_evaluation(
    config: AtmosphereConfig, models: dict[str, Atmosphere], weather: AbstractWeather
) -> Iterator[Path]:
    """Lock the output directory, describe the models, and finish with the data's caveat."""
    label = "free_run" if config.eval.task == "free_run" else "evaluation"
    default = Path(config.run, label) if config.run else make_timestamped_path(f"neuralgcm_{label}")
    inputs = {"data": weather.name, "weights": hash_tree(list(models.values()))}
    with lock_output_directory(config, default, "evaluate", inputs) as (out, _):
        print(f"Evaluating {', '.join(models)} on {get_device_name()}")
        print(describe_architecture(next(iter(models.values()))))
        for name, model in models.items():
            for line in describe_untrained(model):
                print(f"{name}: {line}")
        yield out
    print(f"\nScores are in {out / METRICS} and figures in {out / 'figures'}")
    if weather.note:
        print(weather.note)


def evaluate(config: AtmosphereConfig) -> float | None:
    """Score the initial model and any trained runs, or make a free run of the first of them.

    Returns:
        The first model's Z500 RMSE, or the absolute drift of its global-mean T850 in a free run.

    Raises:
        InputError: If the models differ in grid or variables, or one was fitted to the test period.
    """
    if config.eval.task == "free_run" and config.compare:
        raise InputError("eval.task=free_run runs one model, so use run= and not compare=")
    models, weather = _load_models(config)
    main_name, main_model = next(iter(models.items()))
    if config.eval.task == "free_run":
        free_run = FreeRun(main_model, weather, config.eval, config.seed)
        with _begin_evaluation(config, {main_name: main_model}, weather) as out:
            metrics = free_run.run(out)
            drift = metrics["drift"]["temperature"][metrics["levels"].index(850)]
            print(f"The global mean of T850 changed by {drift:+.3f} K in {metrics['days']:g} days")
        return abs(drift)
    forecasts = evaluation.WeatherForecasts(main_model, weather, config.eval, config.seed)
    # Joining the scores copies them. A member holds two states, and its fields twice.
    host_bytes = 3 * forecasts.count_score_bytes(len(models))
    host_bytes += 4 * main_model.snapshot_bytes * config.eval.members
    require_memory(0, 1, host_bytes, "lower eval.hours, eval.starts, eval.members or eval.levels")
    with _begin_evaluation(config, models, weather) as out:
        metrics = evaluation.evaluate_weather(models, forecasts, out)
        rows = make_headline_table(metrics)
        print("", format_text_table(rows), metrics["note"], *metrics["failures"], sep="\n")
        if config.compare:
            write_page(
                out,
                "weather.html",
                title="NeuralGCM runs compared",
                setting=f"{metrics['starts']} forecasts of {config.eval.hours} hours.",
                origins=dict.fromkeys(models, "a training run")
                | {"start": config.model.checkpoint},
                failures=metrics["failures"],
                tables={"forecasts": rows},
                notes=filter(None, [metrics["note"], weather.note]),
            )
            print(f"\nThe page is {out / PAGE}")
    return float(rows[1][1])
