"""The shapes of rule that the search tries."""

from dataclasses import dataclass
from typing import Literal

from aggregates.times import DAY, HOUR, MINUTE

WINDOWS = (MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 30 * MINUTE, 2 * HOUR, DAY)

Terms = tuple[tuple[str, str], ...]
Breadth = Literal["any", "broad", "trouble", "closes"]
"""
Which selectors a measure is tried on. broad: calls, narrowed at most by action, tool and result. trouble:
failed or denied calls. closes: bad closes, which are counted when the harness's next run opens.
"""


@dataclass(frozen=True)
class Measure:
    function: Literal["count", "distinct", "sum", "count_since"]
    breadth: Breadth
    keys: tuple[str, ...] = ("run",)
    """The fields in which counted rows equal the evaluated one."""
    field: str = ""
    reset: Terms = ()
    reset_words: str = ""


def _since(words: str, **reset: str) -> Measure:
    return Measure("count_since", "broad", reset=tuple(reset.items()), reset_words=words)


MEASURES = (
    Measure("count", "any"),
    Measure("count", "broad", ("run", "digest")),
    Measure("count", "broad", ("run", "path")),
    Measure("distinct", "broad", field="path"),
    Measure("distinct", "broad", field="tool"),
    Measure("distinct", "broad", field="program"),
    Measure("sum", "broad", field="tokens"),
    _since("success", type="tool", result="ok"),
    _since("passing verify", type="tool", action="verify", result="ok"),
    _since("edit", type="tool", action="edit"),
    _since("user message", type="mark", mark="user-message"),
    Measure("count", "trouble", ("harness",)),
    Measure("count", "trouble", ("harness", "digest")),
    Measure("count", "closes", ("harness",)),
)
"""Simplest first."""


@dataclass(frozen=True)
class Shape:
    selector: Terms
    """Starts with `type`."""
    measure: Measure
    window: int
    threshold: int

    @property
    def is_one_event(self) -> bool:
        """Whether every selected event matches, so that the rule needs no aggregate."""
        return self.measure == MEASURES[0] and self.threshold == 1
