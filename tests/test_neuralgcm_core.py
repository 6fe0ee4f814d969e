"""The CPU's explicit terms and convolution against the reference code, in double precision."""

from functools import partial

import jax
import numpy as np
import pytest
from dinosaur import primitive_equations, spherical_harmonic, units
from dinosaur.coordinate_systems import CoordinateSystem
from dinosaur.sigma_coordinates import SigmaCoordinates
from weather import BUNDLED, MODEL, create_small_checkpoint

from geohybrid.atmosphere.explicit_terms import compute_explicit_terms, create_cpu_equations
from geohybrid.atmosphere.model import Atmosphere
from geohybrid.atmosphere.towers import LevelConvolution, Stack, VerticalTower
from geohybrid.atmosphere.weather import OneSnapshot
from geohybrid.numerics.backend.dispatch import use_reference_code


def assert_same_value_and_adjoint(function, reference, x):
    def compute_value_and_adjoint(function, x):
        value, apply_adjoint = jax.vjp(function, x)
        return value, apply_adjoint(value)

    actual, expected = (
        jax.jit(partial(compute_value_and_adjoint, each))(x) for each in (function, reference)
    )
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-10), actual, expected)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("sizes", "harmonics"),
    [
        ((7, 8, 22, 11), spherical_harmonic.RealSphericalHarmonics),
        ((6, 7, 19, 10), spherical_harmonic.RealSphericalHarmonicsWithZeroImag),
        ((8, 9, 16, 8), spherical_harmonic.RealSphericalHarmonics),
    ],
)
def test_explicit_terms_equal_the_official_ones(sizes, harmonics):
    grid = spherical_harmonic.Grid(*sizes, spherical_harmonics_impl=harmonics)
    coords = CoordinateSystem(grid, SigmaCoordinates(np.array([0, 0.1, 0.35, 0.8, 1])))
    generator = np.random.default_rng(0)

    def sample_field(level_count=4):
        return 0.1 * generator.normal(size=(level_count, *grid.modal_shape)) * grid.mask

    equation = primitive_equations.MoistPrimitiveEquationsWithCloudMoisture(
        np.array([220.0, 230, 270, 290]), sample_field()[0], coords, units.SimUnits.from_si()
    )
    tracers = {name: sample_field() for name in (equation.humidity_key, *equation.cloud_keys)}
    fields = sample_field(), sample_field(), sample_field(), sample_field(1)
    state = primitive_equations.State(*fields, tracers, 0.0)
    assert_same_value_and_adjoint(
        partial(compute_explicit_terms, equation), equation.explicit_terms, state
    )


def test_only_a_native_model_has_the_cpu_equations():
    name = create_cpu_equations.__name__
    assert name in MODEL.official.gin_config
    assert name not in MODEL.checkpoint().model_config_str
    assert name not in Atmosphere(BUNDLED, native=False).official.gin_config


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("tap_count", "level_count"), [(5, 12), (5, 6), (3, 12)])
def test_the_vertical_tower_equals_its_direct_convolutions(tap_count, level_count):
    sample = np.random.default_rng(0).standard_normal
    layers = [
        LevelConvolution(sample((tap_count, 2, 3)), sample((3, 1))),
        LevelConvolution(sample((tap_count, 3, 4)), None),
    ]
    tower, x = VerticalTower(Stack(layers, jax.nn.gelu)), sample((2, level_count, 3, 2))

    def run_reference_code(x):
        with use_reference_code():
            return tower(x)

    assert_same_value_and_adjoint(tower, run_reference_code, x)


def test_the_step_for_cuda_has_no_callback():
    with use_reference_code():
        model = Atmosphere(create_small_checkpoint(has_precipitation=False))
        snapshot = OneSnapshot(model, 1).snapshot
        step = jax.jit(lambda x: model.decode(model.advance(model.encode(x), 1 / 24, x), x))
        program = jax.export.export(step, platforms=["cuda"])(snapshot).mlir_module()
    assert "dot_general" in program
    assert "custom_call" not in program
