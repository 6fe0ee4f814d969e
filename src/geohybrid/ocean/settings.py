"""Settings of the ocean commands. Importing this does not import JAX."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Annotated, Any

from geohybrid.errors import InputError, require_one_of
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.physics import DAYS_PER_YEAR
from geohybrid.settings import (
    MAX_RECORDS,
    NON_NEGATIVE,
    PERIODS,
    POSITIVE,
    LoopSettings,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    limit_to,
    require_fractions,
    validate_fields,
)


@dataclass(frozen=True)
class DataSettings:
    """The source of the truth, and its training, validation and test periods."""

    path: str | None = None
    """A file of q or of sea surface height to use as the truth. If null, one is simulated."""
    variable: str | None = None
    """The name of q or of the height in it, if that is not a usual one."""
    units: str | None = None
    """The units of that variable, which replace its `units` attribute."""
    anomaly: bool | None = None
    """Whether q in that file lacks the background state. If null, q is checked to be the anomaly in
    a doubly periodic basin, and the total in any other."""
    offset: float | None = None
    """A constant in 1/s to subtract from q, such as f0. If null, q is checked to have none."""
    smoothing: NonNegativeFloat = 0.0
    """The standard deviation in metres of a Gaussian filter on heights, before they become q."""
    split: list[float] = field(default_factory=lambda: [0.6, 0.2, 0.2])
    """The fractions of that file for training, validation and test, in order of time."""
    truth: Grid = Grid(dx=2_000.0, dt=3_600.0)
    stored_dx: PositiveFloat = 8_000.0
    """The cell width in metres to which the truth's snapshots are averaged."""
    spinup_years: Annotated[float | None, NON_NEGATIVE] = None
    """The years of fine simulation that are discarded. If null, none for the default gyre, and
    otherwise five."""
    coarse_spinup_years: NonNegativeFloat = 0.0
    """Years of spin-up on the stored grid, before `spinup_years` on the fine grid."""
    train_years: list[float] = field(default_factory=lambda: [0.0, 3.0])
    """The start and end of the training period, in years of 365 days."""
    validation_years: list[float] = field(default_factory=lambda: [3.0, 4.0])
    """The same for validation. The three periods must not overlap."""
    test_years: list[float] = field(default_factory=lambda: [4.0, 6.0])
    """The same for the test."""

    def __post_init__(self) -> None:
        validate_fields("DataSettings", self)
        if self.offset is not None and not abs(self.offset) < float("inf"):
            raise InputError(f"DataSettings.offset must be finite or null, not {self.offset}")
        require_fractions(self.split)
        for name in PERIODS:
            years = self.get_years(name)
            if len(years) != 2 or not 0 <= years[0] <= years[1] - 2 / DAYS_PER_YEAR < 1e4:
                raise InputError(
                    f"DataSettings.{name}_years must be [first, last], from year 0 on and "
                    "at least two "
                    f"days apart, not {years}"
                )
        for one, other in combinations(PERIODS, 2):
            (a, b), (c, d) = self.get_years(one), self.get_years(other)
            if max(a, c) < min(b, d):
                raise InputError(
                    f"DataSettings.{one}_years={[a, b]} overlaps "
                    f"DataSettings.{other}_years={[c, d]}"
                )

    def get_years(self, period: str) -> list[float]:
        """Return the start and end of `period`, in years."""
        return getattr(self, f"{period}_years")


def create_data_settings(options: dict[str, Any]) -> DataSettings:
    """Return the settings with these fields, of which `truth` may be a dictionary."""
    if isinstance(truth := options.get("truth"), dict):
        options = options | {"truth": Grid(**truth)}
    return DataSettings(**options)


@dataclass(frozen=True)
class LossSettings:
    """What an ocean's training fits, and the weights of the terms beside the error of q."""

    spectrum_weight: NonNegativeFloat = 0.0
    """The weight of the error of the kinetic energy spectrum at short wavelengths."""
    longest_wavelength: PositiveFloat = 128_000.0
    """The longest wavelength in that term, in metres."""
    streamfunction_weight: NonNegativeFloat = 0.0
    """The weight of the log of the mean square error of ψ."""
    energy_weight: NonNegativeFloat = 0.0
    """The weight of the error of each layer's kinetic energy and of its whole spectrum."""
    fit: str = "rollout"
    """What is fitted: a `rollout` of the model, the fine run's `tendency` with no solver, the
    passive `tracers` alone, or tracers in random flows that stretch them (`deformation`)."""
    point_values: bool = False
    """Whether rollouts fit the truth's point values and not its cell averages, which have less
    energy. It needs a doubly periodic basin."""

    def __post_init__(self) -> None:
        fits = "rollout", "tendency", "tracers", "deformation"
        require_one_of("LossSettings.fit", self.fit, fits)
        validate_fields("LossSettings", self)


@dataclass(frozen=True)
class TrainSettings(LoopSettings):
    """The options of an ocean's training."""

    steps: PositiveInt = 400
    validate_every: PositiveInt = 100
    rollout_days: PositiveFloat = 5.0
    """The length of the rollout that each gradient is computed through."""
    horizon_days: PositiveFloat = 10.0
    """How long a forecast continues over successive steps before a new one starts."""
    tracer_weight: NonNegativeFloat = 0.3
    """The weight of the passive tracers that keep a flux-form scheme safe outside the gyre."""
    tracers_per_step: Annotated[int, POSITIVE, limit_to(3)] = 1
    """How many of the three passive tracers a step advances. With fewer, they take turns."""
    validation_days: PositiveFloat = 10.0
    """The lead at which the validation score, the RMSE over WENO5's, is taken."""
    pretrained: bool = False
    """Whether the command starts from the shipped weights, if there are any for the scheme."""
    freeze_scheme: bool = False
    """Whether to train the closure alone."""
    corners_only: bool = False
    """Whether to train `learned_weno`'s corner weights alone, which no rectangle uses."""
    regimes_only: bool = False
    """Whether to train only what `learned_weno` adds where Δx is over 0.3 deformation radii."""


@dataclass(frozen=True)
class EvalSettings:
    """The forecasts and the free run of an evaluation."""

    days: PositiveFloat = 30.0
    """The length of a forecast."""
    every_days: PositiveFloat = 1.0
    """The interval between the stored leads. The last lead is always stored."""
    start_every_days: PositiveFloat = 30.0
    """The least interval between the starts of forecasts."""
    climate_years: NonNegativeFloat = 10.0
    """The length of the free run. With 0 there is none."""
    climate_every_days: PositiveFloat = 10.0
    """The interval between the records of the free run."""
    forecasts: bool | None = None
    """Whether to score forecasts, or only to run freely from rest. If null, they are scored unless
    that would need a new truth of a basin in degrees."""
    inspect: bool = True
    """Whether to add maps of what the scheme does, its dispersion and its spectral transfers."""
    wavenumber: PositiveFloat = 1.5
    """kΔx for the map of damping."""
    refinements: list[float] = field(default_factory=lambda: [1.0, 1.5, 2.0])
    """The grids on which `compare=` sets error against cost, as multiples of the model's cells."""
    task: str = "gyre"
    """`gyre`, `ladder`, `4dvar` or `pyqg_benchmark`, which the group `experiment` sets."""
    positive: bool = False
    """Whether the ladder uses the positivity limiter."""

    def __post_init__(self) -> None:
        validate_fields("EvalSettings", self)
        spans = {"every_days": self.days, "climate_every_days": self.climate_years * DAYS_PER_YEAR}
        for name, span in spans.items():
            if getattr(self, name) < (minimum := max(0.01, span / MAX_RECORDS)):
                raise InputError(
                    f"EvalSettings.{name} must be at least {minimum:g} for a run of {span:g} days"
                )
        if not all(0.1 <= factor <= 10 for factor in self.refinements):
            raise InputError(
                f"EvalSettings.refinements must be from 0.1 to 10, not {self.refinements}"
            )
        require_one_of(
            "EvalSettings.task", self.task, ("gyre", "ladder", "4dvar", "pyqg_benchmark")
        )
        if self.positive and self.task != "ladder":
            raise InputError(
                "EvalSettings.positive is for the ladder; for a tracer in the ocean, use "
                "TracerSettings.positive"
            )


@dataclass(frozen=True)
class TracerSettings:
    """Passive tracers, carried through the first forecast of an evaluation."""

    start: str | None = None
    """`patch` for a disc of dye, or a file whose every map is a tracer."""
    scheme: str | None = None
    """A scheme's name or a run's directory. By default, the one that carries q."""
    positive: bool = False
    """Whether the stages within a time step keep the tracers non-negative too."""
