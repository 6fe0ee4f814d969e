"""Rewrite the command line into the form that Hydra's override grammar requires."""

import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from geohybrid.cli.config import PATH_KEYS
from geohybrid.cli.implied import infer_overrides
from geohybrid.errors import InputError

_TEXT_KEYS = (*PATH_KEYS, "out", "run", "redraw", "note", "tracer.scheme")
_PRINT_FLAGS = {"--cfg", "-c", "--info", "-i", "--help", "-h"}


def prepare_arguments(arguments: list[str]) -> list[str]:
    """Return the implied overrides, the user's overrides and then the flags.

    Hydra requires the overrides to be adjacent, with no flag between them.

    Raises:
        InputError: If an override is not of the form `key=value`.
    """
    overrides = [argument for argument in arguments if re.match(r"~|[^-].*=", argument)]
    flags = [argument for argument in arguments if argument not in overrides]
    is_multirun = any(
        re.fullmatch(r"-m|--multirun|hydra\.mode=MULTIRUN|sweep=(?!null$).*", argument)
        for argument in arguments
    )
    overrides = [_quote_value(override, is_multirun) for override in overrides]
    implied_overrides = infer_overrides(overrides)
    if is_multirun and _PRINT_FLAGS.isdisjoint(flag.partition("=")[0] for flag in flags):
        overrides = [_defer_to_trials(override) for override in overrides]
    return [*implied_overrides, *overrides, *flags]


def _parse_override(argument: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(argument)
    except HydraException:
        return None


def _quote_value(argument: str, is_multirun: bool) -> str:
    """Quote a value that the grammar rejects (`out=é`) or reads as a number (`out=1.10`)."""
    key, _, value = argument.partition("=")
    override = _parse_override(argument)
    if override and not (key in _TEXT_KEYS and isinstance(override.value(), int | float)):
        return argument
    if value.startswith("[") and value.endswith("]") and key not in _TEXT_KEYS:
        quoted = f"[{_quote_items(value[1:-1])}]"
    elif is_multirun and "," in value:
        quoted = _quote_items(value)
    else:
        quoted = QuotedString(value, Quote.single).with_quotes()
    if _parse_override(f"{key}={quoted}") is None:
        raise InputError(f"invalid override {argument!r}; expected key=value, as in train.steps=10")
    return f"{key}={quoted}"


def _quote_items(items: str) -> str:
    return ",".join(
        item if _parse_override(f"key={item}") else QuotedString(item, Quote.single).with_quotes()
        for item in map(str.strip, items.split(","))
    )


def _defer_to_trials(argument: str) -> str:
    """Turn a scheme or closure option into a sweep over one value.

    Hydra first composes a sweep's config without its swept overrides, so it would look the option
    up in the default scheme. A swept option is checked against the scheme of each trial instead.
    """
    key, _, value = argument.partition("=")
    if not re.match(r"(scheme|closure)\.(?!name$)", key):
        return argument
    deferred = f"{key}=choice({value})"
    override = _parse_override(argument)
    can_defer = override and not override.is_sweep_override() and _parse_override(deferred)
    return deferred if can_defer else argument
