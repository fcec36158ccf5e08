"""Drawings as SVG elements, in which text stays text and the reader's own fonts show any script."""

import base64
import io
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness.report.document import one_line

INK, GRID = "#222", "#e2e2e2"
BLUE, RED = (0, 90, 160), (200, 50, 30)
SHEET = 1000  # pixels, after which panels go on in a new row


def tag(name: str, *children: Element, text: object = "", **attributes: object) -> Element:
    values = {
        key.replace("_", "-"): f"{v:.1f}".removesuffix(".0") if isinstance(v, float) else str(v)
        for key, v in attributes.items()
    }
    element = Element(name, values)
    element.text = one_line(text)
    element.extend(children)
    return element


def drawing(width: float, height: float, parts: Iterable[Element], size: int = 12) -> Element:
    width, height = round(width), round(height)
    style = {"font_family": "system-ui, sans-serif", "font_size": size, "fill": INK}
    return tag("svg", *parts, text="", width=width, height=height, viewBox=f"0 0 {width} {height}", **style)


def width_of(text: str, size: int) -> float:
    """A generous guess, since the font is the reader's."""
    return size * sum(1.05 if unicodedata.east_asian_width(c) in "WF" else 0.72 if c.isupper() else 0.57 for c in text)


def label(
    x: float, y: float, text: str, anchor: str = "start", room: float = 1e9, size: int = 12, **style: object
) -> Element:
    """What does not fit is cut, and shown whole under the pointer."""
    short = text = one_line(text)[:500]
    while width_of(short, size) > room and len(short) > 2:
        short = short[:-2] + "…"
    whole = [tag("title", text=text)] if short != text else []
    return tag("text", *whole, text=short, x=x, y=y, text_anchor=anchor, **style)


def shade(colour: Sequence[int], share: NDArray[np.float64] | float) -> NDArray[np.uint8]:
    """From white at 0 to the colour at 1."""
    return (255 + np.multiply.outer(share, np.subtract(colour, 255))).round().astype(np.uint8)


def paint(colour: Iterable[int]) -> str:
    return "#" + bytes(map(int, colour)).hex()


def pixels(colours: NDArray[np.uint8], x: float, y: float, side: float) -> Element:
    """A square of (rows, columns, 3) colours."""
    Image.fromarray(colours).save(file := io.BytesIO(), "PNG")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return tag("image", href=source, x=x, y=y, width=side, height=side, style="image-rendering:pixelated")


def sheet(panels: Sequence[Element]) -> Element:
    """Side by side on white, as a file of their own."""
    width, height = (max(int(panel.attrib[side]) for panel in panels) for side in ("width", "height"))
    columns = min(len(panels), max(1, SHEET // width))
    places = (divmod(at, columns) for at in itertools.count())
    placed = (
        tag("g", panel, transform=f"translate({c * width} {r * height})")
        for panel, (r, c) in zip(panels, places, strict=False)
    )
    white = tag("rect", width="100%", height="100%", fill="#fff")
    whole = drawing(columns * width, -(-len(panels) // columns) * height, [white, *placed])
    whole.set("xmlns", "http://www.w3.org/2000/svg")
    return whole


def text(element: Element) -> str:
    return tostring(element, encoding="unicode")
