"""Reports as one HTML file each, which needs no network and sends nothing."""

import base64
import hashlib
import importlib
import io
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from jaxkt.adaptive.forecasts import MASTERED_AT
from jaxkt.api.model import FittedModel
from jaxkt.atomic import atomic_path
from jaxkt.errors import InputError
from jaxkt.reporting.class_report import ClassReport
from jaxkt.reporting.tables import comparison_cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Destination = str | os.PathLike[str]


def report(
    model: Any,
    data: Any,
    out: Destination,
    *,
    by: Any = None,
    unknown: Any = (),
    mastered_at: float = MASTERED_AT,
    title: str = "Class report",
) -> None:
    """Write a page for teachers: who knows what, who needs help, the items, and how far to trust the model.

    Args:
        by: the student groups to check fairness for; by default, the data's first few.
        unknown: values of those groups that stand for no group.
        mastered_at: the chance of a right answer that counts as mastery, unless the model has its own notion.
    """
    require_page_path(out)
    if not isinstance(model, FittedModel):
        raise InputError(f"Cannot report on {model!r}, which is not fitted. Pass the result of jaxkt.fit.")
    content = ClassReport(model, model.model.read(data), by, unknown, mastered_at)
    # Matplotlib takes as long to import as the model does to compile, so the two happen side by side.
    with ThreadPoolExecutor(2) as pool:
        working = [pool.submit(getattr, content, part) for part in ("scored", "listed")]
        importlib.import_module("jaxkt.reporting.plots")
        for part in working:
            part.result()
    _write("class.html", out, title=title, report=content)


def report_comparison(
    comparison: pl.DataFrame, out: Destination, *, title: str = "Comparison of models"
) -> None:
    """Write the table from `compare` as a page."""
    require_page_path(out)
    rows = comparison.to_dicts()
    scored = [row for row in rows if row["error"] is None]
    failed = [row for row in rows if row["error"] is not None]
    _write(
        "comparison.html",
        out,
        title=title,
        table=comparison,
        cells=comparison_cells(rows),
        scored=scored,
        failed=failed,
    )


def require_page_path(out: Destination) -> None:
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"A report is a web page, so it cannot be written to {out}. End the name with .html."
        )


def _write(template: str, out: Destination, **content: Any) -> None:
    import jinja2
    from markupsafe import Markup

    from jaxkt.reporting import plots

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"picture": _picture, "percent": "{:.0%}".format, "thousands": "{:,}".format}
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = (files(__package__) / "templates" / "students.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = pages.get_template(template).render(
        plots=plots, script=Markup(script), script_hash=script_hash, **content
    )
    with atomic_path(out) as scratch:
        scratch.write_text(page, encoding="utf-8", newline="\n")


def _picture(figure: "Figure") -> str:
    """As an image, an SVG runs no script. Its text is left to the browser, which has more fonts."""
    import matplotlib

    drawn = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxkt"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(drawn, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()
