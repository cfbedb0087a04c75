"""Where in its transcript each event was read. That stays in `observations`, and is never exported."""

import hashlib
import json
from collections.abc import Collection

from harness_policy.store.sql import Database, run

# A hook's report has no line, so it takes that of the transcript's copy, whichever came first. A file that
# was moved gives its events their new place.
_SHARE = """
    UPDATE offered SET file_key = stored.file_key, line = stored.line FROM observations stored
    WHERE offered.line = 0 AND stored.id = offered.id;
    UPDATE observations SET file_key = offered.file_key, line = offered.line FROM offered
    WHERE offered.id = observations.id
        AND (offered.file_key, offered.line) <> (observations.file_key, observations.line)
        AND (observations.line = 0 OR (offered."session", offered.claim, offered.at_us)
            = (observations."session", observations.claim, observations.at_us))"""


def file_key(cursor_key: bytes) -> int:
    """What an observation keeps in place of its file's path, or 0 for a pipe."""
    return int.from_bytes(hashlib.sha256(cursor_key).digest()[:7]) if cursor_key else 0


def share_locations(db: Database) -> None:
    """Between the temporary table `offered` and the stored observations of the same events."""
    db.execute(_SHARE)


def lines_of(db: Database, event_ids: Collection[str]) -> dict[str, tuple[int, int]]:
    """The file's key and the line, for those of the events that were read from a file."""
    query = """SELECT id, file_key, line FROM observations
               WHERE line > 0 AND id IN (SELECT unnest($ids::JSON::VARCHAR[]))"""
    rows = run(db, query, {"ids": json.dumps(list(event_ids))}).fetchall()
    return {event_id: (key, line) for event_id, key, line in rows}
