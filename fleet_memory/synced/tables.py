"""Writing an update into the synced tables. Call these inside `admitting`."""

import json
from collections.abc import Collection, Sequence

from aggregates.sql import Database, run
from fleet_memory.synced.records import Advance, PullRequest
from fleet_memory.synced.state import SyncedRepo


def store_cursor(db: Database, repo: str, cursor: SyncedRepo) -> None:
    _delete(db, "synced_repos", repo)
    insert_rows(db, "synced_repos", [(repo, cursor.branch, cursor.commit, cursor.pulls_us)])


def store_advance(db: Database, repo: str, advance: Advance) -> None:
    if advance.whole:
        _delete(db, "synced_files", repo)
        _delete(db, "synced_reverts", repo)
    _delete(db, "synced_files", repo, "path", [*advance.removed, *(file.path for file in advance.files)])
    insert_rows(db, "synced_files", [(repo, file.path, file.blob, file.lines) for file in advance.files])

    _delete(db, "synced_dependencies", repo, "manifest", [each.path for each in advance.manifests])
    db.execute(
        """DELETE FROM synced_dependencies
           WHERE repo = $1 AND manifest NOT IN (SELECT "path" FROM synced_files WHERE repo = $1)""",
        [repo],
    )
    versions = [(repo, each.path, *named) for each in advance.manifests for named in each.versions.items()]
    insert_rows(db, "synced_dependencies", versions)

    _delete(db, "synced_reverts", repo, "commit", advance.dropped)
    reverts = [(repo, each.commit, each.target, each.landed, each.at_us) for each in advance.reverts]
    insert_rows(db, "synced_reverts", reverts)


def store_pulls(db: Database, repo: str, pulls: Sequence[PullRequest]) -> int:
    """Gives how many are new or have changed."""
    rows = {
        (repo, pull.number, pull.branch, pull.created_us, pull.merge_commit, pull.merged_us, pull.reverts)
        for pull in pulls
    }
    rows -= set(db.execute("FROM synced_pulls WHERE repo = ?", [repo]).fetchall())
    _delete(db, "synced_pulls", repo, "number", [row[1] for row in rows])
    insert_rows(db, "synced_pulls", sorted(rows))
    return len(rows)


def insert_rows(db: Database, table: str, rows: Sequence[Sequence[object]]) -> None:
    if rows:
        cells = ", ".join(f"c[{at}]" for at in range(1, len(rows[0]) + 1))
        listed = """unnest(json_transform($rows, '[["VARCHAR"]]')) AS listed (c)"""
        run(db, f"INSERT INTO {table} SELECT {cells} FROM {listed}", {"rows": json.dumps(rows)})


def _delete(db: Database, table: str, repo: str, column: str = "", keys: Collection[object] = ()) -> None:
    """The repo's rows; with a column, only those that have one of `keys` there."""
    among = f'AND "{column}"::VARCHAR IN (SELECT unnest($keys::JSON::VARCHAR[]))' if column else ""
    values = {"repo": repo, "keys": json.dumps(list(map(str, keys)))}
    run(db, f"DELETE FROM {table} WHERE repo = $repo {among}", values)
