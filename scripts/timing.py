"""Timing utilities for the benchmarks."""

import os
import time
from collections.abc import Callable, Sequence


def set_cpu_affinity(count: int) -> None:
    """Restrict the process to `count` cores. Call it before JAX creates its thread pool."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def measure_best_seconds(
    jobs: Sequence[tuple[str, Callable[[], object]]], rounds: int
) -> dict[str, float]:
    """Return each name's minimum time over `rounds`. Jobs are interleaved to equalise the load."""
    best = {name: float("inf") for name, _ in jobs}
    for _ in range(rounds):
        for name, job in jobs:
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best
