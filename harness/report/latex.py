"""Tables for LaTeX. They need the packages booktabs, graphicx, amssymb and longtable."""

import re

from harness.report.document import Table, Value, one_line, shown
from harness.report.statistics import Accuracy

LONG = 40  # rows, beyond which a table runs over pages
SYMBOLS = {
    **{mark: f"\\{mark}" for mark in "#$%&_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # at the start of a row, they would belong to the line break before
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}", "“": "``", "”": "''",
    "α": r"$\alpha$", "γ": r"$\gamma$", "δ": r"$\delta$", "Δ": r"$\Delta$", "±": r"$\pm$", "×": r"$\times$",
    "−": "$-$", "✓": r"$\checkmark$",
}  # fmt: skip


def text(value: str) -> str:
    return one_line(value).translate(str.maketrans(SYMBOLS)).replace("--", "-{}-")


def _cell(value: Value) -> str:
    figure, interval = shown(value)
    if interval:
        return f"{text(figure)} {{\\scriptsize {interval}}}"
    return text(figure)


def render(table: Table) -> str:
    columns = "".join("r" if numeric else "l" for numeric in table.numeric)
    head = ["\\toprule", " & ".join(map(text, table.header)) + " \\\\", "\\midrule"]
    body = [*(" & ".join(map(_cell, row)) + " \\\\" for row in table.rows), "\\bottomrule"]
    title = re.sub(r"^Table \d\. ", "", table.title)  # LaTeX numbers it
    legend = ""
    if any(isinstance(value, Accuracy) for row in table.rows for value in row):
        legend = " Accuracy in per cent, as mean ± standard deviation, with its 95% interval."
    caption = f"\\caption{{{text(f'{title}. {table.caption}{legend}')}}}\\label{{tab:{table.name}}}"
    if len(table.rows) > LONG:
        lines = [
            f"{{\\scriptsize\\tabcolsep=2pt\\begin{{longtable}}{{{columns}}}",
            f"{caption} \\\\",
            *head,
            "\\endfirsthead",
            *head,
            "\\endhead",
            *body,
            "\\end{longtable}}",
        ]
    else:
        fit = "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%"
        lines = [
            "\\begin{table}",
            "\\centering",
            caption,
            fit,
            f"\\begin{{tabular}}{{{columns}}}",
            *head,
            *body,
            "\\end{tabular}}",
            "\\end{table}",
        ]
    return "\n".join(["% \\usepackage{amssymb,booktabs,graphicx,longtable}", *lines]) + "\n"
