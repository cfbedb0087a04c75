"""Sound inputs to start from: the project's own fixtures, and the real transcripts where they are present."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from aggregates.schema import FIELDS, KIND_OF_TYPE, fields_of_type
from tests.fleet_memory.supervisor import lines as harness
from tests.policy_engine.cel import generator
from tests.policy_service.features.hooks import calls
from tests.support import event
from tools.benchmarks.corpus.claude_code import ClaudeCodeSession
from tools.benchmarks.corpus.codex import CodexSession
from tools.benchmarks.corpus.script import SessionScript

ROOT = Path(__file__).parents[2]
_SAMPLES = ROOT.parent / "shared" / "samples"
_STRETCH = 24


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
    sessions = [list(session(script, "/home/synthetic/app").lines()) for _ in range(5)]
    sessions += [_records(path) for path in sorted(_SAMPLES.glob(f"*/{agent}/**/*.jsonl"))]
    stretches = (
        _joined([records[0], *records[start : start + _STRETCH]])
        for records in sessions
        for start in range(1, len(records), _STRETCH)
    )
    return [stretch for stretch in stretches if len(stretch) < 60_000]


def native_events() -> list[bytes]:
    """Every type of event with every field that it has."""
    examples = {"string": "a", "int": 7, "bool": False, "list": ["a"]}
    special = {
        "harness": "h",
        "run": "h#1",
        "result": "ok",
        "action": "edit",
        "from": "run:h#1",
        "to": "file:r:a",
    }
    full = [
        event(second, name)
        | {
            key: special.get(key) or (*FIELDS[key].values, examples[FIELDS[key].type])[0]
            for key in fields_of_type(name)
            if key not in ("id", "kind", "type")
        }
        for second, name in enumerate(KIND_OF_TYPE)
    ]
    edits = [
        event(n, action="edit", run=f"h#{n % 3}", repo="r", path="a", tokens=5, id=f"e{n}") for n in range(9)
    ]
    return [_joined((full + edits) * 4)]


def ledgers() -> list[bytes]:
    ending = {
        "started_at": harness.at(0), "ended_at": harness.at(60), "outcome": "failed", "reason": "exit",
        "exit_code": 1, "duration_ms": 60_000, "cost_usd": 0.5, "log": "/gone/7.log",
        "sessions": [{"id": "s1"}], "tokens": {"input": 5, "output": 20, "cache_write": 100},
    }  # fmt: skip
    lines = (
        harness.ledger(100 * run + step, kind, run, trigger="schedule", **(ending if step else {}))
        for run in range(1, 13)
        for step, kind in enumerate(("opened", "closed", "updated" if run % 4 else "decided"))
    )
    return [b"".join(lines)]


def telemetry() -> list[bytes]:
    more = {"agent.targets": ["src/a.py", "/etc/hosts"], "body": "pytest -q -> 0 targets, 0 outside"}
    mark = {"agent.item.kind": "mark", "agent.mark.type": "turn-end"}
    lines = (
        harness.telemetry(n, ("edit", "read", "verify")[n % 3], f"s{n % 2}", more if n % 5 else mark)
        for n in range(30)
    )
    return [b"".join(lines)]


def hook_inputs() -> list[bytes]:
    patch = {"command": "*** Begin Patch\n*** Update File: .env\n-a\n+b\n*** End Patch\n"}
    tools = [
        {},
        {"agent_id": "a1"},
        {"tool_name": "apply_patch", "tool_input": patch},
        {"tool_name": "Write", "tool_input": {"file_path": "/w/app/.env", "content": "a"}},
    ]
    return [
        _joined([calls.tool_call(agent, calls.FORCE_PUSH, **tool)])
        for agent in calls.AGENTS
        for tool in tools
    ]


def _records(path: Path) -> list[object]:
    records = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):
            records.append(json.loads(line))
    return records


def _joined(records: Iterable[object]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
