"""Lines, bars and the confusion matrix."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from harness.report.svg import BLUE, GRID, INK, RED, drawing, label, paint, pixels, shade, tag, width_of

# Okabe and Ito's colours, which people with colour blindness can tell apart, and three more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933", "#882255", "#888888")
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 440, 56, 424, 26, 226  # of a line chart, and the edges of its plot
MARKED = 24  # points on a line, up to which each gets a dot
LONGEST_NAME = 190  # pixels


class Series(NamedTuple):
    name: str
    points: Mapping[int, float]
    ranges: Sequence[tuple[float, float]] = ()
    dashed: bool = False


def ticks(low: float, high: float, finest: float = 0) -> list[float]:
    """A few round numbers that enclose the range."""
    low, high = (low - 0.5, high + 0.5) if high - low < 1e-9 else (low, high)
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = max(finest, next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6))
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def line_chart(title: str, across: str, up: str, series: Sequence[Series], names: Sequence[str] = ()) -> Element:
    """With `names`, those label the positions 0, 1, 2 and so on."""
    xs = [x for one in series for x in one.points]
    ys = [y for one in series for y in (*one.points.values(), *(edge for pair in one.ranges for edge in pair))]
    levels, first, last = ticks(min(ys), max(ys)), min(xs), max(xs)

    def x_of(x: float) -> float:
        return float(LEFT + 16 + (RIGHT - LEFT - 32) * ((x - first) / (last - first) if last > first else 0.5))

    def y_of(y: float) -> float:
        return float(BOTTOM - (BOTTOM - TOP) * (y - levels[0]) / (levels[-1] - levels[0]))

    parts = [
        label(LEFT, 14, title, room=RIGHT - LEFT, font_weight=600),
        label((LEFT + RIGHT) / 2, BOTTOM + 34, across, "middle"),
    ]
    parts.append(label(-(TOP + BOTTOM) / 2, 12, up, "middle", transform="rotate(-90)"))
    for level in levels:
        parts.append(tag("line", x1=LEFT, x2=RIGHT, y1=y_of(level), y2=y_of(level), stroke=GRID if level else "#aaa"))
        parts.append(label(LEFT - 6, y_of(level) + 4, f"{level:z.4g}", "end"))
    rounded = range(first, last + 1) if last - first < 12 else (x for x in ticks(first, last, 1) if first <= x <= last)
    marks = list(enumerate(names))[:: -(-len(names) // 8)] if names else [(round(x), f"{x:g}") for x in rounded]
    parts += [label(x_of(x), BOTTOM + 17, text, "middle") for x, text in marks]
    for one, colour in zip(series, COLOURS, strict=False):
        points = [(x_of(x), y_of(y)) for x, y in one.points.items()]
        parts.append(_line(points, colour, one.dashed))
        parts += [tag("circle", cx=x, cy=y, r=2.6, fill=colour) for x, y in points if len(points) <= MARKED]
        for (x, _), (low, high) in zip(points, one.ranges, strict=False):
            parts.append(tag("line", x1=x, x2=x, y1=y_of(low), y2=y_of(high), stroke=colour, opacity="0.55"))
    legend = list(_legend(series))
    return drawing(WIDTH, float(legend[-1].attrib["y"]) + 12, parts + legend)


def _line(points: Sequence[tuple[float, float]], colour: str, dashed: bool) -> Element:
    path, dashes = " ".join(f"{x:.1f},{y:.1f}" for x, y in points), "5 4" if dashed else "none"
    return tag("polyline", points=path, fill="none", stroke=colour, stroke_width=1.8, stroke_dasharray=dashes)


def _legend(series: Sequence[Series]) -> Iterator[Element]:
    x, y = float(LEFT), BOTTOM + 56
    for one, colour in zip(series, COLOURS, strict=False):
        width = 34 + min(width_of(one.name, 12), RIGHT - LEFT - 34)
        x, y = (float(LEFT), y + 17) if x + width > WIDTH else (x, y)
        yield _line([(x, y - 4), (x + 16, y - 4)], colour, one.dashed)
        yield label(x + 21, y, one.name, room=RIGHT - LEFT - 34)
        x += width


def _room(names: Sequence[str], size: int) -> float:
    return min(LONGEST_NAME, max(width_of(name, size) for name in names)) + 1


def bar_chart(title: str, bars: Sequence[tuple[str, float]]) -> Element:
    size, values = 12 if len(bars) <= 30 else 10, [value for _, value in bars]
    room, pitch, levels = _room([name for name, _ in bars], size), size + 4, ticks(min(0, *values), max(0, *values))
    left, right, bottom = room + 16, room + 296, 40 + pitch * len(bars)

    def x_of(value: float) -> float:
        return left + (right - left) * (value - levels[0]) / (levels[-1] - levels[0])

    parts = [label((left + right) / 2, 13, title, "middle", font_weight=600)]
    for level in levels:
        parts.append(tag("line", x1=x_of(level), x2=x_of(level), y1=36, y2=bottom, stroke=GRID if level else INK))
        parts += [label(x_of(level), y, f"{level:z.4g}", "middle") for y in (31, bottom + 14)]
    for at, (name, value) in enumerate(bars):
        (start, end), y = sorted([x_of(0), x_of(value)]), 40 + pitch * at
        tip, colour = tag("title", text=f"{name}: {value:+.1f}"), paint(BLUE if value > 0 else RED)
        parts.append(tag("rect", tip, x=start, y=y, width=end - start, height=pitch - 4, fill=colour))
        parts.append(label(room + 2, y + size - 2, name, "end", room, size))
    return drawing(right + 20, bottom + 20, parts, size)


def confusion_matrix(names: Sequence[str], shares: NDArray[np.float64]) -> Element:
    """Errors are shaded by the square root of their share, so that a few per cent still show."""
    pitch, size = (34, 12) if len(names) <= 12 else (18, 11) if len(names) <= 30 else (10, 9)
    room, side = _room(names, size), pitch * len(names)
    colours = np.where(
        np.eye(len(names), dtype=bool)[..., None], shade(BLUE, shares / 100), shade(RED, np.sqrt(shares / 100))
    )
    parts = [
        pixels(colours, room + 6, 2, side),
        tag("rect", x=room + 6, y=2, width=side, height=side, fill="none", stroke="#bbb"),
    ]
    for at, name in enumerate(names):
        middle = pitch * (at + 0.5) + size / 3
        parts.append(label(room + 2, 2 + middle, name, "end", room, size))
        parts.append(label(-side - 6, room + 6 + middle, name, "end", room, size, transform="rotate(-90)"))
    for true, predicted in np.argwhere(shares >= (0.5 if pitch > 20 else 3)).tolist():
        x, y, share = room + 6 + pitch * predicted, 2 + pitch * true, shares[true, predicted]
        if pitch > 20:
            ink = "#fff" if colours[true, predicted].mean() < 150 else INK
            parts.append(label(x + pitch / 2, y + pitch / 2 + 4, f"{share:.0f}", "middle", fill=ink))
        else:
            tip = tag("title", text=f"{names[true]} → {names[predicted]}: {share:.1f}%")
            parts.append(tag("rect", tip, x=x, y=y, width=pitch, height=pitch, opacity=0))
    return drawing(room + side + 10, room + side + 12, parts, size)
