"""Keeping what a transcript says within the bounds of an event, and of a reader's memory."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MAX_REMEMBERED = 256
"""The most waiting calls, and the most results without a call, that a reader keeps."""

_MAX_NAME = 200
_MAX_TOKENS = 10**9


def branch_name(branch: str) -> str:
    return "" if branch == "HEAD" else clipped(branch)


def clipped(name: str) -> str:
    """`name`, short enough to be part of an event's string whatever its characters."""
    return name[:_MAX_NAME]


def token_count(number: int | None) -> int:
    """A count that no model call could have used is no count."""
    return number if number and 0 < number <= _MAX_TOKENS else 0


def remember(recent: dict[K, V], key: K, value: V, limit: int = MAX_REMEMBERED) -> None:
    """Store a value, and forget the oldest when there are too many."""
    recent[key] = value
    if len(recent) > limit:
        del recent[next(iter(recent))]
