"""Small synthetic transcripts. Each line comes a second after the one before, unless `wait` adds more.

session = ClaudeCode("s1", cwd="/w/app").prompt().bash("pytest -q", "2 failed", code=1).reply()
path = session.write(tmp_path / "s1.jsonl")
"""

import json
from datetime import UTC, datetime, timedelta

START = datetime(2026, 6, 1, 9, tzinfo=UTC)


def ordered_id(moment, tail=0):
    """A time-ordered UUID, as Codex gives to threads and turns."""
    millis = f"{int(moment.timestamp() * 1000):012x}"
    return f"{millis[:8]}-{millis[8:]}-7000-8000-{tail:012x}"


class _Transcript:
    def __init__(self, session, cwd, start):
        self.session, self.cwd, self.now = session, cwd, start
        self.records = []

    def wait(self, **delay):
        self.now += timedelta(**delay)
        return self

    def stamp(self):
        self.wait(seconds=1)
        return self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def lines(self):
        return [json.dumps(record).encode() for record in self.records]

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(line + b"\n" for line in self.lines()))
        return path


class ClaudeCode(_Transcript):
    """With `agent`, the file of one of the session's subagents."""

    adapter = "claude-code"

    def __init__(self, session="s1", cwd="/w/app", branch="main", start=START, agent=""):
        super().__init__(session, cwd, start)
        self.branch, self.agent, self.last_call = branch, agent, ""

    def new_id(self, prefix):
        return f"{prefix}_{self.session}{self.agent}_{len(self.records)}"

    def line(self, kind, **keys):
        common = {"uuid": self.new_id("line"), "sessionId": self.session, "timestamp": self.stamp()}
        common |= {"cwd": self.cwd, "gitBranch": self.branch, "isSidechain": bool(self.agent)}
        if self.agent:
            common["agentId"] = self.agent
        self.records.append({"type": kind, **common, **keys})
        return self

    def prompt(self, content="Fix it", **keys):
        return self.line("user", message={"role": "user", "content": content}, **keys)

    def assistant(self, block, tokens=0, message="", stop=None, **keys):
        usage = {"input_tokens": 0, "cache_read_input_tokens": 9000, "output_tokens": tokens}
        body = {"id": message or self.new_id("msg"), "content": [block], "stop_reason": stop, "usage": usage}
        return self.line("assistant", message=body, **keys)

    def reply(self, stop="end_turn", **options):
        return self.assistant({"type": "text", "text": "Done"}, stop=stop, **options)

    def call(self, name, arguments, call_id="", **options):
        self.last_call = call_id or self.new_id("toolu")
        block = {"type": "tool_use", "id": self.last_call, "name": name, "input": arguments}
        return self.assistant(block, **options)

    def result(self, text="", error=False, call_id="", **keys):
        block = {"type": "tool_result", "tool_use_id": call_id or self.last_call, "content": text}
        return self.prompt([block | {"is_error": error}], **keys)

    def bash(self, command, output="", code=0, **options):
        self.call("Bash", {"command": command}, **options)
        return self.result(f"Exit code {code}\n{output}" if code else output, error=bool(code))

    def edit(self, path, **options):
        arguments = {"file_path": f"{self.cwd}/{path}", "old_string": "a", "new_string": "b"}
        return self.call("Edit", arguments, **options).result()

    def progress(self, record):
        """Repeat a subagent's line as its parent's file does."""
        nested = {key: record[key] for key in ("type", "timestamp", "message", "uuid")}
        return self.line("progress", data={"type": "agent_progress", "message": nested})

    def fork(self, session):
        """A session that starts with a copy of this one's lines, under its own id."""
        fork = ClaudeCode(session, self.cwd, self.branch, self.now).line("queue-operation")
        fork.records += [record | {"sessionId": session} for record in self.records]
        return fork


class Codex(_Transcript):
    adapter = "codex"

    def __init__(self, session="", cwd="/w/app", branch="main", start=START, remote="", parent="", **meta):
        super().__init__(session or ordered_id(start), cwd, start)
        self.last_call = ""
        git = {"branch": branch, "repository_url": remote or "https://forge.example/acme/app.git"}
        source = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}} if parent else "cli"
        self.line("session_meta", id=self.session, cwd=cwd, git=git, source=source, **meta)

    def line(self, kind, /, **payload):
        self.records.append({"timestamp": self.stamp(), "type": kind, "payload": payload})
        return self

    def event(self, kind, /, **keys):
        return self.line("event_msg", type=kind, **keys)

    def item(self, kind, /, **keys):
        """An item of the paginated form."""
        return self.event("item_completed", item={"type": kind, "id": f"exec-{len(self.records)}", **keys})

    def prompt(self):
        self.event("task_started", turn_id=ordered_id(self.now, len(self.records)))
        return self.event("user_message", message="Fix it")

    def reply(self, **keys):
        return self.event("task_complete", **keys)

    def usage(self, total, last):
        """Both counts leave out the cache reads, which are added."""
        counts = {"total_token_usage": total, "last_token_usage": last}
        cached = {"input_tokens": 9000, "cached_input_tokens": 9000}
        return self.event(
            "token_count", info={key: cached | {"output_tokens": n} for key, n in counts.items()}
        )

    def call(self, name, arguments, call_id="", **keys):
        """Text makes a custom tool call, and a dict a function call."""
        self.last_call = call_id or f"call_{self.session}_{len(self.records)}"
        if isinstance(arguments, str):
            keys |= {"type": "custom_tool_call", "input": arguments}
        else:
            keys |= {"type": "function_call", "arguments": json.dumps(arguments)}
        return self.line("response_item", name=name, call_id=self.last_call, **keys)

    def output(self, *texts, call_id=""):
        output = texts[0] if len(texts) == 1 else [{"type": "input_text", "text": text} for text in texts]
        return self.line(
            "response_item", type="function_call_output", call_id=call_id or self.last_call, output=output
        )

    def exited(self, code=0, output="", **keys):
        return self.output(f"Chunk ID: a1\nProcess exited with code {code}\nOutput:\n{output}", **keys)

    def running(self, process, output=""):
        return self.output(f"Chunk ID: a1\nProcess running with session ID {process}\nOutput:\n{output}")

    def bash(self, command, output="", code=0, **options):
        return self.call("exec_command", {"cmd": command, "workdir": self.cwd}, **options).exited(
            code, output
        )

    def edit(self, path, **options):
        self.call(
            "apply_patch", f"*** Begin Patch\n*** Update File: {path}\n-a\n+b\n*** End Patch\n", **options
        )
        return self.output("Exit code: 0\nOutput:\nSuccess.")

    def fork(self, subagent=True):
        """A thread that starts with a copy of this one's lines, all dated at the moment of the fork."""
        parent = self.session if subagent else ""
        fork = Codex(cwd=self.cwd, start=self.now, parent=parent, forked_from_id=self.session)
        fork.records += [record | {"timestamp": fork.records[0]["timestamp"]} for record in self.records]
        return fork
