"""A model with a tuple state is trained, evaluated and compared through the public API."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import geohybrid as gh
from geohybrid.ocean.settings import DataSettings
from geohybrid.ocean.source import open_source

TRUE_FREQUENCY, INTERVAL_DAYS = 1.3, 0.25


class Oscillator(gh.AbstractModel):
    frequency: jax.Array

    def get_variables(self):
        return {"x": gh.VariableSpec("m", ()), "y": gh.VariableSpec("m", ())}

    def encode(self, fields):
        return jnp.asarray(fields["x"]), jnp.asarray(fields["y"])

    def advance(self, state, days, forcing=None):
        (x, y), angle = state, self.frequency * days
        return x * jnp.cos(angle) - y * jnp.sin(angle), x * jnp.sin(angle) + y * jnp.cos(angle)

    def decode(self, state, forcing=None):
        return {"x": state[0], "y": state[1]}

    def get_diagnostics(self):
        return {"radius": gh.Diagnostic(lambda state: jnp.hypot(*state), "m")}

    def get_baselines(self):
        return {"slow": create_oscillator(0.5)}


class CircleDataset(gh.AbstractDataset):
    @property
    def interval_days(self):
        return INTERVAL_DAYS

    def count_windows(self, split, lead_count):
        return max(0, 20 - lead_count)

    def get_window(self, split, start_index, lead_count):
        first = start_index + {"train": 0, "validation": 20, "test": 40}[split]
        angle = TRUE_FREQUENCY * INTERVAL_DAYS * (first + np.arange(lead_count + 1))
        return {"x": np.cos(angle).astype("f"), "y": np.sin(angle).astype("f")}


def create_oscillator(frequency):
    return Oscillator(jnp.asarray(frequency, jnp.float32))


def test_training_recovers_the_frequency_and_beats_the_initial_model(tmp_path):
    initial, directory = create_oscillator(1.0), tmp_path / "new" / "run"
    options = gh.LoopSettings(steps=100, learning_rate=0.03, optimiser="adam", validate_every=50)
    result = gh.train_model(initial, CircleDataset(), options=options, output_directory=directory)
    assert_allclose(result.model.frequency, TRUE_FREQUENCY, atol=0.01)
    assert [row["step"] for row in result.history] == [0, 50, 100]
    assert any(directory.iterdir())
    scores = gh.evaluate_model(result.model, CircleDataset(), {"initial": initial})
    assert (scores["model"]["rmse"][:, 1:] < 0.05 * scores["initial"]["rmse"][:, 1:]).all()


@pytest.mark.parametrize(("name", "frequency"), [("model", 1), ("slow", 0.5), ("persistence", 0)])
def test_scores_match_the_analytic_error(name, frequency):
    scores = gh.evaluate_model(create_oscillator(1.0), CircleDataset())
    phase_error = (TRUE_FREQUENCY - frequency) * INTERVAL_DAYS * np.arange(6)
    square_distance = (scores[name]["rmse"] ** 2).sum("variable")
    assert_allclose(square_distance, 2 - 2 * np.cos(phase_error), atol=1e-5)
    assert_allclose(scores["model"]["radius"], 1, atol=1e-5)


def test_divergence_is_recorded_for_a_baseline_and_raised_for_the_model():
    unstable = create_oscillator(np.nan)
    scores = gh.evaluate_model(create_oscillator(1.0), CircleDataset(), {"unstable": unstable})
    assert set(scores.children) == {"model", "persistence"}
    assert "unstable blew up" in scores.attrs["failures"][0]
    with pytest.raises(gh.BlowUpError, match="model blew up"):
        gh.evaluate_model(unstable, CircleDataset())


def test_invalid_arguments_are_named():
    model, dataset = create_oscillator(1.0), CircleDataset()
    with pytest.raises(gh.InputError, match="options must be ForecastSettings"):
        gh.evaluate_model(model, dataset, options=gh.EvalSettings())
    with pytest.raises(gh.InputError, match="reserved name 'persistence'"):
        gh.evaluate_model(model, dataset, {"persistence": model})
    with pytest.raises(gh.InputError, match="lead_count=20"):
        gh.train_model(model, dataset, gh.RolloutLoss(lead_count=20))


def test_import_is_lazy_and_changes_no_setting():
    code = """
import os, sys, geohybrid
assert "jax" not in sys.modules
import jax
before = dict(os.environ), dict(jax.config.values)
for name in geohybrid.__all__:
    getattr(geohybrid, name)
assert dict(os.environ) == before[0]
assert {key: jax.config.values[key] for key in before[1]} == before[1]
"""
    environment = {key: value for key, value in os.environ.items() if key != "XLA_FLAGS"}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)


def test_evaluation_refuses_the_years_that_loaded_weights_were_fitted_to(tmp_path):
    model = gh.QGModel(gh.load_scheme("learned_weno"))
    settings = DataSettings(train_years=[6.0, 7.0], test_years=[1.0, 2.0])
    dataset = open_source(settings, model.physics, model.cells, tmp_path)
    with pytest.raises(gh.InputError, match="DataSettings.test_years"):
        gh.evaluate_model(model, dataset)
