"""Run-time checks of the dtypes and shapes in jaxtyping annotations.

jaxtyping's import hook fails on Python 3.15, so the functions are wrapped after they are imported.
NumPy and JAX arrays are accepted alike, and other annotations are left to the type checker.
"""

import inspect
import pkgutil
import sys
from annotationlib import Format
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeAliasType

from jaxtyping import AbstractArray, jaxtyped


def get_shape_type(annotation):
    """Return the array type in `annotation` for any kind of array, or None if it has none."""
    while isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    if isinstance(annotation, type) and issubclass(annotation, AbstractArray):
        # An axis such as y+1 becomes a name of its own, since y may not be bound before it.
        dimensions = annotation.dim_str.replace("+", "_plus_").replace("-", "_minus_")
        return annotation.dtype[Any, dimensions]
    return None


@cache
def add_shape_check(function):
    """Return `function`, wrapped if it annotates the shape of an argument or of its result."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    shape_types = {name: get_shape_type(annotation) for name, annotation in annotations.items()}
    if not any(shape_types.values()):
        return function

    def check_value(name, value):
        shape_type = shape_types[name]
        if shape_type and hasattr(value, "shape") and not isinstance(value, shape_type):
            raise TypeError(
                f"{function.__qualname__}: {name} has dtype {value.dtype} and shape "
                f"{value.shape}, which does not match {shape_type.__name__}"
            )

    @wraps(function)
    def call_checked(*args, **kwargs):
        with jaxtyped("context"):
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                check_value(name, value)
            result = function(*args, **kwargs)
            check_value("return", result)
        return result

    return call_checked


def install_shape_checks(*package_names):
    """Wrap every function and method of the packages, wherever geohybrid has imported it."""
    for name in package_names:
        for module in pkgutil.walk_packages(import_module(name).__path__, f"{name}."):
            import_module(module.name)

    def is_checked(value):
        is_definition = inspect.isfunction(value) or inspect.isclass(value)
        return is_definition and value.__module__.startswith(package_names)

    modules = [module for name, module in sys.modules.items() if name.startswith("geohybrid.")]
    values = [value for module in modules for value in vars(module).values()]
    classes = {value for value in values if inspect.isclass(value) and is_checked(value)}
    for namespace in (*modules, *classes):
        for name, value in list(vars(namespace).items()):
            if inspect.isfunction(value) and is_checked(value) and name != "__init__":
                setattr(namespace, name, add_shape_check(value))
