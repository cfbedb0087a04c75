"""The contract between a transcript reader and whoever feeds it lines."""

import zlib
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from fleet_memory.calls.call import digest_of, is_flagged


class Observation(msgspec.Struct, omit_defaults=True, gc=False):
    """An event before it is attributed to a run. Its strings and lists are within the schema's limits.

    The start of every call has the type `attempt` here. In the journal only the flagged ones keep it.
    """

    id: str
    type: str
    at_us: int
    adapter: str
    session: str
    """The session as far as this file knows it; `ReadBatch.parents` may lead further up."""
    project: str
    """The name of the project's folder, which names an unsupervised harness. From telemetry, the harness."""
    claim: str = ""
    """Where several files hold one id, the observation with the lowest claim made the call."""
    repo: str = ""
    branch: str = ""
    tokens: int = 0
    tool: str = ""
    action: str = ""
    result: str = ""
    digest: str = ""
    paths: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    changed_paths: tuple[str, ...] = ()
    model: str = ""
    cost_cents: int = 0
    checkout: str = ""
    check: str = ""
    check_sorts: tuple[str, ...] = ()
    failed_sorts: tuple[str, ...] = ()
    passed_sorts: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    failure_digest: str = ""
    written_tests: tuple[str, ...] = ()
    weakened_test: str = ""
    stash: str = ""
    mark: str = ""
    instance: str = ""
    """Tells apart the calls that share an id, and is the same in every copy of one. See `instance_of`."""
    file_born_us: int = 0
    """When its file was made. Of two files with one claim, the older is the original."""
    folder: str = ""
    """The path of the project's folder, since unrelated projects may have one name."""
    cost_nanos: int = 0
    """Its exact cost, in billionths of a dollar. `cost_cents` carries the fractions on to later events."""
    unpriced: str = ""
    """A model whose use the cost leaves out, since it has no price."""
    file_key: int = 0
    line: int = 0
    """Where it was read. 0 for a hook's report."""
    check_folder: str = ""
    not_found: str = ""

    @property
    def is_plain_start(self) -> bool:
        return self.type == "attempt" and not is_flagged(self.flags)


STAND_IN_CLAIM = "~"
"""That of a mark which a hook reports. It is the highest, so that the transcript's copy replaces it."""

IS_PLAIN_START = "(type = 'attempt' AND flags IN ([], ['code-edit']))"
"""The SQL for `Observation.is_plain_start`."""


_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def instance_of(at: int, line: str, request: object) -> str:
    """From a call's time, what else marks its line, and its input. Stores hold these: it can never change."""
    try:
        asked = zlib.crc32(_encode_sorted(request))
    except (RecursionError, UnicodeError):
        asked = 0
    return "%018d:%08x:%08x" % (at, zlib.crc32(line.encode("utf-8", "replace")), asked)  # noqa: UP031


def key_without_id(session: str, tool: str, subject: str) -> str:
    """Names a call alike in its transcript and in a hook that gets no id. Stores hold these keys.

    `subject` is what it acts on, such as its command. Calls that share a key are told apart as namesakes.
    """
    return digest_of(session, tool, subject)


def began_at(instance: str) -> int:
    return int(instance.partition(":")[0])


def ask_the_same(instance: str, other: str) -> bool:
    return instance.rpartition(":")[2] == other.rpartition(":")[2]


class LedgerLine(msgspec.Struct, gc=False):
    """A line of Harness's run ledger. None stands for a key that it leaves out."""

    run: str
    harness: str
    seq: int
    type: str
    at_us: int
    started_us: int | None
    ended_us: int | None
    trigger: str | None
    outcome: str | None
    reason: str | None
    exit_code: int | None
    duration_ms: int | None
    cost_cents: int | None
    tokens: int | None
    log: str | None
    sessions: list[str] | None
    line: int
    """Where it was read."""

    def times(self) -> list[int]:
        return [time for time in (self.at_us, self.started_us, self.ended_us) if time]


@dataclass
class ReadBatch:
    """What a reader has learnt since it was last drained."""

    observations: list[Observation] = field(default_factory=list)
    parents: dict[str, str] = field(default_factory=dict)
    """From a subagent's session to the session that spawned it."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Line types that the reader does not know, counted."""
    ledger: list[LedgerLine] = field(default_factory=list)
    web_sessions: set[str] = field(default_factory=set)
    """Sessions that searched the web without a tool call."""


class BadLineError(ValueError):
    """A line that cannot be read. The message gives the cause; the caller adds file and line."""


class Reader(Protocol):
    """Reads one file. Stopping at any line and resuming from `state` gives the same observations."""

    def feed(self, line: bytes, number: int = 0) -> None:
        """Take one whole, non-blank line. After a BadLineError the reader can go on."""

    def drain(self, now: int) -> ReadBatch:
        """Hand over what is complete. A call still unanswered after IDLE_CLOSE of silence ends as unknown.

        If its result comes after all, the call is observed again under the same id.
        """

    def deadline(self) -> int | None:
        """When `drain` would give more without another line, if ever."""

    def state(self) -> bytes:
        """What a new reader of the same class needs to go on from here. Its commands are cleaned."""
