"""On a hub, admitting the events of its members, which may take the place of ones that they sent before."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from aggregates.admission import append_events, id_hash, note_backlog, remove
from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.schema import FIELDS
from fleet_memory.derive.admit import IdBloomFilter, mark_stale, note_stale_runs_of
from harness_policy.store.sql import Database, columns, run

Event = Mapping[str, Any]
"""`at_us`, and the fields that are not empty."""

_INSTANTS = """SELECT unnest(
    from_json($instants, '[{"session": "VARCHAR", "at_us": "BIGINT"}]'), recursive := true)"""


def admit_forwarded(
    db: Database,
    live: Sequence[Event],
    history: Sequence[Event],
    removed: Collection[str],
    id_filter: IdBloomFilter,
    now: int,
) -> None:
    """Call it first in its `admitting`. `live` were live on their machine, and are here if they are fresh."""
    fresh = now - MAX_CLOCK_SKEW
    offered = {event["id"]: event for event in (*history, *live)}
    id_filter.refresh(db)
    gone = []
    for seq, stored in _stored(db, [each for each in {*offered, *removed} if each in id_filter]):
        event = offered.get(stored["id"])
        # The offset of a member's clock may have changed since, which makes no old event another.
        if event and stored == (event if event["at_us"] >= fresh else {**event, "at_us": stored["at_us"]}):
            del offered[stored["id"]]
        else:
            gone.append(seq)
    if gone:
        chosen = f"seq IN (SELECT unnest('{json.dumps(gone)}'::JSON::BIGINT[]))"
        mark_stale(db, f"{chosen} AND kind = 'run_event' AND run <> ''")
        remove(db, chosen)
    live_ids = {event["id"] for event in live if event["at_us"] >= fresh}
    late = [event for event in offered.values() if event["id"] not in live_ids]
    instants = [{"session": e.get("session", ""), "at_us": e["at_us"]} for e in late if e["at_us"] >= fresh]
    if instants:
        note_backlog(db, _INSTANTS, now, {"instants": json.dumps(instants)})
    for events in (late, [event for event in offered.values() if event["id"] in live_ids]):
        if events:
            append_events(db, events, "forwarded")
    note_stale_runs_of(db, list(offered.values()))


def _stored(db: Database, ids: Sequence[str]) -> list[tuple[int, Event]]:
    """Other columns than the hash are slow to read, so it first finds where the rows lie."""
    if not ids:
        return []
    values = {"hashes": json.dumps([id_hash(each) for each in ids])}
    same = "FROM journal WHERE id_hash IN (SELECT unnest($hashes::JSON::UBIGINT[]))"
    first, last = run(db, f"SELECT min(seq), max(seq) {same}", values).fetchall()[0]
    if first is None:
        return []
    names, wanted = ("at_us", *FIELDS), set(ids)
    rows = run(
        db, f"SELECT seq, {columns(names)} {same} AND seq BETWEEN {first} AND {last}", values
    ).fetchall()
    found = [
        (seq, {name: value for name, value in zip(names, row, strict=True) if value}) for seq, *row in rows
    ]
    return [(seq, {"at_us": 0} | event) for seq, event in found if event["id"] in wanted]
