"""The schema of the config. Every key that a user can set is a field reachable from here."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from geohybrid.assimilation.settings import AssimilationSettings
from geohybrid.atmosphere import settings as atmosphere
from geohybrid.errors import InputError, require_one_of
from geohybrid.files import CACHE, MODEL_NAMES
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.settings import (
    DataSettings,
    EvalSettings,
    LossSettings,
    TracerSettings,
    TrainSettings,
    create_data_settings,
)
from geohybrid.ocean.shallow_water.physics import (
    DEFAULT_CORRECT_EVERY,
    DEFAULT_GRID,
    ShallowWaterPhysics,
)
from geohybrid.settings import (
    POSITIVE,
    Constraint,
    PositiveInt,
    limit_to,
    validate_fields,
)


@dataclass
class Logger:
    """Where curves and results go, beside the run's directory."""

    name: str = "local"
    """`local`, or `wandb` to log to Weights & Biases too."""
    project: str = "geohybrid"
    """The wandb project."""
    entity: str | None = None
    """The wandb user or team. If null, it is wandb's default."""
    group: str | None = None
    """The wandb group. A sweep sets it for its trials."""
    offline: bool = False
    """Whether wandb writes to the run's directory and opens no connection."""

    def __post_init__(self) -> None:
        require_one_of("logger.name", self.name, ("local", "wandb"))


@dataclass
class Figures:
    """The files that figures are saved as."""

    format: str = "png"
    """`png`, `pdf` or `svg`."""
    dpi: Annotated[int, Constraint("from 30 to 600", ge=30, le=600)] = 110
    """The dots per inch of a PNG file, and of the rasterised maps in the other formats."""

    def __post_init__(self) -> None:
        require_one_of("figures.format", self.format, ("png", "pdf", "svg"))
        validate_fields("figures", self)


@dataclass
class Distributed:
    """One job in several processes. The first listens at `coordinator`, as host:port."""

    coordinator: str | None = None
    """The host and port at which rank 0 listens."""
    processes: int = 1
    """The number of processes in the job."""
    rank: int = 0
    """The index of this process, from 0."""
    local_devices: list[int] | None = None
    """The indices of the GPUs that this process uses. By default, all that are visible."""

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.processes:
            raise InputError("distributed.rank must be from 0 to distributed.processes - 1")
        if self.processes > 1 and not self.coordinator:
            raise InputError("several processes need distributed.coordinator=host:port")


@dataclass
class Search:
    """An Optuna search. Each entry of `space` is a Hydra sweep, such as `seed=range(3)`."""

    trials: PositiveInt = 10
    """The total number of trials."""
    at_once: PositiveInt = 1
    """The number of trials that are launched together."""
    space: list[str] = field(default_factory=list)
    """One Hydra sweep for each searched key."""

    def __post_init__(self) -> None:
        validate_fields("sweep", self)


@dataclass
class Config:
    """One config serves both commands, so that a run directory can describe its own evaluation."""

    seed: int = 0
    """The seed of the initial weights, the batches and any noise."""
    device: str = "auto"
    """`cpu`, `gpu`, or `auto` for a GPU if JAX finds one."""
    distributed: Distributed = field(default_factory=Distributed)
    logger: Logger = field(default_factory=Logger)
    figures: Figures = field(default_factory=Figures)
    sweep: Search | None = None
    """An Optuna search, which an option of the group `sweep` sets."""
    note: str | None = None
    """A text that is printed with the results."""
    cache: str = str(CACHE)
    """The directory of truths, downloads and compiled programs."""
    out: str | None = None
    """The output directory. If null, a new one is created under `outputs/`."""
    run: str | None = None
    """The directory of a training run for `evaluate.py` to score."""
    compare: list[str] | None = None
    """The scheme names, run directories and sweep directories for `evaluate.py` to compare."""
    redraw: str | None = None
    """A directory whose figures `evaluate.py` draws again from their data, with no model run."""
    resume: bool = False
    """Whether to continue the run in `out`."""
    init_from: str | None = None
    """A run directory, or the name of shipped weights, from which training starts."""

    def __post_init__(self) -> None:
        require_one_of("device", self.device, ("auto", "cpu", "gpu"))
        if not 0 <= self.seed < 2**31:
            raise InputError(f"seed must be from 0 to {2**31 - 1}, not {self.seed}")
        if self.resume and self.out is None:
            raise InputError("resume=true needs out=, the directory of the run to resume")
        if self.distributed.processes > 1 and (self.out is None or self.compare is not None):
            raise InputError("several processes need out=, a shared directory, and no compare=")


@dataclass
class Gyre:
    """The options of the ocean model that are not physics."""

    name: str = "qg"
    """The model family, which the group `model` sets."""
    correct_every: int = 3
    """The steps between evaluations of learned WENO. With 0 it runs in every stage."""
    wall_layer: float | None = None
    """The thickness in metres of a viscous layer at the wall that the grid cannot resolve."""


@dataclass
class Benchmark:
    """The ensemble of `experiment=pyqg_benchmark`."""

    members: Annotated[int, POSITIVE, limit_to(1000)] = 3
    """The number of ensemble members."""
    years: Annotated[float, Constraint("from 0.25 to 1000", ge=0.25, le=1000)] = 10.0
    """The length of a run in years of 360 days. Only the default has shipped references."""

    def __post_init__(self) -> None:
        validate_fields("benchmark", self)


@dataclass
class OceanConfig(Config):
    """For `model=qg`."""

    model: Gyre = field(default_factory=Gyre)
    scheme: dict[str, Any] = field(default_factory=dict)
    """The scheme's `name`, its class as `_target_`, and that class's arguments."""
    closure: dict[str, Any] = field(default_factory=dict)
    """The same for a closure that is added to the scheme."""
    grid: Grid = field(default_factory=Grid)
    physics: Physics = field(default_factory=Physics)
    basin: Basin = field(default_factory=Basin)
    data: DataSettings = field(default_factory=DataSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    tracer: TracerSettings = field(default_factory=TracerSettings)
    assimilation: AssimilationSettings = field(default_factory=AssimilationSettings)
    benchmark: Benchmark = field(default_factory=Benchmark)
    precision: str = "float32"
    """`float32` or `float64`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of("precision", self.precision, ("float32", "float64"))
        self.physics = replace(self.physics, basin=self.basin)
        if self.basin.path is None and self.data.path is None:  # Either may set the extent.
            self.physics.check_basin()
            for length in self.physics.extent:
                self.grid.count_cells(length)


@dataclass
class ShallowWater:
    """The options of the shallow-water model that are not physics."""

    name: str = "shallow_water"
    """The model family, which the group `model` sets."""
    correct_every: int = DEFAULT_CORRECT_EVERY
    """The steps between evaluations of learned WENO. With 0 it runs in every stage."""


@dataclass
class ShallowWaterConfig(OceanConfig):
    """For `model=shallow_water`."""

    model: ShallowWater = field(default_factory=ShallowWater)  # pyright: ignore[reportIncompatibleVariableOverride]
    grid: Grid = DEFAULT_GRID
    physics: ShallowWaterPhysics = field(default_factory=ShallowWaterPhysics)  # pyright: ignore[reportIncompatibleVariableOverride]
    data: DataSettings = field(
        default_factory=lambda: create_data_settings(ShallowWaterPhysics.truth_options)
    )
    train: TrainSettings = TrainSettings(
        steps=300, validate_every=75, learning_rate=0.004, tracer_weight=0.0, pretrained=True
    )


@dataclass
class AtmosphereConfig(Config):
    """For `model=neuralgcm`."""

    model: atmosphere.ModelSettings = field(default_factory=atmosphere.ModelSettings)
    data: atmosphere.WeatherSettings = field(default_factory=atmosphere.WeatherSettings)
    loss: atmosphere.WeatherLossSettings = field(default_factory=atmosphere.WeatherLossSettings)
    train: atmosphere.FineTuneSettings = field(default_factory=atmosphere.FineTuneSettings)
    eval: atmosphere.WeatherEvalSettings = field(default_factory=atmosphere.WeatherEvalSettings)


FAMILIES: dict[str, type[Config]] = dict(
    zip(MODEL_NAMES, (OceanConfig, ShallowWaterConfig, AtmosphereConfig), strict=True)
)
