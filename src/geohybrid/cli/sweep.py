"""Run the trials of a grid or a search through the configured Hydra launcher."""

from collections.abc import Sequence
from functools import cache
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf
lazy from submitit.core.utils import UncompletedJobError

from geohybrid.cli.input_digests import check_inputs_unchanged, hash_files, list_input_paths
from geohybrid.cli.ranking import (
    LOG,
    RANKING_PLOT,
    RANKING_TABLE,
    TRIAL_FILE,
    Trial,
    rank_trials,
    read_trial,
    record_failure,
    write_ranking,
    write_trial,
)
from geohybrid.cli.schema import Figures, Search
from geohybrid.errors import InputError
from geohybrid.files import reject_symlinks
from geohybrid.io.run_record import read_record
from geohybrid.io.yaml_files import read_run_config
from geohybrid.locks import lock_directory
lazy from geohybrid.cli.figures import configure_figures
lazy from geohybrid.cli.search import run_search

JOURNAL_FILE = "study.journal"
_RESUME_MUTABLE_KEYS = ("resume", "out", "cache", "device", "logger", "figures", "sweep", "hydra")
"""Keys that may change when a sweep is resumed."""


def _get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _select_fixed_overrides(overrides: Sequence[str]) -> list[str]:
    return sorted(
        override
        for override in overrides
        if _get_override_key(override).replace("/", ".").split(".")[0] not in _RESUME_MUTABLE_KEYS
    )


class Trials:
    """Runs numbered trials in a sweep's directory. `swept` has the overrides that vary."""

    def __init__(self, sweeper: Any, directory: Path, swept: list[Override]) -> None:
        self.sweeper, self.directory = sweeper, directory
        self.keys = {override.key_or_group for override in swept}

    def check_trial(self, number: int, overrides: Sequence[str]) -> None:
        """Raise `InputError` if trial `number` has foreign files or had different `overrides`."""
        directory = self.directory / str(number)
        reject_symlinks([directory, directory / LOG])
        if not (directory / TRIAL_FILE).exists() and any(directory.glob("[!.]*")):
            raise InputError(f"{directory} was not written by a sweep; choose another out=")
        if (directory / TRIAL_FILE).exists():
            stored_overrides = read_trial(directory).overrides
            if stored_overrides != _select_fixed_overrides(overrides):
                change = " ".join(
                    sorted(set(stored_overrides) ^ set(_select_fixed_overrides(overrides)))
                )
                raise InputError(
                    f"cannot resume {self.directory}: trial {number} differs in {change}"
                )

    def run_batch(self, first_number: int, batch: list[list[str]]) -> list[Trial]:
        """Launch one trial per list of overrides, and return their records when all have ended."""
        self.sweeper.validate_batch_is_legal(batch)
        directories = [self.directory / str(first_number + index) for index in range(len(batch))]
        for number, overrides in enumerate(batch, first_number):
            self.check_trial(number, overrides)
        for directory, overrides in zip(directories, batch, strict=True):
            directory.mkdir(exist_ok=True)
            if not (directory / TRIAL_FILE).exists():
                label = " ".join(
                    override for override in overrides if _get_override_key(override) in self.keys
                )
                write_trial(directory, Trial(_select_fixed_overrides(overrides), label))
        if queue := _get_submitit_parameters(self.sweeper.launcher):
            # The launcher stops waiting for a job array at its first lost job.
            with ThreadPool(min(len(batch), queue.get("array_parallelism", len(batch)))) as pool:
                pool.starmap(self._submit_trial, enumerate(batch, first_number), chunksize=1)
        else:
            self._launch_trials(first_number, batch)
        return [read_trial(directory) for directory in directories]

    def _launch_trials(self, first_number: int, batch: list[list[str]]) -> None:
        for result in self.sweeper.launcher.launch(batch, initial_job_idx=first_number):
            _ = result.return_value  # Raises if the launcher failed.

    def _submit_trial(self, number: int, overrides: list[str]) -> None:
        """Run a trial in the queue, and record a failure if its job times out or is lost."""
        directory = self.directory / str(number)
        if read_trial(directory).status == "finished":
            return
        try:
            self._launch_trials(number, [overrides])
        except UncompletedJobError:
            record_failure(directory, "its job timed out or was lost; see the logs in .submitit")


def _has_several_values(override: Override) -> bool:
    if override.is_choice_sweep():
        return len(list(override.sweep_iterator())) > 1
    return override.is_sweep_override()


def _check_directory(directory: Path, resume: bool) -> None:
    """Reject a sweep directory with foreign files or links, or with trials of other inputs."""
    reject_symlinks([directory / JOURNAL_FILE, directory / ".submitit"])
    trials = rank_trials(directory)
    if trials and not resume:
        raise InputError(f"{directory} already holds a sweep; choose another out=, or resume=true")
    # A search writes its journal before its first trial, so a resumed one may have only that.
    plots = [path.name for path in directory.glob(f"{RANKING_PLOT}.*")]
    for name in (RANKING_TABLE, *plots, *([] if resume else [JOURNAL_FILE])):
        if not trials and (directory / name).exists():
            raise InputError(f"{directory / name} would be overwritten; choose another out=")
    hash_files_cached = cache(hash_files)
    for path, trial in trials.items():
        if trial.status == "finished" and (recorded := read_record(path).get("inputs")):
            paths = list_input_paths(read_run_config(path), "evaluate")
            current = {key: hash_files_cached(paths[key]) for key in paths if key in recorded}
            check_inputs_unchanged(directory, recorded, current, paths)


def _get_submitit_parameters(launcher: Any) -> dict[str, Any]:
    """Return the parameters of a submitit launcher, or an empty dictionary for any other."""
    parameters = getattr(launcher, "params", {})
    return parameters if "submitit_folder" in parameters else {}


def _isolate_submitit_files(launcher: Any) -> None:
    """Give submitit a new subdirectory, since it unpickles any result file with a job's id."""
    if parameters := _get_submitit_parameters(launcher):
        directory = parameters["submitit_folder"]
        parameters["submitit_folder"] = directory.replace(".submitit/", f".submitit/{uuid4().hex}/")


def run_sweep(sweeper: Any, arguments: list[str]) -> None:
    """Run the grid in `arguments`, or the search in the config, and rank the trials.

    Args:
        sweeper: The Hydra sweeper, which holds the config and the launcher.
        arguments: The command-line overrides.

    Raises:
        InputError: If the sweep directory cannot be used or resumed, or every trial fails.
    """
    config, directory = sweeper.config, Path(sweeper.config.hydra.sweep.dir)
    parser = OverridesParser.create(config_loader=sweeper.hydra_context.config_loader)
    overrides = parser.parse_overrides(arguments)
    swept = [override for override in overrides if _has_several_values(override)]
    grid = sweeper.split_arguments(overrides, None)[0]
    if config.sweep is not None and swept:
        raise InputError(f"with sweep=, put {swept[0].input_line} in sweep.space")
    _check_directory(directory, config.resume)
    _isolate_submitit_files(sweeper.launcher)
    settings: Any = OmegaConf.to_object(OmegaConf.merge(Search, config.sweep or {}))
    space = parser.parse_overrides(settings.space)
    choices = [override for override in space if override.is_choice_sweep()]
    first_choices = [f"{x.get_key_element()}={next(x.sweep_string_iterator())}" for x in choices]
    sweeper.validate_batch_is_legal([[*grid[0], *first_choices]])
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory, "sweep"):
        print(f"Sweeping in {directory}; each trial's output is in its log.txt", flush=True)
        if config.sweep is None:
            Trials(sweeper, directory, swept).run_batch(0, grid)
        else:
            run_search(Trials(sweeper, directory, space), settings, space, grid[0], config.seed)
        configure_figures(
            cast(Figures, OmegaConf.to_object(OmegaConf.merge(Figures, config.figures)))
        )
        print(f"\n{write_ranking(directory)}\n\nThe table and its plot are in {directory}")
    if all(trial.status != "finished" for trial in rank_trials(directory).values()):
        raise InputError("every trial failed")
