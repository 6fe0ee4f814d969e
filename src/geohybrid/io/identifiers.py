"""Stable identifiers, which files store in place of class names and module paths.

When a class is moved or renamed, change its path in `CLASS_PATHS` and keep its identifier.
"""

from typing import Any

_SCHEMES = "geohybrid.numerics.schemes"
CLASS_PATHS = {
    "arakawa": f"{_SCHEMES}.arakawa.Arakawa",
    "arakawa_closure": f"{_SCHEMES}.arakawa.ArakawaClosure",
    "centred6": f"{_SCHEMES}.linear.Centred6",
    "fixed_kernel": f"{_SCHEMES}.linear.FixedKernel",
    "upwind1": f"{_SCHEMES}.linear.Upwind1",
    "upwind5": f"{_SCHEMES}.linear.Upwind5",
    "upwind9": f"{_SCHEMES}.linear.Upwind9",
    "weno5": f"{_SCHEMES}.weno.Weno5",
    "weno7": f"{_SCHEMES}.weno.Weno7",
    "weno_z": f"{_SCHEMES}.weno.WenoZ",
    "spectral": f"{_SCHEMES}.spectral.Spectral",
    "learned_weno": f"{_SCHEMES}.learned.weno.LearnedWeno",
    "learned_weno_basic": f"{_SCHEMES}.learned.basic.LearnedWenoBasic",
    "pointwise_network": f"{_SCHEMES}.learned.network.Pointwise",
    "routing": f"{_SCHEMES}.learned.routing.Routing",
    "scheme_with_closure": "geohybrid.ocean.closures.SchemeWithClosure",
    "closure_sum": "geohybrid.ocean.closures.ClosureSum",
    "backscatter": "geohybrid.ocean.closures.Backscatter",
    "cnn": "geohybrid.ocean.closures.CnnForcing",
    "leith": "geohybrid.ocean.closures.Leith",
    "zanna_bolton": "geohybrid.ocean.closures.ZannaBolton",
    "smagorinsky": "geohybrid.ocean.spectral_closures.Smagorinsky",
    "jansen_held": "geohybrid.ocean.spectral_closures.JansenHeld",
    "symbolic": "geohybrid.ocean.spectral_closures.Symbolic",
    "forcing": "geohybrid.ocean.learned_forcing.LearnedForcing",
    "large_scale": "geohybrid.ocean.learned_forcing.LargeScale",
    "wall_law": "geohybrid.ocean.wall_closure.WallClosure",
}
"""The current import path of the class that each identifier denotes."""

_FIRST_RELEASE_PATHS = {
    "geohybrid.numerics.arakawa.Arakawa": "arakawa",
    "geohybrid.numerics.arakawa.ArakawaClosure": "arakawa_closure",
    "geohybrid.numerics.linear.Centred6": "centred6",
    "geohybrid.numerics.linear.FixedKernel": "fixed_kernel",
    "geohybrid.numerics.linear.Upwind1": "upwind1",
    "geohybrid.numerics.linear.Upwind5": "upwind5",
    "geohybrid.numerics.linear.Upwind9": "upwind9",
    "geohybrid.numerics.classical.Weno5": "weno5",
    "geohybrid.numerics.classical.Weno7": "weno7",
    "geohybrid.numerics.classical.WenoZ": "weno_z",
    "geohybrid.numerics.learned.LearnedWeno": "learned_weno",
    "geohybrid.numerics.learned_basic.LearnedWenoBasic": "learned_weno_basic",
    "geohybrid.numerics.network.Pointwise": "pointwise_network",
    "geohybrid.numerics.routing.Routing": "routing",
    "geohybrid.ocean.closures.Closed": "scheme_with_closure",
    "geohybrid.ocean.closures.Backscatter": "backscatter",
    "geohybrid.ocean.closures.CnnForcing": "cnn",
    "geohybrid.ocean.closures.Leith": "leith",
    "geohybrid.ocean.closures.ZannaBolton": "zanna_bolton",
    "geohybrid.ocean.forcing.LearnedForcing": "forcing",
    "geohybrid.ocean.forcing.LargeScale": "large_scale",
}

DETACHABLE_OPTIONS = {"wall_law": "wall_weights", "regimes": "regime_offsets"}
"""The options of `learned_weno` that add weights without changing the others, and those weights'
field names. Files of the first release have neither."""

_TARGET_PREFIX = "geohybrid/"
_BY_PATH = _FIRST_RELEASE_PATHS | {path: name for name, path in CLASS_PATHS.items()}
_BY_CLASS_NAME = {path.rpartition(".")[2]: name for path, name in _BY_PATH.items()}


def get_class_identifier(class_name: str) -> str:
    """Return the identifier of a current or former class name. A user's class keeps its name."""
    return _BY_CLASS_NAME.get(class_name, class_name)


def encode_target(target: str) -> str:
    """Return `geohybrid/<identifier>` for the path of a built-in class, and otherwise `target`."""
    return _TARGET_PREFIX + _BY_PATH[target] if target in _BY_PATH else target


def decode_target(target: str) -> str:
    """Return the current import path for an encoded or former `_target_`, or else `target`."""
    stored = encode_target(target)
    if not stored.startswith(_TARGET_PREFIX):
        return target
    return CLASS_PATHS.get(stored.removeprefix(_TARGET_PREFIX), target)


def migrate_description(description: Any) -> Any:
    """Convert a scheme description of format 2, which has class names and fewer options."""
    if not isinstance(description, dict):
        return description
    migrated = {
        key: get_class_identifier(str(value)) if key == "class" else migrate_description(value)
        for key, value in description.items()
    }
    is_learned_weno = migrated.get("class") == "learned_weno"
    return migrated | dict.fromkeys(DETACHABLE_OPTIONS if is_learned_weno else (), False)


def migrate_scheme_spec(spec: Any) -> None:
    """Turn off, in place, the options that a run of the first release could not have had."""
    target = spec.get("_target_") if isinstance(spec, dict) else None
    if _BY_PATH.get(str(target)) == "learned_weno":
        for option in DETACHABLE_OPTIONS:
            spec.setdefault(option, False)
