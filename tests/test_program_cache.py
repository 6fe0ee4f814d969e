"""A cached program is reused only where tracing would give the same one."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

from geohybrid import create_scheme, program_cache
from geohybrid.numerics.backend.dispatch import use_reference_code
from geohybrid.numerics.schemes.weno import Weno5
from geohybrid.ocean.basin_files import resolve_physics
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import Basin, Physics

GRID = Grid(64e3, 86_400.0)


class UserScheme(Weno5):
    pass


@pytest.fixture
def call_in_new_process(tmp_path, monkeypatch):
    """Return a function that calls with empty in-memory caches, and reports whether it traced."""
    monkeypatch.setenv("GEOHYBRID_CACHE_PROGRAMS", "1")
    previous = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))

    def call(function, *arguments):
        traces = []

        def record_trace(*arguments):
            traces.append(arguments)
            return function(*arguments)

        return program_cache.jit_with_cache(record_trace)(*arguments), bool(traces)

    yield call
    jax.config.update("jax_compilation_cache_dir", previous)


def test_a_program_is_reused_with_other_weights_and_data(call_in_new_process):
    model = QGModel(create_scheme("fixed_kernel"), grid=GRID)
    q = 1e-6 * jax.random.normal(jax.random.key(0), model.domain.shape)
    other = model.with_scheme(jax.tree.map(lambda x: x + 0.01, model.scheme))
    first, traced_first = call_in_new_process(QGModel.compute_advection, model, q)
    second, traced_second = call_in_new_process(QGModel.compute_advection, other, 2 * q)
    assert (traced_first, traced_second) == (True, False)
    for result, arguments in ((first, (model, q)), (second, (other, 2 * q))):
        expected = eqx.filter_jit(QGModel.compute_advection)(*arguments)
        np.testing.assert_allclose(result, expected, atol=1e-5 * abs(expected).max())


def test_every_input_of_tracing_is_in_the_key(call_in_new_process, monkeypatch):
    def is_traced(physics=Physics(), x=np.ones(3, np.float32), factor=2.0):  # noqa: B008
        model = QGModel(Weno5(), physics, GRID)
        return call_in_new_process(lambda _, x, factor: x * factor, model, x, factor)[1]

    assert is_traced()
    assert not is_traced()
    assert is_traced(factor=3.0)
    assert is_traced(physics=Physics(drag=2e-8))
    assert is_traced(x=np.ones(4, np.float32))
    assert is_traced(x=np.ones(3, np.int32))
    for context in (use_reference_code(), jax.default_matmul_precision("bfloat16")):
        with context:
            assert is_traced()
    assert not is_traced()
    monkeypatch.setattr(program_cache, "_SOURCE_DIGEST", b"an edited package")
    assert is_traced()


def test_user_code_and_basin_files_are_never_cached(call_in_new_process, tmp_path):
    xr.Dataset({"mask": (("y", "x"), np.ones((16, 16)))}).to_netcdf(tmp_path / "mask.nc")
    from_file = resolve_physics(Physics(basin=Basin(path=str(tmp_path / "mask.nc"))))
    for static in (UserScheme(), lambda: None, jax.tree_util.Partial(is_even), from_file):
        result, _ = call_in_new_process(lambda _, x: x + 1, static, jnp.zeros(()))
        assert result == 1
    assert not list(tmp_path.glob("*.exported"))


def is_even(number):
    return number % 2 == 0
