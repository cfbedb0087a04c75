"""Noticing that one repository has two keys."""

from aggregates.sql import Database


def likely_twins(db: Database) -> dict[str, list[str]]:
    """From each `local/<name>` that `[repos]` does not map, to the remote keys that end in that name."""
    found = db.execute("SELECT DISTINCT repo FROM observations WHERE repo = repo_key AND repo ^@ 'local/'")
    local = sorted(key for (key,) in found.fetchall())
    if not local:
        return {}
    remote: dict[str, list[str]] = {}
    for (key,) in db.execute("SELECT DISTINCT repo FROM journal ORDER BY repo").fetchall():
        if "/" in key and not key.startswith("local/"):
            remote.setdefault(f"local/{key.rpartition('/')[2]}".lower(), []).append(key)
    return {key: remote[key.lower()] for key in local if key.lower() in remote}
