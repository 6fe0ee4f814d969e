"""The loop on a toy task, the stored weights, and the gyre's loss."""

import json
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import read_json, run_in_process
from helpers import (
    DATA,
    advect,
    create_untrained_scheme,
    sample_random_weights,
)
from safetensors.numpy import load_file, save_file

from geohybrid.catalogue import build_scheme, describe_module, find_scheme, load_weights, read_spec
from geohybrid.errors import BlowUpError, InputError
from geohybrid.files import CHECKPOINT, WEIGHTS_FILE
from geohybrid.io.weights import load_tree, read_notes, save_tree
from geohybrid.numerics.backend.dispatch import use_reference_code
from geohybrid.numerics.fourier import deconvolve_cell_averages
from geohybrid.numerics.mesh import Mesh
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.numerics.schemes.linear import FixedKernel, Upwind9
from geohybrid.numerics.schemes.weno import WenoZ
from geohybrid.ocean.diagnostics import Diagnostics
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Basin, Physics
from geohybrid.ocean.settings import DataSettings, LossSettings, TrainSettings
from geohybrid.ocean.source import FileSource, TruthSource
from geohybrid.training import deformation, losses, tracers
from geohybrid.training.frozen import make_trainable_mask
from geohybrid.training.gyre import GyreTask
from geohybrid.training.loop import AbstractTask, train
from geohybrid.training.tendencies import TendencyTask

GOAL = np.array([[1.0, -2.0, 0.5], [0.3, 0.0, 1.0]], "float32")
ZERO = {"w": jnp.zeros((2, 3))}
SETTINGS = TrainSettings(steps=120, validate_every=20, learning_rate=0.1)


class ToyTask(AbstractTask):
    """Find GOAL from noisy copies. Members carry a state, and chosen steps fail."""

    def __init__(self, nan_steps=(), members=slice(None), stop=None, best=GOAL):
        self.nan_steps, self.members, self.stop, self.best = nan_steps, members, stop, best
        self.notes = {}

    def make_batch(self, step):
        if step == self.stop:
            raise KeyboardInterrupt
        targets = GOAL + 0.01 * np.random.default_rng(step).standard_normal((2, 2, 3), "float32")
        if step in self.nan_steps:
            targets[self.members] = np.nan
        return targets

    def make_initial_states(self):
        return np.zeros(2, "float32")

    def compute_loss(self, weights, start, targets):
        return (1 + start) * jnp.sum((weights["w"] - targets) ** 2), (start + 0.1) % 0.7

    def compute_validation_score(self, weights):
        return float(np.abs(weights["w"] - self.best).max())


def test_resuming_gives_the_uninterrupted_result(tmp_path_factory):
    uninterrupted, pieces = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("pieces")
    expected = train(ToyTask(), ZERO, SETTINGS, uninterrupted)
    for stop in (5, 47):
        with pytest.raises(KeyboardInterrupt):
            train(ToyTask(stop=stop), ZERO, SETTINGS, pieces)
        assert read_notes(pieces / CHECKPOINT)["step"] == stop
    assert train(ToyTask(), ZERO, SETTINGS, pieces).history == expected.history
    assert (pieces / WEIGHTS_FILE).read_bytes() == (uninterrupted / WEIGHTS_FILE).read_bytes()
    np.testing.assert_allclose(expected.weights["w"], GOAL, atol=0.02)


def test_an_accelerators_pipelined_steps_give_the_same_training(tmp_path):
    task = ToyTask(range(30, 40))
    expected = train(task, ZERO, SETTINGS, tmp_path / "cpu").history
    with use_reference_code():
        history = train(task, ZERO, SETTINGS, tmp_path / "pipelined").history
    assert history[1:] == [pytest.approx(row, rel=1e-3) for row in expected[1:]]


def test_weights_are_refused_as_a_checkpoint(tmp_path):
    save_tree(tmp_path / CHECKPOINT, ZERO, {})
    with pytest.raises(InputError, match=f"{CHECKPOINT} is not a checkpoint"):
        train(ToyTask(), ZERO, SETTINGS, tmp_path)


def test_resuming_on_other_data_is_refused(tmp_path):
    first, second = ToyTask(stop=1), ToyTask()
    first.notes, second.notes = {"data": "one"}, {"data": "another"}
    with pytest.raises(KeyboardInterrupt):
        train(first, ZERO, SETTINGS, tmp_path)
    with pytest.raises(InputError, match="data has changed"):
        train(second, ZERO, SETTINGS, tmp_path)


@pytest.mark.parametrize(("keep", "expected"), [("best", 0 * GOAL), ("last", GOAL)])
def test_keeps_the_best_weights_or_the_last(tmp_path, keep, expected):
    train(ToyTask(best=0 * GOAL), ZERO, replace(SETTINGS, keep=keep), tmp_path)
    np.testing.assert_allclose(load_tree(tmp_path / WEIGHTS_FILE, ZERO)["w"], expected, atol=0.02)


@pytest.mark.parametrize("task", [ToyTask(range(30, 40)), ToyTask(range(120), members=0)])
def test_failed_steps_and_members_are_skipped(task, tmp_path):
    np.testing.assert_allclose(train(task, ZERO, SETTINGS, tmp_path).weights["w"], GOAL, atol=0.03)


def test_divergence_reports_the_step_and_leaves_valid_files(tmp_path):
    with pytest.raises(BlowUpError, match="step 51"):
        train(ToyTask(range(50, 120)), ZERO, SETTINGS, tmp_path)
    for name in (WEIGHTS_FILE, CHECKPOINT):
        assert all(np.isfinite(array).all() for array in load_file(tmp_path / name).values())


def test_weights_load_by_name_and_only_where_they_fit(tmp_path):
    path, scheme = tmp_path / WEIGHTS_FILE, sample_random_weights(create_untrained_scheme())
    save_tree(path, scheme, {"scheme": describe_module(scheme)})
    assert jax.tree.all(
        jax.tree.map(np.array_equal, load_weights(path, create_untrained_scheme()), scheme)
    )
    with pytest.raises(InputError, match="'dissipation': False"):
        load_weights(path, create_untrained_scheme(dissipation=False))
    save_tree(path, {"a": np.ones(2), "b": np.ones(2)}, {})
    with pytest.raises(InputError, match="b is"):
        load_tree(path, {"a": jnp.ones(2), "c": jnp.ones(2)})


@pytest.mark.parametrize(
    ("basin", "only", "corners", "others"),
    [("square", False, False, True), ("cape", False, True, True), ("cape", True, True, False)],
)
def test_corner_weights_train_only_beside_land(basin, only, corners, others):
    model = QGModel(create_untrained_scheme(), Physics(basin=Basin(basin)), Grid(64e3, 86400.0))
    trains = make_trainable_mask(model, TrainSettings(corners_only=only))
    assert trains.corner_weights == corners
    assert set(jax.tree.leaves((trains.network, trains.shear_factors))) == {others}


def test_the_shipped_weights_record_the_years_of_every_stage(tmp_path):
    early = DataSettings(test_years=[0, 1], validation_years=[2, 3], train_years=[3, 4])
    for basin, spinup in (("square", (None, 0)), ("archipelago", (0.2, 4))):
        settings = replace(early, spinup_years=spinup[0], coarse_spinup_years=spinup[1])
        truth = TruthSource(settings, Physics(basin=Basin(basin)), 128, tmp_path)
        with pytest.raises(InputError, match="fitted on"):
            truth.check_unseen([find_scheme("learned_weno").trained_on])


def test_damaged_foreign_and_newer_files_are_refused(tmp_path):
    path = tmp_path / WEIGHTS_FILE
    save_file({"w": GOAL}, path)
    with pytest.raises(InputError, match="not written by geohybrid"):
        load_tree(path, ZERO)
    save_file({"w": GOAL}, path, {"geohybrid": json.dumps({"format_version": 99})})
    with pytest.raises(InputError, match="newer"):
        load_tree(path, ZERO)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="cannot read"):
        load_tree(path, ZERO)


def open_test_source(cells):
    return FileSource(DataSettings(str(DATA / "gyre_8km_truth.nc")), Physics(), cells)


def test_loss_terms_have_known_values():
    physics, q = Physics(), coarsen_field(open_test_source(128).q.values[:2], 64)
    diagnostics, rest = Diagnostics(physics, 64), physics.compute_planetary_vorticity(64)
    assert float(losses.compute_rollout_error(q + 3e-7, q)) == pytest.approx(np.log(9), abs=1e-3)
    doubled = (rest + 2 * (q - rest)).astype("float32")
    plain, spectral = (
        losses.compute_loss(doubled, q, diagnostics, LossSettings(w)) for w in (0, 3)
    )
    assert float(spectral - plain) == pytest.approx(3 * np.log(4) ** 2, rel=1e-3)
    psi = np.array([diagnostics.inversion(snapshot) for snapshot in q])
    with_psi = losses.compute_loss(doubled, q, diagnostics, LossSettings(streamfunction_weight=2))
    assert float(with_psi - plain) == pytest.approx(2 * np.log(np.mean(psi**2)), rel=1e-3)


def test_a_gradient_needs_little_more_memory_for_a_long_rollout():
    model = QGModel(FixedKernel(), grid=Grid(16e3, 28800.0))
    task = GyreTask(
        model, open_test_source(64), LossSettings(1.0), TrainSettings(tracer_weight=0), seed=0
    )

    def measure_memory(leads):
        state, example = jax.tree.map(
            lambda x: x[0], (task.make_initial_states(), task.make_batch(0))
        )
        gradient = jax.jit(jax.grad(task.compute_loss, has_aux=True))
        arguments = model.scheme, state, example._replace(targets=np.zeros((leads, 64, 64)))
        return gradient.lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    assert measure_memory(20) < 1.5 * measure_memory(2)


def test_a_frozen_scheme_is_unchanged_while_its_forcing_trains(tmp_path):
    scheme = sample_random_weights(FixedKernel(), size=0.01)
    save_tree(tmp_path / "first", scheme, {"scheme": describe_module(scheme)})
    closed = load_weights(
        tmp_path / "first",
        build_scheme(read_spec("scheme", "fixed_kernel"), read_spec("closure", "forcing")),
    )
    settings = TrainSettings(steps=3, rollout_days=2, freeze_scheme=True, keep="last")
    task = GyreTask(
        QGModel(closed, grid=Grid(64e3, 86400.0)), open_test_source(16), LossSettings(), settings, 0
    )
    found = train(task, closed, settings, tmp_path).weights
    np.testing.assert_array_equal(found.scheme.weights, scheme.weights)
    assert found.closure.closure.pattern.any()


def test_tendencies_of_the_truths_own_scheme_and_grid_fit_exactly(tmp_path):
    grid, years = Grid(32e3, 43200.0), {"train_years": [0, 0.5], "validation_years": [0.5, 0.6]}
    data = TruthSource(DataSettings(truth=grid, stored_dx=32e3, **years), Physics(), 32, tmp_path)
    task = TendencyTask(QGModel(WenoZ(), grid=grid), data, TrainSettings(), 0)
    exact, other = (
        task.compute_loss(scheme, (), task.make_batch(0)[0])[0] for scheme in (WenoZ(), Upwind9())
    )
    assert len(task.pairs) == 2
    assert exact < other - 15


def test_training_batches_stay_inside_the_training_period():
    data = open_test_source(32)
    task = GyreTask(
        QGModel(create_untrained_scheme(), grid=Grid(32e3, 57600.0)),
        data,
        LossSettings(),
        TrainSettings(),
        0,
    )
    days = {
        snapshot.tobytes(): day
        for day, snapshot in zip(data.q["time"].values, data.q.values, strict=True)
    }
    seen = [[days[q.tobytes()] for q in task.make_batch(step).targets[0]] for step in range(60)]
    assert np.max(seen) == 16 < data.period("validation")["time"][0]
    assert np.diff(np.ravel(seen[: task.rollouts])).tolist() == [2] * 3


def test_exact_tracer_solutions_match_an_accurate_scheme():
    carry, errors = jax.jit(tracers.compute_tracer_loss), []
    for seed in range(12):
        problem = tracers.make_open_water_problem(np.random.default_rng(seed), tracers.STEPS)
        segment = tracers.TracerSegment(np.array(True), *problem)
        q = carry(Upwind9(), np.zeros((32, 32), "float32"), segment)[1]
        errors.append(np.std(q - segment.end) / np.std(segment.start - segment.end))
    assert max(errors) < 0.4


def test_coastal_flows_have_no_flux_into_land_and_preserve_steady_tracers():
    changes = {True: [], False: []}
    for seed in range(12):
        steady, wet, q, _, u, v = tracers.make_coastal_problem(np.random.default_rng(seed))
        mesh = Mesh(jnp.asarray(wet), 1.0, 1.0, periodic=True)
        assert abs(advect(Upwind9(), mesh, np.ones_like(q), u, v)).max() < 1e-6
        changes[bool(steady)].append(abs(advect(Upwind9(), mesh, q, u, v)).mean())
    assert np.mean(changes[True]) < 0.5 * np.mean(changes[False])


def test_point_values_are_recovered_from_the_cell_averages_of_a_wave():
    y, x = 2 * np.pi * np.indices((8, 12)) / np.reshape([8, 12], (2, 1, 1))
    points = np.sin(3 * y) * np.cos(2 * x)
    averages = points * np.sinc(3 / 8) * np.sinc(2 / 12)
    np.testing.assert_allclose(deconvolve_cell_averages(jnp.asarray(averages)), points, atol=1e-6)


def test_a_deformation_problems_exact_solution_is_the_limit_of_an_accurate_scheme():
    problem = deformation.make_problem(jax.random.key(3))
    trajectory = eqx.filter_jit(deformation.advance_period)(Upwind9(), problem, problem.start)
    stretched = trajectory[deformation.HALF_PERIOD_STEPS - 1]
    displacement = abs(problem.stretched - problem.start).mean()
    assert abs(stretched - problem.stretched).mean() < 0.15 * displacement
    assert float(problem.stretched.sum()) == pytest.approx(float(problem.start.sum()), rel=0.01)


@pytest.mark.slow
@pytest.mark.compute_bound
def test_training_on_deformational_flows_lowers_the_error_and_needs_no_truth(tmp_path):
    options = "scheme=learned_weno_basic", "loss=deformation", "train.steps=6", "train.batch_size=1"
    options += "train.learning_rate=0.03", "train.validation_starts=2", "out=run"
    assert run_in_process(tmp_path, "train", *options) is None
    first, last = read_json(tmp_path / "run" / "history.json")
    assert last["score"] < 0.99 * first["score"]
    assert not list(tmp_path.glob("cache/truth*"))
