"""A report's tables and figures as PDF."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from pdedsl.data.output.atomic import atomic_path
from pdedsl.report.page import Block
from pdedsl.text import as_text

_LINES_ON_A_PAGE, _COLUMNS, _LINE_HEIGHT = 70, 130, 0.15


def write_pdf(path: str | os.PathLike[str], title: str, sections: Sequence[tuple[str, Block]]) -> None:
    """Each figure has a page of its own, and the texts follow."""
    lines = _lines(title, sections)
    with atomic_path(path) as draft, PdfPages(draft, metadata={"Title": title}) as pages:
        for figure in (block for _, block in sections if isinstance(block, Figure)):
            pages.savefig(figure, dpi=300)
        for first in range(0, len(lines), _LINES_ON_A_PAGE):
            pages.savefig(_text_figure(lines[first : first + _LINES_ON_A_PAGE]))


def _lines(title: str, sections: Sequence[tuple[str, Block]]) -> list[str]:
    lines = [title]
    for heading, block in sections:
        if not isinstance(block, Figure):
            text = block if isinstance(block, str) else as_text(block)
            wrapped = [
                part
                for line in text.splitlines()
                for part in textwrap.wrap(line, _COLUMNS, subsequent_indent="    ") or [""]
            ]
            lines += ["", heading, *wrapped]
    return lines


def _text_figure(lines: Sequence[str]) -> Figure:
    figure = Figure(figsize=(9.2, 0.8 + _LINE_HEIGHT * len(lines)))
    # A user's $ must not begin a formula.
    figure.text(
        0.04, 1 - 0.4 / figure.get_figheight(), "\n".join(lines), family="monospace", size=8, va="top", parse_math=False
    )
    return figure
