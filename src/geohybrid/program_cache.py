"""A disk cache of traced programs, which spares a later command the tracing of a scheme.

JAX's own cache is keyed by the traced program, so it skips only the compilation. An entry here is
StableHLO from `jax.export`, keyed by everything that tracing reads.
"""

import hashlib
import io
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import equinox as eqx
import jax

from geohybrid.files import write_atomically
from geohybrid.numerics.backend.dispatch import uses_cpu_optimisations
from geohybrid.ocean.physics import Basin

_ENABLE_VARIABLE = "GEOHYBRID_CACHE_PROGRAMS"
"""An environment variable, so that worker processes inherit the setting."""
_LIBRARIES = ("equinox", "jax", "jaxlib", "numpy")
_VERSIONED_PACKAGES = {"builtins", "copyreg", "geohybrid", *_LIBRARIES}
"""The packages whose code the key covers, by their version or their source."""


def _hash_package_source() -> bytes:
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


_SOURCE_DIGEST = _hash_package_source()


def enable_program_cache() -> None:
    """Store the programs of `jit_with_cache` in JAX's compilation cache directory."""
    os.environ[_ENABLE_VARIABLE] = "1"


class _KeyPickler(pickle.Pickler):
    """Serialises static arguments for hashing, and rejects those that refer to code or files."""

    fast = True  # Without the memo, equal values give equal bytes.

    def reducer_override(self, value: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        if isinstance(value, type | FunctionType):
            if value.__module__.partition(".")[0] not in _VERSIONED_PACKAGES:
                raise pickle.PicklingError(f"{value} can change without changing the key")
        elif isinstance(value, Basin) and value.modification_times:
            raise pickle.PicklingError("tracing can read the basin's files")
        return NotImplemented


def _find_entry(function: Callable[..., Any], signature: Any) -> Path | None:
    """Return the path of the entry for `function`, or None if its program must not be stored."""
    directory = jax.config.values["jax_compilation_cache_dir"]
    if not (directory and os.environ.get(_ENABLE_VARIABLE)) or jax.process_count() > 1:
        return None
    versions = _SOURCE_DIGEST, *map(version, _LIBRARIES)
    context = repr((sorted(jax.config.values.items()), jax.devices(), uses_cpu_optimisations()))
    key, name = io.BytesIO(), f"{function.__module__}.{function.__qualname__}"
    try:
        _KeyPickler(key).dump((versions, context, signature))
    except pickle.PicklingError, TypeError:
        return None
    return Path(directory) / f"{name}-{hashlib.sha256(key.getvalue()).hexdigest()[:32]}.exported"


def jit_with_cache[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `eqx.filter_jit(function)`, with its traced program cached between processes.

    A call is traced as usual unless `enable_program_cache` has been called, and also if an argument
    has a class from outside the package, a closure or a basin from a file.

    Args:
        function: A module-level function or method that returns arrays, in tuples, lists or dicts.
            The result must not be differentiated or used under `jax.vmap`.
    """

    @eqx.filter_jit
    @wraps(function)
    def call_program(*arguments: Any, **keywords: Any) -> Any:
        dynamic, static = eqx.partition((arguments, keywords), eqx.is_array)
        arrays, structure = jax.tree.flatten(dynamic)
        types = [repr(jax.typeof(array)) for array in arrays]
        path = _find_entry(function, (structure, jax.tree.flatten(static), types))

        def call_flat(*arrays: jax.Array) -> Result:
            arguments, keywords = eqx.combine(jax.tree.unflatten(structure, arrays), static)
            return function(*arguments, **keywords)  # pyright: ignore[reportCallIssue]

        if path is None:
            return call_flat(*arrays)
        if path.exists():
            program = bytearray(path.read_bytes())
        else:
            program = jax.export.export(jax.jit(call_flat))(*arrays).serialize()
            # After an edit, lazily imported modules may not be those that the key describes.
            if _hash_package_source() == _SOURCE_DIGEST:
                with suppress(OSError), write_atomically(path) as temporary:  # As JAX's cache does.
                    temporary.write_bytes(program)
        # A new program is deserialised too, so that JAX's cache gives both the same key.
        return jax.export.deserialize(program).call(*arrays)

    return call_program  # pyright: ignore[reportReturnType]
