"""The blocks that a report is made of, whatever it is then written as. All their text is plain."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element

from harness.report.statistics import Accuracy


class Number(NamedTuple):
    value: float
    format: str = ".1f"


Value = str | Number | Accuracy | None


def number(value: float | None, format: str = ".1f") -> Number | None:
    return None if value is None else Number(value, format)


def shown(value: Value) -> tuple[str, str]:
    """Its text, and an interval to be set smaller beside it."""
    if isinstance(value, Accuracy):
        spread = "" if value.spread is None else f" ± {value.spread:.2f}"
        return f"{value.mean:.2f}{spread}", f"[{value.low:.1f}, {value.high:.1f}]"
    if isinstance(value, Number):
        if value.format == "p":
            return "< 0.001" if value.value < 0.001 else f"{value.value:.3f}", ""
        return format(value.value, value.format).replace("-", "−"), ""
    return value or "", ""


def one_line(text: object) -> str:
    """Without control characters, which no format can show."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", str(text)).split())


@dataclass
class Heading:
    text: str
    level: int = 2


@dataclass
class Paragraph:
    text: str
    kind: Literal["plain", "stamp", "code"] = "plain"


@dataclass
class Bullets:
    items: Sequence[str]


@dataclass
class Table:
    name: str  # of its files
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Value]]
    folded: bool = False  # on a page, until it is asked for

    @classmethod
    def of(
        cls, name: str, title: str, caption: str, rows: Iterable[Mapping[str, Value]], folded: bool = False
    ) -> "Table":
        """From a mapping for each row, without the columns that none of them fills."""
        rows = list(rows)
        header = [
            key
            for key in dict.fromkeys(key for row in rows for key in row)
            if any(r.get(key) is not None for r in rows)
        ]
        return cls(name, title, caption, header, [[row.get(key) for key in header] for row in rows], folded)

    @property
    def numeric(self) -> list[bool]:
        return [any(isinstance(value, tuple) for value in column) for column in zip(*self.rows, strict=True)]


@dataclass
class Figure:
    name: str
    title: str
    caption: str
    panels: Sequence[Element]

    @property
    def file(self) -> str:
        return f"figures/{self.name}.svg"


Block = Heading | Paragraph | Bullets | Table | Figure
