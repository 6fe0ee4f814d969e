"""Pytrees stored in safetensors files by leaf name, with JSON metadata and a format version."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from geohybrid.errors import InputError
from geohybrid.files import check_format, write_atomically
from geohybrid.io.identifiers import migrate_description

FORMAT_VERSION = 3
"""Format 2 differs only in that its scheme description holds class names."""

type Provenance = dict[str, Any]
"""The fingerprint of the `source` that weights were fitted to, and the `spans` of it they saw.

`earlier` is the same for the weights that their training began from, if those were trained.
`signatures`, where present, identifies the fitted snapshots by content.
"""


def _flatten_with_names(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def hash_tree(tree: Any) -> str:
    """Return the SHA-256 digest of the values of the arrays in `tree`."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def save_tree(path: Path, tree: Any, notes: dict[str, Any]) -> None:
    """Write the arrays of `tree` to `path` atomically, with `notes` as JSON metadata."""
    arrays = {name: np.array(leaf, order="C") for name, leaf in _flatten_with_names(tree).items()}
    metadata = {"geohybrid": json.dumps(notes | {"format_version": FORMAT_VERSION})}
    with write_atomically(path) as temporary:
        temporary.write_bytes(save(arrays, metadata))


def read_notes(path: Path) -> dict[str, Any]:
    """Return the JSON metadata of a weights or checkpoint file, migrated to the current format.

    Raises:
        InputError: If the file is unreadable, is not geohybrid's, or has an unsupported format.
    """
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    try:
        notes = json.loads(metadata["geohybrid"])
        format_version = int(notes["format_version"])
    except KeyError, TypeError, ValueError:
        raise InputError(f"{path} was not written by geohybrid") from None
    check_format(path, format_version, FORMAT_VERSION)
    if format_version < 2:
        raise InputError(f"{path} has format {format_version}, which predates the first release")
    if format_version == 2 and "scheme" in notes:
        notes["scheme"] = migrate_description(notes["scheme"])
    if format_version == 2 and str(notes.get("data")).startswith("teacher-"):
        notes["data"] = "teacher"  # Format 2 appended a hash of the source code.
    return notes


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return every array in the file at `path`, by leaf name."""
    read_notes(path)
    return load_file(path)


def load_tree[Tree](path: Path, template: Tree, optional_fields: Collection[str] = ()) -> Tree:
    """Return the stored pytree, with the structure and dtypes of `template`.

    Leaves under a field named in `optional_fields` may be absent from the file or `template`.

    Raises:
        InputError: If the stored leaf names or shapes differ from those of `template`.
    """
    expected, stored = _flatten_with_names(template), load_arrays(path)
    optional = {
        name for name in expected | stored if not set(name.split("/")).isdisjoint(optional_fields)
    }
    stored = {name: expected[name] for name in optional & expected.keys()} | {
        name: array for name, array in stored.items() if name in expected or name not in optional
    }
    for name in sorted(expected.keys() | stored.keys()):
        expected_shape, stored_shape = (
            arrays[name].shape if name in arrays else "absent" for arrays in (expected, stored)
        )
        if expected_shape != stored_shape:
            raise InputError(
                f"{path} does not match the model: {name} is {stored_shape} in the file and "
                f"{expected_shape} in the model"
            )
    leaves = [jnp.asarray(stored[name], leaf.dtype) for name, leaf in expected.items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)
