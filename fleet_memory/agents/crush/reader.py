"""Turns the messages in one of Crush's databases into observations."""

import re
from functools import cached_property

from fleet_memory.agents.crush.messages import MESSAGES, Content, Message
from fleet_memory.agents.crush.projects import project_of
from fleet_memory.agents.database import DatabaseReader, mcp_name, time_of
from fleet_memory.agents.limits import clipped
from fleet_memory.agents.observation import BadLineError
from fleet_memory.agents.prices import Cost
from fleet_memory.agents.state import State
from fleet_memory.calls.call import ToolCall
from harness_policy.times import SECOND

_STEP = 1000
"""Times are stored in whole seconds. Messages of one second are set a millisecond apart, in their order."""
_MOST_DOLLARS = 10**6
_KNOWN_PARTS = frozenset((
    "text", "reasoning", "image_url", "binary", "tool_call", "tool_result", "finish", "shell_command",
))  # fmt: skip
_SHARED_TOOLS = {
    "view": "Read", "edit": "Edit", "multiedit": "MultiEdit", "write": "Write", "grep": "Grep",
    "glob": "Glob", "ls": "LS", "agent": "Agent",
}  # fmt: skip
_REFUSED = "user denied permission"
_NEVER_RAN = re.compile(
    r"(Tool call blocked|Turn halted) by hook|tool not found: "
    r"|missing required parameter|invalid (JSON|param)"
)
_CUT_SHORT = ("Tool execution canceled by user", "There was an error while exec", "Error: user cancelled")


class _State(State):
    last_at: int = 0
    """The time given to the latest message of it or its subagents."""
    charged: int = 0
    """How much of the session's cost has been counted."""
    refused: bool = False
    """Whether the person has refused a call of the latest reply. The others then get the same words."""


class CrushReader(DatabaseReader[_State, Message]):
    """Reads the database of one project."""

    adapter = "crush"
    decoder = MESSAGES
    kept_sessions = 10**6
    """One that was forgotten would be charged all its cost again."""
    table = "messages"
    query = """
        SELECT m.rowid, m.id, m.session_id,
            coalesce((
                WITH RECURSIVE up (id, parent) AS (
                    SELECT s.id, s.parent_session_id
                    UNION SELECT above.id, above.parent_session_id
                    FROM sessions above JOIN up ON above.id = up.parent)
                SELECT id FROM up WHERE coalesce(parent, '') = ''), s.parent_session_id),
            '', s.created_at * 1000000,
            '{"role":' || json_quote(m.role) || ',"model":' || json_quote(coalesce(m.model, ''))
            || ',"created":' || json_quote(m.created_at)
            || ',"is_summary":' || json_quote(m.is_summary_message)
            || ',"in_subagent":' || (coalesce(s.parent_session_id, '') <> '')
            || ',"cost":' || json_quote(CASE WHEN EXISTS (
                SELECT 1 FROM messages later WHERE later.session_id = m.session_id AND later.rowid > m.rowid
            ) THEN 0 ELSE s.cost END)
            || ',"parts":' || m.parts || '}'
        FROM messages m CROSS JOIN sessions s ON s.id = m.session_id"""

    @cached_property
    def _folder(self) -> str:
        return project_of(self._path)

    def _fresh_state(self) -> _State:
        return _State()

    @staticmethod
    def _as_shared(request: ToolCall) -> ToolCall:
        if request.tool == "bash":
            return ToolCall("bash", {**request.arguments, "workdir": request.arguments.get("working_dir")})
        return ToolCall(_SHARED_TOOLS.get(request.tool, request.tool), request.arguments)

    def _read_message(self, message: Message) -> bool:
        state = self._state
        if message.role not in ("user", "assistant", "tool", "system"):
            self._skip(f"role {message.role}")
            return True
        if not (created := time_of(message.created, SECOND)):
            raise BadLineError("a message has no valid timestamp")
        self._row.folder, top = self._folder, self._stored.sessions.get(self._row.top, state)
        if self._is_new(
            "start", top.last_at + _STEP if top.last_at // SECOND == message.created else created
        ):
            top.last_at = self._advance(self._steps["start"])
            state.refused &= message.role == "tool"
        at = self._steps["start"]
        for number, part in enumerate(message.parts):
            if part.type not in _KNOWN_PARTS:
                self._skip_once(f"{number}", f"part {part.type}")
        if not state.subagent and state.charged < (cost := round(min(message.cost, _MOST_DOLLARS) * 10**9)):
            self._spend(0, Cost(cost - state.charged))
            state.charged = cost
        if message.role == "assistant":
            return self._read_reply(message, at)
        for part in message.parts:
            if part.type == "tool_result":
                self._read_result(part.data, at)
        is_prompt = any(part.type == "text" and not part.data.hidden for part in message.parts)
        if message.role == "user" and is_prompt and not state.subagent:
            self._mark_person("user-message", self._row.id, at, self._origin(at))
        return True

    def _read_reply(self, message: Message, at: int) -> bool:
        self._state.model = clipped(message.model) or self._state.model
        finish = next((part.data for part in message.parts if part.type == "finish"), None)
        calls = [part.data for part in message.parts if part.type == "tool_call"]
        for number, call in enumerate(calls):
            if (call.finished or finish) and self._is_new(f"call {number} {clipped(call.id)}"):
                request = ToolCall(call.name, call.arguments)
                self._begin(clipped(call.id), request, at + number)
                self._go_on(at + number)
        # The results are later rows, which may be read before this one is finished, or after.
        if finish and finish.reason != "tool_use":
            last = at + _STEP * (len(calls) + 1) - 1
            self._finish(message, finish, self._advance(max(time_of(finish.time, SECOND), last)))
        return finish is not None

    @staticmethod
    def _tool_name(name: str) -> str:
        return mcp_name(name.removeprefix("mcp_")) if re.match("mcp_[^_]", name) else name

    def _finish(self, message: Message, finish: Content, at: int) -> None:
        key, origin = self._row.id, self._origin(at)
        if message.is_summary and finish.reason == "end_turn":
            self._mark("compaction", key, at, origin)
            return
        self._go_on(at)
        if finish.reason == "canceled":
            self._interrupt(key, at, origin)
        elif finish.reason == "error" and finish.message.lower() != _REFUSED:
            self._mark("error", key, at, origin)
        self._end_turn()

    def _read_result(self, result: Content, at: int) -> None:
        state, error = self._state, result.content if result.is_error else ""
        output, exit_code = result.outcome()
        is_refused = error.lower().startswith(_REFUSED)
        self._answer(
            clipped(result.tool_call_id),
            at,
            output,
            None if error.startswith(_CUT_SHORT) else exit_code,
            denied=is_refused or bool(_NEVER_RAN.match(error)),
            refused=is_refused and not state.refused,
        )
        state.refused |= is_refused
