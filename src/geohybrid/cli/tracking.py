"""Log a run's curves and results to Weights & Biases, if `logger=wandb`."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import wandb

from geohybrid.cli.config import iterate_leaves, to_plain_dict
from geohybrid.cli.schema import Config
from geohybrid.errors import InputError
from geohybrid.files import EXPORT_FILE, METRICS, WEIGHTS_FILE
lazy from geohybrid.plots.figures import ensure_png_figures

type Report = Callable[[dict[str, Any]], None]


def check_logger(config: Config) -> None:
    """Raise `InputError` if the configured logger's package is not installed."""
    if config.logger.name == "wandb" and find_spec("wandb") is None:
        raise InputError("logger=wandb needs the package: install geohybrid[wandb]")


@contextmanager
def track_run(config: Config, out: Path, run_id: str) -> Iterator[Report]:
    """Yield a callback that logs a validation row. On exit, log the results in `out`.

    Raises:
        InputError: If wandb cannot start the run `run_id`.
    """
    logger = config.logger
    if logger.name == "local":
        yield lambda row: None
        return
    # The crash reports and the system monitor would each use the network, even offline.
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    settings = wandb.Settings(
        x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True, console="off"
    )
    try:
        run = wandb.init(
            dir=out,
            id=run_id,
            name=out.name,
            project=logger.project,
            entity=logger.entity,
            group=logger.group,
            config=to_plain_dict(config),
            mode="offline" if logger.offline else None,
            resume="allow",
            settings=settings,
        )
    except wandb.Error as error:
        raise InputError(f"wandb cannot start ({error}); try logger.offline=true") from None
    with run:
        yield lambda row: run.log(row, step=row["step"], commit=True)
        if (out / METRICS).exists():
            run.summary.update(dict(iterate_leaves(json.loads((out / METRICS).read_text()))))
        ensure_png_figures(out / "figures")
        run.log({path.stem: wandb.Image(str(path)) for path in out.glob("figures/*.png")})
        files = [out / name for name in (WEIGHTS_FILE, EXPORT_FILE) if (out / name).exists()]
        if run.offline:  # An artifact refers to an absolute path, which another machine lacks.
            for path in files:
                run.save(path.copy_into(run.dir), base_path=run.dir)
        elif files:
            weights = wandb.Artifact(f"weights-{run_id}", "model")
            for path in files:
                weights.add_file(str(path))
            run.log_artifact(weights)
