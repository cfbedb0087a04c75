"""A fire's details, from its event and the rows that its rule counted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aggregates.command_text import shows_transcripts
from aggregates.details import FailingCheck, FireDetails, TranscriptLine
from backtest.explain.commands import bearing_on, checks_among
from backtest.explain.results import JournalRow
from fleet_memory.graph.why.runs import call_names
from fleet_memory.ingest.editions import locations_of
from harness_policy.store.sql import Database
from harness_policy.text import storable
from policy_engine.cel import tree
from policy_engine.cel.program import Program

_MOST_CHECKS = 5


def counts_failures(call: tree.Aggregate) -> bool:
    """Whether it selects checks or failures. One that counts all calls does not rest on those that failed."""
    selector = {key: node.value if isinstance(node, tree.Literal) else None for key, node in call.selector}
    return selector.get("action") == "verify" or bool(selector.keys() & {"is_error", "result"})


def describe(
    db: Database,
    program: Program | None,
    calls: Sequence[JournalRow],
    counted: Sequence[Sequence[JournalRow]],
) -> list[FireDetails]:
    """For each fire, `counted` has the rows of the aggregates that count failures."""
    places = locations_of(db, [row.event["id"] for row in calls]) if shows_transcripts(db) else {}
    failures = [_still_failing(rows) for rows in counted]
    names = call_names(db, {row.seq for rows in failures for row in rows})
    details = []
    for event, failed in zip((row.event for row in calls), failures, strict=True):
        commands, place = event.get("commands", []), places.get(event["id"])
        bearing = bearing_on(program, commands, event.get("flags", ())) if program else commands
        checks = {_name_of(row.event, names[row.seq]): row for row in failed}
        latest = sorted(checks.items(), key=lambda each: (each[1].at, each[1].seq), reverse=True)
        # The inputs of an edit or a read only repeat its path.
        tells = "paths" not in event or not program or "args" in program.text_fields
        details.append(
            FireDetails(
                session=event.get("session", ""),
                tool=event.get("tool", ""),
                result=event.get("result", ""),
                programs=event.get("programs", []),
                paths=event.get("paths", []),
                commands=bearing,
                other_commands=[each for each in commands if each not in bearing],
                args=event.get("args", []) if tells else [],
                failing_checks=[
                    FailingCheck(name=name, at=row.at, event_id=row.event["id"])
                    for name, row in latest[:_MOST_CHECKS]
                ],
                transcript=place and TranscriptLine(path=storable(str(place.path)), line=place.line),
            )
        )
    return details


def _still_failing(rows: Iterable[JournalRow]) -> list[JournalRow]:
    """The failed checks that no later one of `rows` shows to pass, oldest first."""
    latest = {
        row.event.get("digest") or row.seq: row
        for row in sorted(rows, key=lambda row: (row.at, row.seq))
        if row.event.get("action") == "verify" and row.event.get("result") in ("ok", "failed")
    }
    failed = (row for row in latest.values() if row.event["result"] == "failed")
    return sorted(failed, key=lambda row: (row.at, row.seq))


def _name_of(event: Mapping[str, Any], without_text: str) -> str:
    return " ; ".join(checks_among(event.get("commands", ()))) or without_text
