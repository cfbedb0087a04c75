"""Which matches fire."""

from bisect import bisect_left
from collections.abc import Sequence

from policy_engine.evaluation.matches import Match


def past_cooldown(matches: Sequence[Match], last_fire: int | None, cooldown: int) -> list[Match]:
    """Those of one key's `matches` that fire. The others are suppressed, and do not extend the cooldown."""
    fires = []
    index = 0 if last_fire is None else bisect_left(matches, (last_fire + cooldown,))
    while index < len(matches):
        fires.append(matches[index])
        index = bisect_left(matches, (matches[index][0] + cooldown,), index + 1)
    return fires
