"""Putting the page together. Pictures are embedded as data, so the page loads nothing and runs no script."""

import base64
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.figure
import tomli_w
from PIL import Image
from torch import Tensor

from ensemblekit.components.catalog import Catalog
from ensemblekit.components.kinds import Figure
from ensemblekit.evaluation.table import headline, results_table
from ensemblekit.reporting.figures import FIGURES
from ensemblekit.reporting.view import RunView

# Text is left to the browser, which has fonts for any script.
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render(run: RunView, name: str, catalog: Catalog) -> str:
    part = next((part for part in ("test", "validation") if part in run.metrics), None)
    figures = run.metrics[part] if part else {}
    template: jinja2.Template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True
    )
    return template.render(
        name=name,
        method=run.recipe["method"]["name"],
        metrics=run.metrics,
        part=part,
        figures=figures,
        headline=headline(figures),
        table=results_table(figures) if part else None,
        pictures=list(_pictures(run, catalog)),
        classes=list(zip(run.ensemble.class_names, figures.get("per_class_accuracy", ()), strict=False)),
        mistakes=list(_mistakes(run)),
        recipe=tomli_w.dumps(run.recipe),
    )


def _pictures(run: RunView, catalog: Catalog) -> Iterator[dict[str, Any]]:
    others = [cls for _, _, cls in catalog.of(Figure).claims() if cls not in FIGURES]
    for cls in (*FIGURES, *others):
        try:
            if (figure := cls()).applies(run):
                yield {"title": cls.title, "wide": cls.inches[0] > 8, "source": draw(figure, run)}
        except Exception as error:  # A plugin's figure must not cost the user a finished run.
            yield {"title": cls.name, "error": f"{type(error).__name__}: {error}"}


def draw(figure: Figure, run: RunView) -> str:
    drawing = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = matplotlib.figure.Figure(figure.inches, layout="constrained")
        figure.draw(run, canvas)
        canvas.savefig(drawing, format="svg")
    return _data_url("image/svg+xml", drawing)


def _mistakes(run: RunView) -> Iterator[dict[str, Any]]:
    names = run.ensemble.class_names
    for place, prepared in zip(run.sample_places.tolist(), run.sample_inputs, strict=True) if names else ():
        confidence, predicted = run.answers[place].max(0)
        if predicted != run.targets[place]:
            pictured = run.ensemble.preprocessing.kind == "images"
            yield {
                "place": place,
                "source": _thumbnail(prepared) if pictured else None,
                "true": names[run.targets[place]],
                "predicted": names[predicted],
                "confidence": confidence.item(),
            }


def _thumbnail(pixels: Tensor) -> str:
    """From a stored image (H, W, C)."""
    if pixels.is_floating_point():
        pixels = (255 * (pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp_min(1e-12)).byte()
    image = Image.fromarray((pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]).numpy())
    image.thumbnail((112, 112))
    image.save(encoded := io.BytesIO(), "png")
    return _data_url("image/png", encoded)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
