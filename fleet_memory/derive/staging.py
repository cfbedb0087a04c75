"""Moving Python records into DuckDB."""

from collections.abc import Iterable, Mapping

import msgspec

from aggregates.sql import Database, run


def stage(db: Database, table: str, records: Iterable[object], shape: Mapping[str, object]) -> None:
    """Replace the temporary `table` with `records`, whose columns and SQL types `shape` gives.

    JSON Lines in one parameter is many times quicker than a parameter for each value, or one JSON array.
    """
    run(
        db,
        f"""CREATE OR REPLACE TEMP TABLE {table} AS SELECT unnest(from_json(line, $shape))
            FROM (SELECT unnest(string_split($lines, chr(10))) AS line) WHERE line <> ''""",
        {
            "lines": msgspec.json.Encoder().encode_lines(records).decode(),
            "shape": msgspec.json.encode(shape).decode(),
        },
    )
