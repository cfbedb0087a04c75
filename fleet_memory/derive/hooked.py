"""Admitting a call or a turn's end that a hook reports, which its transcript may have given already."""

import msgspec

from aggregates.journal import MAX_CLOCK_SKEW, was_live
from fleet_memory.agents.observation import Observation
from fleet_memory.derive.admit import admit_observations
from fleet_memory.derive.namesakes import IS_HOOKED, PLAIN_ID, repeated_report_id, with_suffix
from fleet_memory.derive.scripts import IS_SCRIPT, is_part
from fleet_memory.derive.turn_ends import is_taken, note_hooked, unreported_turn_end
from harness_policy.store.sql import Database, run, scalar

# An imported event may have the id too, and would stand in for the attempt.
_NAMESAKES = f"""
    SELECT (SELECT count(*) FROM observations WHERE {PLAIN_ID} IN ($id, $call))
        + (SELECT count(*) FROM journal WHERE id_hash = md5_number_lower($id))"""

# The latest attempt of the session's transcripts that no hook has reported, and whose call had no result yet.
# A report that waited to be stored may find later calls of the same id, which have reports of their own.
# Its evaluation stands for the report's only if it saw all the flags, and the call was not given up since.
_UNREPORTED = f"""
    WITH own AS (
        FROM observations
        WHERE "session" IN (SELECT $session UNION SELECT "session" FROM subagents WHERE root = $session)
    )
    SELECT id, instance,
        list_has_all(flags, $flags::VARCHAR[])
            AND id NOT IN (SELECT 'attempt:' || id FROM own WHERE at_us <= $reported)
    FROM own
    WHERE type = 'attempt' AND NOT {IS_HOOKED} AND {{}}
        AND id NOT IN (
            SELECT 'attempt:' || id FROM own
            WHERE type = 'tool' AND result <> 'unknown' AND at_us <= $reported)
    ORDER BY at_us > $reported, abs(at_us - $reported) LIMIT 1"""

_ITS_LINE = f"""{PLAIN_ID} = $id
    AND (digest = $digest OR (flags = $flags::VARCHAR[] AND programs = $programs::VARCHAR[]))"""

# A transcript may have one call for a whole script, whose commands reach the hook under ids of their own.
_ITS_SCRIPT = f"""{IS_SCRIPT} AND at_us BETWEEN $fresh AND $reported
    AND list_has_all(flags, $flags::VARCHAR[])
    AND id NOT IN (SELECT 'attempt:' || id FROM own WHERE type = 'tool' AND at_us <= $reported)"""

_NOW_HOOKED = """UPDATE session_tails SET hooked = true
    WHERE "session" = $session OR "session" IN (SELECT root FROM subagents WHERE "session" = $session)"""


def admit_attempt(db: Database, attempt: Observation) -> str:
    """Have the rules see a reported call, unless they have just seen it in its transcript. Gives its id.

    Each report is a call of its own, whatever its id. The journal may hold it as history: it waited long to
    run, or its transcript was read from the top. It then takes the place of that row.
    """
    values = {
        "id": attempt.id,
        "call": attempt.id.removeprefix("attempt:"),
        "session": attempt.session,
        "digest": attempt.digest,
        "flags": list(attempt.flags),
        "programs": list(attempt.programs),
        "reported": attempt.at_us,
        "fresh": attempt.at_us - MAX_CLOCK_SKEW,
    }
    alike = _ITS_SCRIPT if is_part(attempt) else _ITS_LINE
    for event_id, instance, was_judged_alike in run(db, _UNREPORTED.format(alike), values).fetchall():
        if not was_live(db, event_id):
            admit_observations(db, [msgspec.structs.replace(attempt, id=event_id)], {})
        elif not was_judged_alike:
            continue
        noted = "UPDATE observations SET claim = '', instance = $instance WHERE id = $id"
        run(db, noted, {"id": event_id, "instance": instance})
        run(db, _NOW_HOOKED, values)
        return str(event_id)
    if namesakes := scalar(db, _NAMESAKES, values):
        event_id = repeated_report_id(attempt)
        if scalar(db, "SELECT count(*) FROM observations WHERE id = $id", {"id": event_id}):
            event_id = with_suffix(attempt.id, f"{event_id} {namesakes}")  # In the same microsecond.
        attempt = msgspec.structs.replace(attempt, id=event_id)
    admit_observations(db, [attempt], {})
    return attempt.id


def admit_turn_end(db: Database, mark: Observation) -> str:
    """Have the rules see a turn's reported end, unless they have seen it in its transcript. Gives its id."""
    session, now = mark.session, mark.at_us
    if transcribed := unreported_turn_end(db, session, now):
        event_id, at = transcribed
        if not was_live(db, event_id):
            # Under a time of its own, it takes the place of the row that came in as history.
            later = now + 1 if now == at else now
            db.execute("UPDATE observations SET at_us = ? WHERE id = ?", [later, event_id])
            db.execute("INSERT INTO stale_sessions VALUES (?, ?, NULL)", [session, min(at, now)])
        note_hooked(db, event_id, session, now, is_transcribed=True)
        return event_id
    while is_taken(db, mark.id):
        mark = msgspec.structs.replace(mark, id=f"{mark.id}+", tokens=0, cost_cents=0)
    admit_observations(db, [mark], {})
    note_hooked(db, mark.id, session, now, is_transcribed=False)
    return mark.id
