"""A fire's details, from its event and the rows that its rule counted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aggregates.command_text import shows_transcripts
from aggregates.details import FailingCheck, FireDetails, TranscriptLine
from backtest.explain.commands import bearing_on, commands_of_check
from backtest.explain.results import JournalRow
from fleet_memory.graph.why.runs import call_names
from fleet_memory.ingest.editions import locations_of
from harness_policy.store.sql import Database
from harness_policy.text import storable
from policy_engine.cel import tree
from policy_engine.cel.program import Program

_MOST_CHECKS = 5
_OF_FAILURES = {"action": "verify", "result": "failed", "is_error": True, "standing": "red"}
_OF_CHECKS = {"check", "failed_sort", "failure_digest"}


def counts_failures(call: tree.Aggregate) -> bool:
    """Whether it selects checks or failures. One that counts all calls does not rest on those that failed."""
    return any(
        key in _OF_CHECKS
        or (key in _OF_FAILURES and (not isinstance(node, tree.Literal) or node.value == _OF_FAILURES[key]))
        for key, node in call.selector
    )


def describe(
    db: Database,
    program: Program | None,
    calls: Sequence[JournalRow],
    counted: Sequence[Sequence[Sequence[JournalRow]]],
) -> list[FireDetails]:
    """For each fire, `counted` has the rows of each aggregate of failures. The first with any tells."""
    places = locations_of(db, [row.event["id"] for row in calls]) if shows_transcripts(db) else {}
    failures = [next(filter(None, map(_still_failing, groups)), []) for groups in counted]
    names = call_names(db, {row.seq for rows in failures for row in rows if "check" not in row.event})
    details = []
    for event, failed in zip((row.event for row in calls), failures, strict=True):
        commands, place = event.get("commands", []), places.get(event["id"])
        bearing = bearing_on(program, commands, event.get("flags", ())) if program else commands
        checks = {_name_of(row.event, names.get(row.seq, "")): row for row in failed}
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
                    FailingCheck(
                        name=name,
                        sorts=row.event.get("failed_sorts", []),
                        at=row.at,
                        event_id=row.event["id"],
                    )
                    for name, row in latest[:_MOST_CHECKS]
                ],
                transcript=place and TranscriptLine(path=storable(str(place.path)), line=place.line),
            )
        )
    return details


def _still_failing(rows: Iterable[JournalRow]) -> list[JournalRow]:
    """The last failure of each check that no later one of `rows` shows to pass. Both are in journal order."""
    failed: list[JournalRow] = []
    for row in rows:
        event, passed = row.event, set(row.event.get("passed_sorts", ()))
        if event.get("action") != "verify":
            continue
        is_failure = event.get("result") == "failed" or "failed_sorts" in event
        if is_failure or event.get("result") == "ok":
            failed = [each for each in failed if _check_of(each) != _check_of(row)]
        failed = [each for each in failed if not passed.issuperset(each.event.get("failed_sorts", ["?"]))]
        failed += [row] * is_failure
    return failed


def _check_of(row: JournalRow) -> object:
    return row.event.get("check") or row.event.get("digest") or row.seq


def _name_of(event: Mapping[str, Any], programs: str) -> str:
    check = event.get("check", "")
    return " ; ".join(commands_of_check(event.get("commands", ()), check)) or check or programs
