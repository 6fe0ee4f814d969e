"""A twin with a known missing forcing: fit that forcing and the scale of κ, in several ways."""

from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from matplotlib.figure import Figure

import study
from geohybrid import load_scheme
from geohybrid.catalogue import build_scheme, read_spec
from geohybrid.ocean.closures import AbstractClosure, SchemeWithClosure
from geohybrid.ocean.grid import Grid
from geohybrid.ocean.model import QGModel
from geohybrid.plots.style import assign_colours, create_figure, label_basin_axes
from geohybrid.settings import LoopSettings
from geohybrid.training.losses import compute_rollout_error
from geohybrid.training.optimiser import create_optimiser

HERE = Path(__file__).parent
GRID, DAYS, NOISE, STEPS = Grid(32e3, 57_600.0), 2.0, 5e-8, 3000
SCALES, STARTS = (0.5, 0.7, 1.0, 1.4, 2.0), (0.5, 2.0)
FORMS = {"free": {"modes": "all"}, "CNN": {"modes": "all", "channels": 8}, "smooth": {}}

Weights = tuple[Array, AbstractClosure]
"""The log of the factor on κ, and the forcing."""
Pairs = tuple[np.ndarray, np.ndarray]


def make_missing_forcing(model: QGModel) -> np.ndarray:
    """Return two Gaussian patches in 1/s², which no finite cosine series represents exactly."""
    x, y = np.meshgrid(*[model.physics.compute_cell_centres(model.cells) / 1e3] * 2)
    patches = [np.exp(-((x - a) ** 2 + (y - b) ** 2) / 220**2) for a, b in ((350, 680), (700, 330))]
    return (3e-13 * (patches[0] - patches[1])).astype("float32")


def add_wind_forcing(model: QGModel, wind: Any) -> QGModel:
    return eqx.tree_at(lambda model: model.sources.wind, model, jnp.asarray(wind))


def sample_pairs(twin: QGModel, period: str, noise: float = NOISE) -> Pairs:
    """Return states of the truth, and the twin's forecasts from them with added noise."""
    starts = study.make_truth_source(cells=twin.cells).period(period).values[::3]
    ends = np.array([twin.advance(q, DAYS) for q in starts])
    rng = np.random.default_rng([0, len(starts)])
    return starts, ends + noise * rng.standard_normal(ends.shape, "float32")


def compute_loss(weights: Weights, model: QGModel, start: Array, end: Array) -> Array:
    model = model.with_kappa_scale(jnp.full_like(start, jnp.exp(weights[0])))
    forecast = model.with_scheme(SchemeWithClosure(model.scheme, weights[1])).advance(start, DAYS)
    return compute_rollout_error(forecast[None], end[None])


@eqx.filter_jit
def fit_weights(weights: Weights, update_mask: np.ndarray, model: QGModel, pairs: Pairs) -> Weights:
    """Fit `weights` to `pairs`. `update_mask` has a 0 or 1 for κ and for the forcing."""
    transform = create_optimiser(LoopSettings(STEPS))

    def apply_update(state: Any, pair: Any) -> tuple[Any, None]:
        (kappa, forcing), moments = transform.update(
            jax.grad(compute_loss)(state[0], model, *pair), state[1]
        )
        updates = update_mask[0] * kappa, jax.tree.map(lambda x: update_mask[1] * x, forcing)
        return (eqx.apply_updates(state[0], updates), moments), None

    order = jax.random.randint(jax.random.key(0), (STEPS,), 0, len(pairs[0]))
    examples = jax.tree.map(lambda x: x[order], pairs)
    return jax.lax.scan(apply_update, (weights, transform.init(weights)), examples)[0][0]


@eqx.filter_jit
def evaluate_weights(weights: Weights, model: QGModel, pairs: Pairs) -> tuple[Array, Array]:
    """Return the log error and the forcing for each pair."""

    def evaluate_pair(pair: Any) -> tuple[Array, Array]:
        return compute_loss(weights, model, *pair), weights[1](model.flow(pair[0]), pair[0])

    return jax.lax.map(evaluate_pair, pairs)


def measure_identifiability(form: str) -> dict[str, Any]:
    model = QGModel(load_scheme("learned_weno"), grid=GRID)
    true_forcing, wind = make_missing_forcing(model), model.sources.wind
    twin, unforced = add_wind_forcing(model, wind + true_forcing), add_wind_forcing(model, 0 * wind)
    train, test = sample_pairs(twin, "train"), sample_pairs(twin, "test")
    untrained = build_scheme(
        read_spec("scheme", "learned_weno"), read_spec("closure", "forcing") | FORMS[form]
    )
    if form == "free":  # As many amplitudes as the one exact forecast has cells.
        train = test = jax.tree.map(lambda x: x[:1], sample_pairs(twin, "test", noise=0))
        untrained = eqx.tree_at(
            lambda scheme: scheme.closure.pattern, untrained, jnp.zeros_like(wind)
        )

    def fit_from_scale(
        scale: float, update_mask: list[int], model: QGModel, pairs: Pairs
    ) -> Weights:
        return fit_weights(
            (jnp.log(jnp.float32(scale)), untrained.closure), np.float32(update_mask), model, pairs
        )

    def score_weights(weights: Weights) -> dict[str, Any]:
        errors, fitted_forcing = map(np.float64, evaluate_weights(weights, model, test))
        return {
            "kappa": float(np.exp(weights[0])),
            "error": 1e-7 * np.sqrt(np.exp(errors).mean()) / NOISE,
            "forcing": np.sqrt(
                np.mean((fitted_forcing - true_forcing) ** 2)
                / np.mean(np.float64(true_forcing) ** 2)
            ),
            "map": fitted_forcing[0].tolist(),
        }

    results = {
        f"κ held at {s:g}": score_weights(fit_from_scale(s, [0, 1], model, train)) for s in SCALES
    }
    results |= {
        f"κ fitted, from {s:g}": score_weights(fit_from_scale(s, [1, 1], model, train))
        for s in STARTS
    }
    if form == "CNN":
        decay_weights = fit_from_scale(
            STARTS[-1], [1, 0], unforced, sample_pairs(unforced, "train")
        )
        results["κ from free decay"] = score_weights(
            fit_from_scale(np.exp(decay_weights[0]), [0, 1], model, train)
        )
    return results


def draw_figure(results: dict[str, Any]) -> Figure:
    figure = create_figure(12, 6.2)
    top, bottom = figure.subfigures(2, 1)
    titles = {"error": "forecast error / noise", "forcing": "error of the forcing / its size"}
    for axes, (key, title) in zip(top.subplots(1, 2), titles.items(), strict=True):
        for form, fits in results.items():
            values = [fits[f"κ held at {s:g}"][key] for s in SCALES]
            axes.plot(SCALES, values, "o-", color=assign_colours(results)[form], label=form)
        axes.set(xlabel="κ / true κ", ylabel=title)
        axes.legend()
    maps = {"known": make_missing_forcing(QGModel(load_scheme("weno5"), grid=GRID))}
    plotted_fits = {
        "free": "κ fitted, from 2",
        "smooth": "κ fitted, from 2",
        "CNN": "κ from free decay",
    }
    maps |= {f"{form}, {fit}": results[form][fit]["map"] for form, fit in plotted_fits.items()}
    style = {"vmin": -4e-13, "vmax": 4e-13, "origin": "lower", "extent": (0, 1024, 0, 1024)}
    for axes, (title, field) in zip(bottom.subplots(1, len(maps)), maps.items(), strict=True):
        image = axes.imshow(field, "RdBu_r", **style)
        label_basin_axes(axes, title)
    bottom.colorbar(image, ax=bottom.axes, label="forcing (s⁻²)")
    return figure


def main() -> None:
    results = study.collect_results(
        HERE, {form: partial(measure_identifiability, form) for form in FORMS}
    )
    rows = [
        [
            "Forcing",
            "fit",
            "κ / true κ",
            "forecast error / noise",
            "error of the forcing / its size",
        ]
    ]
    for form, fits in results.items():
        for case, fit in fits.items():
            rows.append([form, case, *(f"{fit[key]:.3f}" for key in ("kappa", "error", "forcing"))])
    study.write_results(HERE, {"Each fit": rows}, draw_figure(results))


if __name__ == "__main__":
    main()
