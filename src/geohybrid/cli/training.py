"""The part of the train command that all model families share."""

from collections.abc import Callable
from pathlib import Path

from jaxtyping import PyTree

from geohybrid.cli.devices import get_device_name
from geohybrid.cli.input_digests import InputDigests
from geohybrid.cli.output_directory import lock_output_directory, make_timestamped_path
from geohybrid.cli.schema import AtmosphereConfig, OceanConfig
from geohybrid.files import CHECKPOINT
from geohybrid.parallel import is_writer
from geohybrid.plots.figures import write_figures
from geohybrid.training.loop import AbstractTask, train
from geohybrid.training.run import get_kept_score


def run_training(
    config: OceanConfig | AtmosphereConfig,
    name: str,
    weights: PyTree,
    make_task: Callable[[], AbstractTask],
    inputs: InputDigests,
    prepare_directory: Callable[[Path], None] = lambda _: None,
) -> tuple[float, float, Path]:
    """Train in the locked output directory, and plot the training curves.

    Args:
        config: The validated config.
        name: The model's name in messages and in the default directory name.
        weights: The initial weights.
        make_task: A function that creates the task. It is called once the directory is locked.
        inputs: The digests that a resumed run must match.
        prepare_directory: Is called with the locked directory before `make_task`, by process 0.

    Returns:
        The initial validation score, that of the saved weights, and the output directory.
    """
    verb = (
        "Resuming" if config.resume and Path(str(config.out), CHECKPOINT).exists() else "Training"
    )
    default_directory = make_timestamped_path(name)
    with lock_output_directory(config, default_directory, "train", inputs) as (out, report):
        print(f"{verb} {name} on {get_device_name()}, in {out}")
        if is_writer():
            prepare_directory(out)
        history = train(make_task(), weights, config.train, out, report).history
        if is_writer():
            write_figures(out / "figures", "training", history=history)
    return get_kept_score(history[:1], "best"), get_kept_score(history, config.train.keep), out
