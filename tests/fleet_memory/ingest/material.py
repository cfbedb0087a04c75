"""Synthetic lines to ingest."""

import json
from datetime import datetime

from harness_policy.times import SECOND, format_time, to_micros

AT = "2026-10-01T03:00:20Z"
START = to_micros(datetime.fromisoformat(AT))
NOW = to_micros(datetime.fromisoformat("2026-10-02T00:00:00Z"))


def event(**fields):
    return json.dumps({"at": AT, "type": "tool"} | fields, ensure_ascii=False).encode() + b"\n"


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(lines))
    return path


def stored(db, fields="id"):
    query = f"SELECT {fields} FROM journal WHERE origin <> 'derived' AND kind <> 'call' ORDER BY time_us, seq"
    return [row if len(row) > 1 else row[0] for row in db.execute(query).fetchall()]


def call(number, session="s1"):
    block = {"type": "tool_use", "id": f"{session}-{number}", "name": "Bash", "input": {"command": "ls"}}
    return _claude_line("assistant", block, 2 * number, session)


def answer(number, session="s1"):
    block = {"type": "tool_result", "tool_use_id": f"{session}-{number}", "content": "", "is_error": False}
    return _claude_line("user", block, 2 * number + 1, session)


def calls(*numbers, session="s1"):
    return b"".join(call(number, session) + answer(number, session) for number in numbers)


def _claude_line(role, block, second, session):
    line = {
        "type": role,
        "uuid": f"{session}-line-{second}",
        "sessionId": session,
        "timestamp": format_time(START + second * SECOND),
        "isSidechain": True,  # A subagent's lines give calls alone, with no turn-end marks.
        "cwd": "/gone/app",
        "message": {"role": role, "content": [block]},
    }
    return json.dumps(line).encode() + b"\n"
