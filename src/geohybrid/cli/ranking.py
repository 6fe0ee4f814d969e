"""Read, write and rank the records of a sweep's trials."""

import csv
import json
from contextlib import suppress
from math import inf, isfinite
from pathlib import Path
from typing import NamedTuple

from geohybrid.errors import InputError
from geohybrid.files import write_atomically, write_json
lazy from geohybrid.evaluation.summary import format_text_table
lazy from geohybrid.plots.figures import write_figures

TRIAL_FILE = "trial.json"
LOG = "log.txt"
RANKING_TABLE, RANKING_PLOT = "ranking.csv", "ranking"
MAX_COMPARED_TRIALS = 5


class Trial(NamedTuple):
    """The contents of trial.json.

    Attributes:
        overrides: The overrides that a resumed sweep must repeat.
        label: The swept overrides, as text.
        status: "waiting", "finished" or "failed".
        score: The score of a finished trial, if it is finite. Lower is better.
        reason: The error message of a failed trial.
    """

    overrides: list[str]
    label: str
    status: str = "waiting"
    score: float | None = None
    reason: str = ""


def read_trial(directory: Path) -> Trial:
    """Read trial.json in `directory`, raising `InputError` if it is malformed."""
    path = directory / TRIAL_FILE
    with suppress(ValueError, TypeError):
        match Trial(**json.loads(path.read_bytes())):
            case Trial(list(), str(), str(), float() | int() | None, str()) as trial:
                return trial._replace(overrides=list(map(str, trial.overrides)))
    raise InputError(f"{path} is not a trial record written by geohybrid")


def write_trial(directory: Path, trial: Trial) -> None:
    """Write trial.json in `directory`, with a non-finite score as null."""
    score = trial.score if trial.score is not None and isfinite(trial.score) else None
    write_json(directory / TRIAL_FILE, trial._replace(score=score)._asdict())


def record_failure(directory: Path, reason: str) -> None:
    """Mark the trial in `directory` as failed, and report it."""
    write_trial(directory, read_trial(directory)._replace(status="failed", reason=reason))
    print(f"Trial {directory.name} failed: {reason}", flush=True)


def rank_trials(sweep: Path) -> dict[Path, Trial]:
    """Return the trials in `sweep`, with the best first and the failures last."""
    directories = [
        path.parent for path in sweep.glob(f"*/{TRIAL_FILE}") if path.parent.name.isdecimal()
    ]
    trials = {
        directory: read_trial(directory)
        for directory in sorted(directories, key=lambda path: int(path.name))
    }

    def get_sort_key(directory: Path) -> tuple[bool, float]:
        trial = trials[directory]
        return trial.status != "finished", inf if trial.score is None else trial.score

    return {directory: trials[directory] for directory in sorted(trials, key=get_sort_key)}


def expand_sweeps(names: list[str]) -> list[str]:
    """Return `names` with each sweep directory replaced by its best finished trials."""
    expanded = []
    for name in names:
        trials = rank_trials(Path(name).expanduser())
        best = [str(directory) for directory, trial in trials.items() if trial.status == "finished"]
        expanded += best[:MAX_COMPARED_TRIALS] or [name]
    return expanded


def write_ranking(sweep: Path) -> str:
    """Write ranking.csv and its figure, and return the table."""
    trials = rank_trials(sweep)
    rows = [["trial", "score", "status", "overrides", "reason"]]
    for directory, trial in trials.items():
        score = "" if trial.score is None else f"{trial.score:.5g}"
        rows.append([directory.name, score, trial.status, trial.label, trial.reason])
    with (
        write_atomically(sweep / RANKING_TABLE) as path,
        path.open("w", newline="") as file,
    ):
        csv.writer(file).writerows(rows)
    scores = {
        f"{directory.name}: {trial.label}": trial.score for directory, trial in trials.items()
    }
    write_figures(sweep, RANKING_PLOT, scores=scores)
    return format_text_table(rows)
