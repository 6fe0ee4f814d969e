"""The manual's commands, in order and in one directory, with keys added that make them small."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import SMALL, TRUTH, run_command
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser

from geohybrid.cli.config import compose
from geohybrid.cli.implied import infer_overrides
from geohybrid.files import MODEL_NAMES, ROOT

pytestmark = pytest.mark.slow

SIZE_OVERRIDES = [*SMALL, "train.steps=2", "train.batch_size=1", "train.validation_starts=1"]
SIZE_OVERRIDES += [
    "data.spinup_years=0",
    "data.coarse_spinup_years=0",
    "eval.days=2",
    "eval.climate_years=0",
]
SIZE_OVERRIDES += ["eval.inspect=false", "eval.refinements=[]", "assimilation.cycles=1"]
SIZE_OVERRIDES += ["assimilation.iterations=2", "assimilation.check_adjoint=false"]
ATLANTIC = "grid.dx=160e3 basin.resolution=160e3 data.truth.dx=80e3 data.stored_dx=160e3"
FAST_SCHEME = "scheme=fixed_kernel"
"""Compiles in a tenth of the time, for commands that are about something else."""
REPLACEMENTS = {
    "basin=north_atlantic": f"basin=north_atlantic {ATLANTIC} scheme=weno5",
    "out=outputs/decay": f"out=outputs/decay data.test_years=[1,2] {FAST_SCHEME}",
    "init_from=outputs/decay": f"init_from=outputs/decay {FAST_SCHEME}",
    "basin=island": f"basin=island {FAST_SCHEME}",
    "seed=0,1,2": f"seed=0 {FAST_SCHEME}",
    "sweep.trials=40": "sweep.trials=1",
    "sweep.trials=60": "sweep.trials=2",
    "sweep=gyre": f"sweep=gyre {FAST_SCHEME}",
    "basin.walls=no_slip": "basin.walls=no_slip scheme=weno5",
    "assimilation.window_days=20": "assimilation.window_days=20 scheme=upwind5",
    "data.path=first_guess.nc": "data.path=first_guess.nc scheme=upwind5",
}
COMPOSE_ONLY_PATTERN = r"neuralgcm|outputs/teacher|distributed\.|experiment=ladder"
COMPOSE_ONLY_PATTERN += r"|two_layer|three_layer|pyqg_benchmark|shallow_water|vortex_shear"
COMPOSE_ONLY_PATTERN += r"|etopo20|dt_med"
"""Commands that download, need a cluster or cannot be made small. Other tests cover them."""


def collect_commands():
    sybil = Sybil([CodeBlockParser(language="sh", evaluator=lambda example: None)])
    commands = []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for example in sybil.parse(page):
            for line in example.parsed.replace("\\\n", " ").splitlines():
                if match := re.match(r"(?:python |geohybrid-)(train|evaluate)(?:\.py)? (.*)", line):
                    commands.append(shlex.join([match[1], *shlex.split(match[2], comments=True)]))
    return list(dict.fromkeys(commands))


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("work_directory")
    for name in ("truth.nc", "first_guess.nc"):
        shutil.copy(TRUTH, work_directory / name)
    y, x = np.indices((32, 32))
    xr.Dataset({"mask": (("y", "x"), x + y > 6)}).to_netcdf(work_directory / "mask.nc")
    stress = {"taux": (("y", "x"), -0.02 * np.cos(y / 5)), "tauy": (("y", "x"), 0.0 * x)}
    xr.Dataset(stress).to_netcdf(work_directory / "stress.nc")
    positions = np.linspace(1e5, 9e5, 9)
    tracks = {"time": range(9), "x": positions, "y": positions, "value": 0.01, "error": 0.001}
    pd.DataFrame(tracks).to_csv(work_directory / "tracks.csv")
    (work_directory / "conf" / "scheme").mkdir(parents=True)
    scheme_config = "name: mine\n_target_: geohybrid.numerics.schemes.linear.Upwind5\n"
    (work_directory / "conf" / "scheme" / "mine.yaml").write_text(scheme_config)
    return work_directory


@pytest.mark.parametrize("command", collect_commands())
def test_documented_command_runs(work_directory, command):
    script, *arguments = shlex.split(command)
    if re.search(COMPOSE_ONLY_PATTERN, command):
        assert compose(*infer_overrides(arguments), *arguments).model.name in MODEL_NAMES
        return
    arguments = [
        part for argument in arguments for part in REPLACEMENTS.get(argument, argument).split()
    ]
    explicit_keys = {argument.partition("=")[0] for argument in arguments}
    explicit_keys |= (
        {"train.horizon_days", "train.tracer_weight"} if "sweep" in explicit_keys else set()
    )
    added = [key for key in SIZE_OVERRIDES if key.partition("=")[0] not in explicit_keys]
    output = run_command(work_directory, script, *added, *arguments)
    assert re.search(r"Score|Groups|finished|comparison\.html|\.svg", output)
