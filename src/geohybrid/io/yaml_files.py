"""Read and write YAML configs, with errors that name the file and the line."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from geohybrid.errors import InputError
from geohybrid.files import CONFIG_FILE, MODEL_NAMES, check_format
from geohybrid.io.identifiers import encode_target, migrate_scheme_spec

RUN_FORMAT_VERSION = 2
"""Format 1 has no `format_version` key, and stores import paths as `_target_`."""


def read_yaml_mapping(path: Path, parse: Callable[[str], Any] = yaml.safe_load) -> Any:
    """Parse a UTF-8 YAML file whose top level is a mapping.

    Args:
        path: The file. It may start with a byte order mark.
        parse: The function that converts the decoded text to the result.

    Returns:
        The result of `parse`. With the default parser, an empty file gives None.

    Raises:
        InputError: If the file is not UTF-8, is not valid YAML, or holds a list or a scalar.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        if not isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode | None):
            raise ValueError("expected `key: value` pairs at the top level")
        return parse(text)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line_number}: not UTF-8; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{location}: invalid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None


def format_run_config(config: dict[str, Any]) -> str:
    """Return the text of a run's config.yaml, with stable identifiers for built-in classes."""
    stored = json.loads(json.dumps(config, default=_convert_scalar))
    for group in ("scheme", "closure"):
        _encode_targets(stored.get(group))
    stored["format_version"] = RUN_FORMAT_VERSION
    return yaml.safe_dump(stored, sort_keys=False, allow_unicode=True)


def _encode_targets(spec: Any) -> None:
    """Encode, in place, each `_target_` in a spec and in the specs nested in it."""
    if isinstance(spec, dict):
        if "_target_" in spec:
            spec["_target_"] = encode_target(spec["_target_"])
        for value in spec.values():
            _encode_targets(value)


def _convert_scalar(value: Any) -> Any:
    """Convert a NumPy scalar or a path to a built-in type."""
    return value.item() if hasattr(value, "item") else str(value)


def read_run_config(run_directory: str | Path) -> dict[str, Any]:
    """Read a run's config.yaml as plain data, without evaluating any interpolation.

    Raises:
        InputError: If the file is missing or invalid, or `model.name` is not a known model.
    """
    path = Path(run_directory).expanduser() / CONFIG_FILE
    if not path.is_file():
        raise InputError(f"{run_directory} is not a run directory: it has no {CONFIG_FILE}")
    content = read_yaml_mapping(path)
    if content and isinstance(format_version := content.pop("format_version", 1), int):
        check_format(path, format_version, RUN_FORMAT_VERSION)
        if format_version == 1:
            migrate_scheme_spec(content.get("scheme"))
    match content:
        case {"model": {"name": name}} as config if name in MODEL_NAMES:
            return dict(config)
        case {"scheme": _} as config if "model" not in config:  # The default model is the ocean.
            return {"model": {"name": "qg"}, **config}
        case None:
            raise InputError(f"{path} is empty; expected the config of a run")
        case _:
            raise InputError(
                f"{path} is not the config of a run: model.name must be {' or '.join(MODEL_NAMES)}"
            )
