"""Synthetic databases of OpenCode and Crush, written step by step as the programs write theirs."""

import json
import sqlite3
from itertools import count

from tests.fleet_memory.ingest.material import START

_ids = count(1)


class _Database:
    """It stays open, so what it writes lies in the write-ahead log. `on_write` hears of each commit."""

    def __init__(self, path, start=START):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.ms, self.on_write = path, start // 1000, lambda: None
        self.sql = sqlite3.connect(path, isolation_level=None)
        self.sql.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {self.schema}")

    def put(self, table, **row):
        self.ms += 10
        changes = ", ".join(f"{name} = excluded.{name}" for name in row if "created" not in name)
        self.sql.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT (id) DO UPDATE SET {changes}",
            [json.dumps(each) if isinstance(each, dict | list) else each for each in row.values()],
        )
        self.on_write()

    def new_id(self, prefix):
        return f"{prefix}_{next(_ids):06}"

    def close(self):
        self.sql.close()


class OpenCode(_Database):
    schema = """
        CREATE TABLE session (
            id text PRIMARY KEY, parent_id text, directory text, version text, time_created integer);
        CREATE TABLE message (id text PRIMARY KEY, session_id text, time_created integer, data text);
        CREATE TABLE part (
            id text PRIMARY KEY, message_id text, session_id text, time_created integer, data text);
        CREATE TABLE session_message (id text PRIMARY KEY, session_id text)"""

    def __init__(self, folder, project="/w/app", start=START):
        super().__init__(folder / "opencode.db", start)
        self.project = str(project)

    def begin(self, session="s1", parent=None, version="1.19.5"):
        self.session = session
        row = {"parent_id": parent, "directory": self.project, "version": version}
        self.put("session", id=session, time_created=self.ms, **row)
        return self

    def message(self, key, **data):
        self.put("message", id=key, session_id=self.session, time_created=data["time"]["created"], data=data)

    def part(self, message, key=None, **data):
        row = {"message_id": message, "session_id": self.session, "time_created": self.ms}
        self.put("part", id=key or self.new_id("prt"), data=data, **row)

    def prompt(self, text="Go.", **more):
        self.message(key := self.new_id("msg"), role="user", time={"created": self.ms})
        self.part(key, type="text", text=text, **more)
        return self

    def step(self, finish, work, **more):
        key, info = self.new_id("msg"), {"role": "assistant", "modelID": "claude-sonnet-4-5"}
        self.message(key, time=(time := {"created": self.ms}), **info)
        self.part(key, type="step-start")
        work(key)
        tokens = {"total": 1330, "input": 1000, "output": 200, "reasoning": 100, "cache": {"read": 30}}
        self.message(key, time=time | {"completed": self.ms}, finish=finish, tokens=tokens, **info | more)
        return self

    def call(self, tool, arguments, output="", call_id=None, meanwhile=lambda: None, error="", **metadata):
        def work(message):
            part = {"key": self.new_id("prt"), "type": "tool", "tool": tool}
            part["callID"] = call_id or self.new_id("call")
            self.part(message, state={"status": "pending", "input": {}}, **part)
            state = {"status": "running", "input": arguments, "time": {"start": self.ms}}
            self.part(message, state=state, **part)
            meanwhile()
            state |= (
                {"status": "error", "error": error} if error else {"status": "completed", "output": output}
            )
            state["time"]["end"] = self.ms
            self.part(message, state=state | {"metadata": metadata}, **part)

        return self.step("tool-calls", work)

    def bash(self, command, output="", code=0, **more):
        return self.call("bash", {"command": command}, output, exit=code, **more)

    def edit(self, path, old="a", new="b"):
        return self.call("edit", {"filePath": f"{self.project}/{path}", "oldString": old, "newString": new})

    def read(self, path):
        return self.call("read", {"filePath": f"{self.project}/{path}"})

    def refused(self, command):
        return self.bash(command, error="The user rejected permission to use this specific tool call.")

    def spawn(self, work):
        def meanwhile():
            parent = self.session
            work(self.begin(self.new_id("ses"), parent).prompt())
            self.reply().session = parent

        return self.call("task", {"prompt": "Look."}, meanwhile=meanwhile)

    def reply(self, **more):
        return self.step("stop", lambda key: self.part(key, type="text", text="Done."), **more)

    def compact(self):
        return self.reply(mode="compaction")

    def interrupt(self):
        return self.step("", lambda _: None, error={"name": "MessageAbortedError"})

    def odd_part(self):
        return self.step("stop", lambda key: self.part(key, type="hologram"))


class Crush(_Database):
    schema = """
        CREATE TABLE sessions (
            id TEXT PRIMARY KEY, parent_session_id TEXT, cost REAL DEFAULT 0.0, created_at INTEGER);
        CREATE TABLE messages (
            id TEXT PRIMARY KEY, session_id TEXT, role TEXT, parts TEXT, model TEXT, created_at INTEGER,
            is_summary_message INTEGER DEFAULT 0)"""

    def __init__(self, folder, project=None, start=START):
        self.project = str(project or folder / "app")
        super().__init__((project or folder / "app") / ".crush/crush.db", start)

    def begin(self, session="s1", parent=None):
        self.session = session
        self.put("sessions", id=session, parent_session_id=parent, created_at=self.ms // 1000)
        return self

    def message(self, role, *parts, key=None):
        row = {"session_id": self.session, "role": role, "model": "m" if role == "assistant" else ""}
        parts = [{"type": sort, "data": data} for sort, data in parts]
        self.put("messages", id=key or self.new_id("m"), parts=parts, created_at=self.ms // 1000, **row)
        return self

    def prompt(self, text="Go."):
        return self.message("user", ("text", {"text": text}), ("finish", {"reason": "stop", "time": 0}))

    def step(self, reason, *parts, meanwhile=lambda: None):
        self.message("assistant", key=(key := self.new_id("m")))
        self.message("assistant", *parts, key=key)
        meanwhile()
        self.sql.execute("UPDATE sessions SET cost = cost + 0.02 WHERE id = ?", [self.session])
        return self.message(
            "assistant", *parts, ("finish", {"reason": reason, "time": self.ms // 1000}), key=key
        )

    def call(
        self, tool, arguments, printed="", meanwhile=lambda: None, error="", reason="tool_use", **metadata
    ):
        call = {"id": self.new_id("call"), "name": tool, "input": json.dumps(arguments), "finished": True}
        result = {
            "tool_call_id": call["id"],
            "name": tool,
            "content": error or printed,
            "is_error": bool(error),
        }

        def run():
            meanwhile()
            self.message("tool", ("tool_result", result | {"metadata": json.dumps(metadata)}))

        return self.step(reason, ("tool_call", call), meanwhile=run)

    def bash(self, command, output="", code=0, **more):
        output += f"\nExit code {code}" if code else ""
        return self.call("bash", {"command": command}, f"{output}\n\n<cwd>/w</cwd>", output=output, **more)

    def edit(self, path, old="a", new="b"):
        return self.call(
            "edit", {"file_path": f"{self.project}/{path}", "old_string": old, "new_string": new}
        )

    def read(self, path):
        return self.call("view", {"file_path": f"{self.project}/{path}"})

    def refused(self, command):
        return self.bash(command, error="User denied permission", reason="permission_denied")

    def spawn(self, work):
        def meanwhile():
            parent = self.session
            work(self.begin(self.new_id("ses"), parent).prompt())
            self.reply().session = parent

        return self.call("agent", {"prompt": "Look."}, meanwhile=meanwhile)

    def reply(self):
        return self.step("end_turn", ("text", {"text": "Done."}))

    def compact(self):
        self.reply().sql.execute(
            "UPDATE messages SET is_summary_message = 1 WHERE rowid = (SELECT max(rowid) FROM messages)"
        )
        return self

    def interrupt(self):
        return self.step("canceled")

    def odd_part(self):
        return self.step("end_turn", ("hologram", {}))
