"""The readers on real transcripts, against counts made without them."""

import json
from collections import Counter

import pytest

from fleet_memory.agents.formats import Readers, adapter_of
from fleet_memory.settings import SourceSettings
from harness_policy.times import SECOND
from tests.fleet_memory.agents.reading import read_lines, read_resuming, winners, without_starts

CALLS = {
    "git-sync/claude": 1315,
    "git-sync/codex": 2376,
    "context-evaluator/claude": 1887,
    "entire-graph/claude": 999,
    "entire-graph/codex": 1572,
    "claude-code-log/claude": 905,
}


@pytest.fixture(scope="module")
def readers():
    return Readers(SourceSettings())


@pytest.fixture(scope="module", params=CALLS)
def folder(request):
    return request.param


@pytest.fixture(scope="module")
def files(samples, folder, readers):
    """For each file that is not empty: its path, its lines and what one pass gives."""
    found = {path: path.read_bytes().splitlines() for path in sorted((samples / folder).rglob("*.jsonl"))}
    return [
        (path, lines, read_lines(adapter_of(lines[0]), lines, path, readers))
        for path, lines in found.items()
        if lines
    ]


def events_in(files):
    return winners(each for _, _, read_batch in files for each in read_batch.observations)


def records_in(lines):
    for line in lines:
        text = line.decode()
        while text:
            record, end = json.JSONDecoder().raw_decode(text)
            text = text[end:]
            yield record


def usage_by_record(records):
    """Claude Code's usage by message, and Codex's by running total, which a fork copies unchanged."""
    for record in records:
        message = record.get("data", {}).get("message", record).get("message", {})
        if "usage" in message:
            keys = ("input_tokens", "cache_creation_input_tokens", "output_tokens")
            yield message["id"], sum(message["usage"].get(key, 0) for key in keys)
        elif info := record.get("payload", {}).get("info"):
            last = info["last_token_usage"]
            used = last["input_tokens"] - last["cached_input_tokens"] + last["output_tokens"]
            yield str(info["total_token_usage"]), used


def test_every_call_is_one_event_and_every_line_type_is_known(folder, files):
    assert sum(each.type == "tool" for each in events_in(files)) == CALLS[folder]
    assert [read_batch.skipped for _, _, read_batch in files if read_batch.skipped] == []


def test_tokens_match_an_independent_count(files):
    usage = Counter()
    for _, lines, _ in files:
        for key, used in usage_by_record(records_in(lines)):
            usage[key] = max(usage[key], used)
    assert sum(each.tokens for each in events_in(files)) == usage.total() > 0


def test_resuming_at_every_line_changes_nothing(files, readers):
    for path, lines, read_batch in files:
        assert read_resuming(adapter_of(lines[0]), lines, path, readers) == read_batch.observations, path


def test_no_event_comes_twice_or_in_a_burst(files):
    everything = [each for _, _, read_batch in files for each in read_batch.observations]
    known = {each.id for each in everything if each.result != "unknown"}
    replaced = sum(each.result == "unknown" and each.id in known for each in everything)
    assert len(everything) - replaced == len(events_in(files))
    seconds = Counter((each.session, each.at_us // SECOND) for each in without_starts(everything))
    assert max(seconds.values()) < 25
