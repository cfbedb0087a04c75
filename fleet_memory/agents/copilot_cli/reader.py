"""Turns the lines of one Copilot CLI session into observations."""

import json
from contextlib import suppress

import msgspec

from fleet_memory.agents.base import HookContext
from fleet_memory.agents.copilot_cli.lines import LINES, WITHOUT_EVENTS, Data, Line
from fleet_memory.agents.decoding import read_time
from fleet_memory.agents.hook_settings import settings_in, table
from fleet_memory.agents.limits import clipped, remember, token_count
from fleet_memory.agents.observation import Observation
from fleet_memory.agents.plain import Outcome, PlainReader, PlainState, Tools
from fleet_memory.agents.prices import Used
from fleet_memory.calls.call import ToolCall
from fleet_memory.calls.files import is_secret

_FILE = {"path": "file_path", "old_str": "old_string", "new_str": "new_string", "file_text": "content"}
_TOOLS: Tools = {
    "bash": ("Bash", {}),
    "powershell": ("PowerShell", {}),
    "write_bash": ("Bash", {"input": "command"}),
    "view": ("Read", _FILE),
    "create": ("Write", _FILE),
    "edit": ("Edit", _FILE),
    "str_replace_editor": ("Edit", _FILE | {"command": "verb"}),
    "grep": ("Grep", {"paths": "path"}),
    "rg": ("Grep", {"paths": "path"}),
    "glob": ("Glob", {"paths": "path"}),
    "web_fetch": ("WebFetch", {}),
    "web_search": ("WebSearch", {}),
    "task": ("Agent", {}),
    "skill": ("Skill", {}),
    "ask_user": ("AskUserQuestion", {}),
    "exit_plan_mode": ("ExitPlanMode", {}),
}
_SHELLS = ("bash", "powershell", "write_bash")
_POLLS = ("read_bash", "read_powershell")
_NEWS = (
    "session.usage_record", "permission.completed", "subagent.started", "system.notification",
    "session.error", "session.compaction_complete",
)  # fmt: skip
_BUILT_IN_SERVER = "github-mcp-server"
_VERSION = 1
_RECENT = 64


class _State(PlainState):
    unknown_version: str = ""
    has_usage: bool = False
    """Older versions record only each reply's output tokens."""
    is_handing_back: bool = False
    is_sent_back: bool = False
    shells: dict[str, str] = msgspec.field(default_factory=dict)
    """By shell, the call whose command goes on there."""
    polls: dict[str, str] = msgspec.field(default_factory=dict)
    """By call, the shell that it reads."""
    callers: dict[str, str] = msgspec.field(default_factory=dict)
    """By a call that starts a subagent, the subagent that made it."""
    parents: dict[str, str] = msgspec.field(default_factory=dict)
    """By a subagent, the subagent that started it. The hook gives that one in place of the session."""
    mcp_tools: dict[str, str] = msgspec.field(default_factory=dict)
    """The shared names, by those that the hook gives."""


class CopilotCliReader(PlainReader[_State, Line]):
    """Reads one Copilot CLI session."""

    adapter = "copilot-cli"
    tools = _TOOLS

    @staticmethod
    def claims(line: bytes) -> bool:
        first = LINES.decode(line)[0]
        return first.type == "session.start" and bool(first.data and first.data.session_id)

    def hooked_attempt(self, call_id: str, request: ToolCall, context: HookContext, now: int) -> Observation:
        named = ToolCall(self._with_server(request.tool), _unpacked(request).arguments)
        return super().hooked_attempt(call_id, named, context, now)

    def _with_server(self, tool: str) -> str:
        """The hook gives an MCP tool as `server-tool`, and both parts may have hyphens of their own."""
        if "-" not in tool or tool in self._state.mcp_tools:
            return self._state.mcp_tools.get(tool, tool)
        files = [home / "mcp-config.json" for home in self._path.parents[2:3]]
        known = [
            _BUILT_IN_SERVER,
            *(name for file in files for name in table(settings_in(file), "mcpServers")),
        ]
        fitting = (name for name in known if tool.startswith(f"{name}-"))
        server = max(fitting, key=len, default=tool.rpartition("-")[0])
        return f"mcp__{server}__{tool[len(server) + 1 :]}"

    def _shared(self, request: ToolCall) -> ToolCall:
        shared = super()._shared(request)
        match shared.tool, shared.arguments:
            case "Edit", {"input": str()}:  # So a patch reaches a hook from another agent's settings.
                return ToolCall("apply_patch", shared.arguments)
            case "Edit", {"verb": "view"} | {"command": "view"}:
                return ToolCall("Read", shared.arguments)
            case "Grep" | "Glob", {"path": [_, *_] as paths}:
                path = next(filter(is_secret, map(str, paths)), paths[0])
                return ToolCall(shared.tool, {**shared.arguments, "path": path})
        return shared

    def _fresh_state(self) -> _State:
        return _State()

    def _decode(self, line: bytes) -> list[Line]:
        return LINES.decode(line)

    def _read(self, line: Line) -> None:
        state, data = self._state, line.data or Data()
        if line.type == "session.start":
            state.unknown_version = "" if data.version == _VERSION else clipped(f"version {data.version}")
        if state.unknown_version:
            self._skip(state.unknown_version)
            return
        at = self._advance(read_time(line.timestamp))
        key = line.id or f"{state.session}:{at}"
        match line.type:
            case "session.start" | "session.resume" | "session.context_changed":
                self._read_context(line, data, at)
            case "assistant.message":
                self._read_reply(line, data, key, at)
            case "tool.execution_start":
                self._read_call(line, data, at)
            case "tool.execution_complete":
                self._read_result(data, at)
            case "user.message" | "assistant.turn_end" | "hook.end" | "abort" | "session.shutdown":
                if not line.is_subagents():
                    self._read_turn(line.type, data, key, at)
            case other if other in _NEWS:
                self._read_news(line, data, key, at)
            case other if other not in WITHOUT_EVENTS:
                self._skip(other)

    def _read_news(self, line: Line, data: Data, key: str, at: int) -> None:
        state, call_id = self._state, clipped(data.tool_call_id)
        match line.type:
            case "session.usage_record" if data.usage:
                state.has_usage = True
                self._use(data.usage.used(), clipped(data.usage.model), at)
            case "permission.completed" if data.result and data.result.kind == "denied-interactively-by-user":
                self._finish(call_id, Outcome(denied=True, refused=True), at)
            case "subagent.started" if parent := state.callers.pop(call_id, ""):
                remember(state.parents, clipped(line.agent_id), parent, _RECENT)
                self._read_batch.parents[parent] = state.session
            case "system.notification" if not isinstance(data.kind, str | None):
                self._read_shell(data.kind.shell_id, Outcome(data.kind.exit_code), at)
            case "session.error":
                self._mark("error", key, at, self._origin(at))
            case "session.compaction_complete" if data.success:
                self._mark("compaction", key, at, self._origin(at))

    def _read_context(self, line: Line, data: Data, at: int) -> None:
        state, context = self._state, data.context or data
        state.session = state.session or clipped(data.session_id)
        if context.cwd and not line.is_subagents():
            state.start, state.cwd = state.start or context.cwd, context.cwd
            state.branch, state.branch_named_at = context.branch, at
            state.branches.clear()

    def _read_turn(self, kind: str, data: Data, key: str, at: int) -> None:
        state = self._state
        if kind == "user.message":
            self._prompt(key, at, typed=data.is_typed() and not state.is_sent_back)
            state.is_sent_back = False
        elif kind == "hook.end":
            state.is_sent_back |= data.hook_type == "agentStop" and bool(
                data.output and data.output.decision == "block"
            )
        elif kind == "assistant.turn_end":  # It ends each call of the model.
            if state.is_handing_back:
                self._end_turn()
        else:
            if kind == "abort" and data.reason.startswith("user"):
                self._interrupt(key, at, self._origin(at))
            state.is_sent_back = False
            self._fall_silent()

    def _read_reply(self, line: Line, data: Data, key: str, at: int) -> None:
        state = self._state
        if not line.is_subagents():
            state.model = clipped(data.model) or state.model
            state.is_handing_back, state.is_sent_back = not data.tool_requests, False
            self._reply(key, at)
        if not state.has_usage:
            self._use(Used(output=token_count(data.output_tokens)), clipped(data.model) or state.model, at)

    def _read_call(self, line: Line, data: Data, at: int) -> None:
        state, call_id, request = self._state, clipped(data.tool_call_id), _unpacked(data.request())
        agent = clipped(line.agent_id)
        self._start(call_id, request, at, clipped(data.model) or state.model, state.parents.get(agent, ""))
        if data.mcp_server_name:
            remember(state.mcp_tools, clipped(data.tool_name), clipped(request.tool), _RECENT)
        elif request.tool in _POLLS:
            remember(state.polls, call_id, clipped(str(request.arguments.get("shellId"))), _RECENT)
        elif request.tool == "task" and agent:
            remember(state.callers, call_id, agent, _RECENT)

    def _read_result(self, data: Data, at: int) -> None:
        state, call_id = self._state, clipped(data.tool_call_id)
        if (waiting := state.waiting.get(call_id)) is None:
            return
        outcome, shell = data.outcome(of_shell=waiting.tool in _SHELLS)
        if (polled := state.polls.pop(call_id, None)) and data.success:
            self._read_shell(polled, data.outcome(of_shell=True)[0], at)
        if shell:
            remember(state.shells, clipped(shell), call_id, _RECENT)
            self._hear(call_id, outcome, at)
        else:
            self._finish(call_id, outcome, at)

    def _read_shell(self, shell: str, outcome: Outcome, at: int) -> None:
        """News of a command that outlasted its call. If that proves nothing, its output may follow."""
        call_id = self._state.shells.get(clipped(shell), "")
        if call_id in self._state.waiting:
            self._hear(call_id, outcome, at)
            if outcome.exit_code is not None:
                self._give_up(call_id)


def _unpacked(request: ToolCall) -> ToolCall:
    """Some versions give a call's arguments as JSON text."""
    match request.arguments:
        case {"input": str(text), **rest} if not rest and text.startswith("{"):
            with suppress(ValueError, RecursionError):
                return ToolCall(request.tool, json.loads(text))
    return request
