"""What the writer of a kept home and its test both need to know."""

import json
import os
from pathlib import Path

FOLDER = Path(__file__).parent
USER = Path("/home/synthetic")
"""Where a kept store says that its user's folder is."""


def archive_of(version):
    return FOLDER / f"v{version}.tar.xz"


def tables_of(db):
    """The names of each table's columns."""
    query = """SELECT table_name, list(column_name ORDER BY column_index) FROM duckdb_columns()
               WHERE database_name = current_database() GROUP BY ALL ORDER BY ALL"""
    return dict(db.execute(query).fetchall())


def rows_of(db, table, columns):
    """In a form that JSON keeps."""
    texts = ", ".join(f'"{column}"::VARCHAR' for column in columns)
    return sorted(map(list, db.execute(f'SELECT {texts} FROM "{table}"').fetchall()), key=json.dumps)


def move_user(db, old, new):
    """The store knows followed files by their absolute paths."""
    for table, column in (("transcript_cursors", "file"), ("followed_sources", "path")):
        db.execute(
            f'UPDATE {table} SET "{column}" = encode(replace(decode("{column}"), ?, ?))',
            [os.fspath(old), os.fspath(new)],
        )
