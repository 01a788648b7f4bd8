"""HTML for source code that reads well on a light or a dark page.

JupyterLab strips <style> from a notebook that it does not trust. So every style is inline, backgrounds are translucent,
and text has either the page's own colour or a mid-tone that shows on both white and black.
"""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby

from pygments.lexers.python import PythonLexer
from pygments.token import Token

from fa_course.table import html_table, paragraph, text_table

__all__ = ["code_block", "colour_lines", "folded", "html_table", "paragraph", "span", "spans", "text_table"]

GREY, RED, AMBER = "rgba(128,128,128,0.12)", "rgba(213,94,0,0.3)", "rgba(230,159,0,0.2)"
RULE = "1px solid rgba(128,128,128,0.5)"
FAINT = "color:#808080"
CHARACTER_EMS = 0.602  # the width of a character in the usual monospace fonts

_SYNTAX = {
    Token.Comment: "color:#74828a;font-style:italic",
    Token.String: "color:#2c8c6c",
    Token.Keyword: "color:#a05fd0",
    Token.Operator.Word: "color:#a05fd0",
    Token.Number: "color:#c4671a",
    Token.Name.Function: "color:#2f80d0;font-weight:bold",
    Token.Name.Decorator: "color:#2f80d0",
}

Piece = tuple[str, str]  # some text, and its style


def span(text: str, style: str) -> str:
    """Text as HTML, in a style."""
    return f'<span style="{style}">{escape(text, quote=False)}</span>' if style else escape(text, quote=False)


def colour_lines(lines: Sequence[str]) -> list[list[Piece]]:
    """Each line of some Python, cut into pieces that have one style."""
    coloured: list[list[Piece]] = [[]]
    for _, token, text in PythonLexer().get_tokens_unprocessed("\n".join(lines) + "\n"):
        style = next((style for kind, style in _SYNTAX.items() if token in kind), "")
        first, *rest = text.split("\n")
        coloured[-1].append((first, style))
        coloured += [[(part, style)] for part in rest]
    return coloured[: len(lines)]


def spans(pieces: Iterable[Piece]) -> str:
    """Pieces as HTML, with neighbours of one style merged."""
    runs = groupby((piece for piece in pieces if piece[0]), key=lambda piece: piece[1])
    return "".join(span("".join(text for text, _ in run), style) for style, run in runs)


def code_block(rows: Iterable[tuple[str, str]], gutter: int) -> str:
    """Rows of (HTML, background). A row too long for the page wraps, clear of its first `gutter` characters."""
    hang = f"{(gutter + 8) * CHARACTER_EMS:.1f}em"
    body = "".join(
        f'<span style="display:block;padding-left:{hang}{tint and ";background-color:"}{tint}">{html or " "}</span>'
        for html, tint in rows
    )
    return (
        '<pre style="margin:4px 0 8px 0;padding:6px;font-size:12px;line-height:1.45;white-space:pre-wrap;'
        f"font-family:Menlo,Consolas,monospace;word-break:normal;"
        f'text-indent:-{hang};background-color:rgba(128,128,128,0.06);border:{RULE}">{body}</pre>'
    )


def folded(summary: str, html: str) -> str:
    """`html`, hidden until the reader clicks the text `summary`."""
    title = f'<summary style="display:list-item;cursor:pointer">{escape(summary)}</summary>'
    return f'<details style="margin:4px 0">{title}{html}</details>'
