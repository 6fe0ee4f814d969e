"""MkDocs hooks that collect the repository's pages and generate the two reference pages."""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import geohybrid
from geohybrid.catalogue import list_options
from geohybrid.cli.config import compose
from geohybrid.evaluation.summary import format_markdown_table
from geohybrid.files import MODEL_NAMES, ROOT

SOURCE_PATTERNS = (
    *("*.md", "LICENSE", "CITATION.cff", "docs/**/*.*", "data/**/*.md", "notebooks/*.ipynb"),
    *("experiments/**/*.md", "experiments/**/*.png", "experiments/**/*.py", "tests/*.py"),
)
"""The pages, and the files that they link to."""


@cache
def load_package() -> Any:
    return griffe.load("geohybrid", search_paths=[ROOT / "src"])


def find_docstring(settings: Any, name: str) -> str:
    """Return the docstring of a field, from the nearest class of `settings` that has one."""
    for base in type(settings).__mro__[:-1]:
        path = f"{base.__module__.removeprefix('geohybrid.')}.{base.__name__}"
        if (member := load_package()[path].members.get(name)) and member.docstring:
            return " ".join(member.docstring.value.split())
    raise ValueError(f"{type(settings).__name__}.{name} has no docstring")


def iterate_keys(settings: Any, prefix: str = "") -> Iterator[list[str]]:
    """Yield the key, the default and the docstring of each field of nested dataclasses."""
    for field in fields(settings):
        key, value = f"{prefix}{field.name}", getattr(settings, field.name)
        if field.metadata.get("omegaconf_ignore"):
            continue
        if is_dataclass(value):
            yield from iterate_keys(value, f"{key}.")
        else:
            default = "see `--help`" if key == "cache" else f"`{json.dumps(value)}`"
            yield [f"`{key}`", default, find_docstring(settings, field.name)]


def format_config_reference() -> str:
    groups = sorted(path.name for path in (ROOT / "conf").iterdir() if path.is_dir())
    options = [[f"`{group}`", ", ".join(list_options(group))] for group in groups]
    sections = ["# Config reference", format_markdown_table([["Group", "Options"], *options])]
    for name in MODEL_NAMES:
        rows = list(iterate_keys(compose(f"model={name}")))
        table = format_markdown_table([["Key", "Default", "Meaning"], *rows])
        sections += [f"## `model={name}`", table]
    return "\n\n".join(sections)


def format_api_reference() -> str:
    values = [getattr(geohybrid, name) for name in geohybrid.__all__]
    entries = [f"::: {value.__module__}.{value.__name__}" for value in values]
    return "\n\n".join(["# API reference", *entries])


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Lay the site out as the repository is, so that the same relative links work in both."""
    paths = sorted({path for pattern in SOURCE_PATTERNS for path in ROOT.glob(pattern)})
    sources = [File(str(p.relative_to(ROOT)), str(ROOT), config.site_dir, False) for p in paths]
    references = {"config": format_config_reference(), "api": format_api_reference()}
    generated = [
        File.generated(config, f"reference/{name}.md", content=text)
        for name, text in references.items()
    ]
    theme_files = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*sources, *generated, *theme_files])
