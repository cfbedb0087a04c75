"""One ingest, from paths to derived rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aggregates.pruning import note_first_import
from fleet_memory.derive.lookups import unmapped_local_repos
from fleet_memory.derive.update import update_derived
from fleet_memory.ingest.discover import Source, find_sources
from fleet_memory.ingest.editions import (
    apply_source_settings,
    forget_outdated,
    outdated_sources,
    recover_pruned,
)
from fleet_memory.ingest.tally import IngestTally, Stage
from fleet_memory.settings import SourceSettings
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import NEVER

# The agents keep these beside their transcripts.
_NOTES = (".md", ".meta.json")


@dataclass(frozen=True)
class IngestOptions:
    """The settings and the time of one ingest."""

    settings: SourceSettings
    now: int
    retention: int | None
    on_progress: Callable[[Stage, int, int], None]
    """Hears the stage, the bytes done and the bytes to do."""


def ingest(db: Database, paths: Sequence[str], options: IngestOptions) -> IngestTally:
    """Import what is new at `paths` as history. If it is cut short, the next ingest completes the work."""
    tally = IngestTally()
    sources = find_sources(
        paths, lambda error: tally.refuse_file(error.filename, f"cannot be read: {error.strerror}")
    )
    apply_source_settings(db, options.settings, tally)
    recover_pruned(db, _oldest_kept(options), tally)
    note_first_import(db, options.now)
    sources += outdated_sources(db, sources, tally)
    if changed := _changed(db, sources, options.now, tally):
        _import(db, changed, options, tally)
    else:
        update_derived(db, options.settings, options.now)
    if tally.files_read_again or tally.files_gone:
        forget_outdated(db)
    if tally.events:
        tally.twin_repos = likely_twins(db)
    return tally


def _import(db: Database, changed: list[Source], options: IngestOptions, tally: IngestTally) -> None:
    # The readers and their parsers take longer to import than an ingest with nothing new takes to run.
    from fleet_memory.ingest.importer import Importer

    total = sum(source.size for source in changed)
    expired_before = _count_expired(db, options)
    options.on_progress("reading", 0, total)
    Importer(
        db, options.settings, options.now, tally, lambda done: options.on_progress("reading", done, total)
    ).read(changed)
    options.on_progress("deriving", total, total)
    update_derived(db, options.settings, options.now)
    tally.past_retention = min(_count_expired(db, options) - expired_before, tally.admitted)


def _changed(db: Database, sources: list[Source], now: int, tally: IngestTally) -> list[Source]:
    """The files that may hold something new, or whose open calls have waited long enough."""
    settled = run(
        db,
        """SELECT file, stamp FROM transcript_cursors
           WHERE NOT outdated AND adapter <> 'native' AND (deadline_us IS NULL OR deadline_us > $now)""",
        {"now": now},
    )
    stamps = dict(settled.fetchall())
    changed = []
    for source in sources:
        if stamps.get(source.key) == source.stamp:
            tally.files_unchanged += 1
        elif source.key and not source.named and (not source.size or source.path.endswith(_NOTES)):
            tally.pass_over(source, "is a note" if source.size else "is empty")
        else:
            changed.append(source)
    return changed


def _count_expired(db: Database, options: IngestOptions) -> int:
    query = "SELECT count(*) FROM journal WHERE time_us < $oldest AND origin <> 'derived' AND kind <> 'call'"
    return int(scalar(db, query, {"oldest": _oldest_kept(options)}))


def _oldest_kept(options: IngestOptions) -> int:
    return -NEVER if options.retention is None else options.now - options.retention


def likely_twins(db: Database) -> dict[str, list[str]]:
    """From each `local/<name>` that `[repos]` does not map, to the remote keys that end in that name."""
    local = unmapped_local_repos(db)
    if not local:
        return {}
    remote: dict[str, list[str]] = {}
    for (key,) in db.execute("SELECT DISTINCT repo FROM journal ORDER BY repo").fetchall():
        if "/" in key and not key.startswith("local/"):
            remote.setdefault(f"local/{key.rpartition('/')[2]}".lower(), []).append(key)
    return {key: remote[key.lower()] for key in local if key.lower() in remote}
