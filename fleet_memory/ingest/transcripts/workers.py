"""Reading the transcripts of a large import in other processes, while this one admits them.

Not `multiprocessing`: a forked child inherits DuckDB's locks without the threads that release them, and a
spawned one runs the user's main script again.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from queue import SimpleQueue
from typing import Generic, TypeVar

from fleet_memory.agents.formats import Readers
from fleet_memory.ingest.discover import Source
from fleet_memory.ingest.lines import UnreadableError
from fleet_memory.ingest.opening import Cursor, open_source
from fleet_memory.ingest.transcripts.reading import Reading, read_transcript
from fleet_memory.settings import SourceSettings
from harness_policy.errors import RefusedError
from harness_policy.launcher import python_command

Request = TypeVar("Request")
Answer = TypeVar("Answer")

Job = tuple[Source, Cursor | None]

_WORKERS = min(os.cpu_count() or 1, 8)
_WORTHWHILE_BYTES = 48 * 2**20
_NICENESS = 10
_PARCEL_BYTES = 4 * 2**20
# A worker hands over a whole file's readings at once, so a larger file is left to the caller.
_LARGEST_FILE_BYTES = 256 * 2**20


class ProcessLostError(Exception):
    """The process ended without answering."""


class Process(Generic[Request, Answer]):
    """A process that answers one request at a time. It ends when its input does, so also with its parent."""

    def __init__(self, answer: Callable[[Request], Answer]) -> None:
        """`answer` is pickled once, and keeps its state from one request to the next."""
        self._child = subprocess.Popen(
            python_command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,  # Ctrl-C is for the parent alone.
        )
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        self._requests, self._answers = self._child.stdin, self._child.stdout
        pickle.dump(answer, self._requests)

    def ask(self, request: Request) -> Answer:
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            answer: Answer = pickle.load(self._answers)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
            raise ProcessLostError from error
        return answer

    def give_way(self) -> None:
        """To processes of the usual priority."""
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._child.pid, os.nice(0) + _NICENESS)

    def kill(self) -> None:
        """Safe while another thread waits in `ask`."""
        self._child.kill()

    def close(self) -> None:
        self.kill()
        self._child.wait()
        self._answers.close()
        with suppress(BrokenPipeError):
            self._requests.close()


def _serve() -> None:
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        answer = pickle.load(sys.stdin.buffer)
        gc.freeze()  # What the imports made need not be scanned again.
        gc.set_threshold(200_000)  # Reading makes next to no cycles.
        while True:
            sys.stdout.buffer.write(pickle.dumps(answer(pickle.load(sys.stdin.buffer))))
            sys.stdout.buffer.flush()
    os._exit(0)  # A normal exit would try to flush into the broken pipe, and complain.


if __name__ == "__main__":
    _serve()


@dataclass
class WorkerResult:
    """What a worker read from one transcript."""

    readings: list[Reading]
    unfinished_line: int | None


def read_ahead(
    jobs: list[Job], settings: SourceSettings, now: int, *, in_service: bool = False
) -> Generator[WorkerResult | None, None, None]:
    """For each job in turn, what its transcript holds; or None, which leaves that file to the caller."""
    sizes = [_weight(job) for job in jobs]
    if _WORKERS < 2 or sum(sizes) - max(sizes, default=0) < _WORTHWHILE_BYTES:
        yield from [None] * len(jobs)
        return
    idle: SimpleQueue[Process[list[Job], list[WorkerResult | None]]] = SimpleQueue()

    def read(parcel: list[Job]) -> list[WorkerResult | None]:
        worker = idle.get()
        try:
            return worker.ask(parcel)
        except ProcessLostError as error:
            raise RefusedError(
                "a process that read transcripts ended early; ingest again to go on"
            ) from error
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(Process(_ParcelReader(settings, now)))) for _ in range(_WORKERS)
        ]
        threads = ThreadPoolExecutor(_WORKERS)
        stack.callback(threads.shutdown, cancel_futures=True)
        for worker in workers:
            if in_service:  # Agents wait for its hooks meanwhile.
                worker.give_way()
            idle.put(worker)
            stack.callback(worker.kill)  # Runs first, so that no thread is waited for.
        submitted = (threads.submit(read, parcel) for parcel in _parcels(jobs))
        ahead = deque(islice(submitted, 16 * _WORKERS))
        while ahead:
            ahead.extend(islice(submitted, 1))
            yield from ahead.popleft().result()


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


@dataclass
class _ParcelReader:
    settings: SourceSettings
    now: int

    @cached_property
    def _readers(self) -> Readers:
        """Made in the worker, since its caches cannot be pickled."""
        return Readers(self.settings)

    def __call__(self, parcel: list[Job]) -> list[WorkerResult | None]:
        return [self._read(job) if _weight(job) else None for job in parcel]

    def _read(self, job: Job) -> WorkerResult | None:
        # The caller meets the same error when it tries the file, and reports it.
        with suppress(UnreadableError), open_source(*job) as opened:
            if opened.start and not opened.native:
                readings = list(read_transcript(opened, self._readers, self.now))
                return WorkerResult(readings, opened.lines.unfinished_line)
        return None
