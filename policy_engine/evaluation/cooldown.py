"""Which matches fire."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

_Match = TypeVar("_Match")


def past_cooldown(
    matches: Sequence[_Match], time_of: Callable[[_Match], int], last_fire: int | None, cooldown: int
) -> list[_Match]:
    """Those of one key's `matches` that fire. The others are suppressed, and do not extend the cooldown."""
    fires = []
    index = 0 if last_fire is None else bisect_left(matches, last_fire + cooldown, key=time_of)
    while index < len(matches):
        fires.append(matches[index])
        index = bisect_left(matches, time_of(matches[index]) + cooldown, index + 1, key=time_of)
    return fires
