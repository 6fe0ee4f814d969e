"""4D-Var with a model that is no ocean, and whose state is a tuple."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from geohybrid.assimilation.cost import Problem
from geohybrid.assimilation.cycling import assimilate
from geohybrid.assimilation.sampler import pack_observations
from geohybrid.assimilation.settings import AssimilationSettings
from geohybrid.assimilation.system import AbstractSystem
from geohybrid.assimilation.twin import Twin
from geohybrid.interfaces import AbstractModel, Diagnostic, VariableSpec


class Oscillator(AbstractModel):
    def get_variables(self):
        return {"x": VariableSpec("m", ()), "v": VariableSpec("m day-1", ())}

    def encode(self, fields):
        return jnp.float32(fields["x"]), jnp.float32(fields["v"])

    def advance(self, state, days):
        (x, v), cosine, sine = state, jnp.cos(days), jnp.sin(days)
        return cosine * x + sine * v, cosine * v - sine * x

    def decode(self, state):
        return {"x": state[0], "v": state[1]}

    def get_diagnostics(self):
        return {"position": Diagnostic(lambda state: state[0], "m")}


class PositionSystem(AbstractSystem):
    def make_problem(self, model, background, table):
        cells, weights = np.zeros((len(table), 1), int), np.ones((len(table), 1))
        sampler = pack_observations(table, cells, weights, self.settings.window_days, "float32")
        return Problem(model, background, sampler, "position", lambda x: x, jnp.zeros(()))


def test_an_unobserved_velocity_is_recovered_from_positions():
    days = np.arange(1.0, 21.0)
    table = pd.DataFrame({"time": days, "value": np.sin(days), "error": 0.01})
    twin, settings = Twin({"x": 0.5, "v": 0.0}, table), AssimilationSettings(iterations=10)
    cycles = list(assimilate(Oscillator(), twin, settings, PositionSystem))
    expected = [(np.sin(day), np.cos(day)) for day in (10, 20)]
    assert_allclose([cycle.analysis.state for cycle in cycles], expected, atol=1e-3)
