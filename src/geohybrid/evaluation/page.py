"""A comparison as one self-contained HTML page."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from geohybrid.files import PAGE, write_atomically
from geohybrid.plots.figures import ensure_png_figures


def write_page(out: Path, template: str, **context: Any) -> None:
    """Write comparison.html in `out`, with the images of its `figures` directory embedded.

    Args:
        out: The output directory.
        template: The name of a file in templates/.
        **context: The template's variables. Every page has a `title`, a `setting`, the `origins`
            of the weights by name, a list of `failures` and `tables` by name.
    """
    ensure_png_figures(out / "figures")
    figures = {
        path.stem: f"data:image/{path.suffix[1:]};base64,{b64encode(path.read_bytes()).decode()}"
        for path in out.glob("figures/*")
        if path.suffix in (".png", ".gif")
    }
    templates = Environment(loader=PackageLoader(__package__ or ""), autoescape=True)
    with write_atomically(out / PAGE) as temporary:
        temporary.write_text(templates.get_template(template).render(context, figures=figures))
