"""Turns one Gemini CLI session into observations.

Its lines are changes to a conversation. Each message and call is taken once, however often it is written.
A rewind or a patch takes nothing back, since the work was done.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from fleet_memory.agents.decoding import read_time
from fleet_memory.agents.gemini_cli.lines import (
    ENDED,
    LINES,
    SHELL,
    UNDER_WAY,
    Line,
    Message,
    ToolRecord,
    folder_with_hash,
)
from fleet_memory.agents.limits import clipped, remember
from fleet_memory.agents.plain import PlainReader, PlainState, Tools, is_sent_back
from fleet_memory.calls.call import ToolCall
from fleet_memory.calls.files import is_secret

_TOOLS: Tools = {
    SHELL: ("Bash", {"dir_path": "workdir", "directory": "workdir"}),
    "read_file": ("Read", {"absolute_path": "file_path"}),
    "read_many_files": ("Grep", {}),
    "replace": ("Edit", {}),
    "write_file": ("Write", {}),
    "grep_search": ("Grep", {"dir_path": "path", "include_pattern": "glob"}),
    "search_file_content": ("Grep", {"dir_path": "path"}),
    "glob": ("Glob", {"dir_path": "path"}),
    "list_directory": ("LS", {"dir_path": "path"}),
    "web_fetch": ("WebFetch", {}),
    "google_web_search": ("WebSearch", {}),
    "invoke_agent": ("Agent", {}),
    "delegate_to_agent": ("Agent", {}),
    "activate_skill": ("Skill", {"name": "skill"}),
    "ask_user": ("AskUserQuestion", {}),
    "exit_plan_mode": ("ExitPlanMode", {}),
}
_REMARKS = ("instruction", "wait_for_previous")
"""Inputs that do not change what a call does."""
_URL = re.compile(r"https?://[^\s\"'<>]*[^\s\"'<>.,;:)]")
_RECENT_MESSAGES = 64
_RECENT_CALLS = 512


class _State(PlainState):
    project_hash: str = ""
    counted: dict[str, bool] = msgspec.field(default_factory=dict)
    """The recent messages, each with whether its tokens are counted."""
    ended: dict[str, int] = msgspec.field(default_factory=dict)
    """The recent calls that have ended, each with its time."""


class GeminiCliReader(PlainReader[_State, Line]):
    """Reads one Gemini CLI session, in either form."""

    adapter = "gemini-cli"
    tools = _TOOLS

    @staticmethod
    def claims(line: bytes) -> bool:
        head = LINES.decode(line)[0]
        return bool(head.session_id and head.project_hash and head.start_time)

    def _fresh_state(self) -> _State:
        return _State()

    def _decode(self, line: bytes) -> list[Line]:
        return LINES.decode(line)

    def _shared(self, request: ToolCall) -> ToolCall:
        shared = super()._shared(request)
        arguments = {key: value for key, value in shared.arguments.items() if key not in _REMARKS}
        if request.tool == "web_fetch" and isinstance(prompt := arguments.get("prompt"), str):
            arguments.setdefault("url", _URL.findall(prompt))
        if request.tool == "read_many_files":
            match arguments.get("include") or arguments.get("paths"):
                case [str(path)] if "*" not in path:
                    return ToolCall("Read", {"file_path": path})
                case list(patterns):
                    arguments["glob"] = next((each for each in map(str, patterns) if is_secret(each)), "")
        return ToolCall(shared.tool, arguments)

    def _read(self, line: Line) -> None:
        if line.id:
            self._read_message(line)
        elif line.session_id and line.project_hash:
            self._read_head(line)
        elif line.rewind_to:
            self._end_turn()
        elif not (line.update or line.patch):
            self._skip(line.type)

    def _read_head(self, head: Line) -> None:
        state = self._state
        self._advance(read_time(head.start_time))
        state.subagent, state.project_hash = head.kind == "subagent", head.project_hash
        # Its hook, too, reports a subagent's calls as the session's.
        is_filed = state.subagent and self._path.parent.name != "chats"
        state.session = clipped(self._path.parent.name if is_filed else head.session_id)
        self._find_folder([*head.directories, *self._noted_folders()])

    def _noted_folders(self) -> Iterator[str]:
        for folder in self._path.parents[1:3]:
            with suppress(OSError, ValueError):
                if (note := folder / ".project_root").is_file():
                    with note.open(encoding="utf-8") as file:
                        yield file.read(4096).strip()

    def _find_folder(self, paths: Iterable[str]) -> None:
        state = self._state
        state.start = state.cwd = state.start or folder_with_hash(paths, state.project_hash)

    def _read_message(self, message: Message) -> None:
        state, key = self._state, clipped(message.id)
        at = self._advance(read_time(message.timestamp))
        is_new = key not in state.counted
        if is_new:
            remember(state.counted, key, False, _RECENT_MESSAGES)
        self._find_folder(message.paths())
        if message.type == "gemini":
            self._read_reply(message, key, at, is_new)
        elif message.type not in ("user", "info", "warning", "error"):
            self._skip(message.type)
        elif is_new:
            self._read_words(message, key, at)

    def _read_words(self, message: Message, key: str, at: int) -> None:
        text = message.text()
        if message.type == "error":
            self._mark("error", key, at, self._origin(at))
        elif message.type != "user":
            if text == "Request cancelled.":
                self._interrupt(key, at, self._origin(at))
                self._end_turn()
        elif text.startswith("<state_snapshot>"):
            self._mark("compaction", key, at, self._origin(at))
        elif not self._state.subagent and (message.is_typed() or is_sent_back(text)):
            self._prompt(key, at, typed=message.is_typed())

    def _read_reply(self, message: Message, key: str, at: int, is_new: bool) -> None:
        """Calls may yet be added to it, so no line shows that it ends the turn."""
        state = self._state
        state.model = clipped(message.model) or state.model
        if is_new:
            self._reply(key, at)
        if message.tokens and not state.counted[key]:
            state.counted[key] = True
            self._use(message.tokens.used(), state.model, at)
        began = at
        for call in message.tool_calls:
            began = max(began, self._read_call(call, f"{key}:{clipped(call.id)}", at, began))

    def _read_call(self, call: ToolRecord, call_id: str, asked_at: int, began: int) -> int:
        """Gives its end. Older versions write only ended calls: each began when the one before ended."""
        state = self._state
        if call_id in state.ended:
            return state.ended[call_id]
        at = self._advance(read_time(call.timestamp)) if call.timestamp else asked_at
        if call_id not in state.waiting:
            self._start(call_id, call.request(), min(began, at), state.model, asked_at=asked_at)
        if call.status in ENDED:
            remember(state.ended, call_id, at, _RECENT_CALLS)
            self._finish(call_id, call.outcome(), at)
            return at
        if call.status not in UNDER_WAY:
            self._skip(f"a call's status {call.status}")
        return 0
