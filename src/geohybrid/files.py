"""Standard paths and file names, and atomic writes."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from geohybrid.errors import InputError

_PACKAGE = Path(__file__).parent
ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1]
"""The parent of conf/ and data/: the package itself in a wheel, or else the checkout."""
SHIPPED_WEIGHTS_DIRECTORY = ROOT / "data" / "weights"


def get_example_path() -> Path:
    """Return the bundled NetCDF file of daily snapshots: 30 days of the default gyre at 8 km."""
    return ROOT / "tests" / "data" / "gyre_8km_truth.nc"


def _find_cache_directory() -> Path:
    """Return $GEOHYBRID_CACHE, else ~/.cache/geohybrid if it exists, else the platform's cache."""
    if "GEOHYBRID_CACHE" in os.environ:
        return Path(os.environ["GEOHYBRID_CACHE"]).expanduser()
    existing = Path("~/.cache/geohybrid").expanduser()
    return existing if os.path.isdir(existing) else user_cache_path("geohybrid", appauthor=False)


CACHE = _find_cache_directory()
USER_CONF = "GEOHYBRID_CONF"
"""The environment variable that names a user's own config directory."""

CONFIG_FILE, WEIGHTS_FILE = "config.yaml", "weights.safetensors"
CHECKPOINT, HISTORY = "checkpoint.safetensors", "history.json"
METRICS, PAGE, EXPORT_FILE = "metrics.json", "comparison.html", "model.pkl"
OBSERVATIONS, FREE_RUN_STATE = "observations.csv", "free_run_state.safetensors"
FIGURE_DATA_SUFFIX = ".figure.nc"
MODEL_NAMES = ("qg", "shallow_water", "neuralgcm")
"""The values of `model.name`."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only after a complete write and fsync.

    Raises:
        OSError: If the write fails. The message names `path`, which is left unchanged.
    """
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        temporary.unlink(missing_ok=True)  # A symbolic link here would redirect the write.
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def reject_symlinks(paths: Iterable[Path]) -> None:
    """Raise `InputError` if any of `paths`, which a run may write to, is a symbolic link."""
    for path in paths:
        if path.is_symlink():
            raise InputError(
                f"{path} is a symbolic link, which would redirect the run's output; remove it or "
                "choose another out="
            )


def is_url(path: str) -> bool:
    """Return whether `path` is a URL and not a local path."""
    return "://" in path


def check_format(path: Path, file_version: int, supported_version: int) -> None:
    """Raise `InputError` if the `file_version` of `path` is newer than `supported_version`."""
    if file_version > supported_version:
        raise InputError(f"{path} has format {file_version}, which needs a newer geohybrid")


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically as JSON. NaN and infinity raise `ValueError`."""
    with write_atomically(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")
