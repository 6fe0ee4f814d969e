"""Time a step, its gradient and `Advection2D` on one core or a GPU, against finitevolX."""

import argparse
import platform
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy._core._multiarray_umath import __cpu_features__
from timing import measure_best_seconds, set_cpu_affinity

from geohybrid import Advection2D, load_scheme
from geohybrid.numerics.backend.dispatch import compute_matmul
from geohybrid.numerics.flow import AbstractScheme
from geohybrid.numerics.stepping import Step, repeat_step, step_ssp_rk3
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.ocean.physics import DAY, Physics
from geohybrid.parallel import map_batch
from geohybrid.xla import enable_wide_vectors

PHYSICS = Physics()
SIZES = {"step": [64, 128, 200, 257, 384, 509, 512, 1024], "gradient": [128, 512]}
DROPIN_SHAPES = [(128, 128), (187, 301), (512, 512)]
VECTOR_WIDTHS = (256, 512) if __cpu_features__.get("AVX512F") else (256,)


def make_peer_step(cells: int, dt: float) -> Step:
    """Return a finitevolX step: masked WENO5, sine-transform inversion, RK3, wind, no friction.

    Its arrays are cells x cells with the land ring inside them, so it has slightly less ocean.
    """
    import finitevolx as fvx

    dx = PHYSICS.length / cells
    grid = fvx.CartesianGrid2D.from_interior(cells - 2, cells - 2, *[dx * (cells - 2)] * 2)
    wet = np.pad(np.ones((cells - 4, cells - 4), bool), 2)
    advect = fvx.Advection2D(grid, mask=fvx.Mask2D.from_mask(wet))
    planetary = jnp.asarray(PHYSICS.compute_planetary_vorticity(cells), jnp.float32)
    wind = jnp.asarray(PHYSICS.compute_wind_forcing(cells) * wet, jnp.float32)

    def compute_tendency(q: Array) -> Array:
        anomaly = q - planetary
        corners = (anomaly[:-1, :-1] + anomaly[:-1, 1:] + anomaly[1:, :-1] + anomaly[1:, 1:]) / 4
        screening = PHYSICS.deformation_radius**-2
        psi = jnp.pad(fvx.streamfunction_from_vorticity(corners, dx, dx, lambda_=screening), 1)
        u, v = (psi[:-1, 1:] - psi[1:, 1:]) / dx, (psi[1:, 1:] - psi[1:, :-1]) / dx
        return advect(q, u, v, method="weno5") + wind

    return lambda q: fvx.rk3_ssp_step(q, compute_tendency, dt)


def measure_milliseconds(
    jobs: dict[str, Step], q: Array, steps: int, rounds: int
) -> dict[str, float]:
    """Return each job's minimum time per step, over interleaved rounds and vector widths."""
    widths = [{"xla_cpu_prefer_vector_width": width} for width in VECTOR_WIDTHS]
    compiled = [
        (name, jax.jit(job, compiler_options=options))
        for name, job in jobs.items()
        for options in (widths if jax.default_backend() == "cpu" else [{}])
    ]
    for name, job in compiled:
        if not jnp.isfinite(job(q)).all():
            print(f"note: the result of {name} is not finite")
    blocking_jobs = [(name, lambda job=job: job(q).block_until_ready()) for name, job in compiled]
    return {
        name: 1e3 * time / steps
        for name, time in measure_best_seconds(blocking_jobs, rounds).items()
    }


def make_rollout(step: Step, steps: int, job: str) -> Step:
    """Return a rollout, or the gradient of its mean square with respect to the initial state.

    The backward pass recomputes each step, which `QGModel.advance` already does.
    """
    if isinstance(step, QGModel):
        run = partial(step.advance, days=steps * step.grid.dt / DAY)
    else:
        run = repeat_step(step if job == "step" else jax.checkpoint(step), steps)
    return lambda q: (
        run(q) if job == "step" else jax.grad(lambda q: jnp.mean((1e5 * run(q)) ** 2))(q)
    )


def make_initial_state(cells: int) -> Array:
    """Return q for a meandering front with noise, so that velocities have both signs."""
    x = PHYSICS.compute_cell_centres(cells) / PHYSICS.length
    front = np.tanh((x[:, None] - 0.5 - 0.1 * np.sin(4 * np.pi * x)) / 0.02)
    noise = np.random.default_rng(0).normal(size=(cells, cells))
    return jnp.asarray(
        PHYSICS.compute_planetary_vorticity(cells) + 2e-6 * front + 1e-7 * noise, "float32"
    )


def build_model(cells: int, scheme: str) -> QGModel:
    dx = PHYSICS.length / cells
    return QGModel(load_scheme(scheme), PHYSICS, Grid(dx, 1.8 * dx))


def print_timings(job: str, shape: tuple[int, ...], ms: dict[str, float]) -> None:
    """Print one row of the table."""
    weno5, learned = ms["weno5"], ms["learned"]
    peer = f"{ms['peer']:.3g} | {ms['peer'] / weno5:.1f}" if "peer" in ms else " | "
    throughput = shape[0] * shape[1] / weno5 / 1e3
    print(
        f"| {job} | {shape[1]} x {shape[0]} | {weno5:.3g} | {throughput:.3g} "
        f"| {peer} | {learned:.3g} | {learned / weno5:.1f} |",
        flush=True,
    )


def measure_hardware_limits(cells: int, rounds: int) -> str:
    """Compare a WENO5 step with its compute bound and its memory-bandwidth bound.

    Each of three stages must read q, the first q and the wind, write q, and write and read ψ.
    """
    model, q = build_model(cells, "weno5"), make_initial_state(cells)
    operations = 3 * jax.jit(QGModel.compute_tendency).lower(model, q).cost_analysis()["flops"]
    square, count = jnp.full((512, 512), 1 / 512), 24
    jobs = {
        "step": make_rollout(model, count, "step"),
        "product": lambda q: repeat_step(lambda x: compute_matmul(x, square), count)(
            square + q[0, 0]
        ),
        "three arrays": lambda q: repeat_step(lambda x: x / 2 + q, count)(q + 1),
    }
    ms = measure_milliseconds(jobs, q, count, rounds)
    arithmetic, traffic = ms["product"] * operations / (2 * 512**3), ms["three arrays"] * 3 * 6 / 3
    return (
        f"At {cells}² a step is {operations / cells**2:.0f} operations a cell, which need "
        f"{arithmetic:.2g} ms, and its traffic needs {traffic:.2g} ms. It takes {ms['step']:.2g}."
    )


def benchmark_training_and_agreement(rounds: int) -> None:
    """Time batches of five-day gradients, and compare a forecast with the CPU's."""
    model, q = build_model(128, "learned_weno"), make_initial_state(128)

    def compute_loss(scheme: AbstractScheme, q: Array) -> Array:
        return jnp.mean((1e6 * (model.with_scheme(scheme).advance(q, 5.0) - q)) ** 2)

    gradients = jax.jit(partial(map_batch, jax.grad(compute_loss)))
    for size in (1, 8, 64):
        batch = jnp.stack([q] * size)
        job = "", lambda batch=batch: jax.block_until_ready(gradients(model.scheme, batch))
        rate = size / measure_best_seconds([job], rounds + 1)[""]
        print(f"A batch of {size}: {rate:.3g} gradients a second")
    cpu_model, cpu_q = jax.device_put((model, q), jax.devices("cpu")[0])
    device_forecast, cpu_forecast = (
        np.asarray(model.advance(q, 5.0)),
        np.asarray(cpu_model.advance(cpu_q, 5.0)),
    )
    relative_difference = np.std(device_forecast - cpu_forecast) / np.std(
        cpu_forecast - np.asarray(q)
    )
    print(f"After 5 days q differs from the CPU's by {relative_difference:.1e} of its change")


def measure_compilation() -> str:
    """Time the compilation of a learned forecast and of its gradient, without a cache."""
    model, q = build_model(128, "learned_weno"), make_initial_state(128)

    def compute_loss(scheme: AbstractScheme) -> Array:
        return jnp.mean((1e6 * (model.with_scheme(scheme).advance(q, 5.0) - q)) ** 2)

    jobs = [
        (name, lambda function=function: jax.jit(function).lower(model.scheme).compile())
        for name, function in (("forecast", compute_loss), ("gradient", jax.grad(compute_loss)))
    ]
    seconds = measure_best_seconds(jobs, 1)
    return "A forecast compiles in {forecast:.1f} s, its gradient in {gradient:.1f} s".format(
        **seconds
    )


def make_dropin_jobs(ny: int, nx: int, count: int, has_peer: bool) -> dict[str, Step]:
    """Return jobs that take `count` Euler steps with each `Advection2D`, around an island."""
    y, x = np.indices((ny, nx))
    wet = np.pad(np.ones((ny - 4, nx - 4), bool), 2) & (np.hypot(y - ny / 3, x - nx / 2) > ny / 8)
    u, v = jnp.asarray(np.sin(y / 9), "float32"), jnp.asarray(np.cos(x / 7), "float32")
    advection = Advection2D(SimpleNamespace(dx=1.0, dy=1.0, Nx=nx, Ny=ny), wet)
    operators = {"weno5": (advection, "weno5"), "learned": (advection, "learned_weno")}
    if has_peer:
        import finitevolx as fvx

        grid = fvx.CartesianGrid2D.from_interior(nx - 2, ny - 2, nx - 2.0, ny - 2.0)
        operators["peer"] = fvx.Advection2D(grid, mask=fvx.Mask2D.from_mask(wet)), "weno5"

    def make_job(advect: Callable[..., Array], method: str) -> Step:
        # The flow depends on q, as in a model, so that XLA cannot hoist work out of the loop.
        return repeat_step(lambda q: q + 0.01 * advect(q, u + q / 9, v - q / 9, method), count)

    return {name: make_job(*operator) for name, operator in operators.items()}


def measure_split_dropin(cells: int, rounds: int) -> str:
    """Compare SSP-RK3 steps of WENO5 with steps of upwind 9 and a correction every third."""
    y, x = np.indices((cells, cells))
    u, v = jnp.asarray(np.sin(y / 9), "float32"), jnp.asarray(np.cos(x / 7), "float32")
    advect = Advection2D(SimpleNamespace(dx=1.0, dy=1.0, Nx=cells, Ny=cells))

    def take_steps(q: Array, method: str) -> Array:
        def compute_tendency(q: Array) -> Array:
            return advect(q, u + q / 9, v - q / 9, method)

        return repeat_step(lambda q: step_ssp_rk3(compute_tendency, q, 0.01), 3)(q)

    def run_cycle(q: Array) -> Array:
        return advect.apply_correction(take_steps(q, "upwind9"), u + q / 9, v - q / 9, 0.03)

    jobs = {"weno5": partial(take_steps, method="weno5"), "split": run_cycle}
    q = jnp.asarray(np.random.default_rng(0).normal(size=(cells, cells)), "float32")
    ms = measure_milliseconds({k: repeat_step(job, 4) for k, job in jobs.items()}, q, 12, rounds)
    return (
        f"At {cells}², `apply_correction` makes a step {ms['split'] / ms['weno5']:.1f} of WENO5's."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", help="in place of the usual sizes")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        set_cpu_affinity(1)
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != "gpu":
        parser.error("JAX finds no GPU")
    has_peer, rounds = find_spec("finitevolx") is not None, arguments.rounds
    kind = jax.devices()[0].device_kind
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, float32, 1 x {kind}")
    print(f"finitevolX {version('finitevolx') if has_peer else 'is absent: see docs/speed.md'}")
    print("\n| Job | Cells | `weno5`, ms | 10⁶ cells/s | finitevolX, ms | Over `weno5` ", end="")
    print("| `learned_weno`, ms | Over `weno5` |\n" + "| --- " * 8 + "|")
    for job, sizes in SIZES.items():
        for cells in arguments.cells or sizes:
            steps = {
                "weno5": build_model(cells, "weno5"),
                "learned": build_model(cells, "learned_weno"),
            }
            peers = {"peer": make_peer_step(cells, steps["weno5"].grid.dt)} if has_peer else {}
            count = steps["learned"].stride * max(2, 1024 // cells)
            jobs = {name: make_rollout(step, count, job) for name, step in (steps | peers).items()}
            print_timings(
                job,
                (cells, cells),
                measure_milliseconds(jobs, make_initial_state(cells), count, rounds),
            )
    for ny, nx in DROPIN_SHAPES:
        q = jnp.asarray(np.random.default_rng(0).normal(size=(ny, nx)), "float32")
        print_timings(
            "`Advection2D`",
            q.shape,
            measure_milliseconds(make_dropin_jobs(ny, nx, 20, has_peer), q, 20, rounds),
        )
    print("", *(measure_split_dropin(cells, rounds) for cells in (128, 512)), sep="\n")
    print(measure_compilation())
    if arguments.device == "cpu":
        print(*(measure_hardware_limits(cells, rounds) for cells in (128, 512)), sep="\n")
    else:
        benchmark_training_and_agreement(rounds)


if __name__ == "__main__":
    enable_wide_vectors()
    main()
