"""Admitting source events, with a durable note of what they make stale. Call these inside a transaction."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from aggregates.admission import ID_HASH, append_bulk, append_events, id_hash, last_seq
from fleet_memory.agents.observation import IS_PLAIN_START, Observation
from fleet_memory.derive.locations import share_locations
from fleet_memory.derive.namesakes import name_offered
from fleet_memory.derive.reconcile import DERIVED_ID, IS_DERIVED_ID
from fleet_memory.derive.turn_ends import drop_repeated_ends, with_hooked_ids
from harness_policy.store.sql import Database, columns, insert_few, run, scalar, stage

_BITS_A_ROW = 48
_FEWEST_ROWS, _MOST_ROWS = 10_000, 20_000_000
_MOST_ADDED = 20_000
"""Past this many new rows, it is quicker to start afresh."""

_SQL_TYPES: dict[object, object] = {str: "VARCHAR", int: "BIGINT", tuple[str, ...]: ["VARCHAR"]}
_EMPTY: dict[object, str] = {str: "''", int: "0", tuple[str, ...]: "[]"}
OBSERVATION_SHAPE = {field.name: _SQL_TYPES[field.type] for field in msgspec.structs.fields(Observation)}
# Most fields are empty, and JSON that leaves them out is read in half the time.
_WITH_DEFAULTS = ", ".join(
    f'coalesce("{field.name}", {_EMPTY[field.type]}) AS "{field.name}"'
    for field in msgspec.structs.fields(Observation)
)
_SAID = [name for name in OBSERVATION_SHAPE if name not in ("file_key", "line")]
_STALE_RUN = {"run": "VARCHAR", "since": "BIGINT", "until": "BIGINT", "weight": "BIGINT"}

# The lowest wins. All that an event says takes part, so that the order of import decides only between two
# sessions of which nothing tells the original: the one that has the call then keeps it.
_EVIDENCE = "claim, result = 'unknown', file_born_us"
_PRECEDENCE = f"""{_EVIDENCE}, "session", at_us, {columns(_SAID)}"""

# Of two such sessions that arrive together, the original is taken to be the first with work of its own.
_DROP_COPIES = f"""
    DELETE FROM offered WHERE rowid IN (
        WITH shared AS (SELECT id FROM offered GROUP BY id HAVING count(*) > 1)
        SELECT offered.rowid FROM offered SEMI JOIN shared USING (id) LEFT JOIN (
            SELECT "session", min(at_us) AS goes_on FROM offered ANTI JOIN shared USING (id) GROUP BY ALL
        ) USING ("session")
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY ({_EVIDENCE}), goes_on, ({_PRECEDENCE})) > 1)"""
_AS_READ = "SELECT * REPLACE (repo_key AS repo) FROM observations"
_RANKS = f"({_EVIDENCE}) AS evidence, ({_PRECEDENCE}) AS precedence"
_CONTESTED = f"""
    CREATE OR REPLACE TEMP TABLE contested AS
    SELECT id, stored."session", stored.at_us, edition < reading_now AS outdated,
        outdated OR if(offer."session" = stored."session",
            offer.precedence < stored.precedence, offer.evidence < stored.evidence) AS beaten
    FROM (SELECT *, {_RANKS} FROM ({_AS_READ} SEMI JOIN offered USING (id))) stored
    JOIN (SELECT id, "session", {_RANKS} FROM offered) offer USING (id)
    CROSS JOIN (SELECT edition AS reading_now FROM reading)"""
_NONE_CONTESTED = """
    CREATE OR REPLACE TEMP TABLE contested (id VARCHAR, "session" VARCHAR, at_us BIGINT, beaten BOOLEAN)"""

# A checkout that has gone since an earlier reading leaves only a guess at the repo, and at its root.
_KEEP_PLACES = """
    UPDATE offered SET repo = known.repo_key, project = known.project, digest = known.digest,
        checkout = if(known.checkout = '', offered.checkout, known.checkout),
        folder = if(known.folder = '', offered.folder, known.folder),
        paths = [coalesce([old FOR old IN known.paths IF suffix('/' || old, '/' || path)][1], path)
                 FOR path IN offered.paths],
        changed_paths = [coalesce([old FOR old IN known.paths IF suffix('/' || old, '/' || path)][1], path)
                         FOR path IN offered.changed_paths]
    FROM (
        SELECT DISTINCT ON (id) * FROM (
            SELECT unnest([id, 'attempt:' || id]) AS id, repo_key, project, digest, folder, paths, outdated,
                checkout
            FROM observations JOIN contested USING (id) WHERE beaten)
    ) known
    WHERE known.id = offered.id AND offered.repo ^@ 'local/'
        AND known.repo_key NOT IN ('', offered.repo) AND (outdated OR NOT known.repo_key ^@ 'local/')"""


class _Bits:
    """The journal's `id_hash` up to a seq, in 6 bytes a row. Its halves and their sum each set a bit."""

    def __init__(self, db: Database) -> None:
        self.seen_seq = last_seq(db)
        self.room: int = min(max(scalar(db, "SELECT count(*) FROM journal"), _FEWEST_ROWS), _MOST_ROWS)
        size = self.room * _BITS_A_ROW
        low, high = "(id_hash & 4294967295)", "(id_hash >> 32)"
        bits = " | ".join(
            f"bitstring_agg(({place} % {size})::BIGINT, 0, {size - 1})"
            for place in (low, high, f"({low} + {high})")
        )
        self._bytes = bytearray(scalar(db, f"SELECT ({bits})::BLOB FROM journal") or size // 8)

    def __contains__(self, hashed: int) -> bool:
        return all(self._bytes[byte] & bit for byte, bit in self._places(hashed))

    def add(self, rows: Sequence[tuple[int, int]]) -> None:
        """Each is a seq and a hash."""
        self.room -= len(rows)
        for _, hashed in rows:
            for byte, bit in self._places(hashed):
                self._bytes[byte] |= bit
        self.seen_seq = max((seq for seq, _ in rows), default=self.seen_seq)  # Last, for other threads.

    def _places(self, hashed: int) -> list[tuple[int, int]]:
        size, halves = 8 * len(self._bytes), divmod(hashed, 2**32)
        return [(place % size >> 3, 0x80 >> place % 8) for place in (*halves, sum(halves))]


class IdBloomFilter:
    """A Bloom filter of the journal's ids. Far behind the journal, it rules out none until a `refill`."""

    def __init__(self, db: Database) -> None:
        self._bits = self._newest = _Bits(db)
        self._is_behind = False

    def __contains__(self, event_id: str) -> bool:
        """False only if no row had the id at the last `refresh`."""
        return self._is_behind or id_hash(event_id) in self._bits

    def absent_until(self, hashes: Iterable[int]) -> int:
        """A seq up to which no row has one of them. Any thread may ask, without a `refresh`."""
        bits = self._newest
        seen = bits.seen_seq
        return 0 if any(each in bits for each in hashes) else seen

    def may_hold(self, db: Database, ids: Iterable[str]) -> bool:
        """False only if no row and no observation has one of the ids. It begins with a `refresh`."""
        self.refresh(db)
        if any(each in self for each in ids):
            return True
        return bool(scalar(db, "SELECT count(*) FROM stale_sessions WHERE due IS NULL"))

    def refresh(self, db: Database) -> None:
        """Call it before the turn appends anything: the seqs of rows that are rolled back are given again."""
        self._bits = bits = self._newest
        added = db.execute(
            f"SELECT seq, id_hash FROM journal WHERE seq > {bits.seen_seq} LIMIT {_MOST_ADDED}"
        ).fetchall()
        self._is_behind = len(added) == _MOST_ADDED
        if not self._is_behind:
            bits.add(added)

    def refill(self, db: Database) -> None:
        """Start afresh if it is crowded or far behind. That reads all rows, so call it outside any turn."""
        if self._newest.room < 0 or last_seq(db) - self._newest.seen_seq >= _MOST_ADDED:
            self._newest = _Bits(db)


def _record_parents(db: Database, parents: dict[str, str]) -> None:
    """Store the links from session to parent, and mark the sessions that gain or lose events as stale.

    Of two parents for one session the lower counts, so that the order of import never decides.
    """
    if not parents:
        return
    stored = {session: (parent, root) for session, parent, root in db.execute("FROM subagents").fetchall()}
    links = {session: parent for session, (parent, _) in stored.items()}
    for session, parent in parents.items():
        if parent and parent != session:
            links[session] = min(parent, links.get(session, parent))
    changed = [
        {"session": session, "parent": links[session], "root": root}
        for session, root in _roots(links).items()
        if stored.get(session) != (links[session], root)
    ]
    if not changed:
        return
    stage(db, "relinked", changed, dict.fromkeys(changed[0], "VARCHAR"))
    db.execute("""
        INSERT INTO stale_sessions
        SELECT unnest([relinked.root, coalesce(subagents.root, "session")]), since, NULL
        FROM relinked
        JOIN (SELECT "session", min(at_us) AS since FROM observations GROUP BY ALL) USING ("session")
        LEFT JOIN subagents USING ("session");
        DELETE FROM subagents WHERE "session" IN (SELECT "session" FROM relinked);
        INSERT INTO subagents BY NAME FROM relinked;
        DROP TABLE relinked""")


def _roots(links: dict[str, str]) -> dict[str, str]:
    """The top of each chain. A chain that runs in a circle ends at the circle's lowest session."""
    roots: dict[str, str] = {}
    for session in links:
        chain: dict[str, int] = {}
        while session in links and session not in roots and session not in chain:
            chain[session] = len(chain)
            session = links[session]
        root = min(list(chain)[chain[session] :]) if session in chain else roots.get(session, session)
        roots.update(dict.fromkeys(chain, root))
    return roots


def admit_native(db: Database, table: str) -> int:
    """Append the rows of `table` whose ids are new, and return how many that was.

    `table` has the journal's fields, `at_us` and a unique `ordinal`. Its rows are valid and its ids unique.
    """
    before = last_seq(db)
    new = f"FROM {table} ANTI JOIN ({_taken_ids(db, table)}) USING (id)"
    admitted = append_bulk(db, new, "native", key="ordinal")
    if admitted:
        _note_stale_runs(db, before)
        _note_stand_ins(db, before)
    return admitted


def admit_events(
    db: Database, events: Sequence[Mapping[str, Any]], id_filter: IdBloomFilter | None = None
) -> list[str]:
    """As `admit_native`, for a few events in memory that leave out their empty fields. Gives the new ids."""
    ids, taken = [event["id"] for event in events], set()
    if id_filter is None or id_filter.may_hold(db, ids):
        offered = "(SELECT unnest($ids::JSON::VARCHAR[]) AS id)"
        values = {"ids": msgspec.json.encode(ids).decode()}
        taken = {each for (each,) in run(db, _taken_ids(db, offered, values), values).fetchall()}
    new = [event for event in events if event["id"] not in taken]
    if new:
        before = append_events(db, new, "native")
        note_stale_runs_of(db, new)
        if any(DERIVED_ID.fullmatch(event["id"]) for event in new):
            _note_stand_ins(db, before)
    return [event["id"] for event in new]


def _taken_ids(db: Database, offered: str, values: Mapping[str, object] | None = None) -> str:
    """A query for the stored ids that may be among those `offered`. Ids are slow to read, so it reads few."""
    same_hash = f"FROM journal WHERE id_hash IN (SELECT {ID_HASH} FROM {offered})"
    first, last, pending = run(
        db,
        f"SELECT min(seq), max(seq), EXISTS (FROM stale_sessions WHERE due IS NULL) {same_hash}",
        values,
    ).fetchall()[0]
    sources = [f"SELECT id {same_hash} AND seq BETWEEN {first} AND {last}"] if first else []
    # Every other observation is in the journal.
    sources += [f"SELECT id FROM observations SEMI JOIN {offered} USING (id)"] if pending else []
    return " UNION ALL ".join(sources) or "SELECT '' AS id WHERE false"


def _note_stale_runs(db: Database, after_seq: int) -> None:
    db.execute(f"""INSERT INTO stale_runs SELECT run, min(at_us), max(at_us), count(*) FROM journal
                   WHERE seq > {after_seq} AND kind = 'run_event' AND run <> '' GROUP BY run""")


def note_stale_runs_of(db: Database, events: Sequence[Mapping[str, Any]]) -> None:
    """As `_note_stale_runs`, without its search of the journal."""
    times = defaultdict(list)
    for event in events:
        if event["kind"] == "run_event" and event.get("run"):
            times[event["run"]].append(event["at_us"])
    notes = [
        {"run": name, "since": min(at), "until": max(at), "weight": len(at)} for name, at in times.items()
    ]
    if notes:
        insert_few(db, "stale_runs", _STALE_RUN, notes)


def _note_stand_ins(db: Database, after_seq: int) -> None:
    db.execute(f"INSERT INTO stand_ins SELECT id FROM journal WHERE seq > {after_seq} AND {IS_DERIVED_ID}")


def admit_observations(db: Database, observations: list[Observation], parents: dict[str, str]) -> int:
    """Keep the best observation of each event, and return how many were new, plain starts aside.

    They reach the journal with the next `update_derived`. Give them as read without `[repos]`, which is
    applied here. They replace whatever an earlier edition of the readers made of the same calls.
    """
    _record_parents(db, parents)
    if not observations:
        return 0
    stage(db, "offered", with_hooked_ids(db, observations), OBSERVATION_SHAPE, _WITH_DEFAULTS)
    name_offered(db)
    if scalar(db, "SELECT count(*) > count(DISTINCT id) FROM offered"):
        db.execute(_DROP_COPIES)
    if any(seen.type == "mark" and seen.mark in ("", "turn-end") for seen in observations):
        drop_repeated_ends(db)
    if scalar(db, "SELECT count(*) FROM observations SEMI JOIN offered USING (id)"):
        db.execute(_CONTESTED)
        share_locations(db)
        if scalar(db, "SELECT bool_or(beaten) FROM contested"):
            db.execute(_KEEP_PLACES)
    else:  # This spares a first import a look at all that its rows say.
        db.execute(_NONE_CONTESTED)
    unseen = "(FROM offered ANTI JOIN contested USING (id))"
    if scalar(db, f"SELECT count(*) FROM journal WHERE id_hash IN (SELECT {ID_HASH} FROM {unseen})"):
        db.execute(f"""INSERT INTO stand_ins
                       SELECT id FROM journal SEMI JOIN {unseen} USING (id) WHERE origin = 'native'""")
    new = scalar(
        db, f"SELECT count(*) FROM {unseen} ANTI JOIN stand_ins USING (id) WHERE NOT {IS_PLAIN_START}"
    )
    db.execute("""
        DELETE FROM offered WHERE id IN (SELECT id FROM contested WHERE NOT beaten);
        DELETE FROM observations WHERE id IN (SELECT id FROM contested WHERE beaten);
        INSERT INTO observations BY NAME
        SELECT offered.* REPLACE (coalesce(alias, repo) AS repo), repo AS repo_key,
            (SELECT edition FROM reading) AS edition
        FROM offered LEFT JOIN repo_aliases ON repo_key = repo;
        INSERT INTO stale_sessions
        SELECT coalesce(root, "session"), min(at_us), NULL
        FROM (SELECT "session", least(at_us, try_cast(left(instance, 18) AS BIGINT)) AS at_us FROM offered
              UNION ALL SELECT "session", at_us FROM contested WHERE beaten)
        LEFT JOIN subagents USING ("session") GROUP BY 1;
        DROP TABLE offered;
        DROP TABLE contested""")
    return int(new)


def map_repos(db: Database, aliases: Mapping[str, str]) -> int:
    """Put `aliases` in place of the earlier ones, and return how many stored observations that moved."""
    rows = [{"repo_key": key, "alias": alias} for key, alias in aliases.items()]
    stage(db, "new_aliases", rows, {"repo_key": "VARCHAR", "alias": "VARCHAR"})
    db.execute(f"""
        DELETE FROM repo_aliases;
        INSERT INTO repo_aliases BY NAME FROM new_aliases;
        CREATE OR REPLACE TEMP TABLE moved AS
        SELECT id, "session", at_us, coalesce(alias, repo_key) AS wanted, {IS_PLAIN_START} AS is_start
        FROM observations LEFT JOIN repo_aliases USING (repo_key) WHERE repo <> wanted;
        INSERT INTO stale_sessions SELECT coalesce(root, "session"), min(at_us), NULL
        FROM moved LEFT JOIN subagents USING ("session") GROUP BY 1""")
    db.execute("UPDATE observations SET repo = wanted FROM moved WHERE observations.id = moved.id")
    moved = scalar(db, "SELECT count(*) FROM moved WHERE NOT is_start")
    db.execute("DROP TABLE new_aliases; DROP TABLE moved")
    return int(moved)


def begin_edition(db: Database, readers: str) -> None:
    """What is read from now on replaces what earlier readers gave."""
    db.execute("UPDATE reading SET readers = ?, edition = edition + 1", [readers])


def note_web_sessions(db: Database, sessions: Collection[str]) -> None:
    """These have searched the web."""
    query = "INSERT INTO web_sessions SELECT unnest(?::JSON::VARCHAR[]) EXCEPT FROM web_sessions"
    db.execute(query, [json.dumps(list(sessions))])


def mark_stale(db: Database, condition: str) -> None:
    """Have the runs of the journal rows that meet the SQL `condition` derived again."""
    db.execute(f"""INSERT INTO stale_runs SELECT run, min(at_us), max(at_us), count(*) FROM journal
                   WHERE {condition} GROUP BY run""")
