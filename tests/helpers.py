from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from geohybrid.catalogue import load_scheme
from geohybrid.numerics import advection
from geohybrid.numerics.mesh import Mesh
from geohybrid.numerics.schemes.learned.basic import LearnedWenoBasic
from geohybrid.numerics.schemes.learned.weno import LearnedWeno
from geohybrid.numerics.schemes.linear import FixedKernel, Upwind1, Upwind5, Upwind9
from geohybrid.numerics.schemes.weno import Weno5, Weno7, WenoZ

DATA = Path(__file__).parent / "data"


def supply_time_step(function):
    """Give `dt` to the scheme that reads the Courant number. Learned WENO then has no limiter."""

    def call_with_time_step(scheme, *flow, dt=0.5):
        return function(scheme, *flow, None if isinstance(scheme, LearnedWeno) else dt)

    return call_with_time_step


advect, fluxes = (eqx.filter_jit(supply_time_step(f)) for f in (advection.advect, advection.fluxes))


def create_untrained_scheme(**options):
    return LearnedWeno(**options, key=jax.random.key(0))


def load_shipped_scheme():
    return load_scheme("learned_weno")


def sample_random_weights(scheme, seed=0, size=0.5):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: jnp.asarray(size * rng.normal(size=x.shape), x.dtype), scheme)


SCHEMES = {
    "weno5": Weno5,
    "weno_z": WenoZ,
    "weno7": Weno7,
    "upwind1": Upwind1,
    "upwind5": Upwind5,
    "upwind9": Upwind9,
    "fixed_kernel": lambda: sample_random_weights(FixedKernel()),
    "learned_weno_basic": lambda: sample_random_weights(LearnedWenoBasic(key=jax.random.key(0))),
    "learned_weno_options": lambda: sample_random_weights(
        create_untrained_scheme(
            router="gibbs", gate="tau2", bank="gaussian_process", orientation=True
        )
    ),
    "learned_weno": lambda: sample_random_weights(create_untrained_scheme()),
}


def make_random_flow(seed=0, ny=14, nx=17, dtype="float64"):
    """Return a mesh with an island, a channel and a lake, a rough q, and solenoidal u and v."""
    rng = np.random.default_rng(seed)
    wet = np.ones((ny, nx), bool)
    wet[5:8, 6:10] = wet[1, 3:9] = wet[-2:, -2:] = False
    wet[-1, -1] = True
    padded = np.pad(wet, 1)
    in_water = padded[1:, 1:] & padded[1:, :-1] & padded[:-1, 1:] & padded[:-1, :-1]
    psi = rng.normal(size=(ny + 1, nx + 1)) * in_water
    fields = rng.normal(size=(ny, nx)), -np.diff(psi, axis=0), np.diff(psi, axis=1)
    return Mesh(jnp.asarray(wet), 1.0, 1.0), *(field.astype(dtype) for field in fields)


def make_line_flow(values, speed=1.0, wet=None):
    """A row of cells in a uniform flow, as arguments for `fluxes`. Face k is left of cell k."""
    q = np.array([values], float)
    wet = np.ones(q.shape, bool) if wet is None else np.array([wet], bool)
    return (
        Mesh(jnp.asarray(wet), 1.0, 1.0),
        q,
        np.full((1, q.size + 1), speed),
        np.zeros((2, q.size)),
    )


def compute_rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)))
