"""TOML that users write: parsing it, and finding where a key or a character of a value stands."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

# The parser's time and memory grow with the square of a key's parts, and Python prints no endless number.
_PAST_LIMITS = {
    "a key has more than 32 parts": re.compile(
        r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""
    ),
    "a number has more than 3,000 digits": re.compile(r"""(?<![\w"'])(?:0[xob]\w{3001}|\d[\d_]{3000})"""),
}
_PLACE = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_STRING_OPENER = re.compile(r"""('''|\"\"\")\n?|['"]""")
_ESCAPE = re.compile(r"(?P<fold>\\[ \t]*\n\s*)|\\u.{4}|\\U.{8}|\\.")
_AFTER_VALUE = ("Unclosed", "Expected newline")
_IN_TABLE = ("Unclosed inline table", "Invalid initial character for a key")
_HINTS: tuple[tuple[str | tuple[str, ...], str, str], ...] = (
    ("", "\N{NO-BREAK SPACE}", "this is a no-break space: type a plain one"),
    ("", "```", "remove the Markdown fence"),
    ("Unescaped '\\'", "", "double the backslash, or put the text in '''single quotes'''"),
    ("Cannot declare", "", "move these keys under the first such heading, and remove this one"),
    ("Cannot overwrite a value", "", "this key is set twice"),
    ("Invalid value", r"(?i)(true|false)\b", "write true or false in lower case"),
    ("Invalid value", r"[\r\n,}#]|\Z", "a value is missing here"),
    ("Invalid value", "", "text needs straight quotes around it"),
    (_AFTER_VALUE, r"(?<=\d)[a-z]", 'a duration needs quotes around it, as in "5m"'),
    (_IN_TABLE, r"[\r\n#]|\Z", "a { … } table must close on the line where it opens"),
    ("Invalid initial character for a key", "}", "remove the comma before }"),
    ("Unclosed array", r"\s*\Z|\[\[|[\w-]+ *=", "a ] is missing before this"),
    ("Unclosed", "", "a comma is missing before this"),
    ("Expected newline", ",", "remove this comma"),
    ("Expected newline", "", "text that holds \" goes in '''single quotes'''"),
)
"""How the parser's message starts, what stands at the fault, and the remedy. The first that fits is given."""


class TomlError(ValueError):
    """A text is not valid TOML."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


def parse_toml(text: str) -> dict[str, Any]:
    for said, pattern in _PAST_LIMITS.items():
        if found := pattern.search(text):
            raise TomlError(f"not valid TOML: {said}; shorten it", found.start())
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise TomlError("not valid TOML: it is nested too deeply", 0) from None
    except ValueError as error:
        place = _PLACE.search(str(error))
        cause = _PLACE.sub("", str(error))
        offset = len(text.rstrip())
        if place and place[1]:
            offset = sum(len(line) + 1 for line in text.split("\n")[: int(place[1]) - 1]) + int(place[2]) - 1
        hint = _hint(cause, text, offset)
        said = f"not valid TOML: {cause[0].lower()}{cause[1:]}"
        raise TomlError(f"{said}; {hint}" if hint else said, offset) from None


def _hint(cause: str, text: str, offset: int) -> str | None:
    for causes, pattern, hint in _HINTS:
        if cause.startswith(causes) and re.compile(pattern).match(text, offset):
            return hint
    return None


def line_and_column(text: str, offset: int) -> tuple[int, int]:
    """Both count from 1."""
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


def key_offset(text: str, keys: Sequence[str]) -> int:
    """Where the nested key `keys` stands, or as much of it as can be found."""
    offset = 0
    for key in keys:
        pattern = re.compile(
            rf"""(?:^|[\[.{{,])[ \t]*(["']?{re.escape(key)}["']?)[ \t]*[=.\]]""", re.MULTILINE
        )
        for found in islice(pattern.finditer(text, max(offset - 1, 0)), 20):
            if _is_outside_strings(text, found.start(1)):
                offset = found.start(1)
                break
    return offset


def value_offset(text: str, key: str, index: int | None = None) -> int:
    """Where the value of a top-level key starts, or where character `index` of that string is spelt."""
    start = text.find("=", key_offset(text, [key])) + 1
    start += len(text[start:]) - len(text[start:].lstrip(" \t"))
    opener = _STRING_OPENER.match(text, start)
    if index is None or not opener:
        return start
    offset = opener.end()
    if opener[0].startswith("'"):
        return offset + index
    while index > 0 or ((escape := _ESCAPE.match(text, offset)) and escape["fold"]):
        escape = _ESCAPE.match(text, offset)
        index -= 0 if escape and escape["fold"] else 1
        offset = escape.end() if escape else offset + 1
    return offset


def _is_outside_strings(text: str, offset: int) -> bool:
    """What precedes a line of its own is a whole document; what precedes a line inside a string is not."""
    line_start = text.rfind("\n", 0, offset) + 1
    with suppress(TomlError):
        parse_toml(text[:line_start])
        return not re.search("""[#'"]""", text[line_start:offset]) or text[line_start] == "["
    return False
