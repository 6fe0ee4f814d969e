"""Create and read run.json, the record that marks a directory as written by geohybrid."""

import hashlib
import json
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

from geohybrid.errors import InputError
from geohybrid.files import CONFIG_FILE, ROOT, write_atomically, write_json
from geohybrid.io.yaml_files import format_run_config

RECORD_FILE = "run.json"
_PACKAGES = ("geohybrid", "jax", "jaxlib", "equinox", "optax", "numpy", "xarray", "hydra-core")


def create_record() -> dict[str, Any]:
    """Return a new run id with the start time, package versions and git commit."""
    return {
        "id": uuid4().hex[:12],
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "git_commit": _get_commit(),
    }


def write_run_metadata(
    directory: Path, record: dict[str, Any], config: dict[str, Any] | None
) -> None:
    """Write run.json and, unless `config` is None, config.yaml with its digest in the record."""
    if config is None:
        write_json(directory / RECORD_FILE, record)
        return
    content = format_run_config(config).encode()
    digest = hashlib.sha256(content).hexdigest()
    write_json(directory / RECORD_FILE, record | {"config_sha256": digest})
    with write_atomically(directory / CONFIG_FILE) as temporary:
        temporary.write_bytes(content)


def can_write_config(directory: Path, record: dict[str, Any]) -> bool:
    """Return whether config.yaml is absent, or is the unmodified file that `record` describes."""
    path = directory / CONFIG_FILE
    if not path.exists():
        return True
    return hashlib.sha256(path.read_bytes()).hexdigest() == record.get("config_sha256")


def read_record(directory: Path) -> dict[str, Any]:
    """Return the record in `directory`, or an empty dictionary if it has none.

    Raises:
        InputError: If run.json is not a record in the form that geohybrid writes. The id is
            checked because wandb uses it in file names.
    """
    path = directory / RECORD_FILE
    if not path.exists():
        return {}
    with suppress(ValueError):
        match json.loads(path.read_bytes()):
            case {"id": str(run_id), "versions": {"geohybrid": _}} as record if (
                re.fullmatch("[0-9a-f]{12}", run_id)
                and isinstance(record.get("resumed", []), list)
                and isinstance(record.get("inputs", {}), dict)
            ):
                return dict(record)
    raise InputError(f"{path} was not written by geohybrid; choose another out=")


def _get_commit() -> str | None:
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None
