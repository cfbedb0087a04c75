"""Reading what has been synced."""

from collections import defaultdict
from dataclasses import dataclass

from aggregates.sql import Database, run


@dataclass(frozen=True)
class SyncedRepo:
    branch: str
    commit: str
    pulls_us: int


@dataclass(frozen=True)
class Reversal:
    pull: int
    commit: str
    at_us: int
    holds: bool
    """False once the revert has itself been reverted."""


def synced_repo(db: Database, repo: str) -> SyncedRepo | None:
    rows = db.execute('SELECT branch, "commit", pulls_us FROM synced_repos WHERE repo = ?', [repo]).fetchall()
    return SyncedRepo(*rows[0]) if rows else None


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
