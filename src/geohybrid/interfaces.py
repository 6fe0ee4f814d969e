"""The model and dataset interfaces that training, evaluation and 4D-Var depend on."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import equinox as eqx
from jaxtyping import PyTree

type Fields = Mapping[str, Any]
"""Arrays by variable name."""


@dataclass(frozen=True)
class VariableSpec:
    """The description of one forecast variable.

    Attributes:
        units: The units, in CF notation.
        dimensions: The axis names of the variable at one time.
        loss_scale: The value, in `units`, by which the default loss divides errors.
    """

    units: str
    dimensions: tuple[str, ...]
    loss_scale: float = 1.0


@dataclass(frozen=True)
class Diagnostic:
    """A quantity that is derived from a model state.

    Attributes:
        compute: A differentiable function from a state to an array.
        units: The units of that array, in CF notation.
        dimensions: Its axis names.
    """

    compute: Callable[[PyTree], Any]
    units: str
    dimensions: tuple[str, ...] = ()


class AbstractModel(eqx.Module):
    """A differentiable forecast model whose state is any pytree of arrays.

    A subclass defines `get_variables`, `encode`, `advance` and `decode`.
    """

    family: ClassVar[str] = "generic"
    """The key in `geohybrid.families.FAMILIES` that selects the training task and the scores."""

    @abc.abstractmethod
    def get_variables(self) -> Mapping[str, VariableSpec]:
        """Return the specification of each field that `decode` returns."""

    @abc.abstractmethod
    def encode(self, fields: Fields, /) -> PyTree:
        """Return the state that corresponds to `fields`, which are at a single time."""

    @abc.abstractmethod
    def advance(self, state: PyTree, days: float, forcing: Fields | None = None, /) -> PyTree:
        """Return `state` after `days` days. `days` is a Python number and is never traced."""

    @abc.abstractmethod
    def decode(self, state: PyTree, forcing: Fields | None = None, /) -> Fields:
        """Return the forecast variables of `state`."""

    def select_forcing(self, fields: Fields, /) -> Fields | None:
        """Return the part of a snapshot that `advance` and `decode` receive as `forcing`."""
        return None

    def get_diagnostics(self) -> Mapping[str, Diagnostic]:
        """Return the derived quantities by name. The default is none."""
        return {}

    def get_baselines(self) -> Mapping[str, AbstractModel]:
        """Return the models that an evaluation scores in addition to this one and persistence."""
        return {}

    def get_weights(self) -> PyTree:
        """Return the pytree that training updates. The default is every floating-point array."""
        return eqx.filter(self, eqx.is_inexact_array)

    def with_weights(self, weights: PyTree) -> Self:
        """Return a copy with other `weights`, which have the structure of `get_weights()`."""
        return eqx.combine(weights, self)


class AbstractDataset(abc.ABC):
    """Reference snapshots in three splits: "train", "validation" and "test"."""

    @property
    @abc.abstractmethod
    def interval_days(self) -> float:
        """The time between consecutive snapshots of a window, in days."""

    @abc.abstractmethod
    def count_windows(self, split: str, lead_count: int) -> int:
        """Return the number of windows in `split` that have `lead_count` leads after the start."""

    @abc.abstractmethod
    def get_window(self, split: str, start_index: int, lead_count: int) -> Fields:
        """Return consecutive snapshots.

        Args:
            split: "train", "validation" or "test".
            start_index: The index of the window, below `count_windows(split, lead_count)`.
            lead_count: The number of snapshots after the first.

        Returns:
            Each variable, with a leading time axis of length `lead_count + 1`.
        """
