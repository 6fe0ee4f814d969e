"""Time training and an ensemble of forecasts on one core and on two, in interleaved rounds."""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import equinox as eqx
from timing import measure_best_seconds, set_cpu_affinity

from geohybrid.cli.build import build_named_scheme, build_ocean
from geohybrid.cli.config import compose
from geohybrid.evaluation.forecast import Forecasts
from geohybrid.files import CACHE, ROOT
from geohybrid.training.gyre import GyreTask
from geohybrid.training.loop import make_update
from geohybrid.training.optimiser import create_optimiser
from geohybrid.training.run import State
from geohybrid.workers import configure_cpu_devices
from geohybrid.xla import enable_wide_vectors

NAMES = ("4 steps of the default training", "8 forecasts of 16 days")


@cache
def make_jobs() -> dict[str, Callable[[], object]]:
    configure_cpu_devices(CACHE)
    data = f"data.path={ROOT / 'tests' / 'data' / 'gyre_8km_truth.nc'}"
    config = compose(data, "eval.days=16", "eval.every_days=2", "eval.start_every_days=2")
    model, source = build_ocean(config, build_named_scheme(config)[1])
    task = GyreTask(model, source, config.loss, config.train, 0)
    trained, frozen = eqx.partition(model.scheme, task.trainable)
    state = State(trained, create_optimiser(config.train).init(trained), task.make_initial_states())
    update = make_update(task, config.train)
    forecasts = Forecasts(source.select_unseen([]), config.eval)
    return {
        NAMES[0]: lambda: [float(update(state, frozen, task.make_batch(n))[1]) for n in range(4)],
        NAMES[1]: lambda: forecasts.score("it", model),
    }


def run_job(name: str) -> None:
    make_jobs()[name]()


def wait_for_job(process: ProcessPoolExecutor, name: str) -> None:
    process.submit(run_job, name).result()


def main() -> None:
    os.environ |= {"TQDM_DISABLE": "1", "JAX_PLATFORMS": "cpu"}
    with (
        ProcessPoolExecutor(1, get_context("spawn"), set_cpu_affinity, (1,)) as one,
        ProcessPoolExecutor(1, get_context("spawn"), set_cpu_affinity, (2,)) as two,
    ):
        print("| Job | One core, s | Two, s | Ratio |\n| --- | --- | --- | --- |")
        for name in NAMES:
            jobs = [
                ("one", partial(wait_for_job, one, name)),
                ("two", partial(wait_for_job, two, name)),
            ]
            one_core_seconds, two_core_seconds = measure_best_seconds(jobs, 10).values()
            ratio = one_core_seconds / two_core_seconds
            row = f"| {name} | {one_core_seconds:.2f} | {two_core_seconds:.2f} | {ratio:.2f} |"
            print(row, flush=True)


if __name__ == "__main__":
    enable_wide_vectors()
    main()
