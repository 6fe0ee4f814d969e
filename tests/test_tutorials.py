"""Each tutorial, exactly as it is written, in an empty directory."""

import shlex

import pytest
from commands import run_command
from figures import assert_figures_redraw, check_page_on_a_phone
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser

from geohybrid.files import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.compute_bound]


def run_tutorial(name, directory, monkeypatch):
    """Run the page's blocks in order. Its Python blocks assert what the text claims."""

    def run_shell_block(example):
        program, *arguments = shlex.split(example.parsed)
        run_command(directory, program.removeprefix("geohybrid-"), *arguments)

    monkeypatch.chdir(directory)
    parsers = [CodeBlockParser(language="sh", evaluator=run_shell_block), PythonCodeBlockParser()]
    for example in Sybil(parsers).parse(ROOT / "docs" / "tutorials" / f"{name}.md"):
        example.evaluate()


def test_train_and_compare(tmp_path, monkeypatch):
    run_tutorial("train_and_compare", tmp_path, monkeypatch)
    figure = tmp_path / "outputs" / "comparison" / "figures" / "jet_separation.pdf"
    assert figure.read_bytes().startswith(b"%PDF")


def test_own_model(tmp_path, monkeypatch):
    run_tutorial("own_model", tmp_path, monkeypatch)
    assert (tmp_path / "outputs" / "rectangles" / "weights.safetensors").exists()


def test_neuralgcm(tmp_path, monkeypatch):
    run_tutorial("neuralgcm", tmp_path, monkeypatch)
    assert_figures_redraw(tmp_path / "outputs" / "scores")
    check_page_on_a_phone(tmp_path / "outputs" / "scores")
