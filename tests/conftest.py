import gc
import os
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from shape_checks import install_shape_checks

from geohybrid.xla import enable_wide_vectors, skip_constant_folding

jax.config.update("jax_num_cpu_devices", 2)
enable_wide_vectors()
skip_constant_folding()
gc.set_threshold(100_000, 20, 20)  # Imports and tracing make millions of long-lived objects.
install_shape_checks("geohybrid.numerics", "geohybrid.ocean")

ATMOSPHERE_TESTS = ("neuralgcm", "test_checkpoints", "test_era5", "test_sphere")
ATMOSPHERE_TESTS += ("test_every_option", "test_run_directories")
SLOWEST = ("test_tutorials", "test_commands", "test_lab", "test_neuralgcm", "test_manual")
SLOWEST += ("test_properties", "test_scheme_safety", "test_shallow_water", "test_periodic")


def pytest_collection_modifyitems(items):
    """Put the slowest files first, so that the workers finish together."""
    items.sort(key=lambda item: not item.path.stem.startswith(SLOWEST))


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Share compiled programs between the tests, workers and commands of this session."""
    session_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session_directory = session_directory.parent
    directory = Path(os.environ.get("JAX_COMPILATION_CACHE_DIR", session_directory / "compiled"))
    directory.mkdir(exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    reset_cache()  # Computations during collection have initialised JAX's cache as disabled.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Skip LLVM's optimisations, which double the compile time, unless a test is compute-bound."""
    is_compute_bound = item.get_closest_marker("compute_bound") is not None
    if is_compute_bound and jax.config.read("jax_disable_most_optimizations"):
        jax.clear_caches()  # The in-memory cache's key omits this flag.
    jax.config.update("jax_disable_most_optimizations", not is_compute_bound)


@pytest.fixture(autouse=True)
def strict_rank_promotion(request):
    """Make implicit rank promotion an error, except beside dinosaur, which relies on it."""
    uses_dinosaur = any(name in request.node.nodeid for name in ATMOSPHERE_TESTS)
    with jax.numpy_rank_promotion("allow" if uses_dinosaur else "raise"):
        yield


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
