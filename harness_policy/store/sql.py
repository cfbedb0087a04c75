"""Running SQL whose values are bound, never spliced."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import msgspec
from duckdb import DuckDBPyConnection, FatalException


class Database(Protocol):
    """A DuckDB connection or cursor, as far as the product uses one."""

    def execute(self, query: str, parameters: object = None) -> DuckDBPyConnection: ...
    def begin(self) -> object: ...
    def commit(self) -> object: ...
    def rollback(self) -> object: ...
    def cursor(self) -> DuckDBPyConnection: ...


_PARAMETER = re.compile(r"\$([a-z]\w*)")
_prepared: WeakKeyDictionary[Database, set[str]] = WeakKeyDictionary()


def run(db: Database, query: str, values: Mapping[str, object] | None = None) -> DuckDBPyConnection:
    """Execute `query`, binding those of `values` that it names as `$name`."""
    return db.execute(query, {name: values[name] for name in _PARAMETER.findall(query)} if values else None)


def scalar(db: Database, query: str, values: Mapping[str, object] | None = None) -> Any:
    """The first column of the only row."""
    return run(db, query, values).fetchall()[0][0]


def insert_few(
    db: Database, table: str, shape: Mapping[str, object], rows: Sequence[Mapping[str, object]]
) -> None:
    """Insert `rows`, whose columns and SQL types `shape` gives. A table must always get the same shape.

    Planning is most of what a small insert costs, so the plan stays with the cursor.
    """
    if table not in (tables := _prepared.setdefault(db, set())):
        db.execute(f"""PREPARE into_{table} AS INSERT INTO {table} BY NAME
                       SELECT unnest(from_json($1::VARCHAR, '{json.dumps([shape])}'), recursive := true)""")
        tables.add(table)
    db.execute("SET VARIABLE few_rows = ?", [json.dumps(rows)])  # EXECUTE itself takes no bound values.
    db.execute(f"EXECUTE into_{table}(getvariable('few_rows'))")


def columns(names: Iterable[str]) -> str:
    """A select list of schema fields, some of which (`from`, `to`) are SQL keywords."""
    return ", ".join(f'"{name}"' for name in names)


def database_name(db: Database) -> str:
    """Quoted, to name a stored table where a temporary view hides it, or the whole database."""
    return '"{}"'.format(scalar(db, "SELECT current_database()").replace('"', '""'))


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    db.begin()
    try:
        yield
    except BaseException:
        db.rollback()
        raise
    db.commit()


@contextmanager
def attached_memory(db: Database) -> Iterator[str]:
    """The name of an empty database in memory, whose tables every cursor sees during the block."""
    name = f"memory_{os.urandom(8).hex()}"
    db.execute(f"ATTACH ':memory:' AS {name}")
    try:
        yield name
    finally:
        with suppress(FatalException):  # What failed in the block names the cause.
            db.execute(f"DETACH {name}")


def stage(
    db: Database, table: str, records: Iterable[object], shape: Mapping[str, object], select: str = "*"
) -> None:
    """Replace the temporary `table` with `records`, whose columns and SQL types `shape` gives, as selected.

    JSON Lines in one parameter is many times quicker than a parameter for each value, or one JSON array.
    """
    run(
        db,
        f"""CREATE OR REPLACE TEMP TABLE {table} AS SELECT {select} FROM (
                SELECT unnest(from_json(line, $shape))
                FROM (SELECT unnest(string_split($lines, chr(10))) AS line) WHERE line <> '')""",
        {
            "lines": msgspec.json.Encoder().encode_lines(records).decode(),
            "shape": msgspec.json.encode(shape).decode(),
        },
    )
