"""The geometry of a wet mask.

Its outer edge is a wall. Where a function is given `is_periodic`, the x axis wraps around instead.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage, sparse

type WetMask = Bool[np.ndarray, "y x"]


def compute_corner_wet_fraction(
    wet: np.ndarray, is_periodic: bool = False
) -> Float[np.ndarray, "*batch y+1 x+1"]:
    """Return the fraction of the four cells around each corner that are true in `wet`."""
    batch = [(0, 0)] * (wet.ndim - 2)
    padded = np.pad(wet, [*batch, (0, 0), (1, 1)], "wrap" if is_periodic else "constant")
    padded = np.pad(padded, [*batch, (1, 1), (0, 0)]) / 4
    return padded[..., 1:, 1:] + padded[..., 1:, :-1] + padded[..., :-1, 1:] + padded[..., :-1, :-1]


def _label_components(
    mask: np.ndarray, structure: np.ndarray | None, is_periodic: bool
) -> Int[np.ndarray, "y x"]:
    """Return labels from 1 in row-major order for the connected parts of `mask`, and else 0."""
    extended = np.hstack([mask, mask[:, :1]]) if is_periodic else mask
    labels, count = ndimage.label(extended, structure)  # pyright: ignore[reportGeneralTypeIssues]
    if not is_periodic:
        return labels
    seam = np.ones(len(mask)), (labels[:, 0], labels[:, -1])
    graph = sparse.coo_array(seam, shape=(count + 1, count + 1))
    return sparse.csgraph.connected_components(graph, directed=False)[1][labels[:, :-1]]


def find_largest_water_body(wet: WetMask, is_periodic: bool = False) -> WetMask:
    """Return the largest set of wet cells that are connected through faces."""
    bodies = _label_components(wet, None, is_periodic)
    return wet & (bodies == np.bincount(bodies[wet], minlength=1).argmax())


def _label_land(wet: WetMask, is_periodic: bool) -> Int[np.ndarray, "y+2 x"]:
    """Label the land, with a row for each wall. Cells that share a corner are connected."""
    margin = 0 if is_periodic else 1
    land = ~np.pad(wet, ((1, 1), (margin, margin)))
    return _label_components(land, np.ones((3, 3)), is_periodic)[:, margin : margin + wet.shape[1]]


def label_islands(wet: WetMask, is_periodic: bool = False) -> Int[np.ndarray, "y x"]:
    """Return labels from 1 for the cells of each island, and 0 elsewhere."""
    labels = _label_land(wet, is_periodic)
    labels = np.where(np.isin(labels, labels[[0, -1], 0]), 0, labels)
    return np.unique(labels, return_inverse=True)[1][1:-1]


def find_outer_coasts(wet: WetMask) -> Bool[np.ndarray, "2 y+2 x"]:
    """Return the land joined to a channel's southern wall and to its northern one.

    Each mask has one extra row to the south and one to the north, for the walls themselves.
    """
    labels = _label_land(wet, is_periodic=True)
    return labels == labels[[0, -1], 0, None, None]


def find_nearest_water(wet: WetMask) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of the wet cell that is nearest to each cell."""
    rows, columns = ndimage.distance_transform_edt(
        ~wet, return_distances=False, return_indices=True
    )
    return rows, columns


def find_coastal_cells(wet: WetMask, distance: int) -> WetMask:
    """Return the wet cells within `distance` cells of land, not counting the outer edge."""
    return wet & (np.asarray(ndimage.distance_transform_edt(wet)) <= distance)


def trace_western_coast(
    wet: WetMask,
) -> tuple[Int[np.ndarray, "edge 2"], Int[np.ndarray, "edge 2"]]:
    """Follow the coast from the south-west to the north-west, with land on the left.

    Returns:
        For each edge, the (row, column) of the corner at which it begins, and the step to its end.
    """
    padded, rows = np.pad(wet, 1), np.flatnonzero(wet.any(axis=1))
    corner, step = np.array([rows[0], wet[rows[0]].argmax()]), np.array([1, 0])
    corners, steps = [], []
    while corner[0] <= rows[-1]:
        corners.append(corner)
        steps.append(step)
        corner, right = corner + step, np.array([-step[1], step[0]])
        on_right, on_left = (padded[*(corner + (step + side + 1) // 2)] for side in (right, -right))
        step = right if not on_right else -right if on_left else step
    return np.array(corners), np.array(steps)
