"""Run independent jobs in parallel, in single-threaded worker processes."""

import os
import warnings
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import jax
from loky import cpu_count, get_reusable_executor

from geohybrid.numerics.backend.dispatch import is_cpu
from geohybrid.program_cache import enable_program_cache
from geohybrid.progress import create_progress_bar

MAX_CPU_DEVICES = 16
_INHERITED_JAX_OPTIONS = (
    "enable_x64",
    "compilation_cache_dir",
    "persistent_cache_min_compile_time_secs",
)


def configure_cpu_devices(cache: Path) -> None:
    """Configure one JAX CPU device per usable core, and the caches of programs under `cache`.

    Call it before JAX's first computation. The core count respects CPU affinity and cgroup quotas.
    """
    jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    enable_program_cache()
    if cpu_count() < (os.process_cpu_count() or 1):  # XLA's thread pool ignores a cgroup's quota.
        os.environ.setdefault("PJRT_NPROC", str(cpu_count()))
    if jax.config.jax_num_cpu_devices < 0:  # pyright: ignore[reportAttributeAccessIssue]
        jax.config.update("jax_num_cpu_devices", min(cpu_count(), MAX_CPU_DEVICES))


def _get_executor() -> Executor:
    if not is_cpu():  # An accelerator is not shared between processes.
        return ThreadPoolExecutor(1)
    # Compilation increases a worker's memory use, which loky reports as a leak.
    warnings.filterwarnings("ignore", message="(?s).*indicates a memory leak")
    options = {
        f"JAX_{name.upper()}": getattr(jax.config, f"jax_{name}") for name in _INHERITED_JAX_OPTIONS
    }
    # XLA sizes its thread pool by PJRT_NPROC.
    env = {"PJRT_NPROC": "1", "JAX_NUM_CPU_DEVICES": "1", "TQDM_DISABLE": "1"}
    env |= {name: str(value) for name, value in options.items() if value is not None}
    return get_reusable_executor(jax.local_device_count(), timeout=30, env=env)


def run_jobs[Key: Hashable](label: str, jobs: Mapping[Key, Callable[[], Any]]) -> dict[Key, Any]:
    """Run jobs in parallel, one per CPU device, or sequentially on an accelerator.

    Args:
        label: The label of the progress bar.
        jobs: Picklable functions without arguments. The first exception cancels those not started.

    Returns:
        The result of each job, under its key.
    """
    executor = _get_executor()
    futures = {key: executor.submit(job) for key, job in jobs.items()}
    try:
        with create_progress_bar(label, len(jobs), "job") as bar:
            for future in as_completed(futures.values()):
                future.result()
                bar.update()
    finally:
        for future in futures.values():
            future.cancel()
    return {key: future.result() for key, future in futures.items()}
