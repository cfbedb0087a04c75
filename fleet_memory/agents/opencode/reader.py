"""Turns the messages in OpenCode's database into observations."""

import re
from typing import ClassVar

from fleet_memory.agents.database import DatabaseReader, mcp_name, time_of
from fleet_memory.agents.limits import clipped
from fleet_memory.agents.observation import BadLineError
from fleet_memory.agents.opencode.messages import BLOCKED, MESSAGES, Info, Message, Part, StoredPart
from fleet_memory.agents.prices import Cost, cost_of
from fleet_memory.agents.state import State
from fleet_memory.calls.call import ToolCall

_MILLISECOND = 1000
_MOST_DOLLARS = 10**4
_LATER_VERSION = re.compile(r"([2-9]|[1-9]\d+)\.")
_WITHOUT_EVENTS = frozenset((
    "text", "reasoning", "file", "step-start", "step-finish", "snapshot", "patch", "agent", "subtask",
    "compaction",
))  # fmt: skip
_SHARED_TOOLS = {
    "read": "Read", "edit": "Edit", "multiedit": "MultiEdit", "write": "Write", "grep": "Grep",
    "glob": "Glob", "list": "LS", "skill": "Skill", "patch": "apply_patch", "task": "Agent",
}  # fmt: skip
_SHARED_KEYS = {
    "filePath": "file_path", "oldString": "old_string", "newString": "new_string",
    "replaceAll": "replace_all", "patchText": "patch",
}  # fmt: skip
_OWN_WITH_UNDERSCORE = re.compile(r"apply_patch|plan_(enter|exit)|(list|read)_mcp_resource\w*|mcp__.*")
_REJECTED = "The user rejected permission to use this specific tool call"
_DISMISSED = "The user dismissed this question"
_NEVER_RAN = re.compile(rf"{BLOCKED}|The user has specified a rule|The \S+ tool was called with invalid arg")
_BY_HAND = "The following tool was executed by the user"


class _State(State):
    by_hand: bool = False
    """The next message holds a command that the person ran."""


class OpenCodeReader(DatabaseReader[_State, Message]):
    """Reads OpenCode's database."""

    adapter = "opencode"
    decoder = MESSAGES
    table = "message"
    query = """
        SELECT m.rowid, m.id, m.session_id,
            coalesce((
                WITH RECURSIVE up (id, parent) AS (
                    SELECT s.id, s.parent_id
                    UNION SELECT above.id, above.parent_id FROM session above JOIN up ON above.id = up.parent)
                SELECT id FROM up WHERE parent IS NULL), s.parent_id),
            s.directory, s.time_created * 1000,
            '{"version":' || json_quote(s.version) || ',"in_subagent":' || (s.parent_id IS NOT NULL)
            || ',"is_last":' || (NOT EXISTS (
                SELECT 1 FROM message later WHERE later.session_id = m.session_id
                    AND later.time_created >= m.time_created AND later.rowid > m.rowid))
            || ',"info":' || m.data || ',"parts":[' || coalesce((
                SELECT group_concat('{"id":' || json_quote(p.id) || ',"created":'
                    || json_quote(p.time_created) || ',"data":' || p.data || '}')
                FROM part p WHERE p.message_id = m.id), '') || ']}'
        FROM message m CROSS JOIN session s ON s.id = m.session_id"""
    unknown_rows: ClassVar = {
        "session_message": """SELECT count(*) FROM session_message later
            WHERE NOT EXISTS (SELECT 1 FROM message WHERE session_id = later.session_id)"""
    }

    def _fresh_state(self) -> _State:
        return _State()

    @staticmethod
    def _as_shared(request: ToolCall) -> ToolCall:
        tool = _SHARED_TOOLS.get(request.tool, request.tool)
        if tool == "Skill":
            return ToolCall(tool, {"skill": request.arguments.get("name")})
        if request.tool not in _SHARED_TOOLS and tool != "apply_patch":
            return request
        arguments = _renamed(request.arguments)
        if isinstance(edits := arguments.get("edits"), list):
            arguments["edits"] = [_renamed(each) for each in edits if isinstance(each, dict)]
        return ToolCall(tool, arguments)

    def _read_message(self, message: Message) -> bool:
        info = message.info
        at = time_of(info.time.created, _MILLISECOND)
        if _LATER_VERSION.match(message.version):
            self._skip(f"version {message.version}")
            return True
        if info.role not in ("user", "assistant"):
            self._skip(f"role {info.role}")
            return True
        if not at:
            raise BadLineError("a message has no valid timestamp")
        if at < self._row.began:  # A fork's copy of the session that it came from.
            return True
        message.parts.sort(key=lambda part: part.id)
        for part in message.parts:
            if part.data.type not in _WITHOUT_EVENTS and part.data.type not in ("tool", "retry"):
                self._skip_once(part.id, f"part {part.data.type}")
        if info.role == "user":
            self._read_prompt([part.data for part in message.parts], at)
            return not message.is_last  # Its parts are written one by one.
        return self._read_reply(message, at)

    def _read_prompt(self, parts: list[Part], at: int) -> None:
        state = self._state
        by_hand = any(part.synthetic and part.text == _BY_HAND for part in parts)
        is_typed = any(part.type in ("text", "file", "subtask") and not part.synthetic for part in parts)
        if (is_typed or by_hand) and self._is_new("prompt"):
            self._advance(at)
            state.by_hand = by_hand
            if not state.subagent and (is_typed or self._is_in_run(at)):
                self._mark_person("user-message", self._row.id, at, self._origin(at))

    def _read_reply(self, message: Message, at: int) -> bool:
        state, info = self._state, message.info
        if self._is_new("start", int(state.by_hand)):
            self._advance(at)
            state.by_hand, state.model = False, clipped(info.model_id) or state.model
        if self._steps["start"]:
            return True
        calls = [part for part in message.parts if part.data.type == "tool"]
        for part in calls:
            self._read_call(part, at)
        for part in sorted(calls, key=lambda part: part.data.state.time.end):
            if part.data.state.status in ("completed", "error") and self._is_new(f"end {part.id}"):
                self._read_result(part.data)
        for part in message.parts:
            if part.data.type == "retry" and self._is_new(part.id):
                self._mark_person("error", part.id, time_of(part.created, _MILLISECOND), self._origin(at))
        if end := time_of(info.time.completed, _MILLISECOND):
            self._finish(info, [part.data for part in calls], max(self._advance(end), state.clock) + 1)
        return bool(end)

    def _read_call(self, stored: StoredPart, message_at: int) -> None:
        part, progress = stored.data, stored.data.state
        if progress.status not in ("pending", "running", "completed", "error"):
            self._skip_once(f"status {stored.id}", f"call status {progress.status}")
        elif progress.status != "pending" and self._is_new(stored.id):
            # The start may be written again while it runs, and a migrated row is younger than its call.
            began = time_of(min(stored.created, progress.time.start or stored.created), _MILLISECOND)
            at = self._advance(max(began, message_at))
            request = ToolCall(part.tool, progress.input)
            self._begin(clipped(part.call_id), request, at)
            self._go_on(at)

    @staticmethod
    def _tool_name(name: str) -> str:
        return name if "_" not in name or _OWN_WITH_UNDERSCORE.fullmatch(name) else mcp_name(name)

    def _read_result(self, part: Part) -> None:
        progress, call_id = part.state, clipped(part.call_id)
        at = self._advance(time_of(progress.time.end, _MILLISECOND))
        if progress.status == "error":
            exit_code = None if progress.metadata.interrupted or _is_aborted(progress.error) else 1
        else:
            exit_code = progress.metadata.exit if part.tool == "bash" else 0
        denied = part.tool == "invalid" or bool(_NEVER_RAN.match(progress.error))
        refused = progress.error.startswith((_REJECTED, _DISMISSED))
        waiting = self._answer(call_id, at, progress.printed, exit_code, denied=denied, refused=refused)
        if waiting and part.tool in ("question", "plan_exit") and exit_code == 0:
            self._mark_answer(call_id, waiting)

    def _finish(self, info: Info, calls: list[Part], at: int) -> None:
        key, origin, used = self._row.id, self._origin(at), info.tokens.used()
        cost = cost_of(used, clipped(info.model_id), at)
        if cost.unpriced and 0 < info.cost < _MOST_DOLLARS:
            cost = Cost(round(info.cost * 10**9))
        self._spend(used.tokens, cost)
        if info.mode == "compaction" and not info.error:
            self._mark("compaction", key, at, origin)
            return
        self._go_on(at)
        if info.error and info.error.name == "MessageAbortedError":
            self._interrupt(key, at, origin)
        elif info.error:
            self._mark("error", key, at, origin)
        # Whatever reason the model gives, its calls are answered. A refusal without words ends the work.
        is_refused = any(call.state.error in (f"{_REJECTED}.", _DISMISSED) for call in calls)
        if info.error or is_refused or (info.finish not in ("", "tool-calls", "unknown") and not calls):
            self._end_turn()


def _renamed(arguments: object) -> dict[str, object]:
    items = arguments.items() if isinstance(arguments, dict) else ()
    return {_SHARED_KEYS.get(key, str(key)): value for key, value in items}


def _is_aborted(error: str) -> bool:
    return error in ("Tool execution aborted", "Cancelled")
