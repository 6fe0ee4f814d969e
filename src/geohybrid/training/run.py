"""The progress of a training run, and its checkpoint file."""

from math import inf, isfinite
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import optax
from jaxtyping import PyTree

from geohybrid.errors import InputError
from geohybrid.files import CHECKPOINT
from geohybrid.io.weights import load_tree, read_notes, save_tree

type Row = dict[str, Any]
"""The `step`, `score` and mean `loss` since the previous validation. None means non-finite."""


class State(NamedTuple):
    """The trainable weights, optimiser state and member states that a training step updates."""

    weights: PyTree
    optimiser: optax.OptState
    members: PyTree


class TrainingRun(NamedTuple):
    """The progress of training. It is immutable, so an interruption cannot corrupt it.

    Attributes:
        state: The state after `step` steps.
        best: The trainable weights that validation has selected.
        step: The number of completed steps.
        failures: The number of consecutive steps, up to the latest, with a non-finite loss.
        losses: The finite losses since the last validation.
        history: One row per validation.
    """

    state: State
    best: PyTree
    step: int = 0
    failures: int = 0
    losses: tuple[float, ...] = ()
    history: list[Row] = []

    def record_step(self, state: State, loss: float) -> TrainingRun:
        """Return the run after one more training step."""
        run = self._replace(state=state, step=self.step + 1)
        if not isfinite(loss):
            return run._replace(failures=self.failures + 1)
        return run._replace(failures=0, losses=(*self.losses, loss))

    def record_validation(self, score: float, weights: PyTree, keep: str) -> TrainingRun:
        """Return the run after a validation of `weights`."""
        is_better = score < (get_best_score(self.history) if keep == "best" else inf)
        row = {
            "step": self.step,
            "loss": fmean(self.losses) if self.losses else None,
            "score": score if isfinite(score) else None,
        }
        best = weights if is_better else self.best
        return self._replace(best=best, losses=(), history=[*self.history, row])


def get_best_score(history: list[Row]) -> float:
    """Return the lowest finite score in `history`, or infinity if it has none."""
    return min((row["score"] for row in history if row["score"] is not None), default=inf)


def get_kept_score(history: list[Row], keep: str) -> float:
    """Return the score in `history` of the weights that `keep`, "best" or "last", selects."""
    finite = [row for row in history if row["score"] is not None]
    return get_best_score(finite if keep == "best" else finite[-1:])


def save_checkpoint(out: Path, run: TrainingRun, notes: dict[str, Any]) -> None:
    """Write `run` and the task's `notes` atomically to the checkpoint in the directory `out`."""
    progress = dict(zip(TrainingRun._fields[2:], run[2:], strict=True))
    save_tree(out / CHECKPOINT, run[:2], notes | progress)


def restore_checkpoint(out: Path, initial: TrainingRun, notes: dict[str, Any]) -> TrainingRun:
    """Return the run in the checkpoint in `out`, or `initial` if there is no checkpoint.

    Args:
        out: The run directory.
        initial: A new run, which defines the structure of the arrays.
        notes: The task's metadata, which must equal the stored metadata.

    Raises:
        InputError: If the file is not a checkpoint, or its notes or array shapes differ.
    """
    path = out / CHECKPOINT
    if not path.exists():
        return initial
    stored = read_notes(path)
    if not stored.keys() >= set(TrainingRun._fields[2:]):
        raise InputError(f"{path} is not a checkpoint")
    changed = [k for k in notes if _drop_signatures(stored.get(k)) != _drop_signatures(notes[k])]
    if changed:
        raise InputError(
            f"cannot resume from {path}: the {changed[0]} has changed since the run began"
        )
    return TrainingRun(
        *load_tree(path, initial[:2]), *(stored[name] for name in TrainingRun._fields[2:])
    )


def _drop_signatures(note: Any) -> Any:
    """Clear a provenance's signatures, which are redundant and absent in older checkpoints."""
    return note | {"signatures": None} if isinstance(note, dict) else note
