"""Kill runs at random moments, and run a sweep with failing trials. Exits 1 if anything is lost.

python scripts/endurance.py --kills 50 --trials 30
"""

import argparse
import csv
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import xarray as xr

from geohybrid.files import CHECKPOINT, ROOT, WEIGHTS_FILE
from geohybrid.io.weights import load_arrays

SMALL = """scheme=fixed_kernel loss=rollout grid.dx=32000 grid.dt=43200 data.truth.dx=16000
    data.truth.dt=28800 data.stored_dx=32000 data.train_years=[0,0.2] train.tracer_weight=0
    data.validation_years=[0.2,0.4] data.test_years=[0.4,2] train.rollout_days=1 eval.days=2
    train.validate_every=10 eval.start_every_days=300 eval.inspect=false""".split()  # noqa: SIM905
JOBS = {"train": "train.steps=400", "evaluate": "eval.climate_years=4"}


def start_command(work_directory: Path, command: str, *overrides: str) -> subprocess.Popen:
    arguments = [sys.executable, ROOT / f"{command}.py", *SMALL, *overrides]
    with (work_directory / "log.txt").open("w") as log:
        return subprocess.Popen(arguments, cwd=work_directory, stdout=log, stderr=log)


def list_result_files(work_directory: Path) -> list[Path]:
    patterns = "cache/truth*/*.nc", "train/*.safetensors", "evaluate/*.nc"
    return sorted(path for pattern in patterns for path in work_directory.glob(pattern))


def get_modification_times(work_directory: Path) -> list[int]:
    return [path.stat().st_mtime_ns for path in list_result_files(work_directory)]


def run_jobs(work_directory: Path, compiled: Path, kills: int, rng: random.Random) -> int:
    """Train and evaluate, with up to `kills` interruptions. Return how many occurred."""
    (work_directory / "cache").mkdir(parents=True)
    (work_directory / "cache" / "compiled").symlink_to(compiled)
    kill_count = 0
    for number, (command, length_override) in enumerate(JOBS.items()):
        target_kill_count = kills * (number + 1) // len(JOBS)
        while True:
            before = get_modification_times(work_directory)
            process = start_command(
                work_directory,
                command,
                length_override,
                f"out={command}",
                "resume=true",
                "cache=cache",
            )
            if kill_count < target_kill_count:
                # Most signals are sent after the first write, since start-up changes no file.
                waits_for_write = rng.random() < 0.9
                while (
                    waits_for_write
                    and process.poll() is None
                    and get_modification_times(work_directory) == before
                ):
                    time.sleep(0.005)
                time.sleep(rng.uniform(0, 0.3 if waits_for_write else 3))
                process.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            code = process.wait()
            if code == 0:
                break
            if code not in (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM):
                sys.exit(f"{command} failed:\n{(work_directory / 'log.txt').read_text()}")
            kill_count += 1
            for path in list_result_files(work_directory):
                load_arrays(path) if path.suffix == ".safetensors" else xr.load_dataset(path)
    return kill_count


def check_kills(directory: Path, kills: int, seed: int) -> None:
    rng, uninterrupted, killed = (
        random.Random(seed),
        directory / "uninterrupted",
        directory / "killed",
    )
    (directory / "compiled").mkdir()
    run_jobs(uninterrupted, directory / "compiled", 0, rng)
    kill_count = run_jobs(killed, directory / "compiled", kills, rng)
    for path in list_result_files(uninterrupted):
        other = killed / path.relative_to(uninterrupted)
        if path.name in (WEIGHTS_FILE, CHECKPOINT):
            is_equal = path.read_bytes() == other.read_bytes()
        else:
            is_equal = xr.load_dataset(path).equals(xr.load_dataset(other))
        if not is_equal:
            sys.exit(f"{path.relative_to(uninterrupted)} differs after {kill_count} kills")
    if kill_count < kills:
        sys.exit(f"the runs ended after only {kill_count} kills")
    print(
        f"{kill_count} kills: all {len(list_result_files(uninterrupted))} files equal "
        "those of an uninterrupted run"
    )


def check_sweep(directory: Path, trials: int) -> None:
    """Run a sweep in which every third trial diverges, and check its failures and memory."""
    grid = f"seed=range({trials // 3})", "train.learning_rate=0.01,1e30,0.003", "train.steps=30"
    grid += "scheme=arakawa", "closure=cnn", "closure.channels=2"
    process = start_command(directory, "train", *grid, "out=sweep", "cache=cache", "-m")
    parent, peaks = psutil.Process(process.pid), {}
    while process.poll() is None:
        started_count = len(list(directory.glob("sweep/*/log.txt")))
        try:
            memory = sum(member.memory_info().rss for member in (parent, *parent.children()))
        except psutil.Error:  # A trial has just ended.
            continue
        peaks[started_count] = max(peaks.get(started_count, 0), memory)
        time.sleep(0.05)
    with (directory / "sweep" / "ranking.csv").open() as file:
        rows = list(csv.DictReader(file))
    failed = [row for row in rows if row["status"] == "failed"]
    half = len(rows) // 2
    early_peak, late_peak = (
        max(peaks[n + 1] for n in part) for part in (range(half), range(half, len(rows)))
    )
    peak_text = f"{early_peak / 1e6:.0f} MB, then {late_peak / 1e6:.0f}"
    print(f"{len(rows)} trials, {len(failed)} failed: {peak_text}")
    if [
        row for row in rows if "1e+30" in row["overrides"]
    ] != failed or late_peak > 1.15 * early_peak:
        sys.exit("the wrong trials failed, or memory grew")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--trials", type=int, default=30, help="a multiple of three")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        if options.kills:
            check_kills(Path(directory), options.kills, options.seed)
        if options.trials:
            check_sweep(Path(directory), options.trials)


if __name__ == "__main__":
    main()
