"""Reading Harness's run ledger."""

import msgspec

from aggregates.schema import MAX_LIST_LENGTH
from fleet_memory.supervisor.reading import StatelessReader
from fleet_memory.transcripts.base import clipped
from fleet_memory.transcripts.decoding import LineDecoder, read_time
from fleet_memory.transcripts.observation import BadLineError, LedgerLine

_TYPES = ("opened", "updated", "closed", "decided")
_LARGEST = 2**53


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
    adapter = "harness-ledger"

    @staticmethod
    def claims(line: bytes) -> bool:
        first = _LINES.decode(line)[0]
        return bool(first.v and first.seq and first.run_id)

    def feed(self, line: bytes) -> None:
        for record in _LINES.decode(line):
            if record.v > 1:
                raise BadLineError("the ledger's version is not 1; upgrade harness-policy")
            if record.type in _TYPES:
                self._harvest.ledger.append(_checked(record))
            else:
                self._skip(record.type)


def _checked(line: _Line) -> LedgerLine:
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
    )


def _whole(number: float | None, least: int = 0) -> int | None:
    return round(number) if number is not None and least <= number < _LARGEST else None
