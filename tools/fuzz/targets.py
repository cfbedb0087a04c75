"""For each target: its seeds, how they are changed, and the check."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tools.fuzz import recorded, seeds, written
from tools.fuzz.mutate import Mutator, expression_parts, json_lines, toml_values, words
from tools.fuzz.scratch import Scratch


class Target(NamedTuple):
    """What is fuzzed: its seeds, how they are changed, and the check."""

    seeds: Callable[[], list[bytes]]
    mutate: Mutator
    check: Callable[[bytes, Scratch], bool]
    """Raises on a finding. True if the input was accepted, which shows how deep the inputs get."""


def _rules() -> list[bytes]:
    found = seeds.files("starter_pack/rules/*.toml") + seeds.toml_in_docs(rb"(?m)^when ")
    return [re.sub(rb"(?m)^name +=.*", b'name = "r"', rule) for rule in found]


def _rule_tests() -> list[bytes]:
    paths = sorted(seeds.ROOT.glob("starter_pack/tests/*.toml"))
    named = [f"# {path.stem}\n".encode() + path.read_bytes() for path in paths]
    clocked = [text.replace(b"[[case]]\n", b"[[case]]\nstart = 2026-03-02T00:00:00Z\n") for text in named]
    return named + clocked + seeds.toml_in_docs(rb"\[\[case")


def _configurations() -> list[bytes]:
    in_tests = seeds.strings_in("tests/policy_service/**/*config*.py", r"(?s)^\s*\[\w.*=")
    return in_tests + seeds.toml_in_docs(rb"(?m)^\[\w")


def _times() -> list[bytes]:
    spellings = (
        "all|90s|1h 30m|7d|2026-03-02|20260302|2026-W10|2026-03-02T09:00:00.5+02:00|9999-12-31|0001-01-01"
    )
    return f"{spellings}|@daily|*/15 * * * *|0 9 1,15 jan-jun mon-fri|0 0 29 2 */7".encode().split(b"|")


def _sessions() -> list[bytes]:
    return seeds.transcripts("claude") + seeds.transcripts("codex")


TARGETS = {
    "rules": Target(_rules, toml_values, written.rule),
    "rule-tests": Target(_rule_tests, toml_values, written.rule_tests),
    "cel": Target(seeds.expressions, expression_parts, written.expression),
    "config": Target(_configurations, toml_values, written.configuration),
    "times": Target(_times, words, written.time_spelling),
    "nodes": Target(
        partial(seeds.strings_in, "tests/harness_policy/test_nodes.py", r"^\w+:"), words, written.node
    ),
    "shell": Target(partial(seeds.strings_in, "tests/fleet_memory/calls/*.py", " "), words, recorded.shell),
    "cleaner": Target(
        partial(seeds.strings_in, "tests/fleet_memory/calls/*.py", " "), words, recorded.cleaner
    ),
    "claude-code": Target(
        partial(seeds.transcripts, "claude"), json_lines, partial(recorded.transcript, "claude-code")
    ),
    "codex": Target(partial(seeds.transcripts, "codex"), json_lines, partial(recorded.transcript, "codex")),
    "import": Target(_sessions, json_lines, recorded.imported),
    "native": Target(seeds.native_events, json_lines, recorded.native),
    "ledger": Target(seeds.ledgers, json_lines, partial(recorded.harness_file, "harness-ledger")),
    "telemetry": Target(seeds.telemetry, json_lines, partial(recorded.harness_file, "harness-telemetry")),
    "hook": Target(seeds.hook_inputs, json_lines, recorded.hook_input),
}
