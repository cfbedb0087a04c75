"""Reading the transcripts of a large import in other processes, while this one admits them."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from aggregates.errors import RefusedError
from fleet_memory.ingest.discover import Source
from fleet_memory.ingest.lines import UnreadableError
from fleet_memory.ingest.opening import Cursor, open_source
from fleet_memory.ingest.transcripts.reading import Reading, read_transcript
from fleet_memory.settings import SourceSettings
from fleet_memory.transcripts.formats import Readers

Job = tuple[Source, Cursor | None]

_WORKERS = min(os.cpu_count() or 1, 8)
_WORTHWHILE_BYTES = 48 * 2**20
_PARCEL_BYTES = 4 * 2**20
# A worker hands over a whole file's readings at once, so a larger file is left to the caller.
_LARGEST_FILE_BYTES = 256 * 2**20

_readers: Readers


@dataclass
class Outcome:
    readings: list[Reading]
    unfinished_line: int | None


def read_ahead(jobs: list[Job], settings: SourceSettings, now: int) -> Generator[Outcome | None, None, None]:
    """For each job in turn, what its transcript holds; or None, which leaves that file to the caller."""
    sizes = [_weight(job) for job in jobs]
    if _WORKERS < 2 or sum(sizes) - max(sizes, default=0) < _WORTHWHILE_BYTES:
        yield from [None] * len(jobs)
        return
    # A forked child would inherit DuckDB's locks without the threads that release them.
    pool = ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("spawn"), _start_worker, (settings,))
    try:
        submitted = (pool.submit(_read_parcel, parcel, now) for parcel in _parcels(jobs))
        ahead = deque(islice(submitted, 8 * _WORKERS))
        while ahead:
            ahead.extend(islice(submitted, 1))
            yield from ahead.popleft().result()
    except BrokenProcessPool as error:
        raise RefusedError("a process that read transcripts was killed; ingest again to go on") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _weight(job: Job) -> int:
    """The bytes that a worker would parse. A path such as /dev/fd/3 means nothing in another process."""
    source, cursor = job
    if source.size > _LARGEST_FILE_BYTES or source.path.startswith("/dev/") or not source.claims_json_lines:
        return 0
    return max(source.size - (cursor.position.offset if cursor else 0), 0)


def _parcels(jobs: list[Job]) -> Iterator[list[Job]]:
    parcel, size = [], 0
    for job in jobs:
        parcel.append(job)
        size += _weight(job)
        if size >= _PARCEL_BYTES:
            yield parcel
            parcel, size = [], 0
    yield parcel


def _start_worker(settings: SourceSettings) -> None:
    global _readers
    _readers = Readers(settings)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _read_parcel(parcel: list[Job], now: int) -> list[Outcome | None]:
    return [_read_job(job, now) if _weight(job) else None for job in parcel]


def _read_job(job: Job, now: int) -> Outcome | None:
    # The caller meets the same error when it tries the file, and reports it.
    with suppress(UnreadableError), open_source(*job) as opened:
        if opened.start:
            return Outcome(list(read_transcript(opened, _readers, now)), opened.lines.unfinished_line)
    return None
