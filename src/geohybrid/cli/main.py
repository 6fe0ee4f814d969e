"""The entry points. JAX is imported only once the config has passed its checks."""

import os
import sys

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from geohybrid.cli import job
from geohybrid.cli.arguments import prepare_arguments
from geohybrid.cli.config import register_defaults, resolve_config
from geohybrid.cli.messages import configure_logging, report_errors
from geohybrid.cli.trial import run_trial
from geohybrid.files import ROOT, USER_CONF


def train() -> None:
    """Train a scheme, or fine-tune NeuralGCM."""
    _launch_command("train")


def evaluate() -> None:
    """Score a model or a training run."""
    _launch_command("evaluate")


def _launch_command(command: str) -> None:
    def run_task(composed: DictConfig) -> None:
        launch = HydraConfig.get()
        for source in launch.runtime.config_sources:
            if source.provider == "command-line":
                os.environ[USER_CONF] = source.path
        if launch.mode == RunMode.MULTIRUN:
            run_trial(command, composed)
            return
        configure_logging()
        with report_errors():  # Inside Hydra too, or it would add lines of its own.
            job.run_job(command, resolve_config(composed))

    register_defaults()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise, so that the messages are ours.
    with report_errors():
        sys.argv[1:] = prepare_arguments(sys.argv[1:])
        hydra.main(str(ROOT / "conf"), "config", version_base="1.3")(run_task)()
