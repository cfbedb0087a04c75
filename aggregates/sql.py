"""Running SQL whose values are bound, never spliced."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from duckdb import DuckDBPyConnection

Database = DuckDBPyConnection

_PARAMETER = re.compile(r"\$([a-z]\w*)")


def run(db: Database, query: str, values: Mapping[str, object] | None = None) -> Database:
    """Execute `query`, binding those of `values` that it names as `$name`."""
    return db.execute(query, {name: values[name] for name in _PARAMETER.findall(query)} if values else None)


def scalar(db: Database, query: str, values: Mapping[str, object] | None = None) -> Any:
    """The first column of the only row."""
    return run(db, query, values).fetchall()[0][0]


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
