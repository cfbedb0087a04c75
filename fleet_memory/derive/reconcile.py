"""The ids of derived rows, and bringing a part of the journal in line with what it should hold."""

import re
from collections.abc import Callable, Mapping

from aggregates.admission import Origin, append, append_bulk, remove
from harness_policy.nodes import RESERVED
from harness_policy.store.sql import Database, columns, scalar

_DERIVED_TYPES = ("opened", "closed", "edge_added", "edge_ended", "collision_started", "collision_ended")

DERIVED_ID = re.compile(f"({'|'.join(_DERIVED_TYPES)}):[0-9a-f]{{24}}")
IS_DERIVED_ID = f"regexp_full_match(id, '{DERIVED_ID.pattern}')"

_RESERVED_CLASS = "".join(f"\\x{{{ord(char):x}}}" for char in RESERVED)

_BULK_ROWS = 150_000
"""DuckDB gives a table of fewer rows to one thread."""

_NONE_DROPPED = "CREATE OR REPLACE TEMP TABLE dropped (seq BIGINT, run VARCHAR, at_us BIGINT)"


def fingerprint(*parts: str) -> str:
    """What follows `<type>:` in a derived id. Stores and exports hold these ids, so it can never change."""
    return f"left(md5(concat_ws(' ', {', '.join(parts)})), 24)"


def run_node(run: str) -> str:
    harness = encoded(f"regexp_extract({run}, '(?s)^(.*)#', 1)")
    number = encoded(f"regexp_extract({run}, '[^#]*$')")
    return f"'run:' || {harness} || if(contains({run}, '#'), '#', '') || {number}"


def file_node(repo: str, path: str) -> str:
    return f"'file:' || {encoded(repo)} || ':' || {encoded(path)}"


def branch_node(repo: str, branch: str) -> str:
    return f"'branch:' || {encoded(repo)} || '@' || {encoded(branch)}"


def encoded(part: str) -> str:
    reserved = f"'[{_RESERVED_CLASS}]'"
    encode = f"lambda c: if(regexp_matches(c, {reserved}), url_encode(c), c)"
    chars = f"list_transform(string_split({part}, ''), {encode})"
    return f"if(regexp_matches({part}, {reserved}), array_to_string({chars}, ''), {part})"


def reconcile(db: Database, origin: Origin, wanted: str, part: str, values: Mapping[str, object]) -> None:
    """Make the rows of `origin` in `part` equal to the query `wanted`. Unchanged rows keep their seq.

    `part` is what follows `FROM journal`, up to the end of a WHERE condition. `wanted` is as for
    `append`; a row for which a native row stands is left out. The temporary table `dropped` is left
    with the `seq`, `run` and `at_us` of the rows that were removed.
    """
    if scalar(db, f"SELECT count(*) FROM ({_stored(origin, part)})", values):
        compare(db, origin, wanted, part, values)()
    else:  # This spares a first import a copy of all its rows.
        db.execute(_NONE_DROPPED)
        append(db, _without_stand_ins(wanted), origin, values)


def compare(
    db: Database, origin: Origin, wanted: str, part: str, values: Mapping[str, object]
) -> Callable[[], None]:
    """The half of `reconcile` that only reads the store. Gives the other half, to call inside `admitting`."""
    stored = _stored(origin, part)
    db.execute(_NONE_DROPPED)
    missing = scalar(db, f"CREATE OR REPLACE TEMP TABLE wanted AS {_without_stand_ins(wanted)}", values)
    dropped = 0
    if scalar(db, f"SELECT count(*) FROM ({stored})", values):
        fields = columns(
            column[0] for column in db.execute("SELECT * EXCLUDE (ordinal) FROM wanted LIMIT 0").description
        )
        dropped = scalar(
            db,
            f"""INSERT INTO dropped SELECT seq, stored.run, stored.at_us
                FROM (SELECT seq, id, run, at_us, ({fields}) AS content FROM ({stored})) stored
                LEFT JOIN (SELECT id, ({fields}) AS content FROM wanted) wanted USING (id)
                WHERE stored.content IS DISTINCT FROM wanted.content""",
            values,
        )
        kept = f"SELECT id FROM ({stored}) ANTI JOIN dropped USING (seq)"
        missing -= scalar(db, f"DELETE FROM wanted WHERE id IN ({kept})", values)

    def store() -> None:
        if dropped:
            remove(db, "seq IN (SELECT seq FROM dropped)")
        if missing:
            # A native row may have come to stand for one since the comparison.
            add = append_bulk if missing >= _BULK_ROWS else append
            add(db, _without_stand_ins("FROM wanted"), origin)
        db.execute("DROP TABLE wanted")

    return store


def _stored(origin: Origin, part: str) -> str:
    return f"SELECT journal.* FROM journal {part} AND origin = '{origin}'"


def _without_stand_ins(rows: str) -> str:
    return f"FROM ({rows}) ANTI JOIN stand_ins USING (id)"
