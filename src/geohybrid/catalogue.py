"""Build schemes from the YAML files in conf/, and load a run's or the shipped weights."""

import inspect
import json
import os
import sys
from collections import ChainMap
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import equinox as eqx
import jax

from geohybrid.errors import InputError, require_one_of
from geohybrid.files import CONFIG_FILE, ROOT, SHIPPED_WEIGHTS_DIRECTORY, USER_CONF, WEIGHTS_FILE
from geohybrid.io.identifiers import DETACHABLE_OPTIONS, decode_target, get_class_identifier
from geohybrid.io.weights import Provenance, load_tree, read_notes
from geohybrid.io.yaml_files import read_run_config, read_yaml_mapping
from geohybrid.numerics.flow import AbstractScheme
from geohybrid.ocean.closures import AbstractClosure, ClosureSum, SchemeWithClosure
from geohybrid.ocean.learned_forcing import SAFE_MODES, LargeScale
from geohybrid.provenance import register_provenance

type Spec = dict[str, Any]
"""`name`, the class as `_target_`, and that class's arguments."""

_SUM_KEYS = {"name", "first", "second"}
"""The keys of the spec of a sum of closures, whose `first` and `second` are specs too."""


class LoadedScheme(NamedTuple):
    """A scheme and the source of its weights.

    Attributes:
        scheme: The scheme.
        origin: A description of the weights' source for messages, such as "the shipped weights".
        trained_on: The provenance of the training data, or None if none is recorded.
    """

    scheme: AbstractScheme
    origin: str
    trained_on: Provenance | None = None


def _find_config_files(group: str) -> dict[str, Path]:
    directories = [ROOT / "conf", *filter(None, [os.environ.get(USER_CONF)])]
    return {
        path.stem: path
        for directory in directories[::-1]
        for path in Path(directory, group).glob("*.yaml")
    }


def list_options(group: str) -> tuple[str, ...]:
    """Return the sorted option names of `group` ("scheme" or "closure"), including user configs."""
    return tuple(sorted(_find_config_files(group)))


def read_spec(group: str, name: str) -> Spec:
    """Read the YAML file of one config option.

    Args:
        group: `scheme` or `closure`, or another directory of conf/ such as `basin`.
        name: The option's name, which is the file name without its extension.

    Returns:
        The file's contents, or an empty dictionary for an empty file.

    Raises:
        InputError: If `group` has no option `name`.
    """
    require_one_of(group, name, list_options(group))
    return read_yaml_mapping(_find_config_files(group)[name]) or {}


def resolve_stored_spec(group: str, stored: object, user_spec: Spec | None = None) -> Spec:
    """Return a run's scheme or closure, with the `_target_` that the local configs give it.

    The stored `_target_` is only compared, never imported. A config matches if it has the stored
    name and class name, or the same `_target_` under another name.

    Args:
        group: `scheme` or `closure`.
        stored: That section of the run's config.yaml.
        user_spec: That section of the config that the user's own command line composes.

    Raises:
        InputError: If no config of the project or the user matches.
    """
    if not (isinstance(stored, dict) and isinstance(name := stored.get("name"), str)):
        raise InputError(f"the run's {CONFIG_FILE} has no {group}.name")
    if group == "closure" and stored == {"name": "none"}:
        return stored
    if group == "closure" and stored.keys() == _SUM_KEYS:
        terms = {key: resolve_stored_spec(group, stored[key]) for key in ("first", "second")}
        return stored | terms
    stored_target = decode_target(str(stored.get("_target_")))
    if user_spec and decode_target(str(user_spec.get("_target_", ""))) == stored_target:
        return stored | {"_target_": user_spec["_target_"]}
    for option in sorted(list_options(group), key=lambda option: option != name):
        local_spec = read_spec(group, option)
        target = decode_target(local_spec.get("_target_", ""))
        same_name = name in (option, local_spec.get("name"))
        same_class = target.rpartition(".")[2] == stored_target.rpartition(".")[2]
        if target and (target == stored_target or (same_name and same_class)):
            return stored | {"_target_": local_spec["_target_"]}
    raise InputError(
        f"the run's {group} {name!r} has _target_={stored_target!r}, which none of your configs "
        f"names; if you trust that class, add a file for it under {group}/ in --config-dir or "
        f"${USER_CONF}"
    )


def enable_local_import(dotted_name: str) -> None:
    """Append the working directory to `sys.path` if the package of `dotted_name` is not installed.

    It is not added unconditionally: in a run directory, the run's files could then be imported
    as the optional modules that libraries try to import.
    """
    package = dotted_name.replace(":", ".").partition(".")[0]
    if package and find_spec(package) is None and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def build_scheme(scheme: Spec, closure: Spec | None = None, seed: int = 0) -> AbstractScheme:
    """Build an untrained scheme from specs.

    Args:
        scheme: The spec of the advection scheme.
        closure: The spec of the closure. None or `{"name": "none"}` adds no closure.
        seed: The seed of the initial weights.

    Returns:
        The scheme, wrapped in a `SchemeWithClosure` if there is a closure.

    Raises:
        InputError: If a `_target_` cannot be imported, or an option is unknown or invalid.
    """
    built = _create_from_spec("scheme", scheme, seed)
    if closure is None or closure == {"name": "none"}:
        return built
    return SchemeWithClosure(built, _build_closure(closure, is_trainable(built), seed))


def _build_closure(spec: Spec, scheme_is_trainable: bool, seed: int) -> AbstractClosure:
    if spec.keys() == _SUM_KEYS:
        return ClosureSum(
            _build_closure(spec["first"], scheme_is_trainable, seed),
            _build_closure(spec["second"], scheme_is_trainable, seed + 1),
        )
    options = dict(spec)
    modes = options.pop("modes", "all")
    if modes == "auto":  # An unrestricted forcing could cancel a trained scheme's dissipation.
        modes = SAFE_MODES if scheme_is_trainable else "all"
    closure = _create_from_spec("closure", options, seed)
    return closure if modes == "all" else LargeScale(closure, modes)


def create_scheme(name: str, *, seed: int = 0, **options: Any) -> AbstractScheme:
    """Create a scheme with untrained weights.

    Args:
        name: An option of the config group `scheme`, such as `weno5` or `learned_weno`.
        seed: The seed of the initial weights.
        **options: Replacements for the values in that option's YAML file.

    Returns:
        The scheme.

    Raises:
        InputError: If `name` or an option is unknown, or an option's value is invalid.
    """
    return build_scheme(read_spec("scheme", name) | options, seed=seed)


def load_scheme(name_or_run: str | Path, **options: Any) -> AbstractScheme:
    """Load a scheme with its trained weights, if it has any.

    Args:
        name_or_run: A scheme's name, for the shipped weights, or a run directory.
        **options: Replacements for the scheme's options.

    Returns:
        The scheme, including the closure of a run that has one.

    Raises:
        InputError: If `name_or_run` is unknown, or no weights match the options.
    """
    with jax.ensure_compile_time_eval():  # The call may come from inside a trace.
        loaded = find_scheme(name_or_run, **options)
    register_provenance(loaded.scheme, loaded.trained_on)
    is_named = name_or_run in list_options("scheme")
    if is_named and is_trainable(loaded.scheme) and loaded.trained_on is None:
        raise InputError(f"no weights ship for this {name_or_run}; give a training run's directory")
    return loaded.scheme


def infer_specs(scheme: AbstractScheme) -> tuple[Spec, Spec]:
    """Return the scheme and closure specs from which `build_scheme` rebuilds `scheme`.

    Raises:
        InputError: If no specs rebuild it, as when an option is not a static field.
    """
    advection_scheme, closure_spec = scheme, {"name": "none"}
    if isinstance(scheme, SchemeWithClosure):
        advection_scheme, closure_spec = scheme.scheme, _infer_closure_spec(scheme.closure)
    specs = _infer_spec("scheme", advection_scheme), closure_spec
    rebuilt = build_scheme(*specs)
    same_leaf_count = len(jax.tree.leaves(rebuilt)) == len(jax.tree.leaves(scheme))
    if not same_leaf_count or describe_module(rebuilt) != describe_module(scheme):
        raise InputError(f"cannot save the scheme: the config {specs} does not rebuild it")
    return specs


def _infer_closure_spec(closure: AbstractClosure) -> Spec:
    if isinstance(closure, ClosureSum):
        first, second = _infer_closure_spec(closure.first), _infer_closure_spec(closure.second)
        return {"name": f"{first['name']}+{second['name']}", "first": first, "second": second}
    if isinstance(closure, LargeScale):
        return _infer_spec("closure", closure.closure) | {"modes": closure.modes}
    return _infer_spec("closure", closure) | ({"modes": "all"} if closure.is_forcing else {})


def _infer_spec(group: str, module: eqx.Module) -> Spec:
    module_type = type(module)
    target = f"{module_type.__module__}.{module_type.__qualname__}"
    names = [
        name
        for name in list_options(group)
        if decode_target(read_spec(group, name).get("_target_", "")) == target
    ]
    identifier = get_class_identifier(module_type.__name__)
    name = names[0] if names and identifier not in names else identifier
    spec: Spec = {"name": name, "_target_": target}
    description = describe_module(module)
    children = [value for value in description.values() if isinstance(value, dict)]
    static_values = ChainMap(description, *children)
    for key, parameter in inspect.signature(module_type).parameters.items():
        if key in static_values and not isinstance(static_values[key], dict):
            spec[key] = static_values[key]
        elif key != "key" and parameter.default is parameter.empty:
            raise InputError(
                f"cannot save {module_type.__name__}: its argument `{key}` is not a static "
                "field with a number, string or sequence as its value"
            )
    return spec


def find_scheme(name_or_run: str | Path, **options: Any) -> LoadedScheme:
    """Load a scheme and report the source of its weights.

    Unlike `load_scheme`, this returns untrained weights if no shipped weights match.

    Args:
        name_or_run: A scheme's name, for the shipped weights, or a run directory.
        **options: Replacements for the scheme's options.

    Returns:
        The scheme, with the origin and provenance of its weights.

    Raises:
        InputError: If `name_or_run` is neither a scheme nor an ocean run, an option is invalid,
            or the run's weights do not match the options.
    """
    run = Path(name_or_run).expanduser()
    if name_or_run in list_options("scheme"):
        spec = read_spec("scheme", str(name_or_run)) | options
        return load_matching_weights(build_scheme(spec), name=spec.get("name"))
    if not (run / CONFIG_FILE).is_file():
        raise InputError(
            f"{name_or_run} is neither a run directory, which has a {CONFIG_FILE}, nor one of the "
            f"schemes {', '.join(list_options('scheme'))}"
        )
    config = read_run_config(run)
    if "scheme" not in config:
        raise InputError(f"{run} is not a run of the ocean")
    scheme, closure = (resolve_stored_spec(key, config.get(key)) for key in ("scheme", "closure"))
    return load_matching_weights(build_scheme(scheme | options, closure), run)


def load_matching_weights(
    scheme: AbstractScheme, run: Path | None = None, name: str | None = None
) -> LoadedScheme:
    """Load a run's weights, or the shipped weights that match the options of `scheme`.

    Args:
        scheme: The scheme that defines the structure and options.
        run: A run directory, or None to search the shipped weights.
        name: The scheme's name, which selects among shipped sets with the same options.

    Returns:
        The scheme, with the origin and provenance of its weights. The scheme is unchanged if it
        has no weights, or if `run` is None and no shipped weights match.

    Raises:
        InputError: If the weights of `run` are unreadable or do not match `scheme`.
    """
    if not is_trainable(scheme):
        return LoadedScheme(scheme, "no weights")
    if run is not None:
        return load_source_weights(run, scheme)
    if isinstance(scheme, SchemeWithClosure):
        inner = load_matching_weights(scheme.scheme, name=name)
        origin = inner.origin + (
            " and an untrained closure" if is_trainable(scheme.closure) else ""
        )
        return LoadedScheme(
            SchemeWithClosure(inner.scheme, scheme.closure), origin, inner.trained_on
        )
    paths = SHIPPED_WEIGHTS_DIRECTORY.glob("*.safetensors")
    for path in sorted(paths, key=lambda path: (path.stem != name, path.stem)):
        if _matches_description((notes := read_notes(path))["scheme"], scheme):
            return LoadedScheme(load_weights(path, scheme), "the shipped weights", notes["data"])
    return LoadedScheme(scheme, "untrained weights, since none ship for these options")


def load_source_weights(name_or_run: str | Path, scheme: AbstractScheme) -> LoadedScheme:
    """Load the weights of a run directory, or those shipped under a scheme's name.

    Args:
        name_or_run: A scheme's name or a run directory.
        scheme: The scheme that defines the structure and options.

    Returns:
        A copy of `scheme` with those weights, with their origin and provenance.

    Raises:
        InputError: If the weights are unreadable or do not match `scheme`.
    """
    named = name_or_run in list_options("scheme")
    path = (
        SHIPPED_WEIGHTS_DIRECTORY / f"{name_or_run}.safetensors"
        if named
        else Path(name_or_run, WEIGHTS_FILE)
    )
    return LoadedScheme(
        load_weights(path, scheme), f"the weights in {path}", read_notes(path)["data"]
    )


def load_weights[Scheme: AbstractScheme](path: Path, scheme: Scheme) -> Scheme:
    """Load a weights file that was trained with the same options as `scheme`.

    Weights that were trained without a closure also load into the same scheme with a closure,
    which is left unchanged. So are the weights of `wall_law` and `regimes`, if the file has none.

    Args:
        path: The safetensors file.
        scheme: The scheme that defines the structure and options.

    Returns:
        A copy of `scheme` with the stored weights.

    Raises:
        InputError: If the file is unreadable, or its options or shapes do not match `scheme`.
    """
    stored = read_notes(path).get("scheme")
    if isinstance(scheme, SchemeWithClosure) and _matches_description(stored, scheme.scheme):
        inner = load_weights(path, scheme.scheme)
        return eqx.tree_at(lambda combined: combined.scheme, scheme, inner)
    if not _matches_description(stored, scheme):
        raise InputError(f"{path} holds weights for {stored}, not for {describe_module(scheme)}")
    return load_tree(path, scheme, DETACHABLE_OPTIONS.values())


def _matches_description(stored: Any, scheme: AbstractScheme) -> bool:
    """Return whether `stored` describes `scheme`, apart from `DETACHABLE_OPTIONS`."""

    def remove_options(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        ignored = DETACHABLE_OPTIONS if entry.get("class") == "learned_weno" else ()
        return {key: remove_options(value) for key, value in entry.items() if key not in ignored}

    return remove_options(stored) == remove_options(describe_module(scheme))


def is_trainable(module: eqx.Module) -> bool:
    """Return whether a scheme or a closure has any weights."""
    return bool(jax.tree.leaves(module))


def describe_module(module: eqx.Module) -> dict[str, Any]:
    """Return the class identifiers and static options of `module`, as stored with its weights."""
    description: dict[str, Any] = {"class": get_class_identifier(type(module).__name__)}
    for field in fields(module):
        value = getattr(module, field.name)
        if field.metadata.get("static"):
            description[field.name] = value
        elif isinstance(value, eqx.Module):
            description[field.name] = describe_module(value)
    return json.loads(json.dumps(description))


def _create_from_spec(group: str, spec: Spec, seed: int) -> Any:
    options = {key: value for key, value in spec.items() if key not in ("name", "_target_")}
    try:
        enable_local_import(target := decode_target(spec.get("_target_", "")))
        factory = resolve_name(target) if "_target_" in spec else lambda: None
    except ImportError, AttributeError, ValueError:
        raise InputError(f"cannot import the {group} {spec['_target_']}") from None
    parameters = inspect.signature(factory).parameters
    for key, value in options.items():
        if key not in parameters or key == "key":
            raise InputError(f"unknown key '{group}.{key}' for {spec['name']}")
        _check_type(f"{group}.{key}", value, parameters[key].default)
    if "key" in parameters:
        options["key"] = jax.random.key(seed)
    return factory(**options)


def _check_type(key: str, value: object, default: object) -> None:
    """Raise `InputError` unless `value` has the type of `default`."""
    types = {
        bool: (bool,),
        int: (int,),
        float: (float, int),
        str: (str,),
        tuple: (list, tuple),
    }
    allowed = types.get(type(default))
    if allowed and (not isinstance(value, allowed) or isinstance(value, bool) != (bool in allowed)):
        raise InputError(f"{key} must be of type {allowed[0].__name__}, not {value!r}")
