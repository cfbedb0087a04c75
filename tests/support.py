"""Builders that tests of several packages share."""

import json
from datetime import UTC, datetime

from aggregates.admission import append_history
from aggregates.schema import FIELDS, KIND_OF_TYPE
from harness_policy.times import SECOND, format_time, to_micros
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText

START = to_micros(datetime(2026, 3, 2, tzinfo=UTC))

_EMPTY = {"string": "", "int": 0, "bool": False, "list": []}
_SQL_TYPES = {"string": "VARCHAR", "int": "BIGINT", "bool": "BOOLEAN", "list": "VARCHAR[]"}


def rule_text(when, name="r", **keys):
    keys = {
        "name": name,
        "description": "A rule under test.",
        "on": "run_event",
        "when": when,
        "level": "notify",
        "target": "run",
        "message": "{{rule}} fired",
    } | keys
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)


def make_rule(when, name="r", **keys):
    file = load_rule(RuleText(path=f"{name}.toml", text=rule_text(when, name, **keys)))
    assert file.rule, (when, file.errors)
    return file.rule


def write_rule(folder, when, name="r", **keys):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.toml"
    path.write_text(rule_text(when, name, **keys))
    return path


def row(at_us, event_type="tool", **fields):
    """A journal row with every column filled."""
    filled = {name: _EMPTY[field.type] for name, field in FIELDS.items()} | fields
    path = filled["paths"][0] if filled["paths"] else ""
    return filled | {"at_us": at_us, "type": event_type, "kind": KIND_OF_TYPE[event_type], "path": path}


def rows_query():
    """A query for the rows that `$rows` holds as JSON."""
    shape = {name: _SQL_TYPES[field.type] for name, field in FIELDS.items()}
    shape |= {"at_us": "BIGINT", "ordinal": "BIGINT"}
    return f"SELECT unnest(from_json($rows, '{json.dumps([shape])}'), recursive := true)"


def store_rows(db, rows):
    """Append `rows` as one import, with nothing derived. Rows without an id get `e<seq>`."""
    first = db.execute("SELECT last_seq + 1 FROM admission").fetchone()[0]
    rows = sorted(rows, key=lambda each: each["at_us"])
    rows = [each | {"ordinal": seq, "id": each["id"] or f"e{seq}"} for seq, each in enumerate(rows, first)]
    append_history(db, rows_query(), "native", {"rows": json.dumps(rows)})
    return [each | {"seq": each["ordinal"]} for each in rows]


def event(seconds, event_type="tool", **fields):
    """A native event, `seconds` after START."""
    at = format_time(START + round(seconds * SECOND))
    return {"at": at, "type": event_type, "harness": "h", "run": "h#1"} | fields


def write_events(path, events):
    path.write_text("".join(json.dumps(each) + "\n" for each in events))
    return path
