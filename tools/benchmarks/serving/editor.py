"""A stand-in for Claude Code: `claude SESSION TRANSCRIPT PROGRAM`, where PROGRAM is harness-policy.

It starts its hook and `harness mcp`, and prints a line. After a line of input it edits app.py, and asks
`who_else_is_here` until that names a collision of its own. It prints that, and stays until its input ends.
"""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

_PATIENCE_SECONDS = 60


def main(session: str, transcript: str, program: str) -> None:
    folder, numbers = Path.cwd(), count(1)

    def note(kind: str, block: dict[str, object]) -> None:
        name, now = f"{session}-{next(numbers)}", datetime.now(UTC).isoformat()
        line = {"type": kind, "uuid": name, "sessionId": session, "timestamp": now, "cwd": str(folder)}
        with Path(transcript).open("a") as file:
            print(json.dumps(line | {"message": {"id": name, "content": [block]}}), file=file)

    def use(tool: str, **arguments: str) -> None:
        call = f"toolu_{session}_{next(numbers)}"
        note("assistant", {"type": "tool_use", "id": call, "name": tool, "input": arguments})
        note("user", {"type": "tool_result", "tool_use_id": call, "content": ""})

    def ask(method: str, **parameters: object) -> Any:
        assert server.stdin and server.stdout
        request = {"jsonrpc": "2.0", "id": next(numbers), "method": method, "params": parameters}
        print(json.dumps(request), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())["result"]

    start = {"hook_event_name": "SessionStart", "session_id": session, "transcript_path": transcript}
    hook = [program, "hook", "claude-code"]
    greeting = subprocess.check_output(hook, input=json.dumps(start | {"cwd": str(folder)}), text=True)
    use("Read", file_path=str(folder / "app.py"))
    with subprocess.Popen(
        [program, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        client = {"name": "editor", "version": "1"}
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=server.stdin, flush=True)
        ask("tools/list")
        print(greeting.strip(), flush=True)
        sys.stdin.readline()
        with (folder / "app.py").open("a") as file:
            print(f"# {session}", file=file)
        edited, found = time.monotonic(), list[object]()
        use("Edit", file_path=str(folder / "app.py"), old_string="", new_string=session)
        while not found and time.monotonic() < edited + _PATIENCE_SECONDS:
            time.sleep(0.2)
            answer = ask("tools/call", name="who_else_is_here", arguments={"path": str(folder / "app.py")})
            found = [item for item in answer["structuredContent"]["items"] if item["status"] == "yours"]
        print(json.dumps({"seconds": time.monotonic() - edited, "collisions": found}), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
