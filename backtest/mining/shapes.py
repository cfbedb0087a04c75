"""The shapes of rule that the search tries, and each in plain words."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from backtest.mining.endings import REFUSAL, BadEnding
from harness_policy.text import clipped, printable
from harness_policy.times import DAY, HOUR, MINUTE, format_duration

WINDOWS = (MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 30 * MINUTE, 2 * HOUR, DAY)

Terms = tuple[tuple[str, str], ...]
Breadth = Literal["any", "broad", "trouble", "closes"]
"""
Which selectors a measure is tried on. broad: calls, narrowed at most by action, tool and result. trouble:
failed or denied calls. closes: bad closes, which are counted when the harness's next run opens.
"""


@dataclass(frozen=True)
class Measure:
    """The aggregate that a mined rule compares with its threshold."""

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
    """A possible rule: which events it selects, what it measures, and its threshold."""

    selector: Terms
    """Starts with `type`."""
    measure: Measure
    window: int
    threshold: int

    @property
    def is_one_event(self) -> bool:
        """Whether every selected event matches, so that the rule needs no aggregate."""
        return self.measure == MEASURES[0] and self.threshold == 1

    def forms(self) -> list["Shape"]:
        """First as a rule on `call`, if it asks nothing that is known only once the call has run."""
        terms = dict(self.selector)
        is_of_a_start = terms["type"] in ("tool", "attempt") and "result" not in terms
        if self.is_one_event and is_of_a_start and len(terms) > 1:
            return [replace(self, selector=(("type", "call"), *self.selector[1:])), self]
        return [self]


_LONGEST_NAME = 56
"""Leaves room for a suffix."""
_NARROWINGS = {
    "tool": "to {}",
    "program": "running {}",
    "invokes": "running {}",
    "flag": "flagged {}",
    "changed_path": "changing {}",
    "model": "with the model {}",
    "path": "on {}",
    "digest": "with digest {}",
    "trigger": "by {}",
    "outcome": "as {}",
}
_PLURALS = {"path": "files", "tool": "tools", "program": "programs"}
_SAME = {"digest": "identical", "path": "same-file"}


def sign(shape: Shape) -> str:
    """Such as `3 denied calls to "Bash" within 5m in one run`."""
    measure, number = shape.measure, f"{shape.threshold:,}"
    if shape.is_one_event:
        return f"one {_events(shape, '')}"
    events = _events(shape, "s" * (shape.threshold > 1 or bool(measure.field)))
    if measure.field:
        what = f"{number} {'tokens' if measure.function == 'sum' else _PLURALS[measure.field]} in {events}"
    else:
        what = " ".join([number, *(_SAME[key] for key in measure.keys[1:]), events])
    between = f" with no {measure.reset_words} between" if measure.reset else ""
    return f"{what}{between} within {format_duration(shape.window)} in one {measure.keys[0]}"


def description(shape: Shape, ending: BadEnding) -> str:
    if ending == REFUSAL:
        return clipped(f"The person keeps refusing {_events(shape, 's')}.", 200)
    return clipped(f"Runs often {ending.phrase} after {sign(shape)}.", 200)


def name(shape: Shape, ending: BadEnding) -> str:
    """It leaves out the window and the threshold, which move as history grows."""
    terms, measure, kind = dict(shape.selector), shape.measure, shape.selector[0][1]
    subjects = [
        terms[key][:8] if key == "digest" else terms[key].rpartition("/")[2]
        for key in ("result", "action", "mark", *_NARROWINGS)
        if key in terms
    ]
    if measure.field:
        words = [*subjects, "token burn" if measure.function == "sum" else f"many {_PLURALS[measure.field]}"]
    else:
        noun = {"tool": "call", "mark": "", "closed": "run", "opened": "start"}.get(kind, kind)
        scope = ["harness"] * (measure.keys[0] == "harness") + [_SAME[key] for key in measure.keys[1:]]
        words = [*scope, *subjects, noun + "s" * bool(noun and not shape.is_one_event)]
        words += [f"without {measure.reset_words}"] * bool(measure.reset)
    end = f"-{ending.slug}" if ending == REFUSAL else f"-before-{ending.slug}"
    start = re.sub("[^a-z0-9]+", "-", " ".join(words).lower()).lstrip("-0123456789")
    return (start[: _LONGEST_NAME - len(end)].rstrip("-") or "sign") + end


def _events(shape: Shape, plural: str) -> str:
    terms = dict(shape.selector)
    shown = {key: f'"{clipped(printable(value), 40)}"' for key, value in terms.items()}
    noun = {"tool": "call", "closed": "close", "opened": "start"}.get(terms["type"], terms["type"])
    before = [clipped(printable(terms[key]), 40) for key in ("result", "action", "mark") if key in terms]
    after = [phrase.format(shown[key]) for key, phrase in _NARROWINGS.items() if key in terms]
    return " ".join([*before, noun + plural, *after])
