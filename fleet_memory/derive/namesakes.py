"""Giving each call an event id of its own, though a model may give many calls one id.

An id, once given, stays with its call. The first call keeps the plain id, and each other gets a suffix.
The mark of its refusal gets the same suffix.
Copies of a call have its `instance`. A row without one, from a hook or from format 1, is recognised by
its session, work and time, and then takes that of its transcript.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from hashlib import md5

from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.agents.observation import Observation, began_at
from harness_policy.store.sql import Database, run, stage

PLAIN_ID = "if(contains(id, '~'), regexp_replace(id, '~[0-9a-f]{12}$', ''), id)"
"""The SQL for an id as it was read."""

IS_HOOKED = "(type = 'attempt' AND claim = '')"

_SUFFIX = re.compile(r"~[0-9a-f]{12}$")
_ATTEMPT = "attempt:"
_CALL = f"if(type = 'attempt', substr({PLAIN_ID}, {len(_ATTEMPT) + 1}), {PLAIN_ID})"
_FIELDS = f"""id, {PLAIN_ID}, instance, coalesce(root, "session"), at_us, digest, flags, programs,
    result = 'unknown', {IS_HOOKED}"""

# Two searches that each read only ids are far quicker than one by `PLAIN_ID`.
_STORED = f"""
    CREATE OR REPLACE TEMP TABLE namesakes AS
    WITH wanted AS (
        SELECT unnest([{_CALL}, '{_ATTEMPT}' || {_CALL}]) AS id FROM offered WHERE instance <> '')
    FROM observations WHERE rowid IN (
        SELECT rowid FROM observations SEMI JOIN wanted USING (id)
        UNION ALL SELECT rowid FROM observations WHERE contains(id, '~') AND {PLAIN_ID} IN (FROM wanted))"""

# Nearly always an id stands for one instance and has no suffix, and nothing is left to do.
_IN_DOUBT = f"""
    WITH sighted AS (
        SELECT false AS stored, * FROM offered WHERE instance <> '' AND mark <> 'refusal'
        UNION ALL BY NAME SELECT true AS stored, * FROM namesakes WHERE mark <> 'refusal'
    )
    SELECT stored, {_FIELDS} FROM sighted LEFT JOIN subagents USING ("session")
    WHERE {_CALL} IN (
        SELECT {_CALL} FROM sighted GROUP BY ALL
        HAVING min(instance) <> max(instance) OR bool_or(id <> {PLAIN_ID}))
    ORDER BY instance, type, at_us, "session", id"""


@dataclass
class _Row:
    id: str
    plain_id: str
    instance: str
    session: str
    at_us: int
    digest: str
    flags: list[str]
    programs: list[str]
    unknown: bool
    hooked: bool


def with_suffix(plain_id: str, seed: str) -> str:
    return f"{plain_id}~{md5(seed.encode()).hexdigest()[:12]}"


def call_of(event_id: str) -> str:
    """The id of an attempt's or a result's call, as it was read."""
    return _SUFFIX.sub("", event_id.removeprefix(_ATTEMPT))


def repeated_report_id(attempt: Observation) -> str:
    """For a hook's report whose id is taken, and whose call no transcript has given yet."""
    return with_suffix(attempt.id, f"{attempt.session} {attempt.at_us}")


def name_offered(db: Database) -> None:
    """Give the rows of the temporary table `offered` the ids under which their calls are kept."""
    db.execute(_STORED)
    calls: dict[str, tuple[list[_Row], list[_Row]]] = defaultdict(lambda: ([], []))
    for is_stored, *fields in db.execute(_IN_DOUBT).fetchall():
        row = _Row(*fields)
        calls[row.plain_id.removeprefix(_ATTEMPT)][is_stored].append(row)
    db.execute("DROP TABLE namesakes")
    if not calls:
        return
    names, doubles = [], []
    for offered, stored in calls.values():
        ids = {(row.plain_id, row.instance): row.id for row in stored if row.instance}
        for key, event_id in _recognised(offered, stored).items():
            doubles += [ids[key]] if key in ids else []
            ids[key] = event_id
        _name_new(offered, ids, {row.id for row in stored})
        for key in {(row.plain_id, row.instance) for row in offered}:
            names.append({"plain_id": key[0], "instance": key[1], "given": ids[key]})
            plain_id, given = (each.replace(":", ":refusal:", 1) for each in (key[0], ids[key]))
            names.append({"plain_id": plain_id, "instance": key[1], "given": given})
    stage(db, "named", names, dict.fromkeys(names[0], "VARCHAR"))
    db.execute("""
        UPDATE offered SET id = given FROM named WHERE id = plain_id AND offered.instance = named.instance;
        UPDATE observations SET instance = named.instance FROM named
        WHERE id = given AND observations.instance = '';
        DROP TABLE named""")
    if doubles:
        chosen = "id IN (SELECT unnest($ids::VARCHAR[]))"
        for step in (
            f"""INSERT INTO stale_sessions SELECT coalesce(root, "session"), at_us, NULL
                FROM observations LEFT JOIN subagents USING ("session") WHERE {chosen}""",
            f"DELETE FROM observations WHERE {chosen}",
        ):
            run(db, step, {"ids": doubles})


def _recognised(offered: list[_Row], stored: list[_Row]) -> dict[tuple[str, str], str]:
    """Pair offered instances with stored rows that have none, one to one and the closest first.

    An instance that is stored already is paired only if that is as a copy in another session, which was read
    before the transcript of the session whose hook reported the call.
    """
    known = {(row.plain_id, row.instance): row for row in stored if row.instance}
    loose: dict[tuple[str, str], list[_Row]] = defaultdict(list)
    for row in stored:
        if not row.instance:
            loose[row.plain_id, row.session].append(row)
            if not row.hooked:
                loose[row.plain_id, ""].append(row)  # A copy in any session may be the same call.
    pairs = []
    for new in offered:
        key = new.plain_id, new.instance
        copy = known.get(key)
        for old in loose[new.plain_id, new.session] + loose[new.plain_id, ""]:
            if copy and (copy.hooked or copy.session == new.session or not old.hooked):
                continue
            if _is_same_call(new, old):
                distance = old.session != new.session, old.digest != new.digest, abs(old.at_us - new.at_us)
                pairs.append((distance, key, old.id))
    ids: dict[tuple[str, str], str] = {}
    taken = set()
    for _, key, event_id in sorted(pairs):
        if key not in ids and event_id not in taken:
            ids[key] = event_id
            taken.add(event_id)
    return ids


def _is_same_call(new: _Row, old: _Row) -> bool:
    same_work, began = new.digest == old.digest, began_at(new.instance)
    if old.hooked:
        # An agent may tidy a command between its transcript and its hook.
        alike = (new.flags, new.programs) == (old.flags, old.programs)
        return same_work or (alike and abs(old.at_us - began) <= MAX_CLOCK_SKEW)
    if new.session == old.session:
        return began <= old.at_us <= new.at_us or (same_work and new.unknown and began <= old.at_us)
    return same_work and old.at_us in (began, new.at_us)


def _name_new(offered: list[_Row], ids: dict[tuple[str, str], str], taken: set[str]) -> None:
    """Add to `ids`, earliest call first. An attempt's id stays `attempt:` and that of its call."""
    for row in offered:
        if (row.plain_id, row.instance) in ids:
            continue
        call = row.plain_id.removeprefix(_ATTEMPT)
        prefix = row.plain_id.removesuffix(call)
        if other_half := ids.get((call if prefix else _ATTEMPT + call, row.instance)):
            wanted = prefix + other_half.removeprefix(_ATTEMPT)
        else:
            wanted = "" if call in taken or _ATTEMPT + call in taken else row.plain_id
        if not wanted or wanted in taken:
            wanted = with_suffix(row.plain_id, row.instance)
        ids[row.plain_id, row.instance] = wanted
        taken.add(wanted)
