import json
from pathlib import Path

import msgspec
import pytest

from fleet_memory.agents.formats import Readers
from fleet_memory.agents.table import AGENTS
from fleet_memory.settings import SourceSettings
from policy_service.features.hooks.attempts import Setting, attempt_of
from policy_service.features.hooks.report import HookInput

AT, NOW = "2026-01-01T00:00:00Z", 1_767_225_600_000_000
PUSH = "git push --force origin main"
PATCH = "*** Begin Patch\n*** Update File: .github/workflows/ci.yml\n@@\n-a\n+b\n*** End Patch"


def claude_code(tool, arguments):
    call = {"type": "tool_use", "id": "c1", "name": tool, "input": arguments}
    return [{"type": "assistant", "sessionId": "s1", "cwd": "/w/app", "message": {"content": [call]}}]


def codex(tool, **given):
    call = {"type": "function_call", "call_id": "c1", "name": tool, **given}
    return [
        {"type": "session_meta", "payload": {"id": "s1", "cwd": "/w/app"}},
        {"type": "response_item", "payload": call},
    ]


@pytest.mark.parametrize(
    ("agent", "tool", "arguments", "lines"),
    [
        ("claude-code", "Bash", {"command": PUSH}, None),
        ("claude-code", "Read", {"file_path": "/w/app/.env"}, None),
        ("claude-code", "Write", {"file_path": "/w/app/.github/workflows/ci.yml", "content": "x"}, None),
        ("codex", "Bash", {"command": PUSH}, codex("exec_command", arguments=json.dumps({"cmd": PUSH}))),
        ("codex", "apply_patch", {"command": PATCH}, codex("apply_patch", input=PATCH)),
        ("codex", "write_stdin", {"chars": PUSH}, codex("write_stdin", arguments={"chars": PUSH})),
    ],
)
def test_a_hooked_call_and_its_transcripts_copy_give_one_attempt(agent, tool, arguments, lines):
    readers = Readers(SourceSettings())
    reader = readers.open(agent, Path("/w/s1.jsonl"), None)
    for line in lines or claude_code(tool, arguments):
        reader.feed(json.dumps({"timestamp": AT, **line}).encode())
    (read,) = reader.drain(NOW).observations

    given = HookInput(session_id="s1", cwd="/w/app", tool_name=tool, tool_use_id="c1", tool_input=arguments)
    hooked = attempt_of(readers, AGENTS[agent], given, Setting(""), NOW)
    assert hooked == msgspec.structs.replace(read, claim="", instance="")
