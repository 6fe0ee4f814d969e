"""Run a script in a new process that has already imported the third-party libraries.

Those imports take longer than most small commands. Each process is forked from a server that has
imported them, but has neither imported geohybrid nor initialised a JAX backend.
"""

import gc
import multiprocessing
import os
import runpy
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

import jax

PRELOADED_MODULES = """dask.array equinox hydra matplotlib.backends.backend_agg matplotlib.figure
    netCDF4 optax pandas pydantic.type_adapter scipy.fft scipy.io scipy.ndimage scipy.optimize
    scipy.spatial scipy.stats xarray""".split()  # noqa: SIM905

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(PRELOADED_MODULES)


def run_script(arguments, work_directory, environment):
    """Run `python *arguments` on the CPU, and return its exit code, stdout and stderr."""
    with TemporaryDirectory() as directory:
        log_paths = Path(directory, "stdout"), Path(directory, "stderr")
        process = context.Process(
            target=execute_script, args=(arguments, work_directory, environment, log_paths)
        )
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        logs = [path.read_text() for path in log_paths]
    return CompletedProcess(arguments, process.exitcode, *logs)


def execute_script(arguments, work_directory, environment, log_paths):
    gc.freeze()
    for descriptor, path in enumerate(log_paths, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(work_directory)
    os.environ.clear()
    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")  # JAX read JAX_PLATFORMS when it was imported.
    sys.argv = list(map(str, arguments))
    runpy.run_path(sys.argv[0], run_name="__main__")
