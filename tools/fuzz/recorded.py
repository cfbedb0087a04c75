"""Checks of what programs write. Each raises where an input breaks a reader, or is lost without a word."""

import shlex
from codecs import BOM_UTF8
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import msgspec

from aggregates.journal import extent
from aggregates.schema import ACTIONS, FLAGS, MAX_LIST_LENGTH, MAX_STRING_BYTES
from fleet_memory.agents.formats import Readers
from fleet_memory.agents.observation import BadLineError, Observation, ReadBatch
from fleet_memory.agents.table import AGENTS
from fleet_memory.calls.call import Call, ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place
from fleet_memory.ingest.native.sent import read_sent
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.settings import SourceSettings
from harness_policy.errors import RefusedError
from harness_policy.store.database import scratch_store
from harness_policy.times import DAY, format_time
from policy_service.features.hooks.attempts import Setting, attempt_of
from policy_service.features.hooks.report import read_hook_input
from tests.support import START
from tools.fuzz.scratch import Scratch

_NOW = START + 400 * DAY
_SETTINGS = SourceSettings()
_CLASSIFIER = Classifier(_SETTINGS)
_READERS = Readers(_SETTINGS)
_TOKEN = "ghp_" + "q7Zx1Lk9Vb3N" * 3
_PLACE = Place("/w/app", "/w/app", "forge.example/acme/app", "app")


def shell(data: bytes, scratch: Scratch) -> bool:
    """A shell runs a script's first line whatever follows it, so nothing may hide that line."""
    script = data.decode(errors="replace")
    assert "force-push" in _CLASSIFIER.shell(f"git push --force\n{script}", _PLACE, "main").flags
    call = _CLASSIFIER.shell(script, _PLACE, "main")
    assert call.action in ACTIONS and set(call.flags) <= set(FLAGS)
    _check_limits(call)
    return bool(call.programs)


def cleaner(data: bytes, scratch: Scratch) -> bool:
    """Whatever stands around a token, it is not kept. What is kept splits as a shell's words do."""
    text = data.decode(errors="replace").replace("§", f" {_TOKEN} ")
    given = {"command": f"{text} {_TOKEN}", "url": f"{text}/{_TOKEN}", "name": text}
    calls = [
        _CLASSIFIER.tool(ToolCall(tool, given), _PLACE, "main") for tool in ("Bash", "PowerShell", "mcp__a")
    ]
    for call in calls:
        assert _TOKEN[-20:] not in repr(call)
        _check_limits(call)
        for entry in (*call.commands, *call.args):
            assert entry.replace("\n", "").replace("\t", "").isprintable()
        assert all(map(shlex.split, call.commands))
    return bool(calls[0].commands)


def transcript(adapter: str, data: bytes, scratch: Scratch) -> bool:
    """Stopping after each line and going on from the saved state changes nothing."""
    whole, resumed = _observe(adapter, data, resume=False), _observe(adapter, data, resume=True)
    assert whole == resumed
    for seen in whole:
        _check_limits(seen)
    return bool(whole)


def hook_input(data: bytes, scratch: Scratch) -> bool:
    try:
        report = read_hook_input(data)
    except RefusedError:
        return False
    for agent in AGENTS.values():
        report.transcripts(agent)
    attempts = [attempt_of(_READERS, agent, report, Setting("/w/app"), _NOW) for agent in AGENTS.values()]
    for attempt in filter(None, attempts):
        _check_limits(attempt)
    return any(attempts)


def imported(data: bytes, scratch: Scratch) -> bool:
    return bool(_import(data, scratch)[0].admitted)


def harness_file(adapter: str, data: bytes, scratch: Scratch) -> bool:
    """Each line is read, skipped or rejected."""
    reader = _READERS.open(adapter, Path(), None)
    for line in filter(bytes.strip, BytesIO(data)):
        with suppress(BadLineError):
            reader.feed(line)
            assert reader.drain(0) != ReadBatch()
        reader.drain(0)
    return imported(data, scratch)


def native(data: bytes, scratch: Scratch) -> bool:
    """Each line is an event or is rejected, and the same events come of sending the lines."""
    tally, ids = _import(data, scratch)
    if tally.files_refused:
        return False
    lines = sum(1 for line in data.split(b"\n") if line.removeprefix(BOM_UTF8).strip(b" \t\r\f"))
    assert tally.events + tally.rejected == lines
    text = "\n".join(filter(None, map(_decoded, data.split(b"\n"))))
    assert {event["id"] for event in read_sent(scratch.db.cursor, text, _NOW)[0].values()} == ids
    return bool(ids)


def _decoded(line: bytes) -> str:
    with suppress(UnicodeDecodeError):
        return line.decode("utf-8-sig")
    return ""


def _import(data: bytes, scratch: Scratch) -> tuple[IngestTally, set[str]]:
    """Into an empty store, which can be read afterwards. Also gives the ids of the native rows."""
    options = IngestOptions(_SETTINGS, _NOW, 36_500 * DAY, lambda *_: None)
    with scratch_store() as db:
        tally = ingest(db, [str(scratch.file("input.jsonl", data))], options)
        if span := extent(db):
            format_time(span.since), format_time(span.until)
        db.execute("FROM journal").fetchall()
        ids = db.execute("SELECT id FROM journal WHERE origin = 'native'").fetchall()
    return tally, {each for (each,) in ids}


def _observe(adapter: str, data: bytes, resume: bool) -> list[Observation]:
    path, observations = Path("transcript.jsonl"), []
    reader = _READERS.open(adapter, path, None)
    for line in filter(bytes.strip, BytesIO(data)):
        with suppress(BadLineError):
            reader.feed(line)
        if resume:
            observations += reader.drain(0).observations
            reader = _READERS.open(adapter, path, reader.state())
    return observations + reader.drain(2**62).observations


def _check_limits(record: Call | Observation) -> None:
    for name, value in msgspec.structs.asdict(record).items():
        entries = value if isinstance(value, tuple) else (value,)
        assert len(entries) <= MAX_LIST_LENGTH, name
        for entry in entries:
            assert not isinstance(entry, str) or len(entry.encode()) <= MAX_STRING_BYTES, name
            assert not isinstance(entry, int) or 0 <= entry < 2**63, name
