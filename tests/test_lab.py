"""Sweeps, tracking, several processes, a user-defined scheme, and interruptions."""

import csv
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr
from commands import QUICK, TINY, expect_error, launch_command, read_json, run_command
from safetensors.numpy import load_file

from geohybrid.files import ROOT
from geohybrid.io.weights import read_notes

pytestmark = pytest.mark.slow

USER_SCHEME_SOURCE = """
import os, signal
from geohybrid.numerics.advection import AbstractFluxScheme

class Mine(AbstractFluxScheme):
    def __init__(self, failure: str = "none"):
        if failure == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if failure == "lost":
            os.kill(os.getppid(), signal.SIGKILL)
        if failure == "timeout":  # The queue sends this shortly before the time limit.
            os.kill(os.getppid(), signal.SIGUSR2)
            signal.pause()

    def flux(self, window):
        return window.velocity * (window.q(0) + window.along(1, -1) / 4 + window.along(1, 0) / 4)
"""


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("work_directory")
    (work_directory / "conf" / "scheme").mkdir(parents=True)
    (work_directory / "conf" / "scheme" / "mine.yaml").write_text(
        "{name: mine, _target_: own.Mine}"
    )
    (work_directory / "own.py").write_text(USER_SCHEME_SOURCE)
    return work_directory


@pytest.fixture(scope="module")
def run(work_directory):
    run_command(work_directory, "train", *TINY, "out=run")
    return work_directory / "run"


def read_ranking(directory):
    with (directory / "ranking.csv").open() as file:
        return list(csv.DictReader(file))


def read_weights(directory):
    return (directory / "weights.safetensors").read_bytes()


def test_resuming_under_another_config_names_the_changed_key(work_directory, run):
    message = expect_error(work_directory, "train", "out=run", "resume=true", "train.steps=9")
    assert "train.steps from 10 to 9" in message


def test_init_from_starts_at_the_other_runs_best(work_directory, run):
    run_command(work_directory, "train", *TINY, "init_from=run", "out=next")
    best = min(row["score"] for row in read_json(run / "history.json"))
    assert read_json(work_directory / "next" / "history.json")[0]["score"] == pytest.approx(best)
    first, second = (
        read_notes(work_directory / name / "weights.safetensors") for name in ("run", "next")
    )
    assert second["data"]["earlier"] == first["data"]


def test_a_parallel_grid_is_ranked_and_can_be_compared(work_directory, run):
    grid = "train", *TINY, "train.learning_rate=0.0001,-1,0.012", "out=grid", "-m"
    run_command(
        work_directory, *grid[:-1], "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "-m"
    )
    rows = read_ranking(work_directory / "grid")
    assert [(row["trial"], row["status"]) for row in rows] == [
        ("2", "finished"),
        ("0", "finished"),
        ("1", "failed"),
    ]
    assert "must be positive" in rows[2]["reason"]
    assert read_weights(work_directory / "grid" / "2") == read_weights(run)
    assert (work_directory / "grid" / "ranking.png").exists()
    assert "already holds a sweep" in expect_error(work_directory, *grid)
    assert "differs in seed=1" in expect_error(
        work_directory, *grid[:-1], "resume=true", "seed=1", "-m"
    )
    small = "grid.dx=32000", "grid.dt=43200", "eval.days=2", "eval.refinements=[1]"
    run_command(
        work_directory, "evaluate", "compare=[grid,mine]", *QUICK, *small, "out=page", "-cd", "conf"
    )
    forecasts = read_json(work_directory / "page" / "metrics.json")["forecasts"]
    assert list(forecasts) == ["weno5", "grid/2", "grid/0", "mine"]


def test_a_crashed_lost_or_timed_out_trial_does_not_stop_the_queue(work_directory):
    trials = "scheme=mine", "+scheme.failure=lost,timeout,crash,none"
    trials += "hydra/launcher=submitit_local", "+hydra.launcher.max_num_timeout=0"
    trials += ("hydra.launcher.timeout_min=5",)  # Below 10, any SIGUSR2 counts as a timeout.
    run_command(
        work_directory, "evaluate", *QUICK, "eval.days=2", *trials, "out=queue", "-m", "-cd", "conf"
    )
    good, lost, timed_out, crashed = read_ranking(work_directory / "queue")
    assert 0 < float(good["score"]) < 3e-7
    assert (crashed["status"], crashed["reason"]) == ("failed", "killed by signal 9")
    assert lost["status"] == timed_out["status"] == "failed"
    assert "timed out or was lost" in timed_out["reason"]


def test_a_search_resumes_after_a_kill_and_logs_each_trial_offline(work_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        env = dict.fromkeys(["WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY"], address)
        env |= {
            f"WANDB_{kind}_DIR": str(work_directory / "wandb")
            for kind in ("DATA", "CACHE", "CONFIG")
        }
        search = "train", *TINY, "sweep=learning_rate", "sweep.trials=2", "out=search"
        search += "logger=wandb", "logger.offline=true"
        process = launch_command(work_directory, *search, env=env)
        while process.poll() is None and not list(
            work_directory.glob("search/1/wandb/offline*/*.wandb")
        ):
            time.sleep(0.01)
        process.kill()
        process.communicate()
        interrupted_trial = read_json(work_directory / "search" / "1" / "trial.json")
        run_command(work_directory, *search, "resume=true", env=env)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert interrupted_trial["status"] == "waiting"
    rows = {row["trial"]: row for row in read_ranking(work_directory / "search")}
    assert [row["status"] for row in rows.values()] == ["finished"] * 2
    assert rows["0"]["overrides"] != rows["1"]["overrides"] == interrupted_trial["label"]
    logs = [sorted(work_directory.glob(f"search/{n}/wandb/offline*/*.wandb")) for n in (0, 1)]
    assert [len(paths) for paths in logs] == [1, 2]
    assert logs[0][0].name != logs[1][0].name == logs[1][1].name
    for logged in (b"search", b"learning_rate", b"score", b"training", b"weights.safetensors"):
        assert logged in logs[0][0].read_bytes()
    logged_weights = logs[0][0].parent / "files" / "weights.safetensors"
    assert not logged_weights.is_symlink()
    assert logged_weights.read_bytes() == read_weights(work_directory / "search" / "0")


def test_two_processes_under_srun_match_single_process_weights(work_directory, run):
    step = {"JOB_ID": os.getpid(), "STEP_ID": 0, "STEP_NUM_NODES": 1, "STEP_NUM_TASKS": 2}
    environments = [
        {f"SLURM_{name}": str(value) for name, value in (step | {"PROCID": rank}).items()}
        for rank in (0, 1)
    ]
    processes = [
        launch_command(work_directory, "train", *TINY, "distributed=slurm", env=environment)
        for environment in environments
    ]
    for process in processes:
        output, errors = process.communicate(timeout=200)
        assert process.returncode == 0, errors
    (out,) = work_directory.glob("outputs/slurm_*")
    assert read_json(out / "history.json")[-1]["step"] == 10
    one, two = (load_file(directory / "weights.safetensors") for directory in (run, out))
    for name, array in one.items():
        np.testing.assert_allclose(two[name], array, atol=1e-5)


def test_evaluation_resumes_after_a_full_disk(work_directory):
    job = "evaluate", "scheme=weno5", "grid.dx=32000", "eval.days=2", *QUICK, "eval.climate_years=1"
    run_command(work_directory, *job, "out=unlimited")
    assert "free_run.nc" in expect_error(work_directory, *job, "out=full", max_file_bytes=300_000)
    assert "cannot write" in expect_error(
        work_directory, *job, "out=smaller_limit", max_file_bytes=9_000
    )
    assert 5 < xr.load_dataset(work_directory / "full" / "free_run.nc").sizes["time"] < 20
    run_command(work_directory, "evaluate", "out=full", "resume=true")
    for name in ("free_run.nc", "climate.nc"):
        xr.testing.assert_equal(
            *(xr.load_dataset(work_directory / out / name) for out in ("full", "unlimited"))
        )


def test_training_resumes_exactly_after_sigkill():
    script = ROOT / "scripts" / "endurance.py"
    subprocess.run([sys.executable, script, "--kills=2", "--trials=0"], check=True)


def test_an_ocean_run_imports_no_atmosphere():
    code = "import sys, geohybrid.cli.main, geohybrid.cli.ocean, geohybrid.training.gyre; "
    code += "sys.exit(bool({'neuralgcm', 'dinosaur', 'haiku', 'wandb'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)
