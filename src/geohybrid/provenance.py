"""The data that each set of weights in this process was fitted to.

A scheme is a pytree of arrays with no metadata, so its provenance is looked up by its values.
"""

from jaxtyping import PyTree

from geohybrid.io.weights import Provenance, hash_tree

_PROVENANCE_BY_DIGEST: dict[str, Provenance] = {}


def register_provenance(weights: PyTree, provenance: Provenance | None) -> None:
    """Record that `weights` were fitted to the data that `provenance` describes, if any."""
    if provenance:
        _PROVENANCE_BY_DIGEST[hash_tree(weights)] = provenance


def find_provenance(weights: PyTree) -> Provenance | None:
    """Return the provenance of weights that this process loaded or trained, or else None."""
    return _PROVENANCE_BY_DIGEST.get(hash_tree(weights))
