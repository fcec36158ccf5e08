"""report.html: one file, which loads nothing and runs no script."""

import functools
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from harness.report import svg
from harness.report.document import Block, shown


@functools.cache
def _page() -> Template:
    loader = PackageLoader("harness.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"shown": shown, "drawn": lambda panel: Markup(svg.text(panel))}
    return environment.get_template("page.html")


def render(title: str, blocks: Sequence[Block]) -> str:
    return _page().render(title=title, blocks=[(type(block).__name__, block) for block in blocks])
