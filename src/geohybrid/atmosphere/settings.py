"""Settings for NeuralGCM. Importing this imports neither JAX nor NeuralGCM."""

from dataclasses import dataclass, field
from datetime import datetime
from itertools import combinations
from typing import Annotated, Any

from geohybrid.errors import InputError, require_non_negative, require_one_of
from geohybrid.settings import (
    MAX_RECORDS,
    NON_NEGATIVE,
    PERIODS,
    POSITIVE,
    LoopSettings,
    NonNegativeFloat,
    NonNegativeInt,
    OptionalPositiveInt,
    PositiveFloat,
    PositiveInt,
    limit_to,
    require_fractions,
    validate_fields,
)

STORE = "https://storage.googleapis.com/neuralgcm/models"
ERA5 = "gs://gcp-public-data-arco-era5/ar/full_37-1h-0p25deg-chunk-1.zarr-v3"
OFFICIAL_CHECKPOINTS = {
    name: f"{directory}/{name}.pkl"
    for directory, names in {
        "v1": "deterministic_0_7_deg deterministic_1_4_deg deterministic_2_8_deg "
        "stochastic_1_4_deg",
        "v1_precip": "stochastic_precip_2_8_deg stochastic_evap_2_8_deg",
    }.items()
    for name in names.split()
}
GIN_PARAMETERS = {
    "num_hidden_layers": "process/MlpUniform.num_hidden_layers",
    **{
        macro.lower(): macro
        for macro in (
            "LATENT_SIZE",
            "LAYER_SIZE",
            "NUM_BLOCKS",
            "N_CNN_FEATURES",
            "POSITIONAL_LATENT_SIZE",
            "SURFACE_MODEL_LATENT_SIZE",
            "SURFACE_MODEL_LAYER_SIZE",
            "SURFACE_MODEL_OUTPUT_SIZE",
            "N_INNER_DYCORE_STEPS",
        )
    },
}
BUILT_IN_TARGETS = ("geohybrid.atmosphere.heads.SeaLevelPressure",)
"""The classes that the config of a run may name without the user's confirmation."""
_NORTH, _SOUTH, _ALL_LONGITUDES = (20, 90), (-90, -20), (0, 360)
REGIONS = {
    "global": ([(-90, 90)], _ALL_LONGITUDES),
    "tropics": ([(-20, 20)], _ALL_LONGITUDES),
    "extra-tropics": ([_SOUTH, _NORTH], _ALL_LONGITUDES),
    "northern-hemisphere": ([_NORTH], _ALL_LONGITUDES),
    "southern-hemisphere": ([_SOUTH], _ALL_LONGITUDES),
    "europe": ([(35, 75)], (-12.5, 42.5)),
    "north-america": ([(25, 60)], (240, 285)),
    "north-atlantic": ([(25, 65)], (290, 350)),
    "north-pacific": ([(25, 60)], (145, 230)),
    "east-asia": ([(25, 60)], (102.5, 150)),
    "ausnz": ([(-45, -12.5)], (120, 175)),
    "arctic": ([(60, 90)], _ALL_LONGITUDES),
    "antarctic": ([(-90, -60)], _ALL_LONGITUDES),
}
"""WeatherBench 2's regions: their bands of latitude, and their western and eastern longitudes."""
LAND_REGIONS = ("global_land", "extra-tropics_land", "tropics_land")


def _check_specs(key: str, specs: dict[str, Any]) -> None:
    for name, spec in specs.items():
        if not (isinstance(spec, dict) and isinstance(spec.get("_target_"), str)):
            raise InputError(f"{key}.{name} needs `_target_`, the dotted path of a class")


@dataclass(frozen=True)
class ModelSettings:
    """The NeuralGCM checkpoint, its architecture and its trainable weights."""

    name: str = "neuralgcm"
    """The model family, which the group `model` sets."""
    checkpoint: str = "bundled"
    """`bundled`, an official name or a file."""
    config: str | None = None
    """A gin file that replaces the checkpoint's config."""
    init: str = "official"
    """`official` keeps every weight, `scratch` keeps none, and `transfer` keeps those whose shapes
    still match."""
    latent_size: OptionalPositiveInt = None
    """The latent width of the towers. Each null size keeps the checkpoint's value."""
    layer_size: OptionalPositiveInt = None
    """The width of the towers' hidden layers."""
    num_blocks: OptionalPositiveInt = None
    """The number of residual blocks in a tower."""
    num_hidden_layers: Annotated[int | None, NON_NEGATIVE] = None
    """The number of hidden layers in a block."""
    n_cnn_features: OptionalPositiveInt = None
    """The number of outputs of the vertical convolution."""
    positional_latent_size: OptionalPositiveInt = None
    """The size of the learned embedding of position."""
    surface_model_latent_size: OptionalPositiveInt = None
    """The latent width of the surface embedding."""
    surface_model_layer_size: OptionalPositiveInt = None
    """The width of its hidden layers."""
    surface_model_output_size: OptionalPositiveInt = None
    """The number of its outputs."""
    n_inner_dycore_steps: OptionalPositiveInt = None
    """The steps of the dynamical core in one step of the model."""
    bindings: list[str] = field(default_factory=list)
    """Further gin bindings."""
    freeze: list[str] = field(default_factory=list)
    """Regular expressions for the paths of weights that do not train."""
    train_only: list[str] = field(default_factory=list)
    """Regular expressions for the paths of the only weights that train."""
    heads: dict[str, Any] = field(default_factory=dict)
    """For each further output's name, an `AbstractHead` as `_target_`, and its options."""
    towers: str = "native"
    """`native` for the Equinox towers and faster core, or `haiku` for the official ones."""
    allow: list[str] = field(default_factory=list)
    """The pickle globals and gin imports that a checkpoint may use."""
    store: str = STORE
    """The URL from which official checkpoints are downloaded."""

    def __post_init__(self) -> None:
        require_one_of("ModelSettings.init", self.init, ("official", "scratch", "transfer"))
        require_one_of("ModelSettings.towers", self.towers, ("native", "haiku"))
        validate_fields("ModelSettings", self)
        _check_specs("ModelSettings.heads", self.heads)

    def collect_bindings(self) -> list[str]:
        """Return the size options as gin bindings, followed by `bindings`."""
        values = {key: getattr(self, name) for name, key in GIN_PARAMETERS.items()}
        return [f"{key} = {x}" for key, x in values.items() if x is not None] + self.bindings


@dataclass(frozen=True)
class WeatherSettings:
    """The source of the weather data, and its training, validation and test periods."""

    source: str = "teacher"
    """`teacher`, `snapshot` or `era5`, which the group `data` sets."""
    path: str | None = None
    """A copy of ERA5: a NetCDF or GRIB file, a glob, or a Zarr directory or URL."""
    train: list[str] | None = None
    """The first date and the end date of the training period, in UTC."""
    validation: list[str] | None = None
    """The same for validation."""
    test: list[str] | None = None
    """The same for the test."""
    split: list[float] = field(default_factory=lambda: [0.6, 0.2, 0.2])
    """The train, validation and test fractions of `path`, used if no dates are given."""
    every_hours: PositiveInt = 6
    """The interval between snapshots."""
    forcing_lag_hours: NonNegativeInt = 24
    """The age of the sea temperature and ice that accompany a snapshot."""
    prescribed_forcing: bool = False
    """Whether sea surface temperature and ice follow ERA5 in a forecast, or stay constant."""

    def __post_init__(self) -> None:
        require_one_of("WeatherSettings.source", self.source, ("teacher", "snapshot", "era5"))
        validate_fields("WeatherSettings", self)
        require_fractions(self.split)
        dates = self.parse_dates()
        if self.source != "era5" and (self.path or dates):
            raise InputError("WeatherSettings.path and the dates of the periods require data=era5")
        if self.source != "era5" and self.prescribed_forcing:
            raise InputError("WeatherSettings.prescribed_forcing=true needs data=era5")
        for (one, (a, b)), (other, (c, d)) in combinations(dates.items(), 2):
            if max(a, c) < min(b, d):
                raise InputError(f"WeatherSettings.{one} overlaps WeatherSettings.{other}")

    def parse_dates(self) -> dict[str, tuple[datetime, datetime]]:
        """Return the (start, end) of each period that is set. Raise `InputError` if invalid."""
        periods = {}
        for name in PERIODS:
            if (given := getattr(self, name)) is not None:
                try:
                    first, end = map(datetime.fromisoformat, given)
                    if first >= end or first.tzinfo:
                        raise ValueError
                except TypeError, ValueError:
                    raise InputError(
                        f"WeatherSettings.{name} must be [first, end] in UTC with no zone, such as "
                        f"[2020-01-01,2020-02-01T12], not {given}"
                    ) from None
                periods[name] = first, end
        return periods


@dataclass(frozen=True)
class WeatherLossSettings:
    """The weights of the loss terms, and the variables and levels that they include."""

    spectrum_weight: NonNegativeFloat = 0.0
    """The weight of the square error of the amplitude at each total wavenumber."""
    bias_weight: NonNegativeFloat = 0.0
    """The weight of the square of that error's mean over leads and recent steps."""
    crps_members: NonNegativeInt = 0
    """With two or more, the CRPS of that many ensemble members replaces the square error."""
    reconstruct: bool = False
    """Whether the loss is that of encoding and decoding alone, with no time step."""
    variables: list[str] | None = None
    """The variables in the loss. If null, all that have a truth."""
    top_hpa: NonNegativeFloat = 50.0
    """Levels with a lower pressure than this, in hPa, are omitted."""
    scaling: str = "balanced"
    """`balanced` divides errors by the change in a day, and `plain` by the standard deviation."""
    weights: dict[str, float] | None = None
    """Factors on the error, by `variable`, `variable@500`, `variable@500-850` or `all@500`."""
    terms: dict[str, Any] = field(default_factory=dict)
    """Further terms by name: an `AbstractLossTerm` as `_target_`, its `weight` and its options."""

    def __post_init__(self) -> None:
        require_one_of("WeatherLossSettings.scaling", self.scaling, ("balanced", "plain"))
        _check_specs("WeatherLossSettings.terms", self.terms)
        for name, weight in (self.weights or {}).items():
            require_non_negative(f"WeatherLossSettings.weights.{name}", weight)
        for name, spec in self.terms.items():
            if not isinstance(weight := spec.get("weight", 1), int | float):
                raise InputError(f"WeatherLossSettings.terms.{name}.weight must be a number")
            require_non_negative(f"WeatherLossSettings.terms.{name}.weight", weight)
        validate_fields("WeatherLossSettings", self)
        if self.crps_members == 1:
            raise InputError("WeatherLossSettings.crps_members must be 0, or at least 2")


@dataclass(frozen=True)
class FineTuneSettings(LoopSettings):
    """Fine-tuning options, with an optional schedule for the rollout length."""

    steps: PositiveInt = 200
    batch_size: PositiveInt = 1
    learning_rate: PositiveFloat = 3e-5
    optimiser: str = "adam"
    validate_every: PositiveInt = 25
    validation_starts: PositiveInt = 4
    rollout_hours: NonNegativeInt = 6
    """The length of the forecast that each gradient is computed through."""
    final_rollout_hours: int | None = None
    """The rollout length doubles up to this value, with equally many steps at each length."""

    def __post_init__(self) -> None:
        super().__post_init__()
        final = self.final_rollout_hours
        if final is not None and not 0 < self.rollout_hours <= final:
            raise InputError(
                f"FineTuneSettings.rollout_hours={self.rollout_hours} must be positive and at most "
                f"FineTuneSettings.final_rollout_hours={final}"
            )


@dataclass(frozen=True)
class WeatherEvalSettings:
    """The forecast length in hours, start count and ensemble size of an evaluation."""

    hours: Annotated[int, NON_NEGATIVE, limit_to(MAX_RECORDS)] = 24
    """The length of a forecast."""
    starts: OptionalPositiveInt = 4
    """The number of starts, evenly spaced over the test period. With None, all of them."""
    members: PositiveInt = 1
    """The number of ensemble members."""
    climatology: str | None = None
    """A file or Zarr URL, which adds the anomaly correlation and a baseline."""
    clip_water: bool = True
    """Whether to clip the decoder's negative humidity and cloud water to zero."""
    start_hours: list[int] | None = None
    """The hours of the day, in UTC, at which a forecast may start."""
    levels: list[int] | None = None
    """The levels in hPa to score and write, in addition to 500, 700 and 850. With None, all."""
    regions: list[str] = field(default_factory=list)
    """The WeatherBench 2 regions to score in addition to the globe, or `all`."""
    layouts: list[str] = field(default_factory=lambda: ["cf"])
    """The files of the forecasts: `cf` for forecast.nc, and `weatherbench2` for forecast.zarr."""
    task: str = "forecast"
    """`forecast` or `free_run`."""
    days: Annotated[int, POSITIVE, limit_to(MAX_RECORDS)] = 90
    """The length of the run with `task="free_run"`."""
    record_hours: PositiveInt = 24
    """The interval between the records of a free run, and between updates of its forcing."""

    def __post_init__(self) -> None:
        validate_fields("WeatherEvalSettings", self)
        require_one_of("WeatherEvalSettings.task", self.task, ("forecast", "free_run"))
        for layout in self.layouts:
            require_one_of("WeatherEvalSettings.layouts", layout, ("cf", "weatherbench2"))
        for region in self.regions:
            require_one_of("WeatherEvalSettings.regions", region, ("all", *REGIONS, *LAND_REGIONS))
        if not set(self.start_hours or ()) <= set(range(24)):
            raise InputError(
                f"WeatherEvalSettings.start_hours must be from 0 to 23, not {self.start_hours}"
            )
        if self.days * 24 % self.record_hours:
            raise InputError(
                f"WeatherEvalSettings.days={self.days} is not a multiple of "
                f"WeatherEvalSettings.record_hours={self.record_hours} hours"
            )

    def list_regions(self) -> list[str]:
        """Return the regions to score, with the globe first."""
        names = [*REGIONS, *LAND_REGIONS] if "all" in self.regions else self.regions
        return list(dict.fromkeys(["global", *names]))
