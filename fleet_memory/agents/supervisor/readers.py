"""Reading the Harness supervisor's run ledger and telemetry. Each line stands alone."""

import re
from typing import Any

import msgspec

from aggregates.schema import ACTIONS, MARKS, MAX_LIST_LENGTH
from fleet_memory.agents.decoding import LineDecoder, read_time
from fleet_memory.agents.limits import clipped
from fleet_memory.agents.observation import BadLineError, LedgerLine, Observation, ReadBatch
from fleet_memory.calls.call import listed
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.files import Touches
from fleet_memory.calls.places import Place, Places

_TYPES = ("opened", "updated", "closed", "decided")
_LARGEST = 2**53

_SCHEMA = "harness.telemetry/v1"
# A command of 96 characters may have been cut short.
_WHOLE_COMMAND = re.compile(r"(.{1,92}) -> \d+ targets, \d+ outside", re.DOTALL)

_TELEMETRY_LINES = LineDecoder(dict[str, Any])


class StatelessReader:
    """A `Reader` that remembers nothing between lines."""

    def __init__(self) -> None:
        self._read_batch = ReadBatch()

    def drain(self, now: int) -> ReadBatch:
        read_batch, self._read_batch = self._read_batch, ReadBatch()
        return read_batch

    def deadline(self) -> int | None:
        return None

    def state(self) -> bytes:
        return b""

    def _skip(self, line_type: str) -> None:
        name = clipped(line_type) or "(no type)"
        self._read_batch.skipped[name] = self._read_batch.skipped.get(name, 0) + 1


class _Tokens(msgspec.Struct):
    input: int = 0
    output: int = 0
    cache_write: int = 0


class _Session(msgspec.Struct):
    id: str = ""


class _Line(msgspec.Struct):
    v: int = 0
    seq: int = 0
    type: str = ""
    at: str = ""
    harness: str = ""
    run_id: int = 0
    started_at: str = ""
    ended_at: str = ""
    trigger: str | None = None
    outcome: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None
    cost_usd: float | None = None
    tokens: _Tokens | None = None
    log: str | None = None
    sessions: list[_Session] | None = None


_LINES = LineDecoder(_Line)


class LedgerReader(StatelessReader):
    """Reads Harness's run ledger."""

    adapter = "harness-ledger"

    @staticmethod
    def claims(line: bytes) -> bool:
        first = _LINES.decode(line)[0]
        return bool(first.v and first.seq and first.run_id)

    def feed(self, line: bytes, number: int = 0) -> None:
        for record in _LINES.decode(line):
            if record.v > 1:
                raise BadLineError("the ledger's version is not 1; upgrade harness-policy")
            if record.type in _TYPES:
                self._read_batch.ledger.append(_checked(record, number))
            else:
                self._skip(record.type)


def _checked(line: _Line, number: int) -> LedgerLine:
    if not (line.harness and 0 < line.run_id < _LARGEST and 0 < line.seq < _LARGEST):
        raise BadLineError('a ledger line needs a "harness", and a "run_id" and a "seq" of 1 or more')
    if not (at := read_time(line.at)):
        raise BadLineError('a ledger line needs a time under "at"')
    harness, used = clipped(line.harness), line.tokens
    sessions = line.sessions and line.sessions[:MAX_LIST_LENGTH]
    return LedgerLine(
        run=f"{harness}#{line.run_id}",
        harness=harness,
        seq=line.seq,
        type=line.type,
        at_us=at,
        started_us=read_time(line.started_at) or None,
        ended_us=read_time(line.ended_at) or None,
        trigger=line.trigger and clipped(line.trigger),
        outcome=line.outcome and clipped(line.outcome),
        reason=line.reason and clipped(line.reason),
        exit_code=_whole(line.exit_code, -_LARGEST),
        duration_ms=_whole(line.duration_ms),
        cost_cents=_whole(line.cost_usd and line.cost_usd * 100),
        tokens=_whole(used.input + used.output + used.cache_write) if used else None,
        log=line.log,
        sessions=None if sessions is None else [clipped(each.id) for each in sessions if each.id],
        line=number,
    )


def _whole(number: float | None, least: int = 0) -> int | None:
    return round(number) if number is not None and least <= number < _LARGEST else None


class _Schema(msgspec.Struct):
    schema: str = ""


_SCHEMAS = LineDecoder(_Schema)


class TelemetryReader(StatelessReader):
    """Reads Harness's telemetry, which reports its agents' calls."""

    adapter = "harness-telemetry"

    def __init__(self, places: Places, classifier: Classifier) -> None:
        super().__init__()
        self._places, self._classifier = places, classifier

    @staticmethod
    def claims(line: bytes) -> bool:
        return _SCHEMAS.decode(line)[0].schema.startswith("harness.telemetry/")

    def feed(self, line: bytes, number: int = 0) -> None:
        for record in _TELEMETRY_LINES.decode(line):
            texts = {key: clipped(value) for key, value in record.items() if isinstance(value, str)}
            if texts.get("schema") != _SCHEMA:
                raise BadLineError(f'the line\'s "schema" is not {_SCHEMA}')
            kind, mark = texts.get("agent.item.kind", ""), texts.get("agent.mark.type", "")
            if kind != "tool" and not (kind == "mark" and mark in MARKS):
                self._skip(f"{kind} {mark}".strip())
                continue
            cwd = record["agent.session.cwd"] if "agent.session.cwd" in texts else ""
            place = self._places.locate(cwd)
            seen = _observation(texts, place)
            seen.line = number
            if kind == "tool":
                self._describe_call(seen, record, texts, place)
            else:
                seen.mark = mark
            self._read_batch.observations.append(seen)

    def _describe_call(
        self, seen: Observation, record: dict[str, Any], texts: dict[str, str], place: Place
    ) -> None:
        action, targets = texts.get("agent.tool.action", ""), record.get("agent.targets")
        seen.tool, seen.action = texts.get("agent.tool.name", ""), action if action in ACTIONS else "other"
        if record.get("agent.tool.is_error") is True:
            seen.result = "failed"
        elif action == "verify":
            # With no output to read, only a command that passes on its runner's status shows a pass.
            command = _WHOLE_COMMAND.fullmatch(texts.get("body", ""))
            passed = command and self._classifier.shell(command[1], place, "").zero_passes
            seen.result = "ok" if passed else "unknown"
        else:
            seen.result = "ok"
        if action in ("read", "edit", "verify") and isinstance(targets, list):
            touches = Touches(place)
            seen.paths = listed(
                path
                for each in targets
                if isinstance(each, str)
                for path in (
                    touches.edit(each, place.cwd, "") if action == "edit" else touches.read(each, place.cwd)
                )
            )
            seen.flags = tuple(touches.flags & {"code-edit"})


def _observation(texts: dict[str, str], place: Place) -> Observation:
    for key in ("harness.name", "agent.session.id", "agent.item.id"):
        if not texts.get(key):
            raise BadLineError(f'a telemetry line needs "{key}"')
    if not (at := read_time(texts.get("time", ""))):
        raise BadLineError('a telemetry line needs a time under "time"')
    session = texts["agent.session.id"]
    return Observation(
        id=f"telemetry:{session[:100]}:{texts['agent.item.id'][:100]}",
        type=texts["agent.item.kind"],
        at_us=at,
        adapter=texts.get("agent.adapter", ""),
        session=session,
        project=texts["harness.name"],
        repo=place.repo,
        model=texts.get("agent.model", ""),
    )
