"""Time a pseudo-spectral step of the eddy case beside pyqg's and pyqg-jax's, on one core.

pyqg-jax must be importable. pyqg needs an older Python, so it runs in a subprocess:

    python scripts/benchmark_pyqg.py path/to/the/python/that/has/pyqg

The jobs take turns from the same state, and each is measured by the CPU time of its process.
"""

import argparse
import subprocess
import time
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from timing import set_cpu_affinity

from geohybrid import QGModel, create_scheme
from geohybrid.cli.config import compose
from geohybrid.files import ROOT
from geohybrid.xla import enable_wide_vectors

STEP_COUNT, ROUND_COUNT = 24, 9
"""A round is one day of one-hour steps."""

PYQG_WORKER = """
import sys, time, numpy, pyqg
path, step_count = sys.argv[1], int(sys.argv[2])
model = pyqg.QGModel(nx=256, dt=3600.0, ntd=1, log_level=0, tavestart=float("inf"))
model.q = numpy.load(path)
print(pyqg.__version__, flush=True)
for _ in sys.stdin:
    start = time.process_time()
    for _ in range(step_count):
        model._step_forward()
    seconds = time.process_time() - start
    numpy.save(path, model.q)
    print(seconds, flush=True)
"""


class JaxJob:
    """A compiled round of steps and its state. `read_state` maps the state to q."""

    def __init__(
        self, advance: Callable[[Any], Any], state: Any, read_state: Callable[[Any], Any]
    ) -> None:
        self.advance, self.state, self.read_state = advance, state, read_state
        jax.block_until_ready(advance(state))

    def measure_round(self) -> float:
        """Advance the state, and return the CPU time in seconds."""
        start = time.process_time()
        self.state = jax.block_until_ready(self.advance(self.state))
        return time.process_time() - start


def create_geohybrid_job(q: np.ndarray, dtype: str) -> JaxJob:
    config = compose("physics=two_layer_eddy", "grid=pyqg_256")
    model = QGModel(create_scheme("spectral"), config.physics, config.grid, dtype)
    return JaxJob(
        lambda state: model.advance_stepper(state, STEP_COUNT / 24)[0],
        model.start_stepper(jnp.asarray(q, dtype)),
        model.read_stepper,
    )


def create_pyqg_jax_job(q: np.ndarray, dtype: str) -> JaxJob:
    peer = import_module("pyqg_jax")
    precision = peer.state.Precision["DOUBLE" if dtype == "float64" else "SINGLE"]
    model = peer.qg_model.QGModel(nx=256, precision=precision)
    stepped = peer.steppers.SteppedModel(model, peer.steppers.AB3Stepper(dt=3600.0))
    start = model.create_initial_state(jax.random.key(0)).update(q=jnp.asarray(q, dtype))

    def advance(state: Any) -> Any:
        return jax.lax.fori_loop(0, STEP_COUNT, lambda _, x: stepped.step_model(x), state)

    return JaxJob(jax.jit(advance), stepped.initialize_stepper_state(start), lambda x: x.state.q)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pyqg_python")
    python = parser.parse_args().pyqg_python
    set_cpu_affinity(1)
    jax.config.update("jax_enable_x64", True)
    start = xr.load_dataset(ROOT / "tests" / "data" / "pyqg_eddy_256.nc")["q"].values[0]
    factories = {"geohybrid": create_geohybrid_job, "pyqg-jax": create_pyqg_jax_job}
    jobs = {
        (name, dtype): create(start, dtype)
        for dtype in ("float64", "float32")
        for name, create in factories.items()
    }
    seconds: dict[tuple[str, str], list[float]] = {key: [] for key in [("pyqg", "float64"), *jobs]}
    with TemporaryDirectory() as directory:
        np.save(path := Path(directory, "q.npy"), start.astype(float))
        command = [python, "-c", PYQG_WORKER, path, str(STEP_COUNT)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:
            assert worker.stdout is not None
            if not (pyqg_version := worker.stdout.readline().strip()):
                parser.error(f"{python} could not run pyqg")
            for _ in range(ROUND_COUNT):
                print(file=worker.stdin, flush=True)
                seconds["pyqg", "float64"].append(float(worker.stdout.readline()))
                for key, job in jobs.items():
                    seconds[key].append(job.measure_round())
        expected = np.load(path)
    print(f"pyqg {pyqg_version}, pyqg-jax {version('pyqg-jax')}, JAX {jax.__version__}")
    for (name, dtype), times in seconds.items():
        ratios = np.divide(times, seconds["geohybrid", dtype])
        job = jobs.get((name, dtype))
        error = 0 if job is None else np.std(np.asarray(job.read_state(job.state)) - expected)
        print(
            f"{name}, {dtype}: {1e3 * np.median(times) / STEP_COUNT:.2f} ms a step, "
            f"{np.median(ratios):.2f} of geohybrid's ({ratios.min():.2f} to {ratios.max():.2f}); "
            f"q differs from pyqg's by {error / np.std(expected - start):.0e} of its change"
        )


if __name__ == "__main__":
    enable_wide_vectors()
    main()
