import nbformat
import pytest
from nbclient import NotebookClient

from geohybrid.files import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_runs_and_ends_in_a_figure(path):
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=300).execute()
    assert any("image/png" in output.get("data", {}) for output in notebook.cells[-1].outputs)
