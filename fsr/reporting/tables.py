"""Tables of text, for a terminal, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "`": r"\textasciigrave{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "×": r"$\times$",
    }
)


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_column_count: int = 1  # The other columns are numbers.
    notes: Sequence[str] = ()


def make_printable(text: str) -> str:
    """Replace line breaks, control characters and undecodable bytes."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_text_table(table: Table) -> str:
    rows = [[make_printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<" * table.text_column_count + ">" * (len(widths) - table.text_column_count)
    lines = ["  ".join(map("{:{}{}}".format, row, alignments, widths)) for row in rows]
    return "\n".join([*lines, *map(make_printable, table.notes)])


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=\D)", r"\\\g<0>", make_printable(text))


def format_markdown_table(table: Table) -> str:
    header, *rows = ([escape_markdown(cell) for cell in row] for row in (table.header, *table.rows))
    rule = ["---" if index < table.text_column_count else "---:" for index in range(len(header))]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n\n".join(["\n".join(lines), *map(escape_markdown, table.notes)]) + "\n"


def escape_latex(text: str) -> str:
    return make_printable(text).translate(LATEX_ESCAPES).replace("–", "--")


def format_latex_table(table: Table) -> str:
    """Return a `table` environment, which needs the booktabs package."""
    header, *rows = (" & ".join(map(escape_latex, row)) + r" \\" for row in (table.header, *table.rows))
    columns = "l" * table.text_column_count + "r" * (len(table.header) - table.text_column_count)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{escape_latex(' '.join(table.notes))}}}"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])
