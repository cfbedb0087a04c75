"""An ingest by the service, which has neither the caller's folder, nor its environment, nor its pipes."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from fleet_memory.ingest.discover import STDIN, Source, standard_folders
from harness_policy.errors import RefusedError
from policy_service.api.events import IngestProgress, IngestRequest
from policy_service.features.ingest import IngestResult, shown_path

_OnProgress = Callable[[IngestProgress], None] | None


def ingest_through(
    call: Callable[[IngestRequest, _OnProgress], IngestResult],
    state_folder: Path,
    request: IngestRequest,
    on_progress: _OnProgress = None,
) -> IngestResult:
    """The result and any error name each path as the caller wrote it."""
    with ExitStack() as stack:
        paths = _Paths(stack, state_folder)
        sent = IngestRequest(
            paths=[paths.for_service(path) for path in request.paths],
            standard_folders=[paths.for_service(str(folder)) for folder in standard_folders()],
        )
        try:
            result = call(request.model_copy(update=dict(sent.model_dump(exclude_unset=True))), on_progress)
        except RefusedError as error:
            raise type(error)(paths.as_written(str(error), str)) from None
    for problem in (*result.problems, *result.unfinished, *result.passed_over, result.first_oddity):
        if problem:
            problem.file = paths.as_written(problem.file, shown_path)
    result.looked_in = [shown_path(path) for path in request.paths] or [
        paths.as_written(path, shown_path) for path in result.looked_in
    ]
    return result


class _Paths:
    def __init__(self, stack: ExitStack, state_folder: Path) -> None:
        self._stack, self._state_folder = stack, state_folder
        self._written: dict[str, str] = {}
        """From the start of a path as the service has it, to the caller's."""
        self._pipes: dict[str, str] = {}

    def for_service(self, path: str) -> str:
        if path == STDIN or _is_stream(path):
            return self._pipes.get(path) or self._relayed(path)
        if path.startswith(("/dev/", "/proc/")):
            real = os.path.realpath(path)
            self._written[real] = path
            return real
        if not path or path.startswith("/"):
            return path
        here = f"{Path.cwd()}/./"
        self._written[here] = ""
        return here + path

    def as_written(self, text: str, shown: Callable[[str], str]) -> str:
        for sent, written in self._written.items():
            text = text.replace(shown(sent), shown(written))
        return text

    def _relayed(self, path: str) -> str:
        """A named pipe, and not a copy: the service reads it as it comes, and keeps no cursor for it."""
        try:
            source = sys.stdin.fileno() if path == STDIN else os.open(path, os.O_RDONLY)
        except OSError as error:
            raise RefusedError(f"cannot read {path}: {error.strerror}") from error
        folder = self._stack.enter_context(
            tempfile.TemporaryDirectory(dir=self._state_folder, prefix="pipe-")
        )
        pipe = self._pipes[path] = f"{folder}/input"
        os.mkfifo(pipe, 0o600)
        threading.Thread(target=_copy, args=(source, pipe), daemon=True).start()
        self._written[pipe] = Source(path, named=True).label
        return pipe


def _is_stream(path: str) -> bool:
    return Path(path).is_fifo() or Path(path).is_char_device()


def _copy(source: int, pipe: str) -> None:
    with suppress(OSError), os.fdopen(os.open(pipe, os.O_WRONLY), "wb") as sink:
        while chunk := os.read(source, 2**16):
            sink.write(chunk)
            sink.flush()
