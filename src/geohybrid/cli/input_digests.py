"""Digests of a run's inputs, which `resume=true` compares with the recorded ones."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from geohybrid.cli.config import PATH_KEYS, is_path, iterate_leaves
from geohybrid.errors import InputError
lazy from geohybrid.io.datasets import list_dataset_files

type InputDigests = dict[str, str]
"""A digest for the config key of each input file, and for `data` and `weights`."""

_EVALUATION_KEYS = ("tracer.start", "assimilation.observations", "eval.climatology")


def list_input_paths(config: Mapping[str, Any], command: str) -> dict[str, str]:
    """Return the path of each input file that `command` reads, by config key.

    Weights are hashed as arrays instead. A copy of ERA5 is too large to hash.
    """
    values = dict(iterate_leaves(config))
    excluded = ["cache", "init_from", "model.checkpoint"]
    excluded += _EVALUATION_KEYS if command == "train" else ()
    excluded += ["data.path"] if values.get("data.source") == "era5" else []
    return {
        key: values[key]
        for key in PATH_KEYS
        if key not in excluded and is_path(key, values.get(key))
    }


def hash_files(path: str) -> str:
    """Return the SHA-256 digest of the bytes of a file, a directory or the matches of a glob."""
    digest = hashlib.sha256()
    with suppress(InputError):  # The reader of a missing file reports it, if it is used.
        for file_path in list_dataset_files(path):
            with file_path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def check_inputs_unchanged(
    directory: Path, recorded: InputDigests, current: InputDigests, paths: Mapping[str, str]
) -> None:
    """Raise `InputError`, naming each input that has changed since a run began.

    Args:
        directory: The run directory, for the message.
        recorded: The digests in run.json. An input without one is accepted.
        current: The present digests.
        paths: The path of each input file, by config key.
    """
    changed = [key for key, digest in current.items() if recorded.get(key, digest) != digest]
    if "data" in current:  # The fingerprint of the snapshots ignores the file's metadata.
        changed = [key for key in changed if key != "data.path"]
    if "data.path" in paths:
        changed = ["data.path" if key == "data" else key for key in changed]
    if changed:
        names = " and ".join(
            f"{key}={paths[key]}" if key in paths else f"the {key}" for key in changed
        )
        raise InputError(
            f"cannot resume {directory}: {names} changed since the run began; choose another out="
        )
