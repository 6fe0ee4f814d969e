"""Settings for 4D-Var. Importing this does not import JAX."""

from dataclasses import dataclass
from typing import Annotated

from geohybrid.errors import InputError, require_one_of
from geohybrid.settings import (
    NON_NEGATIVE,
    POSITIVE,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    limit_to,
    validate_fields,
)

MAX_DAYS = 366
DEFAULT_OBSERVATION_ERROR = 0.03


@dataclass(frozen=True)
class AssimilationSettings:
    """The windows, the observations of sea surface height, and the error covariances."""

    window_days: Annotated[int, POSITIVE, limit_to(MAX_DAYS)] = 10
    """The length of an assimilation window."""
    cycles: PositiveInt = 4
    """The maximum number of windows. There are fewer if the truth or the observations end first."""
    forecast_days: Annotated[int, POSITIVE, limit_to(MAX_DAYS)] = 10
    """The length of the forecast that follows each window."""
    iterations: PositiveInt = 40
    """The maximum number of L-BFGS iterations in a window."""

    observations: str = "tracks"
    """`tracks` or `maps` of the truth, or a user's CSV or NetCDF file."""
    start: str | None = None
    """The day number or date, in that file, at which the first window starts."""
    default_error: PositiveFloat = DEFAULT_OBSERVATION_ERROR
    """The error in metres of each observation, if that file has none."""
    coverage: Annotated[float, POSITIVE, limit_to(1)] = 0.05
    """The maximum fraction of the wet cells that tracks cross in a day."""
    map_every_days: PositiveInt = 5
    """The interval between observed maps."""
    noise: PositiveFloat = 0.1
    """The observation error, as a fraction of the standard deviation of the height."""

    correlation_length: PositiveFloat = 30_000.0
    """The length scale in metres of the background error, whose correlation is 1/2 at twice this
    distance."""
    background_error: Annotated[float | None, POSITIVE] = None
    """In metres of height. By default it is estimated in each window, from the innovations."""
    inflation: PositiveFloat = 1.0
    """A factor on the background error."""
    model_error: NonNegativeFloat = 0.0
    """The model error per day, in 1/s of q. Above zero the constraint is weak."""
    model_error_map: str = "uniform"
    """`uniform`, or `entropy` to concentrate the variance where the entropy of ω is low."""
    kappa_modes: Annotated[int, NON_NEGATIVE, limit_to(32)] = 0
    """The number of cosine modes per axis in the estimated log of a factor on κ. 0 disables it."""
    check_adjoint: bool = True
    """Whether to compare the gradient with a finite difference, as `adjoint_error`."""

    def __post_init__(self) -> None:
        validate_fields("AssimilationSettings", self)
        require_one_of(
            "AssimilationSettings.model_error_map", self.model_error_map, ("uniform", "entropy")
        )
        if self.model_error_map == "entropy" and not self.model_error:
            raise InputError(
                "AssimilationSettings.model_error_map needs "
                "AssimilationSettings.model_error above 0"
            )

    @property
    def is_twin(self) -> bool:
        """Whether the observations are made from the truth."""
        return self.observations in ("tracks", "maps")
