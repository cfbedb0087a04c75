"""A shape as a rule file and its tests."""

from typing import Any

import tomlkit

from aggregates.schema import ENTRY_KEYS
from backtest.mining import shapes
from backtest.mining.endings import REFUSAL, BadEnding
from backtest.mining.shapes import Shape, Terms
from backtest.testing.case_text import Timed, case_text
from harness_policy.times import SECOND, format_duration
from policy_engine.cel.printing import normalised
from policy_engine.cel.tree import STRING, Literal

_LISTS = {**ENTRY_KEYS, "invokes": "commands", "changed_path": "changed_paths"}


def rule_text(name: str, shape: Shape, ending: BadEnding) -> str:
    # The message is shown to agents, so it holds nothing from the journal.
    message = f"{{{{run}}}} matches {{{{rule}}}}. Runs that do so often {ending.phrase}."
    if ending == REFUSAL:
        message = "{{run}} matches {{rule}}. The person has often refused such calls."
    return tomlkit.dumps(
        {
            "name": name,
            "description": shapes.description(shape, ending),
            "on": "call" if _is_on_call(shape) else "run_event",
            "when": tomlkit.string(f"{_expression(shape)}\n", literal=True, multiline=True),
            "level": "notify",
            "target": "run",
            "cooldown": "6h",
            "message": message,
        }
    )


def _expression(shape: Shape) -> str:
    measure = shape.measure
    guard = [_test(*term) for term in _evaluated(shape) if term != ("type", "call")]
    if shape.is_one_event:
        return " && ".join(guard)
    guard += [f'event.{key} != ""' for key in measure.keys if key != "run"]
    arguments = [
        *([f'"{measure.field}"'] if measure.field else []),
        _selector(measure.keys, shape.selector),
        *([_selector(("run",), measure.reset)] if measure.reset else []),
        f'duration("{format_duration(shape.window)}")',
    ]
    return f"{' && '.join(guard)}\n&& {measure.function}({', '.join(arguments)}) >= {shape.threshold}"


def _is_on_call(shape: Shape) -> bool:
    return shape.selector[0] == ("type", "call")


def _test(key: str, value: str) -> str:
    if key == "invokes":
        return f"invokes({_quoted(value)})"
    return f"{_quoted(value)} in event.{_LISTS[key]}" if key in _LISTS else f"event.{key} == {_quoted(value)}"


def _evaluated(shape: Shape) -> Terms:
    """The events that the rule fires on."""
    return (("type", "opened"),) if shape.measure.breadth == "closes" else shape.selector


def _selector(keys: tuple[str, ...], terms: Terms) -> str:
    entries = [*(f'"{key}": event.{key}' for key in keys), *(f'"{k}": {_quoted(v)}' for k, v in terms)]
    return f"{{{', '.join(entries)}}}"


def _quoted(value: str) -> str:
    """A CEL string in printable ASCII, without the apostrophe that could end the TOML string around it."""
    return normalised(Literal(0, 0, STRING, value)).replace("'", "\\u0027")


def tests_text(shape: Shape) -> str:
    """A case that fires, and a near miss for each part of the rule."""
    *lead_up, last = _reaching(shape)
    before = [(0, event) for event in lead_up]
    cases: dict[str, list[Timed]] = {}
    if lead_up:
        key = shape.measure.keys[0]
        cases[f"{shapes.sign(shape)} fires"] = [*before, (shape.window - SECOND, last | {"fires": True})]
        cases[f"what is {format_duration(shape.window)} old no longer counts"] = [
            *before,
            (shape.window, last),
        ]
        cases[f"another {key}'s events do not count"] = [*before, (SECOND, last | {key: f"another-{key}"})]
        if shape.measure.reset:
            cases[f"one {shape.measure.reset_words} starts the count again"] = [
                *before,
                (SECOND, _event(shape.measure.reset)),
                (2 * SECOND, last),
            ]
    else:
        cases[f"{shapes.sign(shape)} fires"] = [(0, last | {"fires": True})]
        other = (("type", "call"), ("tool", "another-tool")) if _is_on_call(shape) else (("type", "closed"),)
        cases["another sort of event does not"] = [(0, _event(other))]
    return "\n".join(case_text(name, None, timeline) for name, timeline in cases.items())


def _reaching(shape: Shape) -> list[dict[str, Any]]:
    """Events that reach the threshold with the last one."""
    measure, short = shape.measure, shape.threshold - 1
    event = _event((*shape.selector, *((key, "same") for key in measure.keys[1:])))
    if measure.reset and "result" not in event:
        event["result"] = "unknown"  # Left out, it would be `ok`, which may reset the count.
    if measure.breadth == "closes":
        return [event | {"run": "an-earlier-run", "repeat": shape.threshold}, _event(_evaluated(shape))]
    if measure.function == "distinct":
        values = (((measure.field, f"{measure.field}-{n}"),) for n in range(shape.threshold))
        return [_event((*value, *shape.selector)) for value in values]
    if measure.function == "sum":
        return [event | {measure.field: amount} for amount in (short, 1) if amount]
    return [event | {"repeat": short}, event] if short > 1 else [event] * shape.threshold


def _event(terms: Terms) -> dict[str, Any]:
    fields = {_LISTS.get(key, key): [value] if key in _LISTS else value for key, value in terms}
    return {"harness": "a-harness", "run": "a-run"} | fields
