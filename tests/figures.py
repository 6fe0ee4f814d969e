"""Checks of a run's figures and of its comparison page."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from playwright.sync_api import sync_playwright

from geohybrid.plots.figures import redraw_figures

PHONE = {"width": 360, "height": 740}


def read_images(directory):
    paths = [path for path in directory.iterdir() if path.suffix in (".png", ".gif")]
    return {path.stem: path.read_bytes() for path in paths}


def list_figures(run):
    return set(read_images(run / "figures"))


def assert_figures_redraw(run):
    """Check that the data files alone give the same images, byte for byte."""
    with TemporaryDirectory() as directory:
        for path in run.glob("figures/*.nc"):
            shutil.copy(path, directory)
        redraw_figures(Path(directory))
        redrawn, original = read_images(Path(directory)), read_images(run / "figures")
    assert redrawn.keys() == original.keys()
    assert [name for name in original if redrawn[name] != original[name]] == []


def check_page_on_a_phone(run, inspect=lambda page: None):
    """Check that the page shows every figure, loads nothing and fits a phone. Then `inspect` it."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        url = (run / "comparison.html").copy_into(directory).as_uri()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(viewport=PHONE), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        widths = page.evaluate("[...document.images].map(image => image.width)")
        assert len(widths) == len(list_figures(run) - {"basin"})
        assert min(widths) > 500
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        assert [request for request in requests if not request.startswith("data:")] == [url]
        inspect(page)
