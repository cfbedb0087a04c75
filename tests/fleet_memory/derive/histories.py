"""Putting events into a store, and reading the journal back as plain rows."""

import json

from aggregates.schema import FIELDS, KIND_OF_TYPE
from fleet_memory.agents.observation import Observation
from fleet_memory.derive.admit import admit_native, admit_observations
from fleet_memory.derive.update import update_derived
from fleet_memory.settings import SourceSettings
from harness_policy.store.sql import transaction
from harness_policy.times import DAY, MINUTE

START = 20_000 * DAY
REPO = "forge.example/acme/api"
_TYPES = {"string": "VARCHAR", "int": "BIGINT", "bool": "BOOLEAN", "list": ["VARCHAR"]}
_EMPTY = {"string": "", "int": 0, "bool": False, "list": []}
_SHAPE = {name: _TYPES[field.type] for name, field in FIELDS.items()} | {
    "at_us": "BIGINT",
    "ordinal": "BIGINT",
}


def at(minute):
    return START + round(minute * MINUTE)


def event(minute, run, type="tool", **fields):
    """A native event, without its empty fields."""
    row = {"id": f"{run}/{minute}/{type}", "kind": KIND_OF_TYPE[type], "type": type, "at_us": at(minute)}
    row |= {"run": run, "harness": run.partition("#")[0], "session": run, "repo": REPO}
    return without_empty(row | fields)


def edit(minute, run, path="a.py", **fields):
    return event(minute, run, **{"action": "edit", "result": "ok", "paths": [path], "path": path} | fields)


def seen(minute, session, **fields):
    usual = {"id": f"{session}/{minute}", "type": "tool", "adapter": "codex", "project": "api", "repo": REPO}
    return Observation(at_us=at(minute), session=session, **usual | fields)


def without_empty(row):
    return {name: value for name, value in row.items() if value}


def admit(db, items, parents=None):
    """Admit native events and observations, and return how many were new."""
    empty = {name: _EMPTY[field.type] for name, field in FIELDS.items()}
    rows = [empty | item | {"ordinal": n} for n, item in enumerate(items) if isinstance(item, dict)]
    with transaction(db):
        admitted = admit_observations(
            db, [item for item in items if isinstance(item, Observation)], parents or {}
        )
        if rows:
            db.execute(
                "CREATE OR REPLACE TEMP TABLE batch AS SELECT unnest(from_json(?, ?), max_depth := 2)",
                [json.dumps(rows), json.dumps([_SHAPE])],
            )
            admitted += admit_native(db, "batch")
    return admitted


def ingest(db, items, parents=None, now=10_000, window=10):
    admitted = admit(db, items, parents)
    update_derived(db, SourceSettings(presence_window=window * MINUTE), at(now))
    return admitted


def journal(db, *types):
    """The rows in journal order, without their empty fields."""
    found = db.execute("SELECT * EXCLUDE (time_us, live) FROM journal ORDER BY time_us, seq")
    names = [column[0] for column in found.description]
    rows = [without_empty(dict(zip(names, row, strict=True))) for row in found.fetchall()]
    return [row for row in rows if not types or row["type"] in types]


def minute_of(row):
    return (row["at_us"] - START) / MINUTE
