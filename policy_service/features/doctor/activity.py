"""Whether the service does its work, and what that has left standing."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from aggregates.pruning import pruning
from backtest import wording
from fleet_memory.derive.lookups import unpriced_models
from fleet_memory.ingest.follow import SourceActivity
from harness_policy.store.database import NO_ROOM
from harness_policy.store.sql import Database, run
from harness_policy.text import counted
from harness_policy.times import DAY, MINUTE, SECOND, format_duration, to_datetime
from policy_engine.live.actions import failing_actions
from policy_engine.live.clock import kept_from, last_time
from policy_engine.live.holds import StandingHold
from policy_service.config.settings import Config
from policy_service.features.doctor.finding import DoctorFinding, failure, warning
from policy_service.features.fires import with_expiry
from policy_service.runtime.service import Service

_MOST_LAG = 10 * SECOND
_MOST_HOLDS = 20
_LEAST_FREE_BYTES = 200_000_000


_ACTIONS = {
    "summary": ("summary notification", "mend [notify], then try it with `harness doctor --notify`"),
    "notify": ("notification", "mend [notify], then try it with `harness doctor --notify`"),
    "stop": ("stop", "stop {harness} by hand if it still runs, and check supervisor.stop_command"),
    "release": ("start", "start {harness} by hand, and check supervisor.start_command"),
}


def check_service(service: Service | None, config: Config) -> Iterator[DoctorFinding]:
    if service is None:
        if config.memory.rules.enforce:
            problem = "rules are enforced, but no service runs, so no call is judged and no hold is placed"
            yield warning("service", problem, "run `harness service start`")
        return
    if (lag := service.writer.lag()) > _MOST_LAG:
        remedy = "read the service's log, and check the machine's load and free disk space"
        yield warning("lag", f"the evaluator is {lag // SECOND}s behind the clock", remedy)
    if service.needs_restart:
        problem = "[server] has another address or certificate than the service started with"
        yield warning("not_reloaded", problem, "restart the service")
    if not (config.notify.command or config.notify.urls):
        remedy = "set command or urls under [notify] in policy.toml"
        yield warning("notify", "fires are logged, but nobody is notified of them", remedy)


def check_clock(db: Database, journal_time: int, now: int) -> Iterator[DoctorFinding]:
    if (lead := max(journal_time, last_time(db)) - now) > MINUTE:
        yield warning(
            "clock",
            f"the journal's time is {format_duration(lead)} ahead of the clock, which was set back; "
            "rules still act, but their `now` and the times of new fires are that much ahead",
            "set the clock if it is wrong; otherwise time in which the service is stopped makes up for it",
        )


def check_prices(db: Database, now: int) -> Iterator[DoctorFinding]:
    if models := unpriced_models(db, now - 7 * DAY, now):
        problem = f"no price is known for {', '.join(models)}, so cost_cents leaves out part of the last week"
        remedy = (
            "upgrade the package genai-prices and restart the service, or limit `tokens` for those models"
        )
        yield warning("price", problem, remedy)


def check_source(source: SourceActivity, now: int) -> Iterator[DoctorFinding]:
    """For a running service: with it down, silence says nothing. `check_setup` tells of a missing path."""
    if not os.access(source.path, os.F_OK):
        return
    if source.faults:
        problem = "\n".join([f"parts of {source.path} could not be read:", *source.faults])
        yield warning("source", problem, "mend those files or their permissions; the rest is read")
    if (last := source.gave or source.since) and now - last > DAY:
        problem = f"{source.path} has given no event since {wording.moment(to_datetime(last))} UTC"
        yield warning("source", problem, "if its agents have run since, see where they write now")


def check_holds(holds: Sequence[StandingHold]) -> Iterator[DoctorFinding]:
    for hold in (with_expiry(each, None) for each in holds[:_MOST_HOLDS]):
        since = wording.moment(hold.since)
        problem = f"the {hold.scope} {hold.held} has been held by {hold.rule} since {since} UTC"
        yield warning("hold", problem, f"see `harness rules holds`; `{hold.clear_command}` ends it now")
    if rest := holds[_MOST_HOLDS:]:
        yield warning("hold", f"and {counted(len(rest), 'more hold')}", "see `harness rules holds`")


def check_actions(db: Database, now: int) -> Iterator[DoctorFinding]:
    for kind, is_pending, number, detail, harness in failing_actions(db, now - DAY):
        noun, remedy = _ACTIONS[kind]
        fate = "failed and will be tried again" if is_pending else "failed for good within the last day"
        problem = f"{counted(number, noun)} {fate}; the latest: {detail}"
        yield warning("action", problem, remedy.format(harness=harness))


_ROUTINE = 2 * DAY
"""Once the service has pruned, rows this little past their time are its everyday work."""
_LONGEST_DAYS = 36500


def store_bytes(store: Path) -> int:
    size = 0
    for file in (store, store.with_name(f"{store.name}.wal")):
        with suppress(OSError):  # The log comes and goes.
            size += file.stat().st_size
    return size


def check_disk(folder: Path) -> Iterator[DoctorFinding]:
    """Only a write shows a quota."""
    remedy = "free some room there; the service goes on by itself"
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(1 << 16))
        if (free := shutil.disk_usage(folder).free) < _LEAST_FREE_BYTES:
            problem = f"the disk of {folder} has {free // 10**6} MB left; once it is full, events are refused"
            yield warning("disk", problem, remedy)
    except OSError as error:
        if error.errno in NO_ROOM:
            problem = f"the disk of {folder} is full ({error.strerror}), so no event, fire or hold is stored"
            yield failure("disk", problem, remedy)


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


def check_retention(db: Database, retention: int | None, now: int, when: str) -> Iterator[DoctorFinding]:
    """`when` says when the service will delete them."""
    if retention is None:
        return
    events, oldest = expiring(db, retention, now)
    if oldest >= kept_from(db, retention, now):
        when = "once the service has run for a week"
    if events and (oldest < now - retention - _ROUTINE or not pruning(db).before):
        yield warning(
            "retention",
            f"{counted(events, 'event')} older than journal_retention ({format_duration(retention)}) "
            f"will be deleted {when}",
            f"to prevent that, set {setting_that_keeps(oldest, now)} under [memory.rules] in policy.toml "
            "or remove the key, then run `harness reload`",
        )
