"""The frame and the tables of a report that is one HTML file, with no script."""

from collections.abc import Iterable
from datetime import UTC, datetime
from html import escape
from importlib.resources import files

from nccl_exporter.system.printable import printable


def html_text(value: str) -> str:
    return escape(printable(value))


def date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells are plain text."""
    heading = "".join(f"<th>{html_text(cell)}</th>" for cell in head)
    body = "".join(
        "<tr>" + "".join(f"<td>{html_text(cell)}</td>" for cell in row) + "</tr>\n" for row in rows
    )
    heading = heading and f"<thead><tr>{heading}</tr></thead>\n"
    return f'<div class="scroll"><table>{heading}{body}</table></div>'


def header(kind: str, headline: str, *sentences: str) -> str:
    """`kind` is a node's status, and gives the colour."""
    text = html_text(" ".join(filter(None, sentences)))
    return f'<header class="{html_text(kind)}"><h1>{html_text(headline)}</h1><p>{text}</p></header>'


def document(title: str, parts: Iterable[str]) -> str:
    """`parts` are HTML."""
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{html_text(title)}</title>",
        f"<style>{files(__package__).joinpath('document.css').read_text()}</style>",
    ]
    return "\n".join([*head, *parts, "</html>"])
