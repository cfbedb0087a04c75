"""Foreign text in Markdown. It cannot break a table, mention a person, close an issue or inject HTML."""

import re
import textwrap
from difflib import SequenceMatcher

from aggregates.text import clipped, printable

INVISIBLE = "\N{ZERO WIDTH SPACE}"
_MARKUP = re.compile(r"[\\`*_\[\]|~$#!=+]|^-")
_REFERENCE_START = re.compile(r"[@#]|[!:](?=\S)|\bgh(?=-\d)|\bwww(?=\.)", re.IGNORECASE)
_ACTIVE_IN_COMMITS = re.compile(
    r"(?<!\w)@(?=\w)|\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|reopen(?:s|ed)?)"
    r"(?=[:\s]+\S{0,300}?(?:[#!]|gh-|/issues/|/pulls?/)\d)",
    re.IGNORECASE,
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def prose(text: str) -> str:
    """Running text, safe anywhere. A forge acts on an escaped `@name` or `#1` too, so those are split."""
    split = _REFERENCE_START.sub(rf"\g<0>{INVISIBLE}", printable(text).strip())
    return _MARKUP.sub(r"\\\g<0>", split).translate(_ENTITIES)


def code(text: str, most: int = 200) -> str:
    """A code span, for use outside tables."""
    text = _inert(clipped(printable(text), most))
    if not text.strip():
        return ""
    ticks = _longer_than_any_run(text, 1)
    padding = " " if text[0] in "` " or text[-1] in "` \\" else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def cell(text: str, most: int = 120) -> str:
    """A code span for a table cell, where even inside backticks a bare `|` ends the cell."""
    return code(text, most).replace("\\|", f"\\{INVISIBLE}|").replace("|", "\\|")


def fenced(text: str, language: str = "", most: int = 4500) -> str:
    body = _inert(clipped("\n".join(printable(line.expandtabs(4)) for line in _lines(text)), most))
    fence = _longer_than_any_run(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def wrapped(text: str) -> str:
    """Forges do not wrap the lines of a fence."""
    return "\n".join(textwrap.fill(line, 100) for line in _lines(text.strip()))


def changed_to(before: str, after: str) -> str:
    """Every line of both texts, marked as in a diff."""
    old, new, lines = _lines(before), _lines(after), []
    for change, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        lines += [f"{' ' if change == 'equal' else '-'} {line}" for line in old[old_start:old_end]]
        if change != "equal":
            lines += [f"+ {line}" for line in new[new_start:new_end]]
    return "\n".join(lines)


def _lines(text: str) -> list[str]:
    return re.split(r"\r?\n", text)


def _inert(text: str) -> str:
    """A squash merge copies the body into a commit message, where backticks protect nothing."""
    return _ACTIVE_IN_COMMITS.sub(rf"\g<0>{INVISIBLE}", text)


def _longer_than_any_run(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
