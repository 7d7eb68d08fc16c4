"""Formats tables for pdfLaTeX. The document needs only the `booktabs` package."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Sequence

import pandas as pd

from rdqn_tf.reporting.cells import Cell

_MAX_VALUE_COLUMNS = 5  # Per tabular, in addition to the column of row labels.
_MAX_INLINE_INTERVAL_COLUMNS = 2  # With more columns, each interval goes below its value.
_MAX_BODY_LINES = 40  # Per tabular. An `article` page holds 50.
_HEADER_WRAP_WIDTH = 14  # In characters.

# \fitwidth scales its argument down if it exceeds \linewidth. Without graphicx's \resizebox it uses
# pdfTeX primitives.
_PREAMBLE = r"""\begingroup\small\setlength{\tabcolsep}{4pt}%
\def\fitwidth#1{\par\noindent\setbox0\hbox{#1}\ifdim\wd0>\linewidth
  \ifdefined\resizebox\resizebox{\linewidth}{!}{\box0}\else
    \edef\fitscale{\csname strip@pt\endcsname\dimexpr1pt*\linewidth/\wd0\relax}%
    \setbox2\hbox to\linewidth{\pdfsave\pdfsetmatrix{\fitscale\space0 0 \fitscale}%
      \rlap{\copy0}\pdfrestore\hss}\ht2=\fitscale\ht0 \dp2=\fitscale\dp0 \box2
  \fi\else\box0 \fi\par}%
"""
_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "—": "---"},
    **{"[": "{[}", "]": "{]}", "*": "{*}", "−": "$-$", "×": r"$\times$", "’": "'", '"': "''"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}", "æ": r"\ae{}"},
}
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
)
_GREEK_NAMES += " upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_SYMBOLS |= {
    letter: f"$\\{name}$"
    for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK_NAMES.split(), strict=True)
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def format_table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Returns LaTeX source for a table that fits the text width and the page of an `article`.

    A large table is split into several tabulars, which repeat the header and the first column.
    """
    interval_column_count = sum(
        any(cell.interval for cell in column) for column in zip(*rows, strict=True)
    )
    stack_intervals = interval_column_count > _MAX_INLINE_INTERVAL_COLUMNS
    rows_per_tabular = _MAX_BODY_LINES // (2 if stack_intervals else 1)
    alignments = ["r" if cell.is_number else "l" for cell in rows[0]]
    frame = pd.DataFrame(
        [[_format_cell(cell, stack_intervals) for cell in row] for row in rows],
        columns=list(map(_format_heading, header, alignments)),
    )
    tabulars = []
    for first_column in range(1, len(header), _MAX_VALUE_COLUMNS):
        columns = [0, *range(len(header))[first_column : first_column + _MAX_VALUE_COLUMNS]]
        column_format = "@{}" + "".join(alignments[index] for index in columns) + "@{}"
        for first_row in range(0, len(rows), rows_per_tabular):
            styler = frame.iloc[first_row : first_row + rows_per_tabular, columns].style
            tabular = styler.hide().to_latex(hrules=True, column_format=column_format)
            tabulars.append(f"\\fitwidth{{%\n{tabular.rstrip()}}}\n")
    return _PREAMBLE + "\\medskip\n".join(tabulars) + "\\endgroup\n"


def _format_heading(text: str, alignment: str) -> str:
    width = max(_HEADER_WRAP_WIDTH, len(text) // 3)
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return _stack_lines(list(map(_escape_text, lines)), "b", alignment)


def _format_cell(cell: Cell, stack_interval: bool) -> str:
    value = _escape_text(cell.text)
    if cell.is_best:
        value = rf"\textbf{{\boldmath {value}}}"
    if not cell.interval:
        return value
    lines = [value, rf"{{\scriptsize {_escape_text(cell.interval)}}}"]
    return _stack_lines(lines, "t", "r") if stack_interval else " ".join(lines)


def _stack_lines(lines: list[str], vertical_alignment: str, alignment: str) -> str:
    """Returns a multi-line cell, as a nested tabular."""
    body = r"\\".join(lines)
    if len(lines) <= 1:
        return body
    return rf"\begin{{tabular}}[{vertical_alignment}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _escape_text(text: str) -> str:
    """Returns ASCII source that typesets `text`. Styler's `escape` omits Unicode, <, > and |."""
    text = re.sub(r"(?<![\w)\]-])-(?=\.?\d)", "−", unicodedata.normalize("NFC", text))
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    """Returns the source for a character, or its code point if pdfLaTeX has no glyph for it."""
    if character in _SYMBOLS or (character.isascii() and character.isprintable()):
        return _SYMBOLS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"U+{ord(character):04X}"
