"""What the readers of agents' SQLite databases do alike: many sessions in one file, and rows that change.

Each message is given to the reader as a line, in the order of its table, and again whenever it has changed,
until the reader finds it finished.
"""

import json
import sqlite3
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from fleet_memory.agents.base import LATEST, BaseReader, HookContext
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.limits import branch_name, clipped, remember
from fleet_memory.agents.observation import BadLineError, Observation, ReadBatch, instance_of
from fleet_memory.agents.state import Origin, State, Turn, Waiting
from fleet_memory.calls.call import Call, ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.missing import program_not_found
from fleet_memory.calls.places import Place, Places, switched_branch
from fleet_memory.calls.verdict import signs_in

_TRAIL = 512
_LAST_TIME = 253_370_764_800 * 10**6


class Row(msgspec.Struct, array_like=True):
    """Where a message stands. A line is this, a tab, and the message."""

    number: int
    id: str
    session: str
    top: str
    """The session that it works for: its own, except in a subagent."""
    folder: str
    began: int
    """When its session did."""


class _Unfinished(msgspec.Struct, array_like=True):
    id: str
    checksum: int = 0
    steps: dict[str, int] = {}
    """What has been read of it, each with its time."""


class _Bookmark(msgspec.Struct):
    trail: list[tuple[int, int]] = []
    """The latest rows' numbers, with checksums of their ids: a deleted row's number is used again."""
    unfinished: dict[int, _Unfinished] = {}
    unknown: dict[str, int] = {}
    """By table, how many rows of an unknown form have been counted."""


S = TypeVar("S", bound=State)
M = TypeVar("M")


class _Stored(_Bookmark, Generic[S]):
    sessions: dict[str, S] = {}
    """The latest last."""


class DatabaseReader(BaseReader[S, M]):
    """A reader of messages of type M, with a state of type S for each session."""

    table: ClassVar[str]
    query: ClassVar[str]
    """For each row `m` of that table, the fields of `Row` and the message as JSON. It ends before `WHERE`."""
    unknown_rows: ClassVar[dict[str, str]] = {}
    """By a table that may exist, the query that counts the messages which only it holds."""
    kept_sessions: ClassVar[int] = 64
    """Of more, the oldest that wait for nothing are forgotten."""
    decoder: ClassVar[LineDecoder[Any]]

    def __init__(self, places: Places, classifier: Classifier, path: Path, state: bytes | None) -> None:
        super().__init__(places, classifier, path, None)
        shape: Any = _Stored.__class_getitem__(type(self._state))  # type: ignore[attr-defined]
        self._stored: _Stored[S] = msgspec.msgpack.decode(state, type=shape) if state else _Stored()
        self._row = Row(0, "", "", "", "", 0)
        self._steps: dict[str, int] = {}

    @classmethod
    def resumes_after(cls, connection: sqlite3.Connection, state: bytes) -> int | None:
        """The last row read that is still there. None if there is none, as in another database."""
        query = f"SELECT CAST(id AS TEXT) FROM {cls.table} WHERE rowid = ?"
        for number, checksum in reversed(_bookmark(state).trail):
            if any(_checksum(each or "") == checksum for (each,) in connection.execute(query, [number])):
                return number
        return None

    @classmethod
    def lines(cls, connection: sqlite3.Connection, state: bytes, after: int) -> Iterator[tuple[int, bytes]]:
        """The unfinished messages that have changed, and those past a row; each with its row's number."""
        bookmark = _bookmark(state)
        earlier = json.dumps([number for number in bookmark.unfinished if number <= after])
        for number, line in cls._select(connection, "m.rowid IN (SELECT value FROM json_each(?))", earlier):
            if zlib.crc32(line) != bookmark.unfinished[number].checksum:
                yield number, line
        yield from cls._select(connection, "m.rowid > ?", after)
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        for name in sorted(tables & cls.unknown_rows.keys()):
            (count,) = connection.execute(cls.unknown_rows[name]).fetchone()
            if count != bookmark.unknown.get(name, 0):
                yield 0, msgspec.json.encode({name: count})

    @classmethod
    def messages_beside(cls, connection: sqlite3.Connection, number: int) -> Iterator[tuple[int, bytes]]:
        """All those of a row's session."""
        condition = f"m.session_id = (SELECT session_id FROM {cls.table} WHERE rowid = ?)"
        return ((each, line.partition(b"\t")[2]) for each, line in cls._select(connection, condition, number))

    @classmethod
    def _select(
        cls, connection: sqlite3.Connection, where: str, value: object
    ) -> Iterator[tuple[int, bytes]]:
        for *row, message in connection.execute(f"{cls.query} WHERE {where} ORDER BY m.rowid", [value]):
            yield row[0], msgspec.json.encode(row) + b"\t" + (message or "").replace("\n", " ").encode()

    @staticmethod
    def claims(line: bytes) -> bool:
        return False

    @abstractmethod
    def _read_message(self, message: M) -> bool:
        """Read the steps that are new. Gives whether it is finished."""

    @staticmethod
    @abstractmethod
    def _as_shared(request: ToolCall) -> ToolCall:
        """Under the names that the classifier knows."""

    @staticmethod
    @abstractmethod
    def _tool_name(name: str) -> str:
        """As events give it."""

    def feed(self, line: bytes, number: int = 0) -> None:
        stored = self._stored
        head, is_message, message = line.partition(b"\t")
        if not is_message:
            for name, count in json.loads(line).items():
                if (new := count - stored.unknown.get(name, 0)) > 0:
                    self._read_batch.skipped[f"table {name}"] = new
                stored.unknown[name] = count
            return
        try:
            row = self._row = msgspec.json.decode(head, type=Row)
        except ValueError as error:
            raise BadLineError(f"the row has a value of an unknown form: {error}") from None
        progress = stored.unfinished.get(number)
        if progress is None or progress.id != row.id:
            progress = _Unfinished(row.id)
            while stored.trail and stored.trail[-1][0] >= number:
                stored.trail.pop()
            stored.trail.append((number, _checksum(row.id)))
            remember(stored.unfinished, number, progress)
        progress.checksum, self._steps = zlib.crc32(line), progress.steps
        self._enter(row.session)
        self._state.subagent = row.top != row.session
        super().feed(message, number)

    def _decode(self, line: bytes) -> list[M]:
        return self.decoder.decode(line)

    def _read(self, line: M) -> None:
        if self._read_message(line):
            self._stored.unfinished.pop(self._line, None)

    def drain(self, now: int) -> ReadBatch:
        for state in self._stored.sessions.values():
            if (deadline := self._deadline_of(state)) is not None and now >= deadline:
                self._fall_silent()
        read_batch, self._read_batch = self._read_batch, ReadBatch()
        return read_batch

    def deadline(self) -> int | None:
        return min(filter(None, map(self._deadline_of, self._stored.sessions.values())), default=None)

    def state(self) -> bytes:
        stored = self._stored
        del stored.trail[:-_TRAIL]
        for session in [*stored.sessions][: -self.kept_sessions]:
            if self._deadline_of(stored.sessions[session]) is None:
                del stored.sessions[session]
        for state in stored.sessions.values():
            for waiting in state.waiting.values():
                waiting.call = self._classifier.as_kept(waiting.call)
        return msgspec.msgpack.encode(stored)

    def hooked_attempt(self, call_id: str, request: ToolCall, context: HookContext, now: int) -> Observation:
        named = ToolCall(self._tool_name(request.tool), request.arguments)
        return super().hooked_attempt(call_id, named, context, now)

    def hooked_turn_end(self, context: HookContext, now: int) -> Observation:
        self._enter(context.session)
        return super().hooked_turn_end(context, now)

    def _deadline_of(self, state: S) -> int | None:
        """That session becomes the one in hand."""
        self._state = state
        return super().deadline()

    def _enter(self, session: str) -> None:
        sessions = self._stored.sessions
        self._state = sessions[session] = sessions.pop(session, None) or self._fresh_state()

    def _is_new(self, step: str, at: int = 0) -> bool:
        """True the first time that a step of this message is named."""
        if step in self._steps:
            return False
        self._steps[step] = at
        return True

    def _skip_once(self, step: str, name: str) -> None:
        if self._is_new(step):
            self._skip(name)

    def _classify_hooked(self, request: ToolCall, context: HookContext, now: int) -> tuple[Call, Origin]:
        self._enter(context.session)
        self._row = Row(0, "", context.session, context.session, context.cwd, 0)
        return self._classify(request, LATEST)

    def _go_on(self, at: int) -> None:
        """The turn has lasted until this message."""
        self._state.turn = Turn(self._row.id, at, self._origin(at), self._line)

    def _locate(self, folder: str, at: int) -> tuple[Place, str]:
        """No branch is stored. It is the checkout's, or if that has switched since, as calls left it."""
        place = self._places.locate(folder, "", self._row.folder, self._state.worktrees)
        branch = switched_branch(place.root, 0, at)
        return place, self._state.branches.get(place.root, "") if branch is None else branch_name(branch)

    def _origin(self, at: int) -> Origin:
        row = self._row
        place, branch = self._locate(row.folder, at)
        claim = f"{int(row.top != row.session)}{row.began:018}"
        return Origin(
            clipped(row.top), clipped(place.project), place.repo, branch, claim, place.folder, place.checkout
        )

    def _classify(self, request: ToolCall, at: int) -> tuple[Call, Origin]:
        place, branch = self._locate(self._row.folder, at)
        shared = self._as_shared(request)
        call = self._classifier.tool(shared, place, branch, lambda folder: self._locate(folder, at))
        return call, self._origin(at)

    def _begin(self, call_id: str, request: ToolCall, at: int) -> None:
        """It takes the tokens now, since the order in which results are read depends on when they are."""
        if not call_id:
            raise BadLineError("a tool call has no id")
        request = ToolCall(self._tool_name(request.tool), request.arguments)
        call, origin = self._classify(request, at)
        instance = instance_of(at, self._row.id, [request.tool, request.arguments])
        waiting = Waiting(clipped(request.tool), call, origin, at, model=self._state.model, instance=instance)
        self._begin_call(call_id, waiting)
        waiting.tokens, waiting.cost = self._take_usage(call_id)
        if self._as_shared(request).tool == "Agent":
            self._mark("subagent", call_id, at, origin, instance)

    def _answer(
        self,
        call_id: str,
        at: int,
        output: str,
        exit_code: int | None,
        *,
        denied: bool = False,
        refused: bool = False,
    ) -> Waiting | None:
        state = self._state
        if waiting := state.waiting.get(call_id):
            waiting.at, waiting.line = max(waiting.at + 1, at), self._line
            waiting.exit_code, waiting.denied, waiting.refused = exit_code, denied or refused, refused
            if waiting.call.checks or exit_code:
                waiting.signs = signs_in(output, waiting.call)
            waiting.not_found = program_not_found(output, waiting.call)
            self._end_call(call_id)
            if state.turn:
                state.turn.go_on(waiting.at, self._line)
        return waiting


def time_of(number: int, unit: int) -> int:
    """From a count of some unit since 1970. 0 if that is no usable time."""
    return number * unit if 0 < number * unit < _LAST_TIME else 0


def mcp_name(joined: str) -> str:
    """From `<server>_<tool>`. Nothing tells where a server's name ends, so it is taken to be one word."""
    return "mcp__" + joined.replace("_", "__", 1)


def _bookmark(state: bytes) -> _Bookmark:
    return msgspec.msgpack.decode(state, type=_Bookmark) if state else _Bookmark()


def _checksum(row_id: str) -> int:
    return zlib.crc32(row_id.encode())
