"""Time the commands with a cold cache and with a warm one."""

import argparse
import re
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from geohybrid.files import ROOT, get_example_path

DATA_KEYS = {
    "DATA": f"data.path={get_example_path()}",
    "PYQG_DATA": f"data.path={ROOT / 'tests' / 'data' / 'pyqg_eddy_256.nc'}",
    "SHALLOW_DATA": f"data.path={ROOT / 'tests' / 'data' / 'shallow_water_16km_truth.nc'}",
}
"""The override that replaces each of these words, since a path may contain spaces."""
FORECAST = "evaluate.py eval.days=10 eval.climate_years=0"
TRUTH_8KM = "data.truth.dx=8000 data.truth.dt=14400 data.spinup_years=0 data.coarse_spinup_years=0 "
TRUTH_8KM += "data.test_years=[0,0.1] data.train_years=[1,2]"
TABLE = {
    "`--help`": "train.py --help",
    "a mistake in the config": "train.py train.stps=1",
    "10-day forecast, with figures": f"{FORECAST} DATA",
}
SURVEY = {
    "forecast at 64²": f"{FORECAST} DATA grid=16km",
    "forecast at 300 x 200": f"{FORECAST} {TRUTH_8KM} physics.length=2.4e6 physics.length_y=1.6e6",
    "2-day forecast at 1024²": f"{FORECAST} DATA grid.dx=1000 grid.dt=1800 eval.days=2",
    "forecast round an island": f"{FORECAST} {TRUTH_8KM} basin=island",
    "forecast in three layers": f"{FORECAST} {TRUTH_8KM} physics=three_layer",
    "forecast in two-layer turbulence": f"{FORECAST} physics=two_layer_eddy PYQG_DATA",
    "forecast in shallow water": f"{FORECAST} model=shallow_water SHALLOW_DATA",
    "a year's free run": f"{FORECAST} DATA eval.climate_years=1 eval.inspect=false",
    "training, 20 steps": "train.py DATA train.steps=20",
    "default training, to its first step": "train.py train.steps=1",
    "sweep of 4 small trials": "train.py -m DATA seed=range(4) train.steps=20 scheme=fixed_kernel",
    "the ladder": "evaluate.py experiment=ladder",
    "comparing three schemes": f"{FORECAST} DATA compare=[weno_z,learned_weno]",
    "4D-Var, one window": "evaluate.py DATA experiment=4dvar assimilation.cycles=1",
    "NeuralGCM, a 6-hour forecast": "evaluate.py model=neuralgcm data=snapshot eval.hours=6",
}


def time_command(command: str, device: str) -> list[float]:
    """Return the seconds with an empty cache, and then with the cache that this run filled."""
    script, *overrides = (DATA_KEYS.get(token, token) for token in command.split())
    times = []
    with TemporaryDirectory() as directory:
        for _ in range(2):
            start = time.perf_counter()
            arguments = [
                sys.executable,
                ROOT / script,
                "cache=cache",
                f"device={device}",
                *overrides,
            ]
            result = subprocess.run(arguments, cwd=directory, capture_output=True, text=True)
            times.append(time.perf_counter() - start)
            if result.returncode and "unknown key 'train.stps'" not in result.stderr:
                sys.exit(result.stderr)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--survey", metavar="PATTERN", help="time the other features whose names match"
    )
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    arguments = parser.parse_args()
    commands = TABLE
    if arguments.survey is not None:
        commands = {
            name: command for name, command in SURVEY.items() if re.search(arguments.survey, name)
        }
    print("| Command | Cold, s | Warm, s |\n| --- | --- | --- |")
    for name, command in commands.items():
        cold, warm = time_command(command, arguments.device)
        print(f"| {name} | {cold:.1f} | {warm:.1f} |", flush=True)


if __name__ == "__main__":
    main()
