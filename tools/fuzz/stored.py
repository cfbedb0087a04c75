"""Checks of what reaches a store. A write has a high fixed cost, so each takes a batch of inputs."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from pydantic import ValidationError

from aggregates.journal import extent
from fleet_memory.ingest.native.sent import read_sent
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.settings import SourceSettings
from harness_policy.store.database import scratch_store
from harness_policy.store.sql import Database
from harness_policy.times import DAY, format_time
from policy_service.features.team.messages import Changes, MemberReport
from tests.policy_service.features.team.teams import Team
from tests.support import START
from tools.fuzz.scratch import Scratch

_NOW = START + 400 * DAY
_NAME = re.compile(rb'("(?:[\w.]*(?:id|Id)|harness|run)": ")(?=\w)')
_SOUND_EVENT = b'{"at": "2026-03-02T00:00:00Z", "type": "tool", "harness": "h", "run": "h#0"}\n'
_WINDOW_RULE = {"r": {"when": 'count("1h", {"run": event.run}) >= 2', "level": "hold"}}


def imported(inputs: Sequence[bytes], scratch: Scratch) -> None:
    """Each is a file. A rejection names its file and line."""
    with _ingested(_apart(inputs)) as (tally, _):
        assert tally.files_read + tally.files_passed_over + tally.files_refused == len(inputs)
        assert all(problem.file and problem.cause for problem in tally.problems)
        assert sum(not problem.line for problem in tally.problems) <= tally.files_refused


def sent_lines(data: bytes, scratch: Scratch) -> bool:
    """The part of the check that is Python. All else is judged by the batch."""
    for line in data.decode(errors="replace").split("\n"):
        with suppress(_NeedsStoreError):
            read_sent(_no_store, line, _NOW)
    return True


def native(inputs: Sequence[bytes], scratch: Scratch) -> None:
    """Each line is an event or is rejected, and the same events come of sending the lines."""
    data = _SOUND_EVENT + b"\n".join(_apart(inputs)) + b"\n"
    with _ingested([data]) as (tally, db):
        ids = {each for (each,) in db.execute("SELECT id FROM journal WHERE origin = 'native'").fetchall()}
    lines = data.split(b"\n")
    assert tally.events + tally.rejected == sum(bool(line.strip(b" \t\r\f")) for line in lines)
    sent = {event["id"] for event in read_sent(scratch.db.cursor, _text_of(lines), _NOW)[0].values()}
    assert sent == ids, sent ^ ids


def member_report(data: bytes, scratch: Scratch) -> bool:
    head, _, events = data.partition(b"\n")
    try:
        return MemberReport.model_validate_json(head).changes is not None and sent_lines(events, scratch)
    except ValidationError:
        return False


def hub(inputs: Sequence[bytes], scratch: Scratch) -> None:
    """A hub takes the changes as that member's own, touches no other's, and fires as a replay does."""
    parts = [data.partition(b"\n") for data in _apart(inputs)]
    reports = [MemberReport.model_validate_json(head) for head, _, _ in parts]
    live, history = (_text_of(b"\n".join(part[2] for part in parts[n::2]).split(b"\n")) for n in (0, 1))
    lists = {
        name: [each for report in reports for each in getattr(report.changes, name)]
        for name in ("removed", "fires", "verdicts")
    }
    changes = Changes(after="", cursor="1", live=live, history=history, **lists)
    with tempfile.TemporaryDirectory(dir=scratch.folder) as folder, ExitStack() as stack:
        team = Team(Path(folder), stack)
        machine = team.start_hub(_WINDOW_RULE)
        other = Changes(after="", cursor="1", history=_SOUND_EVENT.decode())
        team.as_member("bob").team.exchange(MemberReport(clock_us=machine.clock.now, changes=other))
        others = "FROM journal WHERE machine <> 'ada' AND kind IN ('run_event', 'call')"
        before = machine.rows(others)
        report = reports[0].model_copy(update={"changes": changes, "clock_us": machine.clock.now})
        assert team.as_member("ada").team.exchange(report).cursor == "1"
        assert len(before) == 1 and machine.rows(others) == before
        assert not machine.rows(
            "FROM journal WHERE machine = 'ada' AND NOT ends_with(id, '@ada') AND origin <> 'derived'"
        )
        assert all(fire.model_dump_json() for fire in machine.fires())
        assert machine.api.live.verify().ok
        team.as_member("ada").team.exchange(reports[-1].model_copy(update={"changes": None}))


class _NeedsStoreError(Exception):
    pass


def _no_store() -> NoReturn:
    raise _NeedsStoreError


def _apart(inputs: Sequence[bytes]) -> list[bytes]:
    """Only two inputs share their ids, or all but one version of an event would be dropped as copies."""
    return [_NAME.sub(rb"\g<1>%d" % (number // 2), data) for number, data in enumerate(inputs)]


def _text_of(lines: Sequence[bytes]) -> str:
    """Only text can be sent."""
    return "\n".join(text for line in lines if (text := line.decode(errors="ignore")).encode() == line)


@contextmanager
def _ingested(files: Sequence[bytes]) -> Iterator[tuple[IngestTally, Database]]:
    """Into an empty store, which can be read afterwards."""
    options = IngestOptions(SourceSettings(), _NOW, 36_500 * DAY, lambda *_: None)
    with tempfile.TemporaryDirectory() as folder, scratch_store() as db:
        paths = [Path(folder, f"{number}.jsonl") for number in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            path.write_bytes(data)
        tally = ingest(db, list(map(str, paths)), options)
        if span := extent(db):
            format_time(span.since), format_time(span.until)
        db.execute("FROM journal").fetchall()
        yield tally, db
