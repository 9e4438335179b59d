"""Tables for people, on a terminal and in a notebook. Text in a cell stays text in both."""

import html
import json
from collections.abc import Sequence

type Cells = Sequence[Sequence[object]]


def printable(text: object) -> str:
    """Text with line breaks and terminal controls spelled out."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in str(text))


def text_table(lines: Cells) -> str:
    """The first line holds the headings."""
    cells = [[printable(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = (map(str.ljust, line, widths, strict=True) for line in cells)
    return "\n".join("  ".join(line).rstrip() for line in padded)


def html_table(lines: Cells, caption: str = "") -> str:
    """The first line holds the headings."""

    def row(line: Sequence[object], tag: str) -> str:
        cells = (f'<{tag} style="text-align: left">{html.escape(str(c))}</{tag}>' for c in line)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row(line, "td") for line in lines[1:])
    # The classes keep a notebook from reading a pair of dollar signs as mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(caption)}</caption>'
        f"<thead>{row(lines[0], 'th')}</thead><tbody>{body}</tbody></table>"
    )
