"""Run train.py and evaluate.py as a user does."""

import io
import json
import os
import resource
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

import jax
from fork_server import run_script
from helpers import DATA

from geohybrid.cli import main
from geohybrid.files import ROOT

TRUTH = DATA / "gyre_8km_truth.nc"
QUICK = [f"data.path={TRUTH}", "eval.climate_years=0", "eval.inspect=false"]
SMALL = """grid.dx=32000 grid.dt=43200 data.truth.dx=16000 data.truth.dt=28800 data.stored_dx=32000
    data.train_years=[0,0.2] data.validation_years=[0.2,0.3] data.test_years=[0.3,0.5]
    train.steps=60 train.validate_every=5 train.rollout_days=1 train.horizon_days=3
    train.tracer_weight=0 eval.days=10 eval.climate_years=0.2""".split()  # noqa: SIM905
COARSE = "scheme=upwind1 grid.dx=64000 data.truth.dx=32000 data.stored_dx=64000".split()  # noqa: SIM905
TINY = [*SMALL, *QUICK, "scheme=fixed_kernel", "loss=rollout", "train.steps=10"]


def read_json(path):
    return json.loads(path.read_text())


def prepare_environment(work_directory):
    """Create the cache directory of a command, and return its environment variables."""
    is_optimised = not jax.config.read("jax_disable_most_optimizations")
    if not (compiled := work_directory / "cache" / "compiled").exists():
        compiled.parent.mkdir(exist_ok=True)
        compiled.symlink_to(jax.config.jax_compilation_cache_dir)
    return os.environ | {
        "GEOHYBRID_CACHE": str(work_directory / "cache"),
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": "" if is_optimised else "--xla_backend_optimization_level=0",
    }


def launch_command(work_directory, script, *arguments, env=None, max_file_bytes=None):
    """Start a command in a new interpreter, and return its `Popen`."""
    process = subprocess.Popen(
        [sys.executable, ROOT / f"{script}.py", *arguments],
        cwd=work_directory,
        env=prepare_environment(work_directory) | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    if max_file_bytes:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    return process


def wait_for_command(work_directory, script, *arguments, **options):
    """Run a command in a forked process, or in a new interpreter if there are launch `options`."""
    if not options:
        environment = prepare_environment(work_directory)
        return run_script([ROOT / f"{script}.py", *arguments], work_directory, environment)
    process = launch_command(work_directory, script, *arguments, **options)
    logs = process.communicate()
    return subprocess.CompletedProcess(arguments, process.returncode, *logs)


def run_command(work_directory, *command, **options):
    result = wait_for_command(work_directory, *command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def expect_error(work_directory, *command, **options):
    result = wait_for_command(work_directory, *command, **options)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr.strip()


def run_in_process(directory, command, *arguments, stdout=None):
    """Run a command without its process-wide setup. Return its error message, or None."""
    with (
        chdir(directory),
        redirect_stdout(stdout or io.StringIO()),
        mock.patch.dict(os.environ),
        mock.patch("sys.argv", [f"{command}.py", f"cache={directory}/cache", *arguments]),
        mock.patch("sys.path", list(sys.path)),
        mock.patch.multiple("geohybrid.cli.job", start_jax=mock.Mock(), gc=mock.Mock()),
        mock.patch("geohybrid.cli.job.signal"),
    ):
        try:
            getattr(main, command)()
        except SystemExit as error:
            return error.code or None
    return None


def start_in_process(directory, command, *arguments):
    """Like `run_in_process`, but write a placeholder result and exit after locking `out`."""

    def write_result_and_exit(config, out, run_id):
        (out / ("history.json" if command == "train" else "metrics.json")).write_text("{}")
        sys.exit(0)

    with mock.patch("geohybrid.cli.output_directory.track_run", write_result_and_exit):
        return run_in_process(directory, command, *arguments)


def get_resolved_config(directory, *arguments):
    with mock.patch("geohybrid.cli.job.run_job") as run_job:
        assert run_in_process(directory, "evaluate", *arguments) is None
    return run_job.call_args.args[1]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_follows_cf(*paths):
    checker = Path(sys.executable).with_name("compliance-checker")
    report = subprocess.run([checker, "--test=cf:1.11", *paths], capture_output=True, text=True)
    assert report.stdout.count("All tests passed") == len(paths), report.stdout + report.stderr
