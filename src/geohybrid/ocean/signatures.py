"""Recognise snapshots by their content, whatever file, precision or grid they are stored in.

A snapshot's signature is the mean of the top layer's q over a few blocks of open water. Averaging
to a coarser grid preserves it, and rounding changes it far less than the flow does in a day.
"""

import base64
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float
lazy from scipy.spatial import KDTree

from geohybrid.numerics.regrid import average_by_overlap
from geohybrid.ocean.domain import Domain, get_finest_wet_mask, list_nested_domains

BLOCK_COUNT = 16
STEP_TOLERANCE = 0.25
"""The largest distance of a match, relative to the distance between consecutive signatures."""
SPREAD_TOLERANCE = 0.1
"""The same, relative to the signatures' standard deviation. It bounds widely spaced snapshots."""


class Signatures(TypedDict):
    """The signatures of a series of snapshots, as stored in the notes of weights."""

    shape: list[int]
    """The rows and columns of the grid of blocks."""
    blocks: list[int]
    """The flat indices of the blocks that are used."""
    means: str
    """A little-endian float32 array (time, block) in base64."""


def compute_signatures(periods: Sequence[xr.DataArray], domain: Domain) -> Signatures:
    """Return the signatures of several series of states on the grid of `domain`."""
    shape, blocks = _select_blocks(domain)
    means = np.concatenate([_average_blocks(q, shape, blocks) for q in periods]).astype("<f4")
    return {"shape": shape, "blocks": blocks, "means": base64.b64encode(means.tobytes()).decode()}


def match_signatures(q: xr.DataArray, signatures: Signatures) -> Bool[np.ndarray, " time"]:
    """Return which snapshots of `q` match a signature, or lie between two consecutive ones."""
    blocks = signatures["blocks"]
    candidates = _average_blocks(q, signatures["shape"], blocks)
    reference = np.frombuffer(base64.b64decode(signatures["means"]), "<f4").reshape(-1, len(blocks))
    return _match_trajectory(candidates, reference.astype(float))


def _match_trajectory(
    candidates: Float[np.ndarray, "time block"], reference: Float[np.ndarray, "reference block"]
) -> Bool[np.ndarray, " time"]:
    """Return which candidates are close to the piecewise linear path through `reference`."""
    steps = np.diff(reference, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    spread = np.linalg.norm(reference.std(axis=0))
    tolerances = np.minimum(STEP_TOLERANCE * lengths, SPREAD_TOLERANCE * spread)
    tree, is_match = KDTree(candidates), np.zeros(len(candidates), bool)
    for index in np.flatnonzero(lengths):
        start, step, length = reference[index], steps[index], lengths[index]
        nearby = tree.query_ball_point(start + step / 2, length / 2 + tolerances[index])
        offsets = candidates[nearby] - start
        fractions = (offsets @ step / length**2).clip(0, 1)
        distances = np.linalg.norm(offsets - fractions[:, None] * step, axis=1)
        is_match[nearby] |= distances < tolerances[index]
    return is_match


def _select_blocks(domain: Domain) -> tuple[list[int], list[int]]:
    """Select `BLOCK_COUNT` land-free cells of the coarsest nested grid that has as many."""
    wet = get_finest_wet_mask(domain.physics)
    shape, blocks = domain.shape, np.flatnonzero(domain.wet)
    for nested in list_nested_domains(domain.physics, domain.shape):
        land_free = np.flatnonzero(average_by_overlap(wet, nested.shape) > 1 - 1e-9)
        if len(land_free) >= BLOCK_COUNT:
            shape, blocks = nested.shape, land_free
            break
    indices = np.unique(np.linspace(0, len(blocks) - 1, BLOCK_COUNT).round().astype(int))
    return list(shape), blocks[indices].tolist()


def _average_blocks(
    q: xr.DataArray, shape: Sequence[int], blocks: Sequence[int]
) -> Float[np.ndarray, "time block"]:
    top_layer = q.isel(layer=0, missing_dims="ignore").variable
    return np.array(
        [
            average_by_overlap(snapshot.values, tuple(shape)).ravel()[blocks]
            for snapshot in top_layer
        ]
    )
