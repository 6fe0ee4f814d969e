"""Hybrid ocean and atmosphere models in JAX. Each name is imported on first use."""

lazy from geohybrid.api import TrainedModel, evaluate_model, train_model
lazy from geohybrid.catalogue import create_scheme, load_scheme
lazy from geohybrid.dropin import Advection2D
lazy from geohybrid.errors import BlowUpError, InputError
lazy from geohybrid.evaluation.generic import ForecastSettings
lazy from geohybrid.files import get_example_path
lazy from geohybrid.interfaces import AbstractDataset, AbstractModel, Diagnostic, VariableSpec
lazy from geohybrid.numerics.advection import AbstractFluxScheme
lazy from geohybrid.ocean.grid import Grid
lazy from geohybrid.ocean.model import QGModel
lazy from geohybrid.ocean.physics import Basin, Physics
lazy from geohybrid.ocean.presets import load_preset
lazy from geohybrid.ocean.settings import EvalSettings, LossSettings, TrainSettings
lazy from geohybrid.ocean.shallow_water.model import ShallowWaterModel
lazy from geohybrid.ocean.shallow_water.physics import ShallowWaterPhysics
lazy from geohybrid.ocean.source import open_ocean_dataset
lazy from geohybrid.runs import save_run
lazy from geohybrid.settings import LoopSettings
lazy from geohybrid.training.generic import RolloutLoss

__version__ = "0.1.0"

__all__ = [
    "AbstractDataset",
    "AbstractFluxScheme",
    "AbstractModel",
    "Advection2D",
    "Basin",
    "BlowUpError",
    "Diagnostic",
    "EvalSettings",
    "ForecastSettings",
    "Grid",
    "InputError",
    "LoopSettings",
    "LossSettings",
    "Physics",
    "QGModel",
    "RolloutLoss",
    "ShallowWaterModel",
    "ShallowWaterPhysics",
    "TrainSettings",
    "TrainedModel",
    "VariableSpec",
    "create_scheme",
    "evaluate_model",
    "get_example_path",
    "load_preset",
    "load_scheme",
    "open_ocean_dataset",
    "save_run",
    "train_model",
]
