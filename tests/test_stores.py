"""A store in memory that an earlier test used is as good as a new one."""

import pytest

from harness_policy.store.database import scratch_store
from tests.stores import new_scratch_store
from tests.support import START, row, store_rows

FACT_TEXTS = (
    "subject",
    "predicate",
    "value",
    "claim",
    "scope",
    "repo",
    "reason",
    "distrust",
    "harness",
    "run",
    "model",
)


def content(db):
    tables = db.execute("SELECT table_name, sql FROM duckdb_tables() ORDER BY ALL").fetchall()
    triggers = db.execute("SELECT sql FROM duckdb_triggers() ORDER BY ALL").fetchall()
    return triggers, {sql: db.execute(f"FROM {name}").fetchall() for name, sql in tables}


@pytest.fixture(scope="module")
def new():
    with new_scratch_store() as db:
        return content(db)


@pytest.mark.parametrize(
    "change",
    [
        "CREATE TEMP TABLE more AS FROM journal",
        "BEGIN; DELETE FROM admission",
        "INSERT INTO facts BY NAME SELECT 'a' id, 'operator' kind, 'live' status, [] evidence, 0 since_us, "
        + ", ".join(f"'' AS {name}" for name in FACT_TEXTS),
        "ALTER TABLE journal ADD COLUMN more INTEGER",
    ],
)
def test_nothing_of_its_last_use_is_left(new, change):
    with scratch_store() as db:
        store_rows(db, [row(START)])
        db.execute(change)
    with scratch_store() as one, scratch_store() as other:
        assert content(one) == content(other) == new
