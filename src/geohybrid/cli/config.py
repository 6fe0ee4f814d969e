"""Convert Hydra's composed config to a validated `Config`, merged with any saved run's."""

import re
from collections.abc import Iterator
from functools import cache
from os.path import abspath, expanduser, realpath
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from geohybrid.atmosphere.settings import BUILT_IN_TARGETS, ERA5, OFFICIAL_CHECKPOINTS
from geohybrid.cli.config_source import register_config_source
from geohybrid.cli.schema import FAMILIES, Config, OceanConfig
from geohybrid.cli.slurm import read_slurm_setting
from geohybrid.errors import InputError, require_one_of
from geohybrid.files import CONFIG_FILE, ROOT, SHIPPED_WEIGHTS_DIRECTORY, is_url
from geohybrid.io.yaml_files import read_run_config
lazy from geohybrid.catalogue import resolve_stored_spec

_INVOCATION_KEYS = ("out", "resume", "cache", "device", "distributed", "sweep", "logger")
_INVOCATION_KEYS += ("figures", "redraw", "model.allow", "model.store")
"""Keys never inherited from a saved config: they are per-invocation, grant trust or name a host."""
PATH_KEYS = ("cache", "init_from", "data.path", "eval.climatology", "model.config")
PATH_KEYS += ("model.checkpoint", "basin.path", "basin.wind_path", "basin.topography_path")
PATH_KEYS += ("tracer.start", "assimilation.observations")
_PATH_KEYWORDS = {
    "model.checkpoint": ("bundled", *OFFICIAL_CHECKPOINTS),
    "init_from": tuple(path.stem for path in SHIPPED_WEIGHTS_DIRECTORY.glob("*.safetensors")),
    "tracer.start": ("patch",),
    "assimilation.observations": ("tracks", "maps"),
}


@cache
def register_defaults() -> None:
    """Register the config source and each model family's defaults with Hydra.

    The defaults are untyped values. `resolve_config` checks the types.
    """
    register_config_source()
    OmegaConf.register_new_resolver("slurm", read_slurm_setting, replace=True)
    store = ConfigStore.instance()
    # Hydra copies this singleton each time it lists a group, which adds almost 1 s to --help.
    vars(store)["__deepcopy__"] = lambda _: store
    for name, schema in FAMILIES.items():
        keys = OmegaConf.to_container(OmegaConf.structured(schema))
        store.store(f"{name}_keys", keys, package="_global_")


def compose(*overrides: str) -> Any:
    """Compose and validate a config without running a command or merging a saved run's config.

    Args:
        *overrides: Hydra overrides in command-line syntax, such as "scheme=weno5".

    Returns:
        An instance of the `Config` subclass of the selected model family.
    """
    register_defaults()
    with hydra.initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        return validate_config(hydra.compose("config", list(overrides)))


def load_saved_config(directory: str | Path) -> DictConfig:
    """Load the config of the run in `directory`, with interpolations escaped as literal text."""
    return DictConfig(_escape_interpolations(read_run_config(directory)))


def _escape_interpolations(value: Any) -> Any:
    """Escape each `${`, and the backslashes before it, in a tree of dictionaries and lists."""
    if isinstance(value, dict):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def resolve_config(composed: DictConfig) -> Config:
    """Validate the config. For `run=` and `resume=true`, merge it into the saved config first.

    Args:
        composed: The config that Hydra composed for the current job.

    Returns:
        The validated config.

    Raises:
        InputError: If a value is invalid, resuming would change a saved setting, `run=` is
            combined with a different scheme or closure, or the saved config belongs to another
            model family or names an untrusted class, URL or path.
    """
    out = composed.out and Path(str(composed.out)).expanduser()
    if composed.resume and out and (out / CONFIG_FILE).exists():
        saved, merged = _merge_saved_config(composed, out, is_resuming=True)
        if changes := _describe_changes(saved, merged):
            raise InputError(f"cannot resume {out}, because this would change {changes}")
        return merged
    if composed.run is not None:
        saved, merged = _merge_saved_config(composed, Path(str(composed.run)), is_resuming=False)
        if any(saved.get(key) != vars(merged).get(key) for key in ("scheme", "closure")):
            raise InputError("run= uses its own scheme and closure; remove scheme= and closure=")
        return merged
    return validate_config(composed)


def validate_config(config: DictConfig) -> Config:
    """Convert `config` to the dataclass of its model family.

    Args:
        config: A composed config.

    Returns:
        The config with defaults filled in and the paths of `PATH_KEYS` made absolute.

    Raises:
        InputError: If `model.name` is unknown, or a settings class rejects a value.
        omegaconf.errors.OmegaConfBaseException: If a value has the wrong type, or a key added
            with `+` is unknown.
    """
    return cast(Config, OmegaConf.to_object(_apply_schema(config)))


def _apply_schema(config: DictConfig) -> DictConfig:
    """Return `config` with its types checked, defaults filled and paths expanded. Opens no file."""
    require_one_of("model.name", config.model.name, tuple(FAMILIES))
    schema = _make_writable(OmegaConf.structured(FAMILIES[config.model.name]))
    typed = cast(DictConfig, OmegaConf.merge(schema, config))
    for key in (*PATH_KEYS, "out", "run", "redraw"):
        if is_path(key, path := OmegaConf.select(typed, key)):
            # Absolute, so that a saved config does not depend on the working directory.
            path = abspath(expanduser(path)) if key in PATH_KEYS else expanduser(path)
            OmegaConf.update(typed, key, _escape_interpolations(path))
    return typed


def is_path(key: str, value: object) -> bool:
    """Return whether `value` is a local path, and not null, a URL or a keyword of `key`."""
    keywords = ("", *_PATH_KEYWORDS.get(key, ()))
    return isinstance(value, str) and not is_url(value) and value not in keywords


def to_plain_dict(config: Config) -> Any:
    """Convert `config` to nested dictionaries."""
    return OmegaConf.to_container(OmegaConf.structured(config))


def _make_writable(node: Any) -> Any:
    """Clear the read-only flag that frozen dataclasses set, so that `node` accepts a merge."""
    if isinstance(node, DictConfig):
        OmegaConf.set_readonly(node, False)
        for key in node:
            if not OmegaConf.is_missing(node, key):
                _make_writable(node[key])
    return node


def _merge_saved_config(
    composed: DictConfig, directory: Path, is_resuming: bool
) -> tuple[Any, Config]:
    """Return the saved config as dictionaries, and the `Config` with the user's overrides."""
    saved, family = load_saved_config(directory), composed.model.name
    if saved.model.name != family:
        raise InputError(f"{directory} is a run of model={saved.model.name}, not of model={family}")
    is_ocean = issubclass(FAMILIES[family], OceanConfig)
    for group in ("scheme", "closure") if is_ocean else ():
        stored = read_run_config(directory).get(group)
        saved[group] = _escape_interpolations(resolve_stored_spec(group, stored, composed[group]))
    if is_resuming and OmegaConf.select(saved, "data.source") == "era5":
        saved.data.setdefault("prescribed_forcing", True)  # The only mode of the first release.
    if is_resuming and family == "neuralgcm" and "loss" in saved:
        saved.loss.setdefault("scaling", "plain")  # The only scaling of the first release.
    if is_resuming and is_ocean and "train" in saved:
        saved.train.setdefault("tracers_per_step", 3)  # The only value of the first release.
    merged = saved.copy()
    defaults = dict(
        iterate_leaves(OmegaConf.to_container(hydra.compose("config", [f"model={family}"])))
    )
    given = iterate_leaves(OmegaConf.to_container(composed))
    # Override the keys that are on the command line, or that a group or experiment changed.
    keys = [override.split("=")[0].lstrip("+~") for override in HydraConfig.get().overrides.task]
    keys += [key for key, value in given if defaults.get(key) != value]
    keys += [key for key in _INVOCATION_KEYS if not is_ocean or not key.startswith("model.")]
    keys += [] if is_resuming else ["compare"]
    for key in set(keys) - {"experiment", "model", "head"}:
        value = _escape_interpolations(OmegaConf.select(composed, key))
        OmegaConf.update(merged, key, value, merge=False)
    _check_inherited_paths(directory, merged, composed)
    _check_inherited_classes(directory, "model.heads", merged, composed)
    if merged.get("run") is None:  # `run` is only for evaluation, which builds no loss term.
        _check_inherited_classes(directory, "loss.terms", merged, composed)
    return OmegaConf.to_container(_apply_schema(saved), resolve=True), validate_config(merged)


def _check_inherited_paths(directory: Path, merged: DictConfig, composed: DictConfig) -> None:
    """Reject a URL, or a path under /proc, that only the saved config names."""
    typed = _apply_schema(merged)
    for key in PATH_KEYS:
        path = OmegaConf.select(typed, key)
        if path in (None, ERA5, OmegaConf.select(composed, key)):
            continue
        if is_url(path) or Path(realpath(path)).is_relative_to("/proc"):
            raise InputError(
                f"{directory / CONFIG_FILE} has {key}={path!r}, which is not a local data file; "
                f"if you trust it, give {key} on the command line"
            )


def _check_inherited_classes(
    directory: Path, section: str, merged: DictConfig, composed: DictConfig
) -> None:
    """Reject a class in `section` that only the saved config names, unless it is built in."""
    typed = _apply_schema(merged)
    for name, spec in (OmegaConf.select(typed, section) or {}).items():
        key = f"{section}.{name}._target_"
        target = spec.get("_target_") if isinstance(spec, DictConfig) else None
        if target not in (*BUILT_IN_TARGETS, *typed.model.allow, OmegaConf.select(composed, key)):
            raise InputError(
                f"{directory / CONFIG_FILE} has {key}={target!r}, which could run code; if you "
                f"trust it, repeat its config option or add model.allow=[{target}]"
            )


def _describe_changes(saved: dict[str, Any], merged: Config) -> str:
    before, after = dict(iterate_leaves(saved)), dict(iterate_leaves(to_plain_dict(merged)))
    return ", ".join(
        f"{key} from {before.get(key)} to {value}"
        for key, value in after.items()
        if {key, key.split(".")[0]}.isdisjoint(_INVOCATION_KEYS) and before.get(key) != value
    )


def iterate_leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each leaf of nested dictionaries."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from iterate_leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
