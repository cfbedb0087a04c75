"""Telling, without a search of the whole journal, that sent ids are new, as nearly all are."""

from collections.abc import Iterable

from aggregates.admission import id_hash
from aggregates.sql import Database, scalar

_BITS_A_ROW = 48
_FEWEST_ROWS, _MOST_ROWS = 10_000, 20_000_000
_MOST_ADDED = 20_000
"""Past this many new rows, it is quicker to start afresh."""


class IdSieve:
    """A Bloom filter of the journal's `id_hash`, whose two halves each set a bit. It takes 6 bytes a row."""

    _seen_seq: int
    _room: int

    def __init__(self, db: Database) -> None:
        self._fill(db)

    def may_hold(self, db: Database, ids: Iterable[str]) -> bool:
        """False only if no row and no observation has one of the ids.

        Call it before the turn appends anything: the seqs of rows that are rolled back are given again.
        """
        added = db.execute(
            f"SELECT seq, id_hash FROM journal WHERE seq > {self._seen_seq} LIMIT {_MOST_ADDED}"
        ).fetchall()
        self._room -= len(added)
        if len(added) == _MOST_ADDED or self._room < 0:
            self._fill(db)
        else:
            for seq, hashed in added:
                self._seen_seq = max(self._seen_seq, seq)
                for byte, bit in self._places(hashed):
                    self._bytes[byte] |= bit
        hashes = map(id_hash, ids)
        if any(all(self._bytes[byte] & bit for byte, bit in self._places(each)) for each in hashes):
            return True
        return bool(scalar(db, "SELECT count(*) FROM stale_sessions WHERE due IS NULL"))

    def _fill(self, db: Database) -> None:
        rows = min(max(scalar(db, "SELECT count(*) FROM journal"), _FEWEST_ROWS), _MOST_ROWS)
        size = rows * _BITS_A_ROW
        low, high = (
            f"bitstring_agg((({half}) % {size})::BIGINT, 0, {size - 1})"
            for half in ("id_hash & 4294967295", "id_hash >> 32")
        )
        seen, bits = db.execute(f"SELECT max(seq), ({low} | {high})::BLOB FROM journal").fetchall()[0]
        self._bytes, self._seen_seq, self._room = bytearray(bits or size // 8), seen or 0, rows

    def _places(self, hashed: int) -> list[tuple[int, int]]:
        size = 8 * len(self._bytes)
        return [(half % size >> 3, 0x80 >> half % 8) for half in divmod(hashed, 2**32)]
