"""Self-contained HTML pages. All text is escaped, and the page runs no script."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Sequence
from html import escape

from matplotlib.figure import Figure

from pdedsl.data.output.atomic import atomic_path
from pdedsl.text import as_html

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em; color: #222 }
pre { background: #f5f5f5; padding: 1em; overflow-x: auto }
table { border-collapse: collapse } td { padding: .2em 1.2em .2em 0; border-bottom: 1px solid #ddd }
img { max-width: 100% }
"""
# A figure, a table of rows, or preformatted text.
Block = Figure | Sequence[Sequence[str]] | str


def write_page(path: str | os.PathLike[str], title: str, sections: Sequence[tuple[str, Block]]) -> None:
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    ]
    parts.append(f"<h1>{escape(title)}</h1>")
    for heading, block in sections:
        parts.append(f"<h2>{escape(heading)}</h2>")
        if isinstance(block, Figure):
            block.savefig(picture := io.BytesIO(), format="png", dpi=100)
            parts.append(
                f'<img alt="{escape(heading)}" '
                f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'
            )
        else:
            parts.append(f"<pre>{escape(block)}</pre>" if isinstance(block, str) else as_html(block))
    with atomic_path(path) as draft:
        draft.write_text("\n".join(parts), encoding="utf-8")
