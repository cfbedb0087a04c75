"""Running the readers in tests."""

from pathlib import Path

from fleet_memory.agents.formats import Readers
from fleet_memory.settings import SourceSettings

LATER = 2**62


def without_starts(observations):
    return [each for each in observations if not each.is_plain_start]


def read_lines(adapter, lines, path=Path("transcript.jsonl"), readers=None):
    reader = (readers or Readers(SourceSettings())).open(adapter, path, None)
    for line in lines:
        reader.feed(line)
    return reader.drain(LATER)


def read_resuming(adapter, lines, path=Path("transcript.jsonl"), readers=None):
    """The observations when each line is read by a new reader."""
    readers = readers or Readers(SourceSettings())
    observations, state = [], None
    for line in lines:
        reader = readers.open(adapter, path, state)
        reader.feed(line)
        observations += reader.drain(0).observations
        state = reader.state()
    return observations + readers.open(adapter, path, state).drain(LATER).observations


def observe(transcript, starts=False):
    """A builder's observations. Each call must have a start, and resuming at any line must give the same."""
    observations = read_lines(transcript.adapter, transcript.lines()).observations
    assert read_resuming(transcript.adapter, transcript.lines()) == observations
    ids = {each.id for each in observations}
    assert all(f"attempt:{each.id}" in ids for each in observations if each.type == "tool")
    return observations if starts else without_starts(observations)


def tools(transcript):
    return [each for each in observe(transcript) if each.type == "tool"]


def marks(transcript):
    return [each.mark for each in observe(transcript) if each.type == "mark"]


def winners(observations):
    """One observation for each id, as ingest picks it."""
    best = {}
    for each in sorted(observations, key=lambda each: (each.claim, each.result == "unknown", each.session)):
        best.setdefault(each.id, each)
    return list(best.values())
