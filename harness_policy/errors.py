"""The errors that reach a user as a message instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

STORE_IS_BUSY = "another command is using the store"
"""How that refusal begins, for those who read it from another process."""


class RefusedError(Exception):
    """Something cannot be done. The message names the cause and the remedy. Exit code 1."""


class UsageError(RefusedError):
    """An argument makes no sense. Exit code 2."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or "" when no known word is near."""
    spellings = {each.lower(): each for each in known}
    near = get_close_matches(word[:100].strip().lower(), spellings, n=1, cutoff=0.7)
    return f'; did you mean "{spellings[near[0]]}"?' if near else ""
