"""How much history there is, and what `journal_retention` is about to take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aggregates.journal import kept_from
from aggregates.sql import Database, run, scalar
from aggregates.text import counted
from aggregates.times import DAY, format_duration
from policy_service.doctor.finding import Finding, warning

_ROUTINE = 2 * DAY
"""Once the service has pruned, rows this little past their time are its everyday work."""
_LONGEST_DAYS = 36500


def store_bytes(store: Path) -> int:
    size = 0
    for file in (store, store.with_name(f"{store.name}.wal")):
        with suppress(OSError):  # The log comes and goes.
            size += file.stat().st_size
    return size


def expiring(db: Database, retention: int, now: int) -> tuple[int, int]:
    """How many source events are older than the retention, and the time of the oldest."""
    query = """SELECT count(*), coalesce(min(time_us), $now) FROM journal
               WHERE time_us < $before AND origin <> 'derived'"""
    events, oldest = run(db, query, {"before": now - retention, "now": now}).fetchall()[0]
    return events, oldest


def setting_that_keeps(oldest: int, now: int) -> str:
    """A round one, with a month or more to spare."""
    days = ((now - oldest) // DAY + 30) // 100 * 100 + 100
    return f'journal_retention = "{min(days, _LONGEST_DAYS)}d"'


def check_retention(db: Database, retention: int | None, now: int, when: str) -> Iterator[Finding]:
    """`when` says when the service will delete them."""
    if retention is None:
        return
    events, oldest = expiring(db, retention, now)
    if oldest >= kept_from(db, retention, now):
        when = "once the service has run for a week"
    if events and (oldest < now - retention - _ROUTINE or not scalar(db, "SELECT before_us FROM pruning")):
        yield warning(
            "retention",
            f"{counted(events, 'event')} older than journal_retention ({format_duration(retention)}) "
            f"will be deleted {when}",
            f"to prevent that, set {setting_that_keeps(oldest, now)} under [memory.rules] in policy.toml "
            "or remove the key, then run `harness reload`",
        )
