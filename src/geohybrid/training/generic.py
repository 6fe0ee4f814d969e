"""The training task for a model of the generic family."""

from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from geohybrid.interfaces import AbstractDataset, AbstractModel, Fields
from geohybrid.rollout import count_required_windows, forecast_window, select_windows
from geohybrid.settings import LoopSettings
from geohybrid.training.loop import AbstractTask


@dataclass(frozen=True)
class RolloutLoss:
    """The mean square error of a forecast, with each variable divided by its `loss_scale`.

    Attributes:
        lead_count: The length of the forecast, in intervals of the dataset.
    """

    lead_count: int = 2


@final
class RolloutTask(AbstractTask):
    """Forecasts from random windows. The validation score is the loss on held-out windows."""

    def __init__(
        self,
        model: AbstractModel,
        dataset: AbstractDataset,
        loss: RolloutLoss,
        settings: LoopSettings,
        seed: int,
    ) -> None:
        self.model, self.dataset, self.seed = model, dataset, seed
        self.lead_count, self.batch_size = loss.lead_count, settings.batch_size
        self.notes = {"variables": list(model.get_variables())}
        self.window_count = count_required_windows(dataset, "train", self.lead_count)
        self.validation_indices = select_windows(
            dataset, "validation", self.lead_count, settings.validation_starts
        )
        self._compute_window_loss = jax.jit(self._compute_error)

    def make_batch(self, step: int) -> Fields:
        generator = np.random.default_rng([self.seed, step])
        indices = generator.integers(self.window_count, size=self.batch_size)
        windows = [self.dataset.get_window("train", int(i), self.lead_count) for i in indices]
        return jax.tree.map(lambda *arrays: np.stack(arrays), *windows)

    def make_initial_states(self) -> np.ndarray:
        return np.zeros(self.batch_size, np.float32)  # No state is carried between steps.

    def compute_loss(
        self, weights: PyTree, state: PyTree, example: Fields
    ) -> tuple[Float[Array, ""], PyTree]:
        return self._compute_error(weights, example), state

    def compute_validation_score(self, weights: PyTree) -> float:
        windows = (
            self.dataset.get_window("validation", int(index), self.lead_count)
            for index in self.validation_indices
        )
        return float(np.mean([self._compute_window_loss(weights, each) for each in windows]))

    def _compute_error(self, weights: PyTree, window: Fields) -> Float[Array, ""]:
        model = self.model.with_weights(weights)
        fields = forecast_window(model, window, self.dataset.interval_days)
        errors = [
            jnp.mean(((fields[name][1:] - window[name][1:]) / spec.loss_scale) ** 2)
            for name, spec in model.get_variables().items()
        ]
        return jnp.stack(errors).mean()
