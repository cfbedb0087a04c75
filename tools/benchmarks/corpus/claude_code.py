"""A synthetic session as the lines of a Claude Code transcript."""

from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.corpus.script import Line, ScriptedCall, SessionScript


class ClaudeCodeSession:
    """One session, and where Claude Code would keep it."""

    def __init__(self, script: SessionScript, cwd: str) -> None:
        self._script = script
        self._cwd = cwd
        self._id = script.uuid()
        self._previous: str | None = None
        self.path = Path("claude", "projects", cwd.replace("/", "-"), f"{self._id}.jsonl")

    def lines(self) -> Iterator[Line]:
        script = self._script
        for calls in script.turns():
            yield {"type": "file-history-snapshot", "messageId": script.uuid(), "snapshot": {}}
            yield self._line("user", message={"role": "user", "content": script.prose(150)})
            for call in calls:
                yield from self._call(call)
            yield self._reply(script.opaque(24), {"type": "text", "text": script.prose(700)}, "end_turn")
            yield self._line("system", subtype="turn_duration", durationMs=9000 * len(calls))

    def _call(self, call: ScriptedCall) -> Iterator[Line]:
        script = self._script
        message, call_id = script.opaque(24), f"toolu_{script.opaque(24)}"
        if script.random.random() < 0.3:
            thought: Line = {
                "type": "thinking",
                "thinking": script.prose(300),
                "signature": script.opaque(600),
            }
            yield self._reply(message, thought)
        if script.random.random() < 0.4:
            yield self._reply(message, {"type": "text", "text": script.prose(120)})
        name, arguments, content, details = self._tool(call)
        yield self._reply(message, {"type": "tool_use", "id": call_id, "name": name, "input": arguments})
        result = {"tool_use_id": call_id, "type": "tool_result", "content": content, "is_error": call.failed}
        yield self._line(
            "user",
            message={"role": "user", "content": [result]},
            toolUseResult=f"Error: {content}" if call.failed else details,
        )
        if script.random.random() < 0.8:
            yield self._line(
                "attachment", attachment={"type": "hook_success", "hookName": f"PostToolUse:{name}"}
            )

    def _tool(self, call: ScriptedCall) -> tuple[str, Line, str, Line]:
        """The tool's name, its input, what the model is told, and the record that repeats it."""
        if call.kind == "shell":
            return (
                "Bash",
                {"command": call.subject, "description": self._script.prose(30)},
                "Exit code 1\n" * call.failed + call.text,
                {"stdout": call.text, "stderr": "", "interrupted": False, "isImage": False},
            )
        path = f"{self._cwd}/{call.subject}"
        if call.kind == "read":
            file = {"filePath": path, "content": call.text}
            return "Read", {"file_path": path}, call.text, {"type": "text", "file": file}
        old = self._script.code(250)
        return (
            "Edit",
            {"file_path": path, "old_string": old, "new_string": call.text},
            "<tool_use_error>String to replace not found"
            if call.failed
            else f"The file {path} has been updated.",
            {
                "filePath": path,
                "oldString": old,
                "newString": call.text,
                "originalFile": self._script.code(4000),
            },
        )

    def _reply(self, message: str, block: Line, stop_reason: str = "tool_use") -> Line:
        written = int(message[:3], 16)  # Every line of one message repeats its usage.
        cache = {"ephemeral_1h_input_tokens": written, "ephemeral_5m_input_tokens": 0}
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": 40_000,
            "output_tokens": written // 8,
            "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
            "service_tier": "standard",
            "cache_creation": cache,
        }
        return self._line(
            "assistant",
            requestId=f"req_{message}",
            message={
                "model": "synthetic",
                "id": f"msg_{message}",
                "type": "message",
                "role": "assistant",
                "content": [block],
                "stop_reason": stop_reason,
                "stop_sequence": None,
                "usage": usage,
            },
        )

    def _line(self, line_type: str, **fields: object) -> Line:
        parent, self._previous = self._previous, self._script.uuid()
        return {
            "parentUuid": parent,
            "isSidechain": False,
            "type": line_type,
            **fields,
            "uuid": self._previous,
            "timestamp": self._script.stamp(),
            "userType": "external",
            "entrypoint": "cli",
            "cwd": self._cwd,
            "sessionId": self._id,
            "version": "2.1.109",
            "gitBranch": "main",
        }
