"""Which names would tell a reader something about a fleet, and where a text spells them."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from aggregates.schema import FIELDS

WORD = "[a-z0-9]+"
"""In lower-case text. Python and DuckDB read it alike."""

_ANY_WORD = re.compile(r"[^\W_]+")
_LONGEST_ABBREVIATION = 2


def identifying_names(sort: str, name: str) -> set[str]:
    """`name` and those of its parts that stand for it, without the ones that any fleet could have."""
    parts = name.split("/")
    if sort not in ("repo", "harness") or len(parts) == 1:
        return {name} if is_distinctive(name) else set()
    # What comes first is a host or an agent, and what lies between is a repo's owner.
    return {name, "/".join(parts[-2:])} | set(filter(is_distinctive, parts[1:]))


def is_distinctive(name: str) -> bool:
    words = _ANY_WORD.findall(name.lower())
    if len(words) == 1 and words[0] in _listed("report-words.txt"):
        return False
    return not all(map(_is_common, words))


def whole_occurrences(name: str, text: str) -> Iterator[int]:
    """Where `name` starts in `text`, other than inside a longer word."""
    for start in occurrences(name, text):
        end = start + len(name)
        if not _joins(text[start - 1 : start], name[0]) and not _joins(name[-1], text[end : end + 1]):
            yield start


def occurrences(name: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(name, start + 1)) >= 0:
        yield start


def replace_spans(text: str, spans: Iterable[tuple[int, int, str]]) -> str:
    """Each span is a start, an end and a label. Where spans overlap, no part of either is left."""
    pieces, done = [], 0
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > done:
            pieces += [text[done:start], label]
            done = end
    return "".join([*pieces, text[done:]])


def _joins(left: str, right: str) -> bool:
    return all(char.isascii() and char.isalnum() for char in (left, right))


def _is_common(word: str) -> bool:
    stem = word.rstrip("0123456789")
    return (stem.isascii() and len(stem) <= _LONGEST_ABBREVIATION) or stem in _common_words()


@cache
def _common_words() -> frozenset[str]:
    schema = " ".join(f"{name} {' '.join(field.values)}" for name, field in FIELDS.items())
    return _listed("common-words.txt") | frozenset(re.findall(WORD, schema))


@cache
def _listed(file: str) -> frozenset[str]:
    lines = Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()
    return frozenset(word for line in lines if not line.startswith("#") for word in line.split())
