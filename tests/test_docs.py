"""The manual's Python examples run, and its links resolve."""

import re

import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

from geohybrid.files import ROOT

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("[de]*/**/README.md")),
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_and_links(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # No example may depend on the checkout.
    text = page.read_text()
    for example in Sybil([PythonCodeBlockParser()]).parse(page):
        example.namespace.clear()  # Each example must run on its own.
        example.namespace["__name__"] = "example"
        example.evaluate()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
