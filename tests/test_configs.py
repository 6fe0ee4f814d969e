"""Every option composes and builds, every pair traces, and every scheme runs."""

from itertools import combinations, cycle, product

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr
from helpers import DATA

from geohybrid import load_preset, load_scheme
from geohybrid.catalogue import build_scheme, describe_module, list_options, read_spec
from geohybrid.cli.build import build_named_scheme
from geohybrid.cli.config import compose as configure
from geohybrid.cli.implied import infer_overrides
from geohybrid.files import SHIPPED_WEIGHTS_DIRECTORY
from geohybrid.io.weights import load_arrays
from geohybrid.ocean.model import QGModel

GROUPS = ("scheme", "closure", "grid", "loss", "experiment", "logger", "sweep", "data")
GROUPS += ("basin", "physics")
OPTIONS = [f"{group}={name}" for group in GROUPS for name in list_options(group)]
WEATHER = ("data=", "loss=crps", "loss=paper", "loss=reconstruction", "loss=plain")
REQUIRED_OVERRIDES = {
    "grid=40km": ["basin=north_atlantic"],
    "grid=pyqg_64": ["physics=two_layer_eddy"],
    "grid=pyqg_256": ["physics=two_layer_eddy"],
}


@eqx.filter_jit
def advance_ten_days(model, q):
    return model.advance(q, 10.0)


def build_small_model(overrides):
    """Return a coarse gyre, or the eddy case if the scheme needs a periodic basin."""
    config = configure(*overrides, "grid.dx=32000")
    scheme = build_named_scheme(config)[1]
    if scheme.needs_periodic_basin():
        config = configure("physics=two_layer_eddy")
    return QGModel(scheme, config.physics, config.grid)


def generate_pairwise_cover(factors):
    """Greedily choose combinations until every pair of values is covered."""
    options = [[f"{key}={value}" for value in values] for key, values in factors.items()]
    rows = {row: set(combinations(row, 2)) for row in product(*options)}
    missing = set().union(*rows.values())
    while missing:
        row = max(rows, key=lambda row: len(rows[row] & missing))
        missing -= rows[row]
        yield row


@pytest.mark.parametrize("option", [option for option in OPTIONS if not option.startswith(WEATHER)])
def test_every_option_composes_and_builds(option):
    config = configure(option, *REQUIRED_OVERRIDES.get(option, []))
    assert build_named_scheme(config)[0].startswith(config.scheme["name"])


def test_implied_overrides(tmp_path):
    (tmp_path / "config.yaml").write_text("{model: {name: neuralgcm}, data: {source: era5}}")
    assert infer_overrides([f"run='{tmp_path}'", "data.path=x.nc", "--cfg", "job"]) == [
        "model=neuralgcm"
    ]
    assert infer_overrides([f"init_from='{tmp_path}'", "data.path=x"]) == [
        "model=neuralgcm",
        "data=era5",
    ]
    assert infer_overrides(["model=neuralgcm", "model.init=scratch"]) == [
        "train.learning_rate=0.003"
    ]
    assert infer_overrides(["data.path=x.nc", "out='a b'"]) == ["hydra.sweep.dir='a b'"]


@pytest.mark.parametrize("group", ["data", "loss", "logger", "eval", "head"])
def test_every_option_of_neuralgcm_gives_a_distinct_config(group):
    options = set(list_options(group)) - {"tendency", "tracers", "deformation"}
    configs = [configure("model=neuralgcm", f"{group}={name}") for name in options]
    assert len(set(map(repr, configs))) == len(configs)


@pytest.mark.parametrize(
    ("group", "name"), [(g, n) for g in ("scheme", "closure") for n in list_options(g)]
)
def test_python_and_yaml_have_the_same_defaults(group, name):
    full_spec = read_spec(group, name)
    minimal_spec = {key: value for key, value in full_spec.items() if key in ("name", "_target_")}
    base = [read_spec("scheme", "weno5")] if group == "closure" else []
    assert describe_module(build_scheme(*base, full_spec)) == describe_module(
        build_scheme(*base, minimal_spec)
    )


LEARNED_OPTIONS = {
    "scheme": ["learned_weno", "learned_weno_basic"],
    "scheme.router": ["exponent_logit", "logit", "exponent", "gibbs"],
    "scheme.gate": ["roughness", "tau2", "tau", "none"],
    "scheme.bank": ["polynomial", "trigonometric", "gaussian_process"],
    "scheme.orientation": ["true", "false"],
    "closure": ["none", "leith", "cnn", "jansen_held", "wall_law"],  # One of each kind.
}
SCHEMES = [name for name in list_options("scheme") if not name.endswith(("_layers", "_tracers"))]
"""The fine-tuned sets differ from `learned_weno` only in their weights."""
OTHER_SCHEMES = [name for name in SCHEMES if name not in LEARNED_OPTIONS["scheme"]]


@pytest.mark.parametrize(
    "overrides",
    [
        *generate_pairwise_cover({"scheme": OTHER_SCHEMES, "closure": list_options("closure")}),
        *generate_pairwise_cover(LEARNED_OPTIONS),
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_every_pair_of_options_gives_a_tendency(overrides):
    model = build_small_model(overrides)
    q = np.zeros(model.domain.state_shape, "float32")
    tendency = eqx.filter_eval_shape(QGModel.compute_tendency, model, q)
    assert (tendency.shape, tendency.dtype) == (q.shape, "float32")


@pytest.mark.parametrize(
    "overrides",
    [
        *zip(SCHEMES, cycle(list_options("closure"))),
        ("learned_weno", "cnn", "scheme.router=gibbs", "scheme.bank=trigonometric"),
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_combinations_beat_persistence(overrides):
    overrides = f"scheme={overrides[0]}", f"closure={overrides[1]}", *overrides[2:]
    model = build_small_model(overrides)
    if model.domain.is_doubly_periodic:
        states = xr.load_dataset(DATA / "pyqg_eddy_256.nc")["q"].values
    else:
        states = xr.load_dataset(DATA / "gyre_8km_truth.nc")["q"].sel(time=[0, 10]).values
    start, expected = map(model.encode, states)
    limit = 2 if "scheme=upwind1" in overrides else 1
    forecast = advance_ten_days(model, start)
    assert np.std(forecast - expected) < limit * np.std(start - expected)


@pytest.mark.parametrize("name", ["learned_weno", "learned_weno_layers", "learned_weno_tracers"])
def test_each_name_selects_its_own_shipped_weights(name):
    stored = load_arrays(SHIPPED_WEIGHTS_DIRECTORY / f"{name}.safetensors")
    loaded = sorted(np.asarray(x).tobytes() for x in jax.tree.leaves(load_scheme(name)))
    assert loaded == sorted(x.tobytes() for x in stored.values())
    assert configure(f"init_from={name}").init_from == name


@pytest.mark.slow
def test_the_weights_for_layers_forecast_pyqgs_jet_case_better_than_upwind9():
    states = xr.load_dataset(DATA / "pyqg_jet_256.nc")["q"].values
    errors = {}
    for name in ("upwind9", "learned_weno_layers"):
        model = QGModel(load_scheme(name), *load_preset("two_layer_jet"))
        start, expected = map(model.encode, states)
        errors[name] = np.std(advance_ten_days(model, start) - expected)
    assert errors["learned_weno_layers"] < 0.85 * errors["upwind9"]
