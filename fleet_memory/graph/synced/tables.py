"""The tables that `harness graph sync` fills, and agents' versions. Write only inside `admitting`."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.table import AGENTS
from fleet_memory.graph.synced.records import Advance, PullRequest
from harness_policy.store.sql import Database, run

_NEWEST_FILES = 20
_HEAD_BYTES = 256 * 1024
_VERSION = re.compile(r"[0-9][\w.+-]{0,63}")


@dataclass(frozen=True)
class SyncedBranch:
    """A repo's default branch, and how far it has been synced."""

    branch: str
    commit: str
    pulls_us: int


@dataclass(frozen=True)
class Reversal:
    """The revert of a pull request."""

    pull: int
    commit: str
    at_us: int
    holds: bool
    """False once the revert has itself been reverted."""


def synced_repo(db: Database, repo: str) -> SyncedBranch | None:
    rows = db.execute('SELECT branch, "commit", pulls_us FROM synced_repos WHERE repo = ?', [repo]).fetchall()
    return SyncedBranch(*rows[0]) if rows else None


def synced_file(db: Database, repo: str, path: str) -> tuple[str, int] | None:
    """Its blob and its number of lines."""
    query = 'SELECT blob, lines FROM synced_files WHERE repo = ? AND "path" = ?'
    return next(iter(db.execute(query, [repo, path]).fetchall()), None)


def dependency_versions(db: Database, repo: str) -> dict[str, str]:
    """Where a repo's manifests disagree, each of their versions."""
    query = """SELECT "name", string_agg(DISTINCT "version", ' | ' ORDER BY "version")
               FROM synced_dependencies WHERE repo = ? GROUP BY ALL ORDER BY 1"""
    return dict(db.execute(query, [repo]).fetchall())


def merge_commits(db: Database, repo: str) -> dict[int, str]:
    """By pull request; empty for one that is not merged."""
    return dict(
        db.execute('SELECT "number", merge_commit FROM synced_pulls WHERE repo = ?', [repo]).fetchall()
    )


def reversals(db: Database, repo: str) -> list[Reversal]:
    """The reverts of pull requests, by a commit's message or by another pull request's description."""
    rows = run(
        db,
        """WITH pulls AS (FROM synced_pulls WHERE repo = $repo AND merge_commit <> ''),
                reverts AS (FROM synced_reverts WHERE repo = $repo)
           SELECT "number", "commit", at_us, [target, landed]
           FROM reverts LEFT JOIN pulls ON landed = merge_commit
           UNION ALL
           SELECT old."number", new.merge_commit, new.merged_us, [old.merge_commit]
           FROM pulls new JOIN pulls old ON new.reverts = old."number"
           WHERE old.merge_commit NOT IN (SELECT landed FROM reverts)
           ORDER BY 3, 2""",
        {"repo": repo},
    ).fetchall()
    reverted_by = defaultdict(set)
    for _, commit, _, targets in rows:
        for target in targets:
            reverted_by[target].add(commit)

    def holds(commit: str, seen: frozenset[str]) -> bool:
        return not any(holds(each, seen | {each}) for each in reverted_by[commit] - seen)

    return [Reversal(pull, by, at, holds(by, frozenset({by}))) for pull, by, at, _ in rows if pull]


def agent_version(adapter: str, transcripts: Sequence[Path]) -> str:
    """The highest in an agent's newest transcripts, since old sessions run on after an upgrade. Else ""."""
    written = []
    for file in transcripts:
        with suppress(OSError):
            written.append((file.stat().st_mtime_ns, file))
    versions = (_version_in(AGENTS[adapter], file) for _, file in sorted(written)[-_NEWEST_FILES:])
    return max(versions, key=release, default="")


def release(version: str) -> list[int]:
    """For ordering. `2.1.0-beta.3` counts as `2.1.0`."""
    return [int(number) for number in re.findall("[0-9]+", re.split("[-+]", version)[0])]


def _version_in(agent: Agent, transcript: Path) -> str:
    if agent.database:  # Only SQLite may open it.
        return ""
    try:
        with transcript.open("rb") as file:
            lines = file.read(_HEAD_BYTES).split(b"\n")
    except OSError:
        return ""
    for line in lines:
        with suppress(ValueError, RecursionError):
            version = agent.version_in(b'version"' in line and json.loads(line))
            if version and _VERSION.fullmatch(version):
                return version
    return ""


def store_cursor(db: Database, repo: str, cursor: SyncedBranch) -> None:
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
