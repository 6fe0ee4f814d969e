"""The training task for forecasts of an ocean."""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geohybrid.catalogue import describe_module, is_trainable
from geohybrid.errors import InputError
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.backend.dispatch import map_on_device
from geohybrid.numerics.flow import AbstractScheme
from geohybrid.numerics.fourier import deconvolve_cell_averages
from geohybrid.numerics.mesh import Cells
from geohybrid.numerics.schemes.spectral import FILTER_CUTOFF
from geohybrid.numerics.stepping import MAX_STORED_STEPS
from geohybrid.ocean.base_model import AbstractOceanModel
from geohybrid.ocean.diagnostics import Diagnostics
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.settings import LossSettings, TrainSettings
from geohybrid.ocean.snapshots import find_gapless_runs, find_time_spacing
from geohybrid.ocean.source import AbstractSource
from geohybrid.training import losses, tracers
from geohybrid.training.frozen import make_trainable_mask
from geohybrid.training.loop import AbstractTask
from geohybrid.training.validation import Validation
lazy from geohybrid.training.deformation import DeformationTask
lazy from geohybrid.training.tendencies import TendencyTask


class Example(NamedTuple):
    """The data for one rollout. In a batch, each array has a leading member axis.

    Attributes:
        first: Whether this is the forecast's first rollout. Later rollouts ignore `start` and
            continue from the final state of the previous rollout.
        start: The state at the forecast's start.
        targets: The true state at each lead.
        segments: The data for the tracer loss.
        tracer_indices: The index of each segment's tracer in the member's state.
        day: The model day on which the rollout starts.
    """

    first: np.ndarray
    start: np.ndarray
    targets: np.ndarray
    segments: tracers.TracerSegment
    tracer_indices: np.ndarray
    day: np.ndarray


@final
class GyreTask(AbstractTask):
    """Forecasts that continue over several training steps, with one rollout in each step.

    The scheme is trained on states that contain its own errors. Gradients are truncated at the
    start of each rollout. A member's state is the pair (model state, tracer fields).

    Args:
        model: The model whose scheme is trained.
        source: The training and validation snapshots.
        loss: The loss terms and their weights.
        settings: The batch size, rollout length, forecast horizon and validation settings.
        seed: The seed for sampling forecast starts and tracer problems.

    Raises:
        InputError: If the validation error of the WENO5 baseline is zero or not finite.
    """

    def __init__(
        self,
        model: AbstractOceanModel,
        source: AbstractSource,
        loss: LossSettings,
        settings: TrainSettings,
        seed: int,
    ) -> None:
        self.loss_settings, self.settings, self.seed = loss, settings, seed
        self.notes = {"scheme": describe_module(model.scheme), "data": source.compute_provenance()}
        self.diagnostics = Diagnostics(model.physics, source.cells, model.dtype)
        self.validation, train = Validation(model, source, settings), source.period("train")
        self.model = self.validation.model
        self.q, self.spacing = train.variable, find_time_spacing(train["time"].values)
        self.days = train["time"].values.astype(np.float32)

        leads = max(1, round(settings.rollout_days / self.spacing))
        horizon = max(leads, round(settings.horizon_days / self.spacing))
        self.starts, horizon = find_gapless_runs(train, self.spacing, horizon)
        self.leads = min(leads, horizon)
        self.rollouts = horizon // self.leads

        scheme, frozen = model.scheme.advection_scheme, settings.freeze_scheme
        self.trainable = make_trainable_mask(model, settings)
        is_learned_flux = (
            isinstance(scheme, AbstractFluxScheme) and is_trainable(scheme) and not frozen
        )
        self.tracer_weight = settings.tracer_weight if is_learned_flux else 0

    def make_batch(self, step: int) -> Example:
        forecast, rollout = divmod(step, self.rollouts)
        size = self.settings.batch_size
        starts = np.random.default_rng([self.seed, forecast]).choice(self.starts, size)
        first_targets = starts + rollout * self.leads + 1
        targets = np.stack([self.q[first : first + self.leads].values for first in first_targets])
        count = self.settings.tracers_per_step
        segments = [tracers.make_segments([self.seed, k], step, count) for k in range(size)]
        indices = np.tile(tracers.select_problems(step, count)[1], (size, 1))
        segments = jax.tree.map(lambda *parts: np.stack(parts), *segments)
        is_first, days = np.full(size, rollout == 0), self.days[first_targets - 1]
        return Example(is_first, self.q[starts].values, targets, segments, indices, days)

    def make_initial_states(self) -> tuple[np.ndarray, ...]:
        shapes = (
            self.model.domain.state_shape,
            (len(tracers.PROBLEM_KINDS), tracers.CELLS, tracers.CELLS),
        )
        size, dtype = self.settings.batch_size, self.model.dtype
        return tuple(np.zeros((size, *shape), dtype) for shape in shapes)

    def compute_loss(
        self, weights: AbstractScheme, state: tuple[Cells, Cells], example: Example
    ) -> tuple[Float[Array, ""], tuple[Cells, Cells]]:
        (q, tracer), scheme, loss = state, weights.advection_scheme, jnp.zeros(())
        if self.loss_settings.fit == "rollout":
            model = self.model.with_season(example.day, self.leads * self.spacing)
            loss, q = self._compute_rollout_loss(model.with_scheme(weights), q, example)
        if self.tracer_weight and isinstance(scheme, AbstractFluxScheme):
            errors, advanced = map_on_device(
                lambda pair: tracers.compute_tracer_loss(
                    scheme, *pair, has_land=self.model.mesh.has_land
                ),
                (tracer[example.tracer_indices], example.segments),
            )
            tracer = tracer.at[example.tracer_indices].set(advanced)
            loss += self.tracer_weight * errors.mean()
        return loss, (q, tracer)

    def compute_validation_score(self, weights: AbstractScheme) -> float:
        return self.validation(weights)

    def _compute_rollout_loss(
        self, model: AbstractOceanModel, q: Cells, example: Example
    ) -> tuple[Array, Cells]:
        start, targets = (jnp.asarray(x, q.dtype) for x in (example.start, example.targets))
        if self.loss_settings.point_values:
            start, targets = map(deconvolve_cell_averages, (start, targets))

        def advance_lead(q: Cells, _: None) -> tuple[Cells, Cells]:
            q = model.advance(q, self.spacing)
            return q, self.diagnostics.domain.regrid_state(q)

        needs_checkpointing = len(targets) * model.count_steps(self.spacing) > MAX_STORED_STEPS
        q = jnp.where(example.first, model.encode(start), q)
        q, rollout = jax.lax.scan(
            jax.checkpoint(advance_lead) if needs_checkpointing else advance_lead,
            q,
            length=len(targets),
        )
        # No closure can restore the wavelengths that the spectral filter removes.
        shortest_cells = 2.0
        if model.is_spectral:
            shortest_cells = max(
                2, 2 * np.pi / FILTER_CUTOFF * model.grid.dx / self.diagnostics.domain.dx
            )
        arguments = self.diagnostics, self.loss_settings, shortest_cells
        return losses.compute_loss(rollout, targets, *arguments), q


def create_ocean_task(
    model: AbstractOceanModel,
    source: AbstractSource,
    loss: LossSettings,
    settings: TrainSettings,
    seed: int,
) -> AbstractTask:
    """Create the training task that `loss.fit` selects.

    Args:
        model: The model whose scheme is trained.
        source: The training and validation snapshots.
        loss: The loss settings.
        settings: The training settings.
        seed: The seed for sampling batches.

    Returns:
        A `TendencyTask`, a `DeformationTask` or otherwise a `GyreTask`.

    Raises:
        InputError: If the training or validation period of `source` is too short, or the task
            cannot use its data.
    """
    if loss.fit == "deformation":
        if not isinstance(model.scheme, AbstractFluxScheme):
            raise InputError("LossSettings.fit=deformation needs a flux-form scheme and no closure")
        return DeformationTask(model.scheme, settings, seed)
    source.check_trainable()
    if loss.point_values and not model.domain.is_doubly_periodic:
        raise InputError("LossSettings.point_values needs a doubly periodic basin")
    if loss.fit == "tendency":
        if not isinstance(model, QGModel):
            raise InputError(
                "LossSettings.fit=tendency fits the tendency of q, so it needs model=qg"
            )
        return TendencyTask(model, source, settings, seed)
    return GyreTask(model, source, loss, settings, seed)
