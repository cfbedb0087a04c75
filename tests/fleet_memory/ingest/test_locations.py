"""From an event to the line of its transcript."""

import msgspec
import pytest

from aggregates.admission import admitting
from fleet_memory.derive.hooked import admit_attempt
from fleet_memory.ingest.editions import locations_of
from harness_policy.times import MINUTE, to_micros
from tests.fleet_memory.agents.builders import START, ClaudeCode, Codex
from tests.fleet_memory.agents.reading import observe

NOW = to_micros(START) + 10 * MINUTE


def located(db):
    query = "SELECT id, coalesce(nullif(mark, ''), type) FROM journal WHERE origin = 'transcript'"
    events = dict(db.execute(query).fetchall())
    return {events[key]: (path.name, line) for key, (path, line) in locations_of(db, [*events, "x"]).items()}


@pytest.mark.slow
@pytest.mark.parametrize(("builder", "first"), [(ClaudeCode, 1), (Codex, 3)])
def test_each_event_has_its_line_though_the_file_is_read_in_parts_and_moved(
    db, take, tmp_path, builder, first
):
    transcript = builder().prompt().bash("ls").reply()
    path, lines = tmp_path / "a.jsonl", transcript.lines()
    for end in (first + 1, len(lines)):
        path.write_bytes(b"\r\n".join([b"", *lines[:end], b""]))
        take(path, now=NOW)
    wanted = dict(zip(("user-message", "call", "tool", "turn-end"), range(first + 1, first + 5), strict=True))
    assert located(db) == {event: ("a.jsonl", line) for event, line in wanted.items()}
    take(path.rename(tmp_path / "b.jsonl"), now=NOW)
    assert located(db) == {event: ("b.jsonl", line) for event, line in wanted.items()}


@pytest.mark.parametrize("hook_first", [True, False])
def test_a_hooked_start_has_the_line_of_its_call(db, take, tmp_path, hook_first):
    session = ClaudeCode().prompt().call("Bash", {"command": "git push"})
    path = session.write(tmp_path / "s1.jsonl")
    start = next(each for each in observe(session) if each.type == "attempt")
    if not hook_first:
        take(path, now=NOW)
    with admitting(db):
        admit_attempt(db, msgspec.structs.replace(start, claim="", instance=""))
    take(path, now=NOW)
    assert locations_of(db, [start.id]) == {start.id: (path.resolve(), 2)}
