"""Where reading stopped in each transcript."""

from collections.abc import Mapping

import msgspec

from aggregates.sql import Database, run
from fleet_memory.ingest.lines import Position
from fleet_memory.ingest.opening import Cursor


def load_cursors(db: Database, keys: list[bytes]) -> dict[bytes, Cursor]:
    rows = run(
        db,
        f"""SELECT file, adapter, "offset", line, fingerprint, state, deadline_us, stamp
            FROM transcript_cursors WHERE NOT outdated AND file IN ({_KEYS})""",
        {"keys": _json(keys)},
    )
    return {row[0]: Cursor(row[1], Position(*row[2:5]), *row[5:]) for row in rows.fetchall()}


def save_cursors(db: Database, cursors: Mapping[bytes, Cursor]) -> None:
    """Call this in the transaction that admits what the cursors cover."""
    rows = [
        (
            key,
            c.stamp,
            c.position.offset,
            c.position.line,
            c.position.fingerprint,
            c.adapter,
            c.state,
            c.deadline,
        )
        for key, c in cursors.items()
    ]
    run(db, f"DELETE FROM transcript_cursors WHERE file IN ({_KEYS})", {"keys": _json(list(cursors))})
    run(
        db,
        """INSERT INTO transcript_cursors
           SELECT from_base64(c[1]), c[2], c[3], c[4], c[5], c[6], from_base64(c[7]), c[8], false
           FROM unnest(json_transform($rows, '[["VARCHAR"]]')) AS cursors (c)""",
        {"rows": _json(rows)},
    )


_KEYS = """SELECT from_base64(unnest(json_transform($keys, '["VARCHAR"]')))"""


def _json(values: object) -> str:
    """One JSON text binds far faster than a Python list. Bytes become base64."""
    return msgspec.json.encode(values).decode()
