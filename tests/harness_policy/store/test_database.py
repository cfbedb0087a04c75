import subprocess
import sys

import duckdb
import pytest

from aggregates.journal import Span, cut, extent
from aggregates.schema import FIELDS
from harness_policy.errors import RefusedError
from harness_policy.store.database import open_store
from harness_policy.times import MINUTE
from tests.support import START, row, store_rows


def test_the_journal_has_a_column_for_every_field(db):
    assert set(FIELDS) < {name for name, *_ in db.execute("DESCRIBE journal").fetchall()}


def test_reading_creates_nothing_and_a_new_store_is_private(tmp_path, created_stores):
    path = tmp_path / "state" / "journal.duckdb"
    with open_store(path, write=False) as db:
        assert extent(db) is None
    assert not path.parent.exists()

    with open_store(path, write=True) as db:
        store_rows(db, [row(START)])
    with open_store(path, write=False) as db:
        assert extent(db) == Span(START, START)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_a_newer_or_foreign_file_is_refused_and_left_alone(tmp_path):
    newer, foreign, junk = (tmp_path / name for name in ("newer.duckdb", "foreign.duckdb", "junk.duckdb"))
    with open_store(newer, write=True) as db:
        db.execute("INSERT INTO store_format VALUES (999)")
    duckdb.connect(foreign).close()
    junk.write_text("not a database")

    for path, said in ((newer, "upgrade"), (foreign, "not a harness-policy store"), (junk, "cannot use")):
        before = path.read_bytes()
        with pytest.raises(RefusedError, match=said), open_store(path, write=True):
            pass
        assert path.read_bytes() == before


def test_a_store_in_use_is_refused_with_a_remedy(tmp_path):
    path = tmp_path / "journal.duckdb"
    with open_store(path, write=True):
        pass
    hold = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", hold, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        with pytest.raises(RefusedError, match="try again"), open_store(path, write=False, wait_seconds=0):
            pass


def test_slices_cover_the_span_and_share_out_its_rows(db):
    store_rows(db, [row(START + minute * MINUTE + 5) for minute in range(10)])

    assert cut(db, Span(START + 1, START + 20 * MINUTE), rows_per_slice=4) == [
        Span(START + 1, START + 4 * MINUTE - 1),
        Span(START + 4 * MINUTE, START + 8 * MINUTE - 1),
        Span(START + 8 * MINUTE, START + 20 * MINUTE),
    ]


def test_a_store_that_this_process_has_open_in_the_other_mode_is_busy(tmp_path):
    path = tmp_path / "journal.duckdb"
    with (
        open_store(path, write=True),
        pytest.raises(RefusedError, match="try again when it has finished"),
        open_store(path, write=False, wait_seconds=0),
    ):
        pass


def test_a_folder_with_a_question_mark_is_refused_by_name(tmp_path):
    with pytest.raises(RefusedError, match="without one"), open_store(tmp_path / "a?b/s.duckdb", write=True):
        pass
