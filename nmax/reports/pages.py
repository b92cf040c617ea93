"""Renders a template, and turns figures and pictures into addresses that a page can hold."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

PICTURE_SIDE = 160


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nmax.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda value, digits=1: f"{value:.{digits}%}"
    environment.filters["commas"] = lambda value: f"{value:,.0f}"
    return environment.get_template(template).render(**values)


def figure_address(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return file_address("svg+xml", content.getvalue())


def file_address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture_address(pixels: np.ndarray) -> str:
    """Pixels in [0, 1] as a small picture. Tiny images stay exact, and the page enlarges them."""
    image, content = Image.fromarray(np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)), io.BytesIO()
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    kind = "png" if image.width <= 64 else "jpeg"
    image.save(content, kind, quality=85)
    return file_address(kind, content.getvalue())
