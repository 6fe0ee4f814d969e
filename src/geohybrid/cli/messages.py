"""Console logging, and one-line messages without a traceback for expected errors."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    InterpolationResolutionError,
    OmegaConfBaseException,
)
from yaml import YAMLError
lazy from tqdm import tqdm

from geohybrid.errors import BlowUpError, InputError

EXPECTED_ERRORS = (
    InputError,
    BlowUpError,
    OSError,
    HydraException,
    OmegaConfBaseException,
    YAMLError,
)


class _ConsoleHandler(logging.Handler):
    """Print to the current `sys.stdout`, without corrupting an active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stdout)
        sys.stdout.flush()


def configure_logging() -> None:
    """Print the messages of the `geohybrid` logger from level INFO up. It is idempotent."""
    logger = logging.getLogger("geohybrid")
    logger.setLevel(logging.INFO)
    logger.propagate = False  # A library may add a root handler, which would repeat each message.
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())


_SECTIONS = {
    class_name: section
    for section, class_names in {
        "model": ("QGModel", "ShallowWaterModel", "ModelSettings"),
        "data": ("DataSettings", "WeatherSettings"),
        "loss": ("LossSettings", "WeatherLossSettings"),
        "train": ("LoopSettings", "TrainSettings", "FineTuneSettings"),
        "eval": ("EvalSettings", "WeatherEvalSettings"),
        "tracer": ("TracerSettings",),
        "assimilation": ("AssimilationSettings",),
    }.items()
    for class_name in class_names
}
"""The config section for each class whose arguments the library's errors name."""


@contextmanager
def report_errors() -> Iterator[None]:
    """Convert an expected exception to a one-line message and a nonzero exit status."""
    try:
        yield
    except BrokenPipeError:  # A reader such as `head` closed the pipe.
        sys.exit(141)
    except EXPECTED_ERRORS as error:
        sys.exit(f"error: {format_error(error)}")
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        sys.exit(130)


def format_error(error: BaseException) -> str:
    """Format `error` as one line that names config keys in place of Python arguments.

    Hydra's advice to add `+` is removed, since it would hide a typo.
    """
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"unknown {group} '{name}'; choose from {', '.join(error.options)}"
    if isinstance(error, ConfigKeyError | ConfigAttributeError):
        return f"unknown key '{error.full_key}'; --help lists the keys of this model"
    if isinstance(error, InterpolationResolutionError) and "InputError raised" in first_line:
        return first_line.partition(": ")[2]
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {first_line}"
    if isinstance(error.__cause__, OmegaConfBaseException):
        return format_error(error.__cause__)
    message = re.sub(r"\s*To append to your .*", "", first_line)
    return re.sub(r"\b(\w+)(?=\.\w)", lambda match: _SECTIONS.get(match[1], match[1]), message)


def get_evaluation_command() -> str:
    """Return the command that evaluates, in the form in which this process was started."""
    return "python evaluate.py" if sys.argv[0].endswith(".py") else "geohybrid-evaluate"
