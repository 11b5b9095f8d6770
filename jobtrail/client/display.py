"""How rows look at a prompt and in a notebook."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from html import escape

ROWS_SHOWN = 50

_LONGEST_CELL = 120


def cell(value: object) -> str:
    match value:
        case None:
            text = ""
        case datetime():
            text = f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case dict():
            text = ", ".join(f"{key}={item}" for key, item in value.items())
        case list() | tuple():
            text = " ".join(map(str, value))
        case _:
            text = str(value)
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def html_table(header: Sequence[str], lines: Iterable[Iterable[object]], caption: str = "") -> str:
    def line(tag: str, values: Iterable[object]) -> str:
        cells = (f'<{tag} style="text-align: left">{escape(cell(value))}</{tag}>' for value in values)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", values) for values in lines)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table><p>{escape(caption)}</p>"
