"""report.md."""

import re
from collections.abc import Sequence

from harness.report.document import Block, Bullets, Figure, Heading, Paragraph, Table, Value, one_line, shown


def text(value: object) -> str:
    """Escaped so that it shows as typed. An underscore inside a word is already plain."""
    special = r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.|@"
    return re.sub(special, r"\\\g<0>", one_line(value))


def _opening(value: str) -> str:
    """Text at the start of a block, where more is markup."""
    return re.sub(r"^(\d*)((?<=\d)[.)](?= |$)|^[-+=])", r"\1\\\2", text(value))


def render(title: str, blocks: Sequence[Block]) -> str:
    return "\n\n".join([f"# {text(title)}", *map(_block, blocks)]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {text(block.text)}"
        case Paragraph(kind="code"):
            return "\n".join(f"    {line}" for line in block.text.splitlines())
        case Paragraph(kind="stamp"):
            return f"> **{text(block.text)}**"
        case Paragraph():
            return _opening(block.text)
        case Bullets():
            return "\n".join(f"- {_opening(item)}" for item in block.items)
        case Figure():
            return f"### {text(block.title)}\n\n{_opening(block.caption)}\n\n![{text(block.title)}]({block.file})"
        case Table():
            return f"### {text(block.title)}\n\n{_opening(block.caption)}\n\n{_table(block)}"


def _table(table: Table) -> str:
    if table.folded:
        return f"Its {len(table.rows)} rows are in [tables/{table.name}.csv](tables/{table.name}.csv)."
    rule = ["--:" if numeric else "---" for numeric in table.numeric]
    return "\n".join(
        f"| {' | '.join(row)} |" for row in (map(text, table.header), rule, *(map(_cell, row) for row in table.rows))
    )


def _cell(value: Value) -> str:
    return text(value) if isinstance(value, str) else " ".join(shown(value)).strip()
