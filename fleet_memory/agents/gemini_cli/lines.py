"""The lines of a Gemini CLI session, and what their texts mean."""

import json
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any

from msgspec import Raw, Struct, field

from fleet_memory.agents.conversation import Remark, call_remark
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.limits import token_count
from fleet_memory.agents.plain import Outcome, is_sent_back
from fleet_memory.agents.prices import Used
from fleet_memory.calls.call import ToolCall

SHELL = "run_shell_command"
UNDER_WAY = ("validating", "scheduled", "awaiting_approval", "executing")
ENDED = ("success", "error", "cancelled")

_MCP_TITLE = re.compile(r"(\S+) \((.+) MCP Server\)")
_HOOK_CONTEXT = re.compile(r"<hook_context>.*?(?:</hook_context>|\Z)", re.S)
_NOT_TYPED = ("<session_context>", "<state_snapshot>", "System: ")
_NEVER_RAN = re.compile(
    r"Tool execution (?:blocked|denied|for )|Agent execution stopped|params\b|Tool \S+ not found"
    r"|\[Operation Cancelled\] Reason: User (?:denied|did not allow)"
)
_REFUSED = re.compile(r"\[Operation Cancelled\] Reason: User (?:denied|did not allow)")
_LISTED_FOLDER = re.compile(r"^ *- (/.*)", re.M)
_TRAILER = ("Exit Code", "Signal", "Background PIDs", "Process Group PGID")


class _Response(Struct, gc=False):
    output: str = ""
    error: str = ""


class _FunctionResponse(Struct, gc=False):
    response: _Response | None = None


class Part(Struct, rename="camel", gc=False):
    """A piece of a message, or of a result."""

    text: str = ""
    function_response: _FunctionResponse | None = None


class ToolRecord(Struct, rename="camel", gc=False):
    """A call, as it stood when its message was written."""

    id: str = ""
    name: str = ""
    args: dict[str, Any] = {}
    status: str = ""
    timestamp: str = ""
    display_name: str = ""
    result: str | Part | list[Part] | None = None

    def request(self) -> ToolCall:
        mcp = _MCP_TITLE.fullmatch(self.display_name[:400])
        return ToolCall(f"mcp__{mcp[2]}__{mcp[1]}" if mcp else self.name, self.args)

    def text(self) -> str:
        said = (
            (p.function_response and p.function_response.response) or _Response(p.text)
            for p in _parts(self.result)
        )
        text = "\n".join(each.error or each.output for each in said)
        # What a hook adds, such as a rule's advice, follows the notes that tell how a command ended.
        return text.rsplit("\n\n<hook_context>", 1)[0] if text.endswith("</hook_context>") else text

    def outcome(self) -> Outcome:
        text = self.text()
        if self.status != "success" and _NEVER_RAN.match(text):
            return Outcome(denied=True, refused=bool(_REFUSED.match(text)))
        if self.status == "cancelled":
            return Outcome()
        if self.status == "error":
            return Outcome(1, text)
        return _of_shell(text) if self.name == SHELL else Outcome(0)


class Tokens(Struct, gc=False):
    """What a reply used. `input` includes `cached`."""

    input: int = 0
    output: int = 0
    cached: int = 0
    thoughts: int = 0
    tool: int = 0

    def used(self) -> Used:
        cached = token_count(self.cached)
        return Used(
            input=token_count(self.input - cached) + token_count(self.tool),
            cache_read=cached,
            output=token_count(self.output) + token_count(self.thoughts),
        )


class Message(Struct, rename="camel", gc=False):
    """It is written again, whole, each time that it changes."""

    id: str = ""
    type: str = ""
    timestamp: str = ""
    content: str | Part | list[Part] | None = None
    model: str = ""
    tokens: Tokens | None = None
    tool_calls: list[ToolRecord] = []

    def text(self) -> str:
        """Without what hooks have added."""
        return _HOOK_CONTEXT.sub("", "".join(part.text for part in _parts(self.content))).strip()

    def is_result(self) -> bool:
        return any(part.function_response for part in _parts(self.content))

    def is_typed(self) -> bool:
        text = self.text()
        return not (self.is_result() or text.startswith(_NOT_TYPED) or is_sent_back(text))

    def paths(self) -> Iterator[str]:
        """The absolute ones that it names."""
        if self.type == "user" and (text := self.text()).startswith("<session_context>"):
            yield from _LISTED_FOLDER.findall(text)
        for call in self.tool_calls:
            paths = (call.args.get(key) for key in ("file_path", "absolute_path", "dir_path", "path"))
            yield from (each for each in paths if isinstance(each, str) and each.startswith("/"))


class Line(Message, rename="camel", gc=False):
    """A message, a change to earlier ones, or the session's head."""

    session_id: str = ""
    project_hash: str = ""
    start_time: str = ""
    kind: str = ""
    directories: list[str] = []
    update: Raw = field(default=Raw(), name="$set")
    patch: Raw = field(default=Raw(), name="$patch")
    rewind_to: str = field(default="", name="$rewindTo")


LINES = LineDecoder(Line)


def _parts(content: str | Part | list[Part] | None) -> list[Part]:
    if isinstance(content, str):
        return [Part(content)]
    return [content] if isinstance(content, Part) else content or []


def _of_shell(text: str) -> Outcome:
    """Notes follow the output, with no exit code if that is 0. Without them, the command has not ended."""
    lines = text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>").split("\n")
    notes: dict[str, str] = {}
    while lines and (note := lines[-1].partition(": "))[0] in _TRAILER and note[0] not in notes:
        notes[note[0]] = note[2]
        lines.pop()
    output = "\n".join(lines).removesuffix("\nError: (none)")
    if output.startswith("Command: "):  # Older versions repeat it.
        output = output.partition("\nOutput: ")[2]
    output = output.removeprefix("Output: ").removeprefix("(empty)")
    code = notes.get("Exit Code", "0")
    has_ended = notes and notes.get("Signal", "0") in ("0", "(none)") and code.isdecimal() and len(code) < 9
    return Outcome(int(code) if has_ended else None, output)


def folder_with_hash(paths: Iterable[str], project_hash: str) -> str:
    """A session has only a hash of its folder. One of these paths may lie in it."""
    for path in (PurePosixPath(each[:4096]) for each in paths):
        for folder in map(str, (path, *path.parents)):
            if sha256(folder.encode(errors="replace")).hexdigest() == project_hash:
                return folder
    return ""


def document_lines(document: object) -> list[object]:
    """The older form, as its head and its messages."""
    match document:
        case {"sessionId": str(session), "projectHash": str(project), "messages": list(messages), **rest}:
            head: dict[str, object] = {"sessionId": session, "projectHash": project}
            head |= {key: rest[key] for key in ("startTime", "kind") if key in rest}
            read = (LINES.decode(json.dumps(each))[0] for each in messages if isinstance(each, dict))
            folder = folder_with_hash((path for each in read for path in each.paths()), project)
            return [head | {"directories": [folder]}, *messages]
    raise ValueError("it lacks a session's id, project or messages")


def remarks_in(data: bytes) -> Iterator[Remark]:
    for message in LINES.decode(data):
        if message.type == "user" and (message.is_typed() or is_sent_back(message.text())):
            yield Remark("person" if message.is_typed() else "hook", message.text())
        elif message.type == "gemini" and not message.tool_calls:  # Else an earlier copy has the same words.
            yield Remark("agent", message.text(), message.id)
        for call in message.tool_calls:
            main = call.args.get("command") or call.args.get("file_path") or ""
            key = f"{message.id}:{call.id}"
            yield call_remark(call.name, call.args, str(main))._replace(key=key)
            if call.status in ENDED:
                yield Remark("result" if call.outcome().exit_code == 0 else "error", call.text(), key)
