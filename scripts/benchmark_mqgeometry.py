"""Compare ten days of MQGeometry's three-layer octagon with ours, and time both on one core.

It needs PyTorch and a checkout: python scripts/benchmark_mqgeometry.py path/to/MQGeometry
"""

import argparse
import sys
from dataclasses import replace
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from timing import measure_best_seconds, set_cpu_affinity

from geohybrid import load_scheme
from geohybrid.numerics.advection import AbstractFluxScheme
from geohybrid.numerics.coasts import find_coastal_cells
from geohybrid.numerics.schemes.linear import Upwind5
from geohybrid.numerics.window import Faces, Window
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import DAY, Basin, Physics
from geohybrid.xla import enable_wide_vectors

GRID, DAYS, TIMED_STEPS = Grid(20e3, 4000.0), 10.0, 12
PHYSICS = Physics(
    length=5120e3,
    beta=1.754e-11,
    f0=9.375e-5,
    tau0=0.08,
    wind_tilt=0,
    wind_asymmetry=1,
    drag=3.6e-8,
    viscosity=0,
    thicknesses=(400, 1100, 2600),
    reduced_gravities=(0.025, 0.0125),
    basin=Basin("octagon", resolution=GRID.dx),
)


class PeerUpwind(AbstractFluxScheme):
    """Upwind 5, reduced to upwind 3 and then to the centred mean near land on either side."""

    def flux(self, window: Window) -> Faces:
        is_wet_within_2, is_wet_within_3 = (
            window.wet(-1) & window.wet(2),
            window.wet(-2) & window.wet(3),
        )
        third = window.along(1, -1) / 6 + window.along(1, 0) / 3
        low = window.velocity * (
            window.q(0) + jnp.where(is_wet_within_2, third, window.along(1, 0) / 2)
        )
        return jnp.where(is_wet_within_2 & is_wet_within_3, Upwind5().flux(window), low)


def to_peer_tensor(field: Any) -> torch.Tensor:
    """Convert `field` to a float64 tensor in MQGeometry's layout, [member, layer, x, y]."""
    return torch.tensor(np.swapaxes(np.float64(field), -1, -2).copy())[None]


def build_peer_model(model: QGModel, q: np.ndarray) -> Any:
    settings = {"nx": model.cells, "ny": model.cells, "nl": 3, "n_ens": 1, "flux_stencil": 5}
    settings |= {"Lx": PHYSICS.length, "Ly": PHYSICS.length, "f0": PHYSICS.f0, "beta": PHYSICS.beta}
    settings |= {"H": to_peer_tensor(np.reshape(PHYSICS.thicknesses, (3, 1, 1)))[0], "dt": GRID.dt}
    settings["g_prime"] = to_peer_tensor(np.reshape([9.81, *PHYSICS.reduced_gravities], (3, 1, 1)))[
        0
    ]
    settings |= {
        "mask": to_peer_tensor(model.domain.wet)[0],
        "bottom_drag_coef": model.physics.drag,
    }
    peer = import_module("qgm").QGFV(settings | {"device": "cpu"})
    peer.set_wind_forcing(to_peer_tensor(model.domain.wind[:1] * PHYSICS.thicknesses[0]))
    peer.q = to_peer_tensor(q)
    peer.compute_psi_from_q()
    return peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    sys.path.append(parser.parse_args().checkout)
    set_cpu_affinity(1)
    torch.set_num_threads(1)
    spin_up_model = QGModel(Upwind5(), PHYSICS, Grid(GRID.dx, 3 * GRID.dt))
    start = np.float64(
        spin_up_model.advance(spin_up_model.encode(spin_up_model.domain.rest), 365.0)
    )
    jax.config.update("jax_enable_x64", True)
    model = QGModel(Upwind5(), PHYSICS, GRID, "float64")
    wet = model.domain.wet
    offshore = wet & ~find_coastal_cells(np.pad(wet, 1), 16)[1:-1, 1:-1]
    coastal = model.with_scheme(PeerUpwind())
    drag_free = QGModel(PeerUpwind(), replace(PHYSICS, drag=0), GRID, "float64")
    cases = {
        "upwind5": model,
        "with its rule at the coast": coastal,
        "and no drag in either": drag_free,
    }
    for name, case in cases.items():
        peer = build_peer_model(case, start)
        for _ in range(model.count_steps(DAYS)):
            peer.step()
        end = np.swapaxes(peer.q[0].numpy(), -1, -2)
        difference = np.asarray(case.advance(start, DAYS)) - end
        ratios = [
            np.std(difference[:, part]) / np.std((end - start)[:, part]) for part in (wet, offshore)
        ]
        print(f"{name}: q differs by {ratios[0]:.1e} of its change, and {ratios[1]:.1e} offshore")
    mixed, double = build_peer_model(model, start), build_peer_model(model, start)
    double.helmholtz_dst = double.helmholtz_dst.double()  # Sets the dtype of its transforms.

    def run_geohybrid(model: QGModel) -> Any:
        q = model.encode(start)
        return lambda: model.advance(q, TIMED_STEPS * GRID.dt / DAY).block_until_ready()

    jobs = {
        f"MQGeometry, {name}": lambda peer=peer: [peer.step() for _ in range(TIMED_STEPS)]
        for name, peer in {"float64": double, "with its float32 transforms": mixed}.items()
    }
    jobs |= {
        f"{s}, float64": run_geohybrid(model.with_scheme(load_scheme(s)))
        for s in ("upwind5", "weno5")
    }
    jobs["upwind5, float32"] = run_geohybrid(model.with_grid(GRID, "float32"))
    seconds = measure_best_seconds(list(jobs.items()), 6)
    print(f"A step, with JAX {jax.__version__} and PyTorch {torch.__version__}")
    for name, time in seconds.items():
        ratio = next(iter(seconds.values())) / time
        print(f"  {name}: {1e3 * time / TIMED_STEPS:.1f} ms, {ratio:.1f} times as fast")


if __name__ == "__main__":
    enable_wide_vectors()
    main()
