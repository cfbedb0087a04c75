"""Foreign text in Markdown. It cannot break a table, mention a person, close an issue or inject HTML."""

import re

from aggregates.text import clipped, printable

_INVISIBLE = "\N{ZERO WIDTH SPACE}"
_MARKUP = re.compile(r"[\\`*_\[\]|~$#!=+]|^-")
_REFERENCE_START = re.compile(r"[@#]|[!:](?=\S)|\bgh(?=-\d)|\bwww(?=\.)", re.IGNORECASE)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def prose(text: str) -> str:
    """Running text, safe anywhere. A forge acts on an escaped `@name` or `#1` too, so those are split."""
    split = _REFERENCE_START.sub(rf"\g<0>{_INVISIBLE}", printable(text).strip())
    return _MARKUP.sub(r"\\\g<0>", split).translate(_ENTITIES)


def code(text: str, most: int = 200) -> str:
    """A code span, for use outside tables."""
    text = clipped(printable(text), most)
    if not text.strip():
        return ""
    ticks = _longer_than_any_run(text, 1)
    padding = " " if text[0] in "` " or text[-1] in "` \\" else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def cell(text: str, most: int = 120) -> str:
    """A code span for a table cell, where even inside backticks a bare `|` ends the cell."""
    return code(text, most).replace("\\|", f"\\{_INVISIBLE}|").replace("|", "\\|")


def fenced(text: str, language: str = "") -> str:
    body = "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))
    fence = _longer_than_any_run(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def _longer_than_any_run(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
