"""One `turn-end` mark for each end of a turn, whether its hook or its transcript tells of it first.

The hook's mark is a stand-in. The transcript's takes its id, and replaces it like any better observation.
"""

import json
from typing import NamedTuple

import msgspec

from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.agents.observation import STAND_IN_CLAIM, Observation
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import SECOND

_JUST_WRITTEN = 10 * SECOND

# Subagents in the background may go on after the turn's last line, so for a moment only its own file counts.
_UNREPORTED = f"""
    WITH own AS (SELECT id, at_us, mark, claim FROM observations WHERE "session" = $session)
    SELECT id, at_us FROM (FROM own WHERE mark = 'turn-end' ORDER BY at_us DESC LIMIT 1) last
    WHERE id NOT IN (SELECT id FROM hooked_turn_ends WHERE "session" = $session) AND NOT EXISTS (
        FROM own WHERE own.at_us > last.at_us
            AND (own.claim = last.claim OR last.at_us < $now - {_JUST_WRITTEN}))"""
_HOOKED = """
    SELECT id, "session", at_us, transcript_id FROM hooked_turn_ends
    WHERE transcript_id IN (SELECT unnest($ids::JSON::VARCHAR[]))
        OR transcript_id IS NULL AND "session" IN (SELECT unnest($sessions::JSON::VARCHAR[]))"""
_STORED = (
    "SELECT id FROM observations WHERE mark = 'turn-end' AND id IN (SELECT unnest($ids::JSON::VARCHAR[]))"
)

_REPEATED = """
    CREATE OR REPLACE TEMP TABLE repeated AS
    WITH ends AS (
        SELECT id FROM offered WHERE mark = 'turn-end'
        UNION ALL SELECT transcript_id FROM hooked_turn_ends
        UNION ALL SELECT id FROM observations WHERE mark = 'turn-end'
            AND id IN (SELECT regexp_replace(id, '::', ':turn-end:') FROM offered WHERE type = 'mark'))
    SELECT id, "session", at_us FROM (FROM observations UNION ALL BY NAME FROM offered)
    WHERE type = 'mark' AND mark = '' AND id IN (SELECT regexp_replace(id, ':turn-end:', '::') FROM ends)"""
_DROP_REPEATED = """
    DELETE FROM offered WHERE id IN (SELECT id FROM repeated);
    DELETE FROM observations WHERE id IN (SELECT id FROM repeated);
    INSERT INTO stale_sessions SELECT coalesce(root, "session"), at_us, NULL
    FROM repeated LEFT JOIN subagents USING ("session")"""


class _Hooked(NamedTuple):
    id: str
    session: str
    at_us: int
    transcript_id: str | None


def unreported_turn_end(db: Database, session: str, now: int) -> tuple[str, int] | None:
    """The id and time of the mark with which the session's transcript ends, unless a hook has reported it."""
    found = run(db, _UNREPORTED, {"session": session, "now": now}).fetchall()
    return found[0] if found else None


def note_hooked(db: Database, event_id: str, session: str, now: int, *, is_transcribed: bool) -> None:
    row = [event_id, session, now, event_id if is_transcribed else None]
    db.execute("INSERT INTO hooked_turn_ends VALUES (?, ?, ?, ?)", row)


def is_taken(db: Database, event_id: str) -> bool:
    query = """SELECT EXISTS (FROM journal WHERE id_hash = md5_number_lower($id))
                   OR EXISTS (FROM hooked_turn_ends WHERE $id IN (id, transcript_id))"""
    return bool(scalar(db, query, {"id": event_id}))


def maybe_hooked(db: Database, observations: list[Observation]) -> set[str]:
    """The ids that `with_hooked_ids` may change. It only reads."""
    ends = {each.id: each for each in observations if _is_transcribed_end(each)}
    hooked = [_Hooked(*row) for row in run(db, _HOOKED, _sought(ends)).fetchall()] if ends else []
    return {
        name
        for name, end in ends.items()
        if any(name in (each.id, each.transcript_id) or _are_near(end, each) for each in hooked)
    }


def _sought(ends: dict[str, Observation]) -> dict[str, str]:
    return {"ids": json.dumps([*ends]), "sessions": json.dumps([*{each.session for each in ends.values()}])}


def with_hooked_ids(db: Database, observations: list[Observation]) -> list[Observation]:
    """The observations, with each turn's end that a hook reported first under the id that it got then."""
    ends = {each.id: each for each in observations if _is_transcribed_end(each)}
    if not ends:
        return observations
    values = _sought(ends)
    hooked = [_Hooked(*row) for row in run(db, _HOOKED, values).fetchall()]
    ids = {each.transcript_id: each.id for each in hooked if each.transcript_id}
    if waiting := {each.id: each for each in hooked if not each.transcript_id}:
        stored = {each for (each,) in run(db, _STORED, values).fetchall()} - waiting.keys()
        closest_first = sorted(
            (end.id != each.id, abs(end.at_us - each.at_us), end.id, each.id)
            for each in waiting.values()
            for end in ends.values()
            if end.id == each.id or (end.id not in stored and _are_near(end, each))
        )
        for _, _, transcript_id, hooked_id in closest_first:
            if transcript_id not in ids and hooked_id in waiting:
                del waiting[hooked_id]
                ids[transcript_id] = hooked_id
                paired = "UPDATE hooked_turn_ends SET transcript_id = ? WHERE id = ?"
                db.execute(paired, [transcript_id, hooked_id])
    if not ids:
        return observations
    return [
        msgspec.structs.replace(each, id=ids[each.id]) if each.id in ids else each for each in observations
    ]


def drop_repeated_ends(db: Database) -> None:
    """A subagent's file may repeat its parent's turns, and ends each with a nameless mark for its tokens.

    Those marks leave the temporary table `offered`, or the store, whichever file came first.
    """
    if scalar(db, _REPEATED):
        db.execute(_DROP_REPEATED)


def twin_of_end(mark: Observation) -> str:
    """The other id of a turn's end that `drop_repeated_ends` looks for. Any other mark has only its own."""
    if mark.mark == "turn-end":
        return mark.id.replace(":turn-end:", "::", 1)
    return mark.id if mark.mark else mark.id.replace("::", ":turn-end:", 1)


def _is_transcribed_end(seen: Observation) -> bool:
    return seen.mark == "turn-end" and seen.claim != STAND_IN_CLAIM and not seen.id.startswith("telemetry:")


def _are_near(end: Observation, hooked: _Hooked) -> bool:
    return end.session == hooked.session and abs(end.at_us - hooked.at_us) <= MAX_CLOCK_SKEW
