"""Test the deformational flow of Zhuang et al. (2021), and its rung of the ladder."""

from math import nan

import numpy as np
import pytest
from numpy.testing import assert_allclose

from geohybrid.errors import InputError
from geohybrid.evaluation import deformational_flow as flow
from geohybrid.evaluation import ladder
from geohybrid.evaluation.summary import make_ladder_table
from geohybrid.numerics.schemes.linear import Upwind1
from geohybrid.numerics.schemes.narrowing import Upwind3
from geohybrid.numerics.schemes.weno import WenoZ


def compute_van_leer_increment(q, courant, axis):
    """Return one step's change along `axis`, by the monotonic scheme of Lin et al. (1994)."""
    ahead = np.roll(q, -1, axis) - q
    behind = np.roll(ahead, 1, axis)
    bound = 2 * np.minimum(abs(ahead), abs(behind)) * (ahead * behind > 0)
    slope = np.clip((ahead + behind) / 2, -bound, bound)
    distance = (1 - abs(courant)) / 2
    from_ahead = q + ahead - distance * np.roll(slope, -1, axis)
    flux = courant * np.where(courant >= 0, q + distance * slope, from_ahead)
    return np.roll(flux, 1, axis) - flux


@pytest.mark.compute_bound
def test_the_setup_reproduces_the_published_van_leer_errors():
    q = initial = flow.make_initial_tracers().astype("float32")
    u, v = (flow.COURANT * x.astype("float32") for x in flow.make_initial_velocity())
    for index in range(flow.PERIOD_COUNT * flow.STEPS_PER_PERIOD - flow.NOTEBOOK_STEP_DEFICIT):
        factor = float(np.cos(np.pi * index / flow.STEPS_PER_PERIOD))
        sweeps = (factor * u[:, 1:], -1), (factor * v[1:], -2)
        q = q + sum(
            compute_van_leer_increment(q + compute_van_leer_increment(q, *first) / 2, *second)
            for first, second in (sweeps, sweeps[::-1])
        )
    assert_allclose(abs(q - initial).mean((1, 2)), flow.PUBLISHED_ERRORS["van_leer"], rtol=1e-4)


def test_the_velocity_has_no_divergence_and_no_flow_through_the_edges():
    u, v = flow.make_initial_velocity()
    assert abs(np.diff(u, axis=1) + np.diff(v, axis=0)).max() < 1e-15
    assert not u[:, [0, -1]].any()
    assert not v[[0, -1]].any()


def test_a_linear_monotonic_scheme_keeps_mass_range_and_the_relation_between_tracers():
    result = flow.advect_deformational_flow(Upwind1(), period_count=1)
    c1, c2, c3, c4 = result["final"].values
    assert_allclose(c4, 1 - 0.3 * (c1 + c2 + c3), atol=3e-5)
    assert_allclose(result["final"].sum(["y", "x"]), result["initial"].sum(["y", "x"]), rtol=1e-5)
    assert result["peak_excursion"].max() < 1e-5


@pytest.mark.compute_bound
def test_the_positivity_limiter_removes_undershoots():
    free, limited = (flow.advect_deformational_flow(Upwind3(), p, 1) for p in (False, True))
    assert free["final"].min() < -0.01 <= 0 <= limited["final"].min()
    assert free["excursion"].sel(tracer="c3") >= -free["final"].sel(tracer="c3").min()
    assert (free["peak_excursion"] >= free["excursion"]).all()


@pytest.mark.slow
@pytest.mark.compute_bound
def test_weno_z_matches_an_independent_implementation():
    result = flow.advect_deformational_flow(WenoZ())
    assert_allclose(result["error"], [0.0318, 0.0212, 0.0558, 0.0188], atol=1e-4)
    assert (result["notebook_error"] > result["error"]).all()


def test_period_count_must_be_a_positive_integer():
    with pytest.raises(InputError, match="period_count must be a positive integer, not 0"):
        flow.advect_deformational_flow(Upwind1(), period_count=0)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("deformation_c2_error", 0.019, True),
        ("deformation_c2_error", 0.021, False),
        ("deformation_c4_error", nan, False),
        ("deformation_c3_excursion", 0.069, True),
        ("deformation_c3_excursion", 0.071, False),
        ("deformation_c3_peak_excursion", 1, True),
    ],
)
def test_the_pass_rule(key, value, expected):
    weno5 = {key: 0.02 for keys in ladder.RUNGS.values() for key in keys}
    assert ladder.check_thresholds(weno5 | {key: value}, weno5)["deformation"] == expected


def test_the_table_shows_published_errors_in_their_rows():
    metrics = {
        "scheme": "mine",
        "first": 0.5,
        "second": None,
        "passed": {"deformation": False},
        "baselines": {"weno5": {"first": 1, "second": 2}},
        "published": {"zhuang_network": {"second": 0.0216065}},
    }
    assert make_ladder_table(metrics) == [
        ["Score", "mine", "weno5", "zhuang_network"],
        ["first", "0.5", "1", ""],
        ["second", "diverged", "2", "0.0216"],
        ["rungs", "FAIL: deformation", "", ""],
    ]
