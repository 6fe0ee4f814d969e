"""Differences, averages and sums of shifted copies of a two-dimensional field."""

from collections.abc import Sequence

from jaxtyping import Array

from geohybrid.numerics.backend.barriers import Field, slice_block


def slice_shifted_blocks(field: Field, starts: Sequence[tuple[int, int]]) -> list[Field]:
    """Return the largest blocks of one common shape that begin at each (row, column) index."""
    max_row, max_column = (max(offsets) for offsets in zip(*starts, strict=True))
    shape = (field.shape[0] - max_row, field.shape[1] - max_column)
    return [slice_block(field, start, shape) for start in starts]


def sum_arrays(arrays: Sequence[Array]) -> Array:
    """Return the elementwise sum of the arrays, without stacking them."""
    return sum(arrays[1:], start=arrays[0])


def compute_difference(field: Field, axis: int) -> Field:
    """Return the forward difference along `axis`, which is one element shorter than `field`."""
    current, following = slice_shifted_blocks(field, [(0, 0), (1 - axis, axis)])
    return following - current


def average_four_points(field: Field) -> Field:
    """Average from cell centres to interior corners, or from corners to centres."""
    return 0.25 * sum_arrays(slice_shifted_blocks(field, [(0, 0), (0, 1), (1, 0), (1, 1)]))


def sum_neighbours(padded: Field) -> Field:
    """Return the sum of the four nearest neighbours of each cell inside a margin of one."""
    return sum_arrays(slice_shifted_blocks(padded, [(0, 1), (2, 1), (1, 0), (1, 2)]))
