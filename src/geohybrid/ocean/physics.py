"""The physical parameters of an ocean and of its basin. These settings open no files."""

from dataclasses import dataclass, field, fields
from math import inf, isfinite
from typing import Any, ClassVar

lazy import numpy as np  # The commands check a config without it.
lazy from jaxtyping import Float

from geohybrid.errors import InputError, require_one_of
from geohybrid.ocean.projection import Projection

DAY = 86_400.0
DAYS_PER_YEAR = 365
MONTH_COUNT = 12
MAX_LAYERS = 32
INFERRED_PARAMETERS = ("f0", "beta", "tau0")

_NOT_A_KEY = {"omegaconf_ignore": True}
_PERIODIC_AXES = {"channel": ("x",), "periodic": ("x", "y")}
_LAYER_FIELDS = ("thicknesses", "reduced_gravities", "background_velocities", "pv_gradients")


@dataclass(frozen=True)
class Basin:
    """The coastline, topography and wind. Each file must cover the whole domain."""

    name: str = "square"
    """A built-in coast or topology, which the group `basin` sets."""
    path: str | None = None
    """A NetCDF file with a land mask, a relief or sea surface heights, in metres or degrees."""
    variable: str | None = None
    """The variable to read in that file, if its name is not a usual one."""
    resolution: float | None = None
    """The cell width in metres of the coastline, which all finer grids share."""
    walls: str = "free_slip"
    """`free_slip` or `no_slip`."""
    wind_path: str | None = None
    """A NetCDF file of wind stress, which replaces the idealised wind."""
    topography_path: str | None = None
    """A NetCDF file of the height or depth of the bottom."""
    kind: str | None = None
    """What `variable` is: "mask", "relief" or "height". By default its name and units decide."""
    longitude_range: tuple[float, ...] = ()
    """The western and eastern edges in degrees. By default, those of the file at `path`."""
    latitude_range: tuple[float, ...] = ()
    """The southern and northern edges in degrees."""
    min_depth: float = 0.0
    """In a relief, water that is no deeper than this, in metres, is land."""
    average_wind: bool = False
    """Whether a wind with a time axis is replaced by its annual mean."""
    inferred: tuple[str, ...] = field(default=INFERRED_PARAMETERS, compare=False)
    """The fields of `Physics` that a file in degrees sets, if they have their default values."""
    modification_times: tuple[int, ...] = field(
        init=False, default=(), repr=False, metadata=_NOT_A_KEY
    )
    """The files' modification times, in nanoseconds. Empty until `resolve_physics` sets it."""
    file_extent: tuple[float, float] | None = field(
        init=False, default=None, repr=False, metadata=_NOT_A_KEY
    )
    """The size (y, x) in metres of the file at `path`, which `resolve_physics` sets. A larger
    domain has land to its north and east."""
    projection: Projection | None = field(init=False, default=None, repr=False, metadata=_NOT_A_KEY)
    """The projection that `resolve_physics` sets, if the file at `path` is in degrees."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "inferred", tuple(self.inferred))
        for name in self.inferred:
            require_one_of("basin.inferred", name, INFERRED_PARAMETERS)
        for name, limit in (("longitude_range", 720), ("latitude_range", 90)):
            object.__setattr__(self, name, edges := tuple(map(float, getattr(self, name))))
            if edges and not (
                len(set(edges)) == len(edges) == 2 and all(abs(x) <= limit for x in edges)
            ):
                raise InputError(
                    f"basin.{name} must be two different numbers of degrees within ±{limit}, "
                    f"not {list(edges)}"
                )
        if self.kind is not None:
            require_one_of("basin.kind", self.kind, ("mask", "relief", "height"))
        if not isfinite(self.min_depth):
            raise InputError(f"basin.min_depth must be finite, not {self.min_depth}")
        shapes = ("square", "island", "octagon", "cape", "archipelago", "north_atlantic")
        require_one_of("basin.name", self.name, (*shapes, *_PERIODIC_AXES))
        require_one_of("basin.walls", self.walls, ("free_slip", "no_slip"))
        if self.path is not None and self.name not in ("square", "channel"):
            raise InputError(
                f"basin.path={self.path!r} and basin.name={self.name!r} are mutually exclusive"
            )
        if self.resolution is not None and not 0 < self.resolution < float("inf"):
            raise InputError(f"basin.resolution must be positive or null, not {self.resolution}")

    @property
    def periodic(self) -> tuple[str, ...]:
        """The names of the periodic axes."""
        return _PERIODIC_AXES.get(self.name, ())


@dataclass(frozen=True)
class Physics:
    """A wind-driven ocean on a β-plane, in SI units. By default a 1.5-layer gyre in a square."""

    equations: ClassVar[str] = "qg"
    """The key in `ocean.equations` of the model that these parameters are for."""
    converts_heights: ClassVar[bool] = True
    """Whether maps of sea surface height can be converted to states."""
    truth_options: ClassVar[dict[str, Any]] = {}
    """The fields of `DataSettings` whose defaults these equations replace."""

    length: float = 1_024_000.0
    """The extent L along x, in metres."""
    deformation_radius: float = 30_000.0
    """The deformation radius Ld of a single layer, in metres."""
    beta: float = 1.75e-11
    """The northward gradient β of the Coriolis parameter, in 1/(m s)."""
    f0: float = 9.4e-5
    """The Coriolis parameter f₀ at the centre, in 1/s."""
    gravity: float = 9.81
    """The gravitational acceleration g, in m/s²."""
    depth: float = 500.0
    """The thickness H of a single layer, in metres."""
    rho0: float = 1000.0
    """The density ρ₀, in kg/m³."""
    tau0: float = 0.02
    """The amplitude τ₀ of the idealised wind stress, in N/m²."""
    wind_tilt: float = 0.2
    """The slope of the line on which the wind's curl is zero."""
    wind_asymmetry: float = 0.9
    """The factor a on the curl south of that line. North of it the factor is 1/a."""
    drag: float = 1e-7
    """The linear drag r on the lowest layer, in 1/s."""
    viscosity: float = 2.0
    """The viscosity ν, in m²/s."""
    length_y: float | None = None
    """The extent along y, if it differs from `length`, the extent along x."""
    thicknesses: tuple[float, ...] = ()
    """Thicknesses in metres of layers over a solid bottom, from the top. They replace `depth` and
    `deformation_radius`."""
    reduced_gravities: tuple[float, ...] = ()
    """The reduced gravity in m/s² at each interface between layers."""
    rigid_lid: bool = False
    """Whether the surface of the layers in `thicknesses` is fixed, and not free."""
    background_velocities: tuple[float, ...] = ()
    """The uniform eastward velocity in m/s of each layer, in a basin that is periodic in x."""
    pv_gradients: tuple[float, ...] = ()
    """The northward gradient in 1/(m s) of each layer's background potential vorticity. By default
    it is β plus the part that is due to the vertical shear of `background_velocities`."""
    basin: Basin = field(default=Basin(), metadata=_NOT_A_KEY)

    def __post_init__(self) -> None:
        for name in _LAYER_FIELDS:
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        signed = ("beta", "f0", "tau0", "wind_tilt", "background_velocities", "pv_gradients")
        for name, values in self.get_constants().items():
            for value in values if isinstance(values, tuple) else [values]:
                if not isfinite(value):
                    raise InputError(f"physics.{name} must be finite, not {value}")
                if name in ("drag", "viscosity"):
                    if value < 0:
                        raise InputError(f"physics.{name} must not be negative, but is {value}")
                elif name not in signed and value <= 0:
                    raise InputError(f"physics.{name} must be positive, not {value}")
        if len(self.reduced_gravities) != self.layers - 1 or self.layers > MAX_LAYERS:
            raise InputError(
                f"physics.thicknesses takes up to {MAX_LAYERS} layers, and "
                f"physics.reduced_gravities one value fewer; they have {len(self.thicknesses)} "
                f"and {len(self.reduced_gravities)}"
            )
        for name in ("background_velocities", "pv_gradients"):
            if len(values := getattr(self, name)) not in (0, self.layers):
                raise InputError(
                    f"physics.{name} needs one value for each of the {self.layers} layers, "
                    f"but has {len(values)}"
                )
        if self.rigid_lid and not self.thicknesses:
            raise InputError("physics.rigid_lid needs a bottom, so give physics.thicknesses")
        if self.thicknesses and self.f0 == 0:
            raise InputError("physics.f0 must not be zero with physics.thicknesses")
        if self.basin.walls == "no_slip" and not self.viscosity:
            raise InputError("basin.walls=no_slip acts through physics.viscosity, which is zero")
        if self.basin.topography_path and not self.thicknesses:
            raise InputError("basin.topography_path needs a bottom, so give physics.thicknesses")

    def check_basin(self) -> None:
        """Raise `InputError` if the wind or the background flow does not suit `basin`.

        The constructor cannot check this, because a config attaches its basin afterwards.
        """
        if not (self.basin.wind_path or self.basin.periodic or self.needs_mask_extent):
            max_tilt = self.extent[0] / self.length
            if abs(self.wind_tilt) >= max_tilt:
                raise InputError(
                    f"physics.wind_tilt must be within ±{max_tilt:.3g}, not {self.wind_tilt}"
                )
        if any(self.background_velocities) and not self.basin.periodic:
            raise InputError(
                "physics.background_velocities needs basin=periodic or basin=channel, because "
                f"no flow crosses the walls of basin={self.basin.name}"
            )

    def get_constants(self) -> dict[str, Any]:
        """Return each numeric parameter that is set, by field name."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {
            name: value if isinstance(value, tuple) else float(value)
            for name, value in values.items()
            if name not in ("basin", "rigid_lid") and value not in (None, ())
        }

    def is_inferred(self, name: str) -> bool:
        """Return whether a file in degrees may set the parameter `name`, which is not given."""
        return name in self.basin.inferred and getattr(self, name) == getattr(Physics, name)

    @property
    def needs_mask_extent(self) -> bool:
        """Whether the extent is left to the mask at `basin.path`, and has not been read yet."""
        return bool(self.basin.path) and (self.length, self.length_y) == (Physics.length, None)

    @property
    def extent(self) -> tuple[float, float]:
        """The extent (y, x) in metres. With a mask, it is known after `resolve_physics`."""
        if self.needs_mask_extent:
            raise ValueError("the extent depends on basin.path; call resolve_physics first")
        return self.length_y or self.length, self.length

    @property
    def layers(self) -> int:
        """The number of active layers."""
        return len(self.thicknesses) or 1

    def compute_stretching_matrix(self) -> Float[np.ndarray, "layer layer"]:
        """Return S of q = ∇²ψ − Sψ + βy, in 1/m². Its eigenvalues are the modes' 1/Ld²."""
        if not self.thicknesses:
            return np.array([[self.deformation_radius**-2]])
        jumps = np.eye(self.layers) - np.eye(self.layers, k=-1)
        gravities = np.array([inf if self.rigid_lid else self.gravity, *self.reduced_gravities])
        return self.f0**2 * (jumps.T / gravities) @ jumps / np.array(self.thicknesses)[:, None]

    def compute_shape(self, cells: int) -> tuple[int, int]:
        """Return the row and column counts of a grid of square cells with `cells` columns.

        Raises:
            InputError: If the extent along y is not a whole number of cells.
        """
        rows = cells * self.extent[0] / self.length
        if abs(rows - round(rows)) > 1e-6:
            raise InputError(
                f"cells of {self.length / cells:.10g} m do not fit a basin of "
                f"{self.extent[0]:.10g} m from south to north"
            )
        return round(rows), cells

    def compute_cell_centres(self, cells: int) -> Float[np.ndarray, " cells"]:
        """Return the x coordinates in metres of the centres of `cells` columns."""
        return (np.arange(cells) + 0.5) * self.length / cells

    def compute_planetary_vorticity(self, cells: int) -> Float[np.ndarray, "y 1"]:
        """Return β (y − L/2) in 1/s, on a grid with `cells` columns."""
        return self.beta * (self._compute_row_centres(cells) - self.extent[0] / 2)

    def compute_pv_gradients(self) -> Float[np.ndarray, " layer"]:
        """Return the northward gradient of each layer's background q, in 1/(m s)."""
        if self.pv_gradients:
            return np.array(self.pv_gradients)
        velocities = np.array(self.background_velocities or np.zeros(self.layers))
        return self.beta + self.compute_stretching_matrix() @ velocities

    def compute_wind_forcing(self, cells: int) -> Float[np.ndarray, "y x"]:
        """Return the wind's curl over ρ₀H in 1/s², on a grid with `cells` columns.

        A closed basin has the double gyre's wind. The eastward stress is τ₀ sin(πy/L) in a channel,
        and τ₀ sin(2πy/L) in a doubly periodic basin.
        """
        x = self.compute_cell_centres(cells)
        y = self._compute_row_centres(cells)
        span = self.extent[0]
        if half_waves := len(self.basin.periodic):
            stress = self.tau0 * np.sin(half_waves * np.pi * np.linspace(0, 1, len(y) + 1))
            return np.outer(-np.diff(stress) * len(y) / (self.top_mass * span), np.ones(cells))
        line = span / 2 + self.wind_tilt * (x - self.length / 2)
        south = -self.wind_asymmetry * np.sin(np.pi * y / line)
        north = np.sin(np.pi * (y - line) / (span - line)) / self.wind_asymmetry
        return 2 * np.pi * self.tau0 / (self.top_mass * span) * np.where(y < line, south, north)

    @property
    def top_mass(self) -> float:
        """ρ₀H of the layer that the wind drives."""
        return self.rho0 * (self.thicknesses or (self.depth,))[0]

    def _compute_row_centres(self, cells: int) -> Float[np.ndarray, "y 1"]:
        return (np.arange(self.compute_shape(cells)[0])[:, None] + 0.5) * self.length / cells
