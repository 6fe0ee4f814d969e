"""Dispatch a command to the module of its model family."""

import gc
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from geohybrid.cli.schema import Config
from geohybrid.errors import InputError
lazy from geohybrid.cli.devices import start_jax
lazy from geohybrid.cli.figures import configure_figures, run_redraw

COMMAND_MODULES = {
    "qg": "geohybrid.cli.ocean",
    "shallow_water": "geohybrid.cli.ocean",
    "neuralgcm": "geohybrid.cli.atmosphere",
}
"""The module that defines `train` and `evaluate`, by `model.name`."""


def run_job(command: str, config: Config) -> float | None:
    """Start JAX and run a command.

    Args:
        command: "train" or "evaluate".
        config: The validated config.

    Returns:
        The score that a sweep ranks by, or None if the command has none.

    Raises:
        InputError: If `config` has a key that `command` does not accept, or an input is invalid.
    """
    if command == "train" and config.run is not None:
        raise InputError("run= is for evaluate.py; to start from a run's weights, use init_from=")
    if command == "train" and config.compare is not None:
        raise InputError("compare= is for evaluate.py")
    if command == "evaluate" and config.init_from is not None and config.run is None:
        raise InputError("init_from is for train.py; to score a run, use run=")
    if config.run is not None and config.compare is not None:
        raise InputError("compare= takes run directories itself, so use it alone, without run=")
    if config.redraw is not None and (command == "train" or config.run or config.compare):
        raise InputError("redraw= is for evaluate.py, without run= or compare=")
    gc.set_threshold(100_000, 20, 20)  # Imports and tracing make millions of long-lived objects.
    configure_figures(config.figures)
    if config.redraw is not None:
        return run_redraw(Path(config.redraw))
    start_jax(config)
    # A scheduler's SIGTERM unwinds the stack as Ctrl-C does, so that training saves its last step.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    family = import_module(COMMAND_MODULES[cast(Any, config).model.name])
    score = getattr(family, command)(config)
    if config.note:
        print(config.note)
    return score
