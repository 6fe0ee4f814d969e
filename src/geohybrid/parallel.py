"""Run the members of a batch in parallel, over the devices of every process."""

from collections.abc import Callable
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from geohybrid.numerics.backend.dispatch import map_on_device


def is_writer() -> bool:
    """Return whether this process writes the job's files. Only process 0 does."""
    return jax.process_index() == 0


def count_devices_per_process(size: int) -> int:
    """Return the most local devices over which a batch of `size` members divides evenly."""
    members_per_process = ceil(size / jax.process_count())
    return max(n for n in range(1, jax.local_device_count() + 1) if members_per_process % n == 0)


def make_replicated_sharding(size: int) -> NamedSharding:
    """Return a sharding that replicates an array on the devices that `size` members use."""
    count = count_devices_per_process(size)
    devices = [jax.local_devices(process)[:count] for process in range(jax.process_count())]
    return NamedSharding(Mesh(np.ravel(devices), ("batch",)), PartitionSpec())


def map_batch(function: Callable[[Any, Any], Any], shared: PyTree, batch: PyTree) -> PyTree:
    """Apply `function(shared, member)` to each member of a batch, in parallel over the devices.

    Args:
        function: A traceable function.
        shared: Arrays that are replicated on every device.
        batch: Arrays with a leading member axis.

    Returns:
        The results, stacked along a leading member axis and replicated on every device.
    """
    size = len(jax.tree.leaves(batch)[0])
    replicated = make_replicated_sharding(size)
    mapped = jax.shard_map(
        lambda shared, shard: map_on_device(lambda member: function(shared, member), shard),
        mesh=replicated.mesh,
        in_specs=(PartitionSpec(), PartitionSpec("batch")),
        out_specs=PartitionSpec("batch"),
        check_vma=False,
    )
    # Pad with repeated members, so that every process has the same count.
    if padding_count := -size % jax.process_count():
        batch = jax.tree.map(
            lambda x: jnp.asarray(x)[np.arange(size + padding_count) % size], batch
        )
    # Replicate the results, so that the rounding of their sum is independent of the sharding.
    results = jax.lax.with_sharding_constraint(mapped(shared, batch), replicated)
    return jax.tree.map(lambda x: x[:size], results)
