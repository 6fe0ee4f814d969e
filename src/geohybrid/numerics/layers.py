"""Operations on fields with shape (y, x) for one layer, or (layer, y, x) for several."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array, Float

from geohybrid.numerics.backend.dispatch import compute_matmul, map_on_device

type State = Float[Array, "*layer y x"]


def map_layers(function: Callable[..., Any], field: State, *others: Any) -> Any:
    """Apply `function` to each layer of `field` and of the pytrees `others`, and stack."""
    if field.ndim == 2:
        return function(field, *others)
    return map_on_device(lambda parts: function(*parts), (field, *others))


def mix_layers(matrix: Float[Array, "layer layer"], field: State) -> State:
    """Return the product of `matrix` and `field` along the layer axis."""
    if field.ndim == 2:
        return matrix[0, 0] * field
    return compute_matmul(matrix, field.reshape(len(field), -1)).reshape(field.shape)
