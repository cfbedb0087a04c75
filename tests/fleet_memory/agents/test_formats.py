"""Telling formats apart, and what both readers do with odd lines."""

import contextlib
import copy
import json
from pathlib import Path

import msgspec
import pytest

from aggregates.schema import MAX_STRING_BYTES
from fleet_memory.agents.formats import Readers, adapter_of
from fleet_memory.agents.observation import BadLineError
from fleet_memory.settings import SourceSettings
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.fleet_memory.agents.reading import LATER, read_lines, tools

BOTH = pytest.mark.parametrize("builder", [ClaudeCode, Codex])


@pytest.mark.parametrize(
    ("line", "adapter"),
    [
        (ClaudeCode().prompt().lines()[0], "claude-code"),
        (b'{"type":"summary","leafUuid":"u"}', "claude-code"),
        (b'{"type":"file-history-snapshot","messageId":"u"}', "claude-code"),
        (Codex().lines()[0], "codex"),
        (b"\xef\xbb\xbf" + Codex().lines()[0] + b"\r\n", "codex"),
        (b'{"type":"tool","sessionId":"s","timestamp":"t","payload":{}}', None),
        (b'{"type":"user","at":"2026-01-01T00:00:00Z","sessionId":"s"}', None),
        (b'{"type":"user"}', None),
        (b"[]", None),
        (b"{", None),
    ],
)
def test_adapter_of(line, adapter):
    assert adapter_of(line) == adapter


@BOTH
@pytest.mark.parametrize(
    "line",
    [b"{", b"7", b"\xff\x00", b"{} x", b'{"a":' + b"[" * 100_000, b'{"a":' * 5000 + b"1" + b"}" * 5000],
    ids=lambda line: repr(line[:12]),
)
def test_a_bad_line_is_refused_and_reading_goes_on(builder, line):
    *before, last = builder().bash("ls").lines()
    reader = Readers(SourceSettings()).open(builder.adapter, Path("t.jsonl"), None)
    for each in before:
        reader.feed(each)
    with pytest.raises(BadLineError):
        reader.feed(line)
    reader.feed(last)
    assert reader.drain(LATER).observations[1].result == "ok"


@BOTH
def test_objects_may_share_a_line(builder):
    lines = builder().prompt().bash("ls").lines()
    assert read_lines(builder.adapter, [b"".join(lines)]) == read_lines(builder.adapter, lines)


@BOTH
def test_lone_surrogates_lose_nothing(builder):
    [event] = tools(builder().bash("pytest -k '\ud83d' | tail", "\udc00\n=== 1 failed in 1s ==="))
    assert (event.action, event.result) == ("verify", "failed")


def test_odd_keys_lose_no_call():
    session = ClaudeCode().bash("pytest", gitBranch=7, isSidechain="no", tokens="many")
    session.records[0]["message"]["content"].insert(0, "stray")
    thread = Codex().bash("pytest", status=[], namespace=1)
    assert [event.result for event in tools(session) + tools(thread)] == ["ok", "ok"]


def test_unknown_line_types_are_counted():
    assert read_lines("claude-code", ClaudeCode().line("new").line("new").line("mode").lines()).skipped == {
        "new": 2
    }
    assert read_lines("codex", Codex().line("new").event("newer").lines()).skipped == {
        "new": 1,
        "event_msg/newer": 1,
    }


@BOTH
def test_state_stays_small_when_calls_are_never_answered(builder):
    transcript = builder()
    for _ in range(1000):
        transcript.call("Read", {})
    reader = Readers(SourceSettings()).open(builder.adapter, Path("t.jsonl"), None)
    for line in transcript.lines():
        reader.feed(line)
    assert len(reader.state()) < 100_000
    assert sum(each.type == "tool" for each in reader.drain(LATER).observations) == 1000


def spots(value, path=()):
    steps = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for step in steps:
        yield (*path, step)
        yield from spots(value[step], (*path, step))


def rich_session():
    session = ClaudeCode().prompt().bash("git commit", tokens=3).line("system", subtype="compact_boundary")
    return session.progress(ClaudeCode(agent="a").edit("a.py").records[0]).reply()


def rich_thread():
    thread = Codex(parent="p").prompt().usage(3, 3).call("exec_command", {"cmd": "pytest"}).running(7)
    thread.call("write_stdin", {"session_id": 7}).exited().call("exec", "tools.exec_command({cmd})")
    thread.item("CommandExecution", command=["ls"], cwd="file:///w", exit_code=1, changes={"a": {}})
    return thread.output("Script completed", '{"output":"","exit_code":1}').reply()


@pytest.mark.parametrize("transcript", [rich_session(), rich_thread()], ids=["claude-code", "codex"])
@pytest.mark.parametrize(
    "odd",
    [None, 10**30, float("nan"), "", "\U0001f600\ud800\0" * 400, [[]], {"a": 1}],
    ids=lambda odd: ascii(odd)[:9],
)
def test_any_value_anywhere_gives_sound_observations_or_a_bad_line(transcript, odd):
    readers, lines = Readers(SourceSettings()), transcript.lines()
    for number, *way, last in (spot for spot in spots(transcript.records) if len(spot) > 1):
        holder = record = copy.deepcopy(transcript.records[number])
        for step in way:
            holder = holder[step]
        holder[last] = odd
        reader = readers.open(transcript.adapter, Path("t.jsonl"), None)
        for line in [*lines[:number], json.dumps(record).encode(), *lines[number + 1 :]]:
            with contextlib.suppress(BadLineError):
                reader.feed(line)
            readers.open(transcript.adapter, Path("t.jsonl"), reader.state())
        for each in reader.drain(LATER).observations:
            assert each.at_us > 0
            assert 0 <= each.tokens < 10_000
            texts = [value for value in msgspec.structs.astuple(each) if isinstance(value, str)]
            assert max(len(text.encode()) for text in texts) <= MAX_STRING_BYTES
