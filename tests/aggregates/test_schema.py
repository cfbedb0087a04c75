"""A field is a line of the schema and a column of each table of events."""

import pytest

from aggregates.admission import remove
from aggregates.journal import as_it_was
from aggregates.schema import EMPTY_COLUMNS, FIELDS
from harness_policy.store.snapshot import open_snapshot, write_snapshot
from tests.support import START, row, store_rows


@pytest.mark.parametrize("table", ["journal", "superseded", "held_events"])
def test_each_table_of_events_has_every_field(db, table):
    types = {name: sql_type for name, sql_type, *_ in db.execute(f"DESCRIBE {table}").fetchall()}
    assert {name: types.get(name) for name in FIELDS} == {
        name: each.sql_type for name, each in FIELDS.items()
    }


def test_a_removed_row_keeps_a_column_that_came_after_gone_at(db):
    store_rows(db, [row(START)])
    for table in ("journal", "superseded"):
        db.execute(f"ALTER TABLE {table} ADD COLUMN newer VARCHAR DEFAULT ''")
    db.execute("UPDATE journal SET newer = 'kept'")
    db.execute("INSERT INTO rulesets (seq, time_us, rules, enforce) VALUES (0, 0, [], [])")
    remove(db, "true")
    assert db.execute("SELECT newer, gone_at FROM superseded").fetchall() == [("kept", 2)]
    with as_it_was(db, 1):
        assert db.execute("SELECT newer FROM journal").fetchall() == [("kept",)]


def test_a_snapshot_that_is_older_than_a_field_reads_it_as_empty(db, tmp_path):
    store_rows(db, [row(START, tool="Bash")])
    newer = ("stance", "exit_code", "untrusted", "runs")
    for name in newer:
        db.execute(f"ALTER TABLE journal DROP COLUMN {name}")
    write_snapshot(db, tmp_path / "old.parquet", 0)
    with open_snapshot(tmp_path / "old.parquet", EMPTY_COLUMNS) as old:
        found = old.execute(f"SELECT tool, {', '.join(newer)} FROM journal").fetchall()
    assert found == [("Bash", "", 0, False, [])]
