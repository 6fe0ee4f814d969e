"""The gyre against an independent run of the same equations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import DATA, compute_rmse, create_untrained_scheme, load_shipped_scheme

from geohybrid.errors import InputError
from geohybrid.evaluation.metrics import compute_climate_metrics
from geohybrid.numerics.regrid import coarsen_field
from geohybrid.numerics.schemes.linear import Upwind5
from geohybrid.numerics.schemes.weno import Weno5, WenoZ
from geohybrid.ocean.climate import load_shipped_climate
from geohybrid.ocean.diagnostics import Diagnostics
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import DAY, Physics
from geohybrid.ocean.truth import START_FILE, Truth

REFERENCE = xr.load_dataset(DATA / "gyre_8km_truth.nc")["q"]
START = REFERENCE.values[0]


@pytest.mark.compute_bound
def test_the_truth_reproduces_the_reference_run(tmp_path):
    truth = Truth(tmp_path)
    q = QGModel(WenoZ(), grid=truth.grid).advance(truth.make_start_state(), 10.0)
    assert compute_rmse(coarsen_field(q, 128), REFERENCE.sel(time=10)) < 1e-8


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [(Weno5(), (1.45, 2.74, 3.91)), (WenoZ(), (1.24, 2.19, 3.18)), (Upwind5(), (1.31, 2.20, 3.15))],
)
@pytest.mark.compute_bound
def test_errors_at_8_km(scheme, expected):
    model = QGModel(scheme)
    errors = [
        compute_rmse(model.advance(START, day), REFERENCE.sel(time=day))
        for day in (2.0, 10.0, 30.0)
    ]
    np.testing.assert_allclose(1e7 * np.array(errors), expected, atol=0.01)


@pytest.mark.parametrize("correct_every", [0, 3])
@pytest.mark.compute_bound
def test_shipped_weights_beat_weno5_for_every_correction_interval(correct_every):
    """The reference run lies in the training years, so this guards the file and is no score."""
    q = QGModel(load_shipped_scheme(), correct_every=correct_every).advance(START, 10.0)
    assert compute_rmse(q, REFERENCE.sel(time=10)) < 0.35 * 2.74e-7


def test_the_split_step_converges_to_the_unsplit_scheme():
    scheme, start = create_untrained_scheme(dissipation=False), coarsen_field(START, 32)
    unsplit = QGModel(Weno5(), grid=Grid(32e3, 3600.0)).advance(start, 2.0)
    split = QGModel(scheme, grid=Grid(32e3))
    run = jax.jit(
        lambda n: jax.lax.fori_loop(
            0, n, lambda _, q: split.stepper.advance_cycle(q, DAY / n, 2), start
        )
    )
    assert compute_rmse(run(8), unsplit) / compute_rmse(run(16), unsplit) == pytest.approx(
        2, abs=0.2
    )


def test_inversion_solves_the_equation_with_a_level_wall_and_zero_mean(float64):
    physics = Physics()
    psi = np.asarray(Diagnostics(physics, 128, "float64").inversion(START.astype(float)))

    def average_corners(x):
        return (x[1:, 1:] + x[1:, :-1] + x[:-1, 1:] + x[:-1, :-1]) / 4

    laplacian = (np.diff(psi, 2, axis=0)[:, 1:-1] + np.diff(psi, 2, axis=1)[1:-1]) / 8e3**2
    anomaly = average_corners(START - physics.compute_planetary_vorticity(128))
    np.testing.assert_allclose(laplacian - psi[1:-1, 1:-1] / 30e3**2, anomaly, atol=1e-16)
    assert np.ptp(np.r_[psi[0], psi[-1], psi[:, 0], psi[:, -1]]) == 0
    assert abs(average_corners(psi).mean()) < 1e-12 * abs(psi).max()


def test_spectrum_sums_to_the_kinetic_energy_and_finds_a_wave():
    diagnostics = Diagnostics(Physics(), 128)
    psi = diagnostics.inversion(START)
    energy = float(diagnostics.compute_kinetic_energy(psi))
    assert float(diagnostics.compute_spectrum(psi).sum()) == pytest.approx(energy, rel=1e-4)
    x = np.linspace(0, np.pi, 129)
    wave = jnp.asarray(5 + np.outer(np.sin(12 * x), np.sin(16 * x)))
    assert diagnostics.wavelengths[diagnostics.compute_spectrum(wave).argmax()] == pytest.approx(
        102.4e3
    )


def test_separation_is_where_the_boundary_currents_meet():
    x = np.linspace(0, 1, 129)
    psi = np.outer(np.sin(np.pi * x) * (0.375 - x), np.sin(np.pi * x))
    assert float(Diagnostics(Physics(), 128).compute_separation(psi)) == pytest.approx(
        384e3, abs=8e3
    )


@pytest.mark.parametrize("cells", [128, 64])
def test_shipped_climate_belongs_to_the_default_truth(tmp_path, cells):
    assert load_shipped_climate(Truth(tmp_path).recipe, cells).sizes["x_corner"] == cells + 1
    assert load_shipped_climate(Truth(tmp_path, Physics(tau0=0.01)).recipe, cells) is None


def test_shipped_climate_agrees_with_an_independent_run(tmp_path):
    climate = compute_climate_metrics(load_shipped_climate(Truth(tmp_path).recipe, 128))
    assert climate["separation"]["mean"] == pytest.approx(350e3, abs=30e3)
    assert climate["kinetic_energy"]["mean"] == pytest.approx(3.33e-3, abs=1.5e-4)


def test_a_wall_layer_gives_the_viscous_flux_of_the_fine_run():
    fine = QGModel(Weno5(), grid=Grid(2e3, 3600.0))
    q = fine.encode(xr.load_dataset(START_FILE)["q"].values[0])
    expected = coarsen_field(fine.sources(fine.flow(q)), 128)

    def compute_error(thickness):
        model = QGModel(Weno5(), wall_layer=thickness)
        return compute_rmse(model.sources(model.flow(model.encode(q))), expected)

    assert compute_error(1500.0) < 0.5 * compute_error(None)


def test_a_step_too_long_for_the_viscosity_is_refused():
    with pytest.raises(InputError, match="viscosity"):
        QGModel(Weno5(), Physics(viscosity=5e3)).check_time_step(START)
