"""Synthetic sessions of Gemini CLI and Copilot CLI, in the forms that those programs store."""

import json
from datetime import UTC, datetime, timedelta
from hashlib import sha256

SESSION = "5e551011-0000-4000-8000-000000000001"


class _Session:
    def __init__(self, folder, start):
        self.folder, self.records, self.now = str(folder), [], start or datetime(2026, 3, 1, tzinfo=UTC)

    def tick(self):
        self.now += timedelta(milliseconds=10)
        return self.now.isoformat()

    def lines(self):
        return [json.dumps(each).encode() for each in self.records]

    def write(self, home):
        path = home / self.file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\n".join(self.lines()) + b"\n")
        return path


class GeminiSession(_Session):
    adapter = "gemini-cli"
    file = ".gemini/tmp/app/chats/session-2026-03-01T00-00-5e551011.jsonl"

    def __init__(self, folder="/w/app", start=None, session=SESSION, kind="main"):
        super().__init__(folder, start)
        project = sha256(self.folder.encode()).hexdigest()
        self.records.append(
            {"sessionId": session, "projectHash": project, "startTime": self.tick(), "kind": kind}
        )
        self.prompt(f"<session_context>\n- **Workspace Directories:**\n  - {folder}\n")

    def add(self, kind, content, **fields):
        at = self.tick()
        message = {"id": f"m{at}", "timestamp": at, "type": kind, "content": content, **fields}
        self.records += [message, {"$set": {"lastUpdated": at}}]
        return message

    def prompt(self, text="Go."):
        self.add("user", [{"text": text}])

    def reply(self, text="Done."):
        tokens = {"input": 110, "cached": 100, "output": 3, "thoughts": 2}
        return self.add("gemini", text, tokens=tokens, model="gemini-2.5-pro")

    def start(self, tool, arguments, **fields):
        message = self.reply("")
        call = {"id": f"c{len(self.records)}", "name": tool, "args": arguments, "status": "scheduled"}
        self.records.append(message | {"toolCalls": [call | {"timestamp": message["timestamp"], **fields}]})

    def end(self, text="", status="success"):
        message = next(each for each in reversed(self.records) if "toolCalls" in each)
        result = [{"functionResponse": {"response": {"output" if status == "success" else "error": text}}}]
        call = message["toolCalls"][0] | {"status": status, "result": result, "timestamp": self.tick()}
        self.records.append(message | {"toolCalls": [call]})
        self.add("user", result)

    def shell(self, command, output="", code=0):
        self.start("run_shell_command", {"command": command})
        status = f"\nExit Code: {code}" if code else ""
        said = f"Output: {output or '(empty)'}{status}\nProcess Group PGID: 7"
        self.end(f"<untrusted_context>\n{said}\n</untrusted_context>")

    def edit(self, path, old, new):
        self.start("replace", {"file_path": path, "old_string": old, "new_string": new, "instruction": "So."})
        self.end()

    def document(self):
        """The older form, which has no context and no message for a result."""
        messages = {each["id"]: each for each in self.records[2:] if "id" in each}
        kept = [each for each in messages.values() if "functionResponse" not in str(each["content"])]
        return json.dumps(self.records[0] | {"messages": kept}, indent=2)

    def hook_input(self, command):
        call = {"tool_name": "run_shell_command", "tool_input": {"command": command}}
        return {"session_id": SESSION, "cwd": self.folder, "hook_event_name": "BeforeTool", **call}


class CopilotSession(_Session):
    adapter = "copilot-cli"
    file = f".copilot/session-state/{SESSION}/events.jsonl"

    def __init__(self, folder="/w/app", start=None, version=1):
        super().__init__(folder, start)
        self.agent, self.waiting = {}, []
        context = {"cwd": self.folder, "branch": "work"}
        self.add("session.start", sessionId=SESSION, version=version, context=context)

    def add(self, kind_of_line, /, **data):
        line = {"type": kind_of_line, "data": data, "id": f"e{len(self.records)}", "timestamp": self.tick()}
        self.records.append(line | self.agent)

    def prompt(self, text="Go."):
        self.add("user.message", content=text)

    def reply(self, text="Done.", requests=()):
        usage = {"model": "claude-sonnet-4.5", "inputTokens": 110, "cacheReadTokens": 100, "outputTokens": 5}
        self.add("session.usage_record", usage=usage)
        self.add("assistant.message", content=text, model=usage["model"], toolRequests=requests)
        if not requests:
            self.add("assistant.turn_end")

    def start(self, tool, arguments, **fields):
        self.waiting.append(call := f"c{len(self.records)}")
        self.reply("", [{"toolCallId": call}])
        self.add("tool.execution_start", toolCallId=call, toolName=tool, arguments=arguments, **fields)
        return call

    def end(self, text="", error=""):
        said = {"error": {"message": text, "code": error}} if error else {"result": {"content": text}}
        self.add("tool.execution_complete", toolCallId=self.waiting.pop(), success=not error, **said)
        self.add("assistant.turn_end")

    def shell(self, command, output="", code=0):
        self.start("bash", {"command": command})
        self.end(f"{output}\n<shellId: 0 completed with exit code {code}>")

    def edit(self, path, old, new):
        self.start("edit", {"path": path, "old_str": old, "new_str": new})
        self.end()

    def hook_input(self, command):
        call = {"toolName": "bash", "toolArgs": {"command": command}}
        return {"sessionId": SESSION, "timestamp": 1, "cwd": self.folder, **call}
