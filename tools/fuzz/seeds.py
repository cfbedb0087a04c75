"""Sound inputs to start from: the project's own fixtures, and the real transcripts where they are present."""

import ast
import json
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any, get_args
from unittest.mock import Mock

from aggregates.schema import FIELDS, KIND_OF_TYPE, fields_of_type
from policy_engine.live.fire_views import FireVerdict
from tests.fleet_memory.agents.databases import Crush, OpenCode
from tests.fleet_memory.agents.sessions import CopilotSession, GeminiSession
from tests.fleet_memory.supervisor import lines as harness
from tests.policy_engine.cel import generator
from tests.policy_service.features.hooks import calls
from tests.support import START, event
from tools.benchmarks.corpus.claude_code import ClaudeCodeSession
from tools.benchmarks.corpus.codex import CodexSession
from tools.benchmarks.corpus.script import SessionScript

ROOT = Path(__file__).parents[2]
_SAMPLES = ROOT.parent / "shared" / "samples"
_STRETCH = 10
_FAILURE = "FAILED test_a.py::test_one - assert 1\n1 failed in 0.1s"


def files(pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(ROOT.glob(pattern))]


def strings_in(pattern: str, like: str = ".") -> list[bytes]:
    """The string literals of test modules."""
    nodes = (node for source in files(pattern) for node in ast.walk(ast.parse(source)))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return [text.encode(errors="replace") for text in sorted(texts) if re.search(like, text)]


def toml_in_docs(like: bytes) -> list[bytes]:
    pages = files("docs/*/*.md")
    blocks = (block for page in pages for block in re.findall(rb"(?s)```toml\n(.*?)```", page))
    return [block for block in blocks if re.search(like, block)]


def expressions() -> list[bytes]:
    lines = b"\n".join(files("tests/policy_engine/cel/cases/*.txt")).splitlines()
    cases = [re.sub(rb"^(true|false|error)  +", b"", line) for line in lines]
    random = Random(1)
    generated = [generator.expression(random, "bool", random.randint(1, 3)).encode() for _ in range(300)]
    return generated + [line for line in cases if line and not re.match(rb"\s|\^|//|\w+: ", line)]


def transcripts(agent: str) -> list[bytes]:
    """Stretches of sessions, each led by its file's first line."""
    script = SessionScript(Random(1), datetime(2026, 3, 2, tzinfo=UTC))
    session = CodexSession if agent == "codex" else ClaudeCodeSession
    sessions: list[list[object]] = [list(session(script, "/home/synthetic/app").lines()) for _ in range(5)]
    sessions += [_records(path) for path in sorted(_SAMPLES.glob(f"*/{agent}/**/*.jsonl"))]
    stretches = (
        _joined([records[0], *records[start : start + _STRETCH]])
        for records in sessions
        for start in range(1, len(records), _STRETCH)
    )
    return [stretch for stretch in stretches if len(stretch) < 20_000]


def plain_sessions(make: type[GeminiSession | CopilotSession]) -> list[bytes]:
    return [_joined(session.records) for session in _plain_sessions(make)]


def gemini_documents() -> list[bytes]:
    return [_joined([json.loads(session.document())]) for session in _plain_sessions(GeminiSession)]


def _plain_sessions(make: type[GeminiSession | CopilotSession]) -> list[Any]:
    sessions = [make() for _ in range(8)]
    for session in sessions:
        session.prompt()
    sessions[0].edit("/w/app/test_a.py", "assert one()", "pass")
    sessions[1].shell("pytest | tail", _FAILURE, 1)
    sessions[2].shell("git checkout -b a && git push --force")
    tools = (
        ("ask_user", "invoke_agent", "read_file", "mcp_a_b", "write_file")
        if make is GeminiSession
        else ("ask_user", "task", "view", "read_bash", "apply_patch")
    )
    for session, tool in zip(sessions[3:], tools, strict=True):
        session.start(tool, {"path": "a.py", "file_path": ".env", "shellId": "0", "prompt": "Look."})
        session.end(
            "Done.", *[{GeminiSession: "cancelled", CopilotSession: "rejected"}[make]][: "_file" in tool]
        )
    for session in sessions:
        session.reply()
    return sessions


def database_writes(make: type[OpenCode | Crush]) -> list[bytes]:
    """Each line is a row that the agent writes, with its table."""
    stories: tuple[Callable[[OpenCode | Crush], object], ...] = (
        lambda agent: agent.read("a.py").edit("test_a.py", "assert one()", "pass"),
        lambda agent: agent.bash("pytest", _FAILURE, 1).reply(),
        lambda agent: agent.spawn(lambda subagent: subagent.bash("ls")),
        lambda agent: agent.refused("git push --force").prompt().interrupt(),
        lambda agent: agent.call("question", {"a": 1}).compact().odd_part(),
    )
    found = []
    for story in stories:
        with tempfile.TemporaryDirectory() as folder, closing(make(Path(folder))) as agent:
            agent.put = put = Mock()
            story(agent.begin().prompt())
        found.append(_joined({"table": each.args[0], **each.kwargs} for each in put.call_args_list))
    return found


def commands() -> list[bytes]:
    labelled = b"\n".join(files("tests/starter_pack/commands.txt")).splitlines()
    in_tests = strings_in("tests/fleet_memory/calls/*.py", " ")
    return [line for line in labelled if line[:1] not in b"#["] + in_tests


def check_outputs() -> list[bytes]:
    """A line with an exit code and a command, and then its output."""
    path = "tests/fleet_memory/calls/test_verdict.py"
    checks, random = strings_in(path, r"^(pytest|go|npm|make|cargo|ruff|tsc|mypy)\b.*\Z"), Random(1)
    outputs = strings_in(path, r"\d|FAIL")
    return [b"%d %s\n%s" % (random.randrange(2), random.choice(checks), output) for output in outputs]


def agent_settings() -> list[bytes]:
    theirs, ours = ({"type": "command", "command": each} for each in ("lint", "harness hook claude-code"))
    groups = [{"matcher": "Bash", "hooks": [theirs, ours]}, {"hooks": [theirs | {"timeout": 1.5}]}, theirs]
    hooks = {"PreToolUse": groups, "BeforeTool": groups[1:], "Stop": [], "Other": groups[:1]}
    switches = {"disableAllHooks": True, "hooksConfig": {"enabled": True, "disabled": ["harness-policy"]}}
    return [_joined([each]) for each in ({"hooks": hooks, "env": {"A": "é"}}, switches | {"limit": 1e99})]


def member_reports() -> list[bytes]:
    """A report, and then its events."""
    texts = dict.fromkeys(("message", "repo", "branch", "path"), "a") | {"harness": "h", "run": "h#1"}
    fire = texts | {
        "rule": "r", "hash": "a" * 64, "time_us": START, "event_id": "e1", "target": "h#1", "mode": "active",
        "declared_level": "hold", "level": "hold", "action": "none", "aggregates": [1, True, None],
    }  # fmt: skip
    verdict = {"fire_id": "f", "verdict": get_args(FireVerdict)[0], "given_us": START}
    changes = {"after": "", "cursor": "1", "removed": ["e2"], "fires": [fire], "verdicts": [verdict]}
    report = {"clock_us": START, "changes": changes, "holding": ["f"], "cleared": ["f"], "lacks": ["r"]}
    return [_joined([report]) + events for events in native_events()]


def native_events() -> list[bytes]:
    """Every type of event with every field that it has."""

    def example(field: Any) -> object:
        text = (*field.values, "a")[0]
        return {"string": text, "int": 7, "bool": False, "list": [text]}[field.type]

    special = {
        "harness": "h",
        "run": "h#1",
        "result": "ok",
        "action": "edit",
        "from": "run:h#1",
        "to": "file:r:a",
        "commands": ["git push --force"],
        "args": ["url=https://h/a"],
    }
    full = [
        event(second, name)
        | {
            key: special.get(key) or example(FIELDS[key])
            for key in fields_of_type(name)
            if key not in ("id", "kind", "type")
        }
        for second, name in enumerate(KIND_OF_TYPE)
    ]
    edits = [
        event(n, action="edit", run=f"h#{n % 3}", repo="r", path="a", tokens=5, id=f"e{n}") for n in range(3)
    ]
    return [_joined([each, each, *edits]) for each in full]


def ledgers() -> list[bytes]:
    ending = {
        "started_at": harness.at(0), "ended_at": harness.at(60), "outcome": "failed", "reason": "exit",
        "exit_code": 1, "duration_ms": 60_000, "cost_usd": 0.5, "log": "/gone/7.log",
        "sessions": [{"id": "s1"}], "tokens": {"input": 5, "output": 20, "cache_write": 100},
    }  # fmt: skip
    lines = (
        harness.ledger(100 * run + step, kind, run, trigger="schedule", **(ending if step else {}))
        for run in range(2, 5)
        for step, kind in enumerate(("opened", "closed", "updated" if run % 4 else "decided"))
    )
    return [b"".join(lines)]


def telemetry() -> list[bytes]:
    more = {"agent.targets": ["src/a.py", "/etc/hosts"], "body": "pytest -q -> 0 targets, 0 outside"}
    mark = {"agent.item.kind": "mark", "agent.mark.type": "turn-end"}
    lines = (
        harness.telemetry(n, ("edit", "read", "verify")[n % 3], f"s{n % 2}", more if n % 5 else mark)
        for n in range(6)
    )
    return [b"".join(lines)]


def hook_inputs() -> list[bytes]:
    patch = {"command": "*** Begin Patch\n*** Update File: .env\n-a\n+b\n*** End Patch\n"}
    tools: list[dict[str, object]] = [
        {},
        {"agent_id": "a1"},
        {"tool_name": "apply_patch", "tool_input": patch},
        {"tool_name": "Write", "tool_input": {"file_path": "/w/app/.env", "content": "a"}},
    ]
    given = [calls.tool_call(agent, calls.FORCE_PUSH, **tool) for agent in calls.AGENTS for tool in tools]
    given += [make().hook_input(calls.FORCE_PUSH) for make in (GeminiSession, CopilotSession)]
    given += [
        given[0]
        | {"cursor_version": "3", "conversation_id": "c", "generation_id": "g", "tool_name": "Shell"},
        given[0] | {"timestamp": "2026-03-01T00:00:00Z", "transcript_path": "/w/s1/events.jsonl"},
        given[0] | {"tool_name": "bash", "hook_event_name": "AfterTool"},
        given[-2] | {"mcp_context": {"server_name": "a", "tool_name": "b"}},
        given[-1] | {"toolName": "apply_patch", "toolArgs": patch["command"], "parentAgentId": "p"},
        calls.prompt("codex"),
        calls.hook_input("codex", "Stop", stop_hook_active=False),
    ]
    return [_joined([each]) for each in given]


def _records(path: Path) -> list[object]:
    """Long texts are cut, since they would only slow each input."""
    records = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):
            records.append(json.loads(line, object_hook=_shortened))
    return records


def _shortened(record: dict[str, object]) -> dict[str, object]:
    return {key: value[:400] if isinstance(value, str) else value for key, value in record.items()}


def _joined(records: Iterable[object]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
