"""The table of targets."""

import re
from functools import partial

from tests.fleet_memory.agents.databases import Crush, OpenCode
from tests.fleet_memory.agents.sessions import CopilotSession, GeminiSession
from tools.fuzz import calls, hooks, readers, seeds, stored, written
from tools.fuzz.campaign import Target
from tools.fuzz.mutate import json_lines, literals, words


def _rules() -> list[bytes]:
    found = seeds.files("starter_pack/rules/*.toml") + seeds.toml_in_docs(rb"(?m)^when ")
    return [re.sub(rb"(?m)^name +=.*", b'name = "r"', rule) for rule in found]


def _rule_tests() -> list[bytes]:
    """One case each, since a case takes a replay."""
    paths = sorted(seeds.ROOT.glob("starter_pack/tests/*.toml"))
    parts = {path.stem: path.read_bytes().split(b"[[case]]\n") for path in paths}
    named = [
        b"# %s\n%s[[case]]\n%s" % (name.encode(), head, case)
        for name, (head, *cases) in parts.items()
        for case in cases
    ]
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


def _managed_files() -> list[bytes]:
    enforce = b'[memory.rules]\nenforce = ["commit-on-red", "r@0123456789abcdef"]\n'
    return [enforce, *(enforce + block for block in seeds.toml_in_docs(rb"^\[(hub|policy_repo)"))]


def _project_rules() -> list[bytes]:
    heads = (b"forge.example/acme/app\n", b"forge.example/*,local/a\n")
    return [heads[number % 2] + rule for number, rule in enumerate(_rules())]


_LINES = {
    "claude-code": partial(seeds.transcripts, "claude"),
    "codex": partial(seeds.transcripts, "codex"),
    "gemini-cli": partial(seeds.plain_sessions, GeminiSession),
    "copilot-cli": partial(seeds.plain_sessions, CopilotSession),
}


def _sessions() -> list[bytes]:
    """About as many of each agent."""
    found = [make() for make in _LINES.values()]
    return [each for sessions in found for each in sessions[:: len(sessions) // 30 + 1]]


TARGETS = {
    "rules": Target(_rules, literals, written.rule),
    "project-rules": Target(_project_rules, literals, written.project_rule),
    "rule-tests": Target(_rule_tests, literals, written.rule_tests),
    "cel": Target(seeds.expressions, literals, written.expression),
    "invokes": Target(seeds.commands, words, written.invoked, raw_share=0.4),
    "config": Target(_configurations, literals, written.configuration),
    "managed": Target(_managed_files, literals, written.managed_settings),
    "times": Target(_times, words, written.time_spelling, raw_share=0.5),
    "nodes": Target(
        partial(seeds.strings_in, "tests/harness_policy/test_nodes.py", r"^\w+:"),
        words,
        written.node,
        raw_share=0.5,
    ),
    "shell": Target(seeds.commands, words, calls.shell, raw_share=0.4),
    "cleaner": Target(seeds.commands, words, calls.cleaner, raw_share=0.4),
    "cleaned-again": Target(seeds.commands, words, calls.cleaned_again, raw_share=0.4),
    "check-output": Target(seeds.check_outputs, words, calls.check_output),
    "hook": Target(seeds.hook_inputs, json_lines, hooks.any_hook_input),
    "hook-settings": Target(seeds.agent_settings, json_lines, hooks.settings),
    **{name: Target(make, json_lines, partial(readers.transcript, name)) for name, make in _LINES.items()},
    "gemini-document": Target(seeds.gemini_documents, json_lines, readers.gemini_document),
    **{
        name: Target(
            partial(seeds.database_writes, make), json_lines, partial(readers.database, name, make.schema)
        )
        for name, make in (("opencode", OpenCode), ("crush", Crush))
    },
    "import": Target(_sessions, json_lines, readers.any_transcript, stored.imported),
    "native": Target(seeds.native_events, json_lines, stored.sent_lines, stored.native),
    "ledger": Target(
        seeds.ledgers, json_lines, partial(readers.harness_file, "harness-ledger"), stored.imported
    ),
    "telemetry": Target(
        seeds.telemetry, json_lines, partial(readers.harness_file, "harness-telemetry"), stored.imported
    ),
    "hub": Target(seeds.member_reports, json_lines, stored.member_report, stored.hub),
}
