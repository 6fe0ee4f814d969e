"""Evaluation of a face function in tiles of rows, so that its intermediates stay in the cache."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from geohybrid.numerics.backend.barriers import Field, apply_optimization_barrier
from geohybrid.numerics.backend.dispatch import map_on_device, uses_cpu_optimisations

type Fields = dict[str, Field]
"""Fields on cells or faces, each with a margin that is the same on every side."""
type FaceFunction = Callable[[Fields, ArrayLike | None, Literal[0, 1]], PyTree]
"""Maps the fields, a time step and an axis to arrays on the faces normal to that axis."""

MIN_TILE_CELLS, MIN_TILE_ROWS = 2048, 16
MAX_UNTILED_CELLS = {"network": 8192, "gradient": 32768}
"""The largest grids that are faster untiled. A classical scheme's forward pass is never tiled."""


def map_tiles(
    function: FaceFunction,
    shape: tuple[int, ...],
    fields: Fields,
    dt: ArrayLike | None,
    has_network: bool,
    transposed_fields: Callable[[], Fields] | None = None,
) -> tuple[PyTree, PyTree]:
    """Evaluate `function` on the x-faces and on the y-faces of a grid of `shape` cells.

    Args:
        function: It may close over traced values only if `has_network` is true.
        shape: The rows and columns of cells.
        fields: The inputs of `function`.
        dt: The time step, which is passed on.
        has_network: Whether `function` is as expensive as a neural network.
        transposed_fields: For a square grid of square cells, returns the fields of the transposed
            flow. One compiled loop then serves both axes.
    """

    def map_untiled(fields: Fields, dt: ArrayLike | None) -> tuple[PyTree, PyTree]:
        return apply_optimization_barrier((function(fields, dt, 1), function(fields, dt, 0)))

    def map_tiled(fields: Fields, dt: ArrayLike | None) -> tuple[PyTree, PyTree]:
        tiles = _split_into_tiles(fields, shape)
        east, north = _map_over_tiles(partial(map_untiled, dt=dt), tiles)
        return _join_tiles(east, shape, -1), _join_tiles(north, shape, -2)

    if has_network and transposed_fields and uses_cpu_optimisations():
        return _map_tiles_transposed(function, shape, fields, transposed_fields(), dt)
    if not _should_tile(shape, "network" if has_network else "gradient"):
        return map_untiled(fields, dt)
    if has_network:
        return map_tiled(fields, dt)
    map_with_tiled_gradient = jax.custom_jvp(map_untiled)
    map_with_tiled_gradient.defjvp(partial(jax.jvp, map_tiled))
    return map_with_tiled_gradient(fields, dt)


def _map_tiles_transposed(
    function: FaceFunction,
    shape: tuple[int, ...],
    fields: Fields,
    transposed: Fields,
    dt: ArrayLike | None,
) -> tuple[PyTree, PyTree]:
    both_tiles = _split_into_tiles(fields, shape), _split_into_tiles(transposed, shape)
    tiles = jax.tree.map(lambda *x: jnp.concatenate(x), *both_tiles)
    stacked = _map_over_tiles(lambda tile: apply_optimization_barrier(function(tile, dt, 1)), tiles)
    east = _join_tiles(jax.tree.map(lambda x: x[: len(x) // 2], stacked), shape, -1)
    north = _join_tiles(jax.tree.map(lambda x: x[len(x) // 2 :], stacked), shape, -1)
    return east, apply_optimization_barrier(jax.tree.map(jnp.matrix_transpose, north))


def _should_tile(shape: tuple[int, ...], workload: str) -> bool:
    return uses_cpu_optimisations() and shape[0] * shape[1] > MAX_UNTILED_CELLS[workload]


def _split_into_tiles(fields: Fields, shape: tuple[int, ...]) -> dict[str, Array]:
    """Stack overlapping tiles along a new first axis, without each row's or column's last face."""
    ny, nx = shape
    margins = {name: (len(field) - ny) // 2 * 2 for name, field in fields.items()}
    min_rows = max(MIN_TILE_ROWS, MIN_TILE_CELLS // nx)
    max_tile_count = ny // min_rows if _should_tile(shape, "network") else 1
    row_count = max(ceil(ny / max(1, max_tile_count)), *margins.values())
    tile_count = ceil(ny / row_count)

    def split_field(field: Field, margin: int) -> Array:
        padding = (tile_count + 1) * row_count - ny - margin
        cropped = apply_optimization_barrier(field)[: ny + margin, : nx + margin]
        blocks = apply_optimization_barrier(jnp.pad(cropped, ((0, padding), (0, 0))))
        blocks = blocks.reshape(tile_count + 1, row_count, -1)
        return apply_optimization_barrier(jnp.concatenate([blocks[:-1], blocks[1:, :margin]], 1))

    return jax.tree.map(split_field, fields, margins)


def _map_over_tiles(function: Callable[[Fields], PyTree], tiles: dict[str, Array]) -> PyTree:
    """Apply `function` to each tile. A gradient recomputes it, which is faster than storing it."""

    @partial(jax.checkpoint, prevent_cse=False)
    def apply_to_tile(tile: Fields) -> PyTree:
        return function(apply_optimization_barrier(tile))

    return map_on_device(apply_to_tile, tiles)


def _join_tiles(tiles: PyTree, shape: tuple[int, ...], axis: int) -> PyTree:
    """Invert `_split_into_tiles`. The last face equals the first, for walls and periodic axes."""

    def join_array(values: Array) -> Array:
        values = jnp.moveaxis(values, 0, -3).reshape(*values.shape[1:-2], -1, shape[1])
        values = values[..., : shape[0], :]
        return jnp.concatenate([values, jax.lax.slice_in_dim(values, 0, 1, axis=axis)], axis)

    return apply_optimization_barrier(jax.tree.map(join_array, tiles))
