"""Settings and validators that all models share. Importing this does not import JAX."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from math import isclose
from typing import Annotated, Any

lazy from pydantic import Field, TypeAdapter, ValidationError

from geohybrid.errors import InputError, require_one_of

PERIODS = ("train", "validation", "test")
MAX_RECORDS = 100_000


class Constraint:
    """Metadata for `Annotated`: the arguments of `pydantic.Field`, and their text in errors."""

    def __init__(self, description: str, **bounds: Any) -> None:
        self.description, self.bounds = description, bounds


POSITIVE, NON_NEGATIVE = Constraint("positive", gt=0), Constraint("zero or more", ge=0)
PositiveInt = Annotated[int, POSITIVE]
NonNegativeInt = Annotated[int, NON_NEGATIVE]
PositiveFloat = Annotated[float, POSITIVE]
NonNegativeFloat = Annotated[float, NON_NEGATIVE]
OptionalPositiveInt = Annotated[int | None, POSITIVE]


def validate_fields(section: str, settings: Any) -> None:
    """Check each field of the dataclass `settings` against the constraints in its annotation.

    Null and default values are skipped, so that `--help` does not import pydantic.

    Raises:
        InputError: If a value is out of range or not finite. It names `section` and the field.
    """
    for field in fields(settings):
        value = getattr(settings, field.name)
        if value is None or value == field.default:
            continue
        for constraint in getattr(field.type, "__metadata__", ()):
            _check_constraint(f"{section}.{field.name}", value, constraint)


def _check_constraint(key: str, value: float, constraint: Constraint) -> None:
    try:
        _create_validator(constraint).validate_python(value)
    except ValidationError:
        raise InputError(f"{key} must be {constraint.description}, not {value}") from None


@cache
def _create_validator(constraint: Constraint) -> TypeAdapter[float]:
    return TypeAdapter(Annotated[float, Field(allow_inf_nan=False, **constraint.bounds)])


def limit_to(maximum: float) -> Constraint:
    """Return the constraint that a value is at most `maximum`."""
    return Constraint(f"at most {maximum}", le=maximum)


def require_fractions(split: list[float]) -> None:
    """Raise `InputError` unless `split` is three non-negative fractions that sum to 1."""
    if len(split) != 3 or min(split) < 0 or not isclose(sum(split), 1):
        raise InputError(f"DataSettings.split must be three fractions that sum to 1, not {split}")


def require_disjoint(test: Sequence[Any], fitted: Iterable[Sequence[Any]], keys: str) -> None:
    """Raise `InputError` if the test period overlaps data that the weights were fitted to.

    Args:
        test: The start and end of the test period.
        fitted: The start and end of each training or validation span, in the same units.
        keys: The names of the settings that the message tells the user to change.
    """
    for first, end in fitted:
        if max(first, test[0]) < min(end, test[1]):
            raise InputError(
                f"the test period, {test[0]} to {test[1]}, overlaps {first} to {end}, which the "
                f"weights were fitted on; move {keys}"
            )


@dataclass(frozen=True)
class LoopSettings:
    """Options of the training loop, for any model."""

    steps: PositiveInt = 300
    """The number of optimiser steps."""
    batch_size: PositiveInt = 2
    """The number of examples in a step. They are divided among the devices."""
    learning_rate: PositiveFloat = 0.012
    """The peak of the schedule of `soap`, or the constant rate of `adam`."""
    optimiser: str = "soap"
    """`adam`, or `soap`, which is Adam in the eigenbasis of the gradient's covariance."""
    validate_every: PositiveInt = 75
    """The steps between validations, each of which writes a checkpoint."""
    validation_starts: PositiveInt = 8
    """The number of forecasts in a validation."""
    keep: str = "best"
    """Which weights to save: the `best` in validation, or the `last` with a finite score."""

    def __post_init__(self) -> None:
        validate_fields("LoopSettings", self)
        require_one_of("LoopSettings.optimiser", self.optimiser, ("soap", "adam"))
        require_one_of("LoopSettings.keep", self.keep, ("best", "last"))
