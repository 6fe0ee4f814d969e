"""A sweep with offline wandb, a kill and two processes, with a small NeuralGCM."""

import socket
import time

import numpy as np
import pytest
from commands import launch_command, read_json
from safetensors.numpy import load_file
from weather import create_small_checkpoint, make_era5_dataset

from geohybrid.atmosphere import checkpoint
from geohybrid.atmosphere.teacher import PHYSICS

pytestmark = pytest.mark.slow

JOB = f"""model=neuralgcm model.checkpoint=small.pkl model.train_only=[{PHYSICS}] data.path=era5.nc
    data.every_hours=1 data.forcing_lag_hours=0 data.split=[0.6,0.4,0] train.rollout_hours=1
    train.batch_size=2 train.steps=6 train.validate_every=2 train.validation_starts=1
    train.keep=last""".split()


def wait_for_success(process):
    errors = process.communicate(timeout=900)[1]
    assert process.returncode == 0, errors


def test_a_killed_sweep_resumes_and_equals_a_job_of_two_processes(tmp_path):
    checkpoint.write_checkpoint(
        create_small_checkpoint(has_precipitation=False), tmp_path / "small.pkl"
    )
    make_era5_dataset(range(5)).to_netcdf(tmp_path / "era5.nc")
    env = {f"WANDB_{kind}_DIR": str(tmp_path / "wandb") for kind in ("DATA", "CACHE", "CONFIG")}
    sweep = "train", *JOB, "seed=0,1", "out=sweep", "logger=wandb", "logger.offline=true"
    process = launch_command(tmp_path, *sweep, "-m", env=env)
    history = tmp_path / "sweep" / "0" / "history.json"
    while process.poll() is None and not (history.exists() and len(read_json(history)) > 1):
        time.sleep(0.01)
    process.kill()
    errors = process.communicate()[1]
    assert 0 < read_json(history)[-1]["step"] < 6, errors
    wait_for_success(launch_command(tmp_path, *sweep, "resume=true", "-m", env=env))
    assert (tmp_path / "sweep" / "ranking.csv").read_text().count("finished") == 2
    assert b"score" in next(tmp_path.glob("sweep/1/wandb/offline*/*.wandb")).read_bytes()

    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        address = f"127.0.0.1:{port_probe.getsockname()[1]}"
    job = "train", *JOB, "out=two", "distributed.processes=2", f"distributed.coordinator={address}"
    for process in [
        launch_command(tmp_path, *job, f"distributed.rank={x}", env=env) for x in (0, 1)
    ]:
        wait_for_success(process)
    resumed, two = (
        load_file(tmp_path / name / "weights.safetensors") for name in ("sweep/0", "two")
    )
    for name, array in resumed.items():
        np.testing.assert_allclose(two[name], array, atol=1e-6)
