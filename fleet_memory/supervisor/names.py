"""Which harnesses are Harness's own."""

from aggregates.sql import Database, scalar


def known_to_ledger(db: Database, harness: str) -> bool:
    return bool(scalar(db, "SELECT count(*) FROM ledger_runs WHERE harness = $name", {"name": harness}))
