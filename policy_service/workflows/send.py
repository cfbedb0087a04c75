"""Sending files of native events to a service on another machine."""

from collections.abc import Iterator, Sequence

from fleet_memory.ingest.discover import Source, find_sources
from fleet_memory.ingest.lines import Chunk, UnreadableError
from fleet_memory.ingest.opening import UNKNOWN_FORMAT, open_source
from fleet_memory.ingest.tally import IngestTally, Problem
from harness_policy.errors import RefusedError, UsageError
from policy_service.api.events import MAX_SENT_LINES, SendRequest
from policy_service.api.groups import Api
from policy_service.features.ingest import IngestResult, result_of

_MOST_BYTES = 2**20
"""Of a request, and so of a line: what `ingest` allows one event."""
_TOO_LONG = "the line is longer than 1 MiB"


def send_files(api: Api, paths: Sequence[str]) -> IngestResult:
    """A transcript holds prompts and code, so none leaves this machine."""
    if not paths:
        raise UsageError("name the files of native events to send to --server, or - for standard input")
    tally = IngestTally()
    for source in find_sources(
        paths, lambda error: tally.refuse_file(error.filename, f"cannot be read: {error.strerror}")
    ):
        try:
            _send_file(api, source, tally)
        except UnreadableError as error:
            tally.refuse_file(source.label, str(error))
    return result_of(tally, list(paths))


def _send_file(api: Api, source: Source, tally: IngestTally) -> None:
    with open_source(source, None) as opened:
        if opened.native:
            for chunk in opened.chunks:
                for first, lines in _requests(chunk, source, tally):
                    _send(api, source, first, lines, tally)
        elif opened.start:
            raise UnreadableError("is not sent: --server takes native events only, and no transcripts")
        elif not opened.lines.unfinished_line:
            tally.pass_over(source, UNKNOWN_FORMAT if opened.lines.position.offset else "is empty")
            return
        tally.files_read += 1
        if line := opened.lines.unfinished_line:
            tally.reject_line(source.label, line, "the input ends in the middle of this line; send it again")


def _requests(chunk: Chunk, source: Source, tally: IngestTally) -> Iterator[tuple[int, list[str]]]:
    """Each has the number of its first line. A line that cannot be sent is left blank."""
    if chunk.too_long:
        tally.reject_line(source.label, chunk.first_line, _TOO_LONG)
        return
    first, lines, size = chunk.first_line, list[str](), 0
    for number, data in enumerate(chunk.data.removesuffix(b"\n").split(b"\n"), first):
        if lines and (len(lines) == MAX_SENT_LINES or size + len(data) > _MOST_BYTES):
            yield first, lines
            first, lines, size = number, [], 0
        line = ""
        if len(data) > _MOST_BYTES:
            tally.reject_line(source.label, number, _TOO_LONG)
        else:
            try:
                line, size = data.decode(), size + len(data)
            except UnicodeDecodeError:
                tally.reject_line(source.label, number, "the line is not UTF-8; save the file as UTF-8")
        lines.append(line)
    yield first, lines


def _send(api: Api, source: Source, first: int, lines: list[str], tally: IngestTally) -> None:
    try:
        answer = api.events.send(SendRequest(lines="\n".join(lines)))
    except RefusedError as error:
        if first == 1 and not tally.events:
            raise
        raise RefusedError(
            f"sending stopped at {source.label}:{first}, which is line 1 of the refused request: {error}\n"
            "What came before was admitted. Sending it again adds nothing twice."
        ) from None
    tally.admitted += answer.admitted
    tally.events += answer.admitted + answer.duplicates
    tally.rejected += answer.rejected
    tally.name([Problem(source.label, first + each.line - 1, each.cause) for each in answer.problems])
