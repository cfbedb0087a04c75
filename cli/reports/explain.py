"""An explanation in the terminal."""

import json
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from aggregates.schema import ENTRY_KEYS
from backtest.explain.results import AggregateReading, Condition, Explanation, JournalRow
from backtest.wording import detail_lines, moment
from cli.output import report
from cli.reports.events import event_details
from cli.reports.layout import MARGIN, labelled, print_details
from fleet_memory.ingest.excerpt import Excerpt
from harness_policy.text import counted
from harness_policy.times import format_duration, format_time, to_micros

_VERDICT_STYLES = {"fired": "bold red", "suppressed": "bold yellow", "error": "bold yellow"}
_SPEAKER_STYLES = {"person": "green", "task": "green", "call": "cyan", "result": "dim", "error": "red"}
_TRUTHS = {True: ("true", "green"), False: ("false", "red"), None: ("error", "yellow")}


def print_explanation(result: Explanation, every_row: bool) -> None:
    with report() as out:
        labelled(out, "", result.summary, margin=0, style=_VERDICT_STYLES.get(result.verdict, "bold"))
        out.print()
        labelled(out, "Rule", f"{result.rule} ({result.source}): {result.description}")
        if result.fire_id:
            labelled(out, "Fire", result.fire_id)
            labelled(out, "Message", result.message or "")
        print_details(out, detail_lines(result.details, result.row.at))
        if result.context:
            _print_context(out, result.context)
        _print_event(out, result.row)
        if result.conditions:
            out.print()
        for number, condition in enumerate(result.conditions, 1):
            _print_condition(out, number, condition)
            for index in condition.aggregates:
                _print_aggregate(out, result.aggregates[index], result.row, every_row)
        out.print()
        if result.verdict != "wrong_kind":
            labelled(out, "Cooldown", _cooldown(result))
        labelled(out, "Mode", mode_text(result.mode, result.mode_reason))
        labelled(out, "Level", f"{result.level}. {result.level_reason}")
        if result.action:
            labelled(out, "Action", f"{result.action}: {result.action.description}")
        for note in result.notes:
            labelled(out, "Note", note)


def mode_text(mode: str, reason: str | None) -> str:
    return mode.replace("_", " ") + (f": {reason}" if reason else "")


def _print_context(out: Console, context: Excerpt) -> None:
    out.print()
    labelled(out, "Context", context.problem or "From the transcript; > marks the event.", style="yellow")
    for number, said in enumerate(context.lines):
        if number == 1 and context.left_out:
            labelled(out, "", f"… {context.left_out:,} more", style="dim")
        label = Text(f"{'>' if said.is_event else ' '} {said.speaker.capitalize()}", "bold")
        style = "bold" if said.is_event else _SPEAKER_STYLES.get(said.speaker, "")
        labelled(out, label, said.text or "(no output)", style=style)
    out.print()


def _print_event(out: Console, row: JournalRow) -> None:
    labelled(out, "Event", f"{moment(row.at)} UTC", f"id={row.event['id']}")
    labelled(out, "", *_pairs({name: value for name, value in row.event.items() if name not in ("id", "at")}))


def _print_condition(out: Console, number: int, condition: Condition) -> None:
    labelled(out, Text.assemble(f"{number:>2} ", _TRUTHS[condition.value]), condition.expression)
    labelled(out, "", *_pairs(condition.reads), margin=MARGIN + 2, style="dim")
    if error := condition.error:
        labelled(out, "", f"{error.cause} in {error.expression}", margin=MARGIN + 2, style="yellow")


def _print_aggregate(out: Console, reading: AggregateReading, own: JournalRow, every_row: bool) -> None:
    def say(*parts: str, label: str = "", style: str = "") -> None:
        labelled(out, Text(" " * (MARGIN + 2) + label), *parts, margin=MARGIN + 2 + len(label), style=style)

    def show(row: JournalRow, role: str = "") -> None:
        age = format_duration(to_micros(own.at) - to_micros(row.at))
        label = f"{'this event' if row.seq == own.seq else age + ' ago':>13}  "
        say(_row_text(row, reading, own, role), label=label, style="dim" if role else "")

    name = f"{reading.function} {reading.field}" if reading.field else reading.function
    rows = f"{counted(reading.total_rows, 'row')} in the {reading.window} after {moment(reading.after)}"
    say(f"{name} = {_spelt(reading.value)}" + ("" if reading.value is None else f": {rows}"), style="bold")
    say(*_pairs(reading.selector), label="where ", style="dim")
    say(*_pairs(reading.reset), label="reset ", style="dim")
    if reading.expired_row:
        show(reading.expired_row, "too old")
    if reading.reset_row:
        show(reading.reset_row, "reset")
    if left_out := reading.total_rows - len(reading.rows):
        remedy = f"; the limit is {len(reading.rows):,}" if every_row else ": add --all"
        say(f"{counted(left_out, 'earlier row')} not shown{remedy}", label=f"{'…':>13}  ", style="dim")
    for row in reading.rows:
        show(row)


def _row_text(row: JournalRow, reading: AggregateReading, own: JournalRow, role: str) -> str:
    """The field that is aggregated, the run if it is another one, and the details that can differ."""
    fixed = reading.reset if role == "reset" else reading.selector
    event = {name: value for name, value in row.event.items() if name not in fixed}
    words = [f"({role})"] if role else []
    if reading.field:
        empty = 0 if reading.function == "sum" else ""
        words += _pairs({reading.field: row.event.get(ENTRY_KEYS.get(reading.field, reading.field), empty)})
    if reading.field not in ("run", "session") and event.get("run") != own.event.get("run"):
        words.append(event.get("run", ""))
    words += [event.get("type", ""), event_details(event), f"id={row.event['id']}"]
    return " ".join(filter(None, words))


def _cooldown(result: Explanation) -> str:
    cooldown = result.cooldown
    whose = f"{result.target} {result.key}" if result.key else f"events with no {result.target}"
    text = f"{cooldown.length} for {'the fleet' if result.target == 'fleet' else whose}. "
    if result.declared_level.interrupts:
        return f"{text}It only spaces notifications: at this level every match fires."
    if cooldown.until:
        text += f"{cooldown.started_by or 'This fire'} started one that runs until {moment(cooldown.until)}."
    else:
        text += "None was running."
    if cooldown.replayed_since:
        text += f" Replayed as with --since {format_time(to_micros(cooldown.replayed_since))}."
    return text


def _pairs(values: Mapping[str, Any]) -> list[str]:
    return [f"{name} = {_spelt(value)}" for name, value in values.items()]


def _spelt(value: object) -> str:
    """As a rule would spell it."""
    return "error" if value is None else json.dumps(value, ensure_ascii=False)
