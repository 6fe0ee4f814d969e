"""Doubly periodic basins and channels, against linear theory, exact budgets and pyqg."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr
from helpers import DATA, compute_rmse

from geohybrid import Basin, Grid, Physics, QGModel, create_scheme
from geohybrid.cli.config import compose
from geohybrid.errors import InputError
from geohybrid.numerics.advection import fluxes
from geohybrid.numerics.coasts import compute_corner_wet_fraction
from geohybrid.numerics.operators import average_four_points
from geohybrid.numerics.regrid import coarsen_field, refine_field
from geohybrid.ocean.physics import DAY

EDDY = compose("physics=two_layer_eddy").physics
advance = eqx.filter_jit(lambda model, q, days: model.advance(q, days))
compute_tendency = eqx.filter_jit(QGModel.compute_tendency)


def create_model(physics, cells, scheme="upwind5", dt=14_400.0):
    return QGModel(create_scheme(scheme), physics, Grid(physics.length / cells, dt), "float64")


def make_random_state(model, amplitude=3e-6):
    noise = np.random.default_rng(0).normal(size=model.domain.state_shape) * model.domain.wet
    noise -= noise.sum((-2, -1), keepdims=True) * model.domain.wet / model.domain.wet.sum()
    return model.domain.rest + amplitude * noise


def write_mask(path, wet):
    centres = (np.arange(len(wet)) + 0.5) * EDDY.length / len(wet)
    dataset = xr.Dataset({"wet": (("y", "x"), wet.astype("int8"))}, {"y": centres, "x": centres})
    dataset.to_netcdf(path)
    return Basin("channel", str(path))


@pytest.fixture
def channel_with_land(tmp_path):
    """An island across the seam, another inside, and a headland on each wall."""
    wet = np.ones((24, 24), bool)
    wet[10:13, :2] = wet[11:14, -2:] = wet[14:17, 9:12] = wet[:4, 5:9] = wet[-3:, -3:] = False
    return replace(EDDY, basin=write_mask(tmp_path / "mask.nc", wet))


@pytest.mark.parametrize("case", ["eddy", "jet"])
def test_spectral_scheme_reproduces_pyqg(case):
    config = compose(f"physics=two_layer_{case}", "grid=pyqg_256")
    start, expected = xr.load_dataset(DATA / f"pyqg_{case}_256.nc")["q"].values
    model = QGModel(create_scheme("spectral"), config.physics, config.grid)
    state = model.start_stepper(model.encode(start))
    for _ in range(2):
        state, q = model.advance_stepper(state, 5.0)
    assert compute_rmse(q, expected) < 1e-4 * compute_rmse(start, expected)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("basin", "scheme", "tolerance"),
    [("periodic", "spectral", 1e-4), ("periodic", "upwind9", 1e-3), ("channel", "upwind9", 0.02)],
)
def test_baroclinic_growth_rate_matches_linear_theory(basin, scheme, tolerance):
    physics = replace(EDDY, length=150e3, basin=Basin(basin))
    k = 2 * np.pi / physics.length
    ky = k / 2 if basin == "channel" else 0
    f1 = 1 / (15e3**2 * 1.25)
    f2, u1, k2 = f1 / 4, 0.025, k**2 + ky**2
    to_q = np.array([[-k2 - f1, f1], [f2, -k2 - f2]])
    gradients = np.diag([physics.beta + f1 * u1, physics.beta - f2 * u1])
    rates = -1j * k * (np.diag([u1, 0]) @ to_q + gradients) + np.diag([0, physics.drag * k2])
    values, vectors = np.linalg.eig(rates @ np.linalg.inv(to_q))
    expected, vector = values.real.max(), vectors[:, values.real.argmax()]

    model = create_model(physics, 32, scheme)
    y, x = model.domain.cell_centres
    profile = np.sin(ky * y) if ky else np.ones_like(y)
    anomaly = 1e-12 * np.multiply.outer(vector, np.outer(profile, np.exp(1j * k * x))).real
    later = advance(model, model.domain.rest + anomaly, 200.0) - model.domain.rest
    growth_rate = np.log(np.std(later) / np.std(anomaly)) / (200 * DAY)
    assert expected > 1e-8
    assert growth_rate == pytest.approx(expected, rel=tolerance)


@pytest.mark.usefixtures("float64")
def test_fourier_inversion_gives_exact_face_averages_in_three_layers():
    physics = Physics(
        length_y=512e3,
        thicknesses=(400, 1100, 2600),
        reduced_gravities=(0.025, 0.0125),
        basin=Basin("periodic"),
    )
    model, amplitudes = create_model(physics, 16), np.array([3e3, -1e3, 5e2])
    k, ky, dx = 6 * np.pi / 1024e3, 4 * np.pi / 512e3, model.grid.dx
    y, x = model.domain.cell_centres
    phase = ky * y[:, None] + k * x
    q = -((k**2 + ky**2) * np.eye(3) + physics.compute_stretching_matrix()) @ amplitudes
    averaging = np.sinc(k * dx / 2 / np.pi) * np.sinc(ky * dx / 2 / np.pi)
    psi = model.inversion(np.multiply.outer(q, averaging * np.cos(phase)))
    expected = np.multiply.outer(amplitudes, np.cos(phase - (k + ky) * dx / 2))
    np.testing.assert_allclose(psi[:, :-1, :-1], expected, atol=1e-8)


@pytest.mark.usefixtures("float64")
def test_channel_inversion_solves_its_equation_around_land(channel_with_land):
    model = create_model(channel_with_land, 24)
    domain, q = model.domain, make_random_state(model)
    psi = np.asarray(eqx.filter_jit(model.inversion.invert_anomaly)(q - domain.rest))
    assert len(domain.islands) == 2
    np.testing.assert_array_equal(psi[..., 0], psi[..., -1])

    psi, fraction = psi[..., :-1], compute_corner_wet_fraction(domain.wet, True)[:, :-1]
    padded = np.pad(psi, ((0, 0), (1, 1), (0, 0)), "edge")
    laplacian = padded[:, 2:] + padded[:, :-2] + np.roll(psi, 1, 2) + np.roll(psi, -1, 2) - 4 * psi
    stretching = np.tensordot(channel_with_land.compute_stretching_matrix(), psi, 1)
    source = compute_corner_wet_fraction(q - domain.rest, True)[..., :-1]
    residual = laplacian / domain.dx**2 - fraction * stretching - source
    assert abs(residual[:, fraction == 1]).max() < 1e-15
    assert abs((fraction * psi).sum((1, 2))).max() < 1e-9 * abs(psi).max()
    coasts = [*compute_corner_wet_fraction(domain.islands, True)]
    coasts += [*compute_corner_wet_fraction(domain.outer_coasts, True)[:, 1:-1]]
    for is_on_coast in np.array(coasts)[..., :-1] > 0:
        assert np.ptp(psi[:, is_on_coast], axis=1).max() < 1e-9 * abs(psi).max()
        assert abs(residual[:, is_on_coast].sum(axis=1)).max() < 1e-15  # The circulation.


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("basin", ["periodic", "channel"])
def test_background_flow_is_steady(basin):
    model = create_model(replace(EDDY, viscosity=5.0, basin=Basin(basin)), 16)
    rest = model.encode(np.broadcast_to(model.domain.rest, model.domain.state_shape))
    np.testing.assert_allclose(eqx.filter_jit(QGModel.flow)(model, rest).u, 0.025, rtol=1e-10)
    assert abs(compute_tendency(model, rest)).max() < 1e-22


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("case", ["spectral", "periodic", "land"])
def test_potential_vorticity_is_conserved_for_a_year(case, channel_with_land):
    physics = replace(channel_with_land if case == "land" else EDDY, viscosity=20.0, tau0=0.01)
    model = create_model(physics, 24, "spectral" if case == "spectral" else "weno5", dt=43_200.0)
    start = make_random_state(model)
    end = model.advance(start, 365.0)
    assert compute_rmse(end, start) > 1e-6
    assert abs((end - start).mean((1, 2))).max() < 1e-18


@pytest.mark.usefixtures("float64")
def test_channel_transport_budget_closes():
    """The transport changes by the wind, the drag, the flux of q and the form stress."""
    physics = replace(EDDY, tau0=0.05, basin=Basin("channel"))
    model = create_model(physics, 24)
    q, dx = make_random_state(model), model.grid.dx
    rate = np.asarray(eqx.filter_jit(model.inversion.invert_anomaly)(compute_tendency(model, q)))

    def compute_terms(flow, _):
        return fluxes(model.scheme, flow.mesh, flow.q, flow.u, flow.v)[1].mean(1), flow.zeta.mean(1)

    pv_flux, zeta = eqx.filter_jit(lambda q: model.map_layers(compute_terms, q))(q)
    stress = physics.tau0 * np.sin(np.linspace(0, np.pi, 25)).sum() * dx / (physics.rho0 * 500)
    drag = physics.drag * np.cumsum(zeta[1]).sum() * dx**2
    forcing = np.sum(pv_flux, axis=1) * dx + np.array([stress, drag])
    rate_at_cells = np.array([average_four_points(layer) for layer in rate]).mean(2)
    transport_rate = rate[:, 0].mean(1) - rate[:, -1].mean(1)
    corner_means = rate[..., :-1].mean(2) * np.r_[0.5, np.ones(23), 0.5]
    form_stress = physics.compute_stretching_matrix() @ np.cumsum(corner_means, 1)[:, :-1].sum(1)
    assert abs(rate_at_cells.sum(1)).max() < 1e-15
    np.testing.assert_allclose(transport_rate, forcing - form_stress * dx**2, rtol=1e-9)


@pytest.mark.usefixtures("float64")
def test_channel_commutes_with_a_shift_along_x(channel_with_land, tmp_path):
    physics = replace(channel_with_land, viscosity=20.0)
    model = create_model(physics, 24)
    basin = write_mask(tmp_path / "shifted.nc", np.roll(model.domain.wet, 7, 1))
    shifted, q = create_model(replace(physics, basin=basin), 24), make_random_state(model)
    end, shifted_end = advance(model, q, 20.0), advance(shifted, np.roll(q, 7, 2), 20.0)
    wet = shifted.domain.wet
    np.testing.assert_allclose(shifted_end[:, wet], np.roll(end, 7, 2)[:, wet], atol=1e-16)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("basin", "scheme"), [("periodic", "spectral"), ("channel", "upwind5")])
def test_adjoint_matches_finite_differences(basin, scheme):
    model = create_model(replace(EDDY, basin=Basin(basin)), 12, scheme)
    q, direction = make_random_state(model), np.random.default_rng(1).normal(size=(2, 12, 12))
    evaluate = eqx.filter_jit(
        jax.value_and_grad(lambda q: ((1e6 * model.advance(q, 2.0)) ** 3).sum())
    )
    difference = (evaluate(q + 1e-12 * direction)[0] - evaluate(q - 1e-12 * direction)[0]) / 2e-12
    assert np.sum(evaluate(q)[1] * direction) == pytest.approx(float(difference), rel=1e-6)


@pytest.mark.usefixtures("float64")
def test_refinement_is_periodic_and_conservative():
    coarse = np.random.default_rng(0).normal(size=(12, 12))
    fine = refine_field(coarse, 36, ("x", "y"))
    shifted = refine_field(np.roll(coarse, (5, 2), (0, 1)), 36, ("x", "y"))
    np.testing.assert_allclose(shifted, np.roll(fine, (15, 6), (0, 1)), atol=1e-10)
    np.testing.assert_allclose(coarsen_field(fine, 12), coarse, atol=1e-10)


def test_invalid_topologies_are_rejected(tmp_path):
    with pytest.raises(InputError, match="need basin=periodic"):
        QGModel(create_scheme("spectral"))
    with pytest.raises(InputError, match="background_velocities needs basin=periodic"):
        compose("physics=two_layer_eddy", "basin=square")
    with pytest.raises(InputError, match="one value for each of the 2 layers"):
        replace(EDDY, pv_gradients=(1e-11,))
    wet = np.ones((24, 24), bool)
    wet[:, 5] = False
    with pytest.raises(InputError, match="joins the channel's two walls"):
        QGModel(
            create_scheme("weno5"),
            replace(EDDY, basin=write_mask(tmp_path / "m.nc", wet)),
            Grid(1e6 / 24),
        )
