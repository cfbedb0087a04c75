"""The lines of a Copilot CLI session, and what their texts mean."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct

from fleet_memory.agents.conversation import Remark, call_remark
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.limits import token_count
from fleet_memory.agents.plain import Outcome, is_sent_back
from fleet_memory.agents.prices import Used
from fleet_memory.calls.call import ToolCall

WITHOUT_EVENTS = frozenset(
    f"{family}.{name}"
    for family, names in {
        "assistant": "fusion_phase_completed fusion_phase_failed reasoning turn_start",
        "external_tool": "completed requested",
        "hook": "start",
        "human_response": "recorded",
        "mcp": "oauth_recovery_completed",
        "permission": """assentDetected carriedForward contextualAuthorization messageAuthorization
            messageAuthorizationDegraded messageAuthorizationRead requested""",
        "session": """auto_mode_resolved autopilot_objective_changed binary_asset canvas.recorded
            canvas.removed compaction_start completion_receipt context_cleared fusion_change_checkpoint
            fusion_commit_started fusion_completed fusion_handoff fusion_resolved fusion_route_failed handoff
            info mode_changed mode_notice_delivered model_change model_deselected permission_recovery
            permissions_changed plan_changed remote_steerable_changed request_body_compression_disabled
            schedule_cancelled schedule_created schedule_rearmed session_limits_changed task_complete
            truncation usage_checkpoint warning workspace_file_changed""",
        "skill": "context_delivered context_delivered_ref invoked invoked_ref",
        "subagent": "completed configured deselected failed selected",
        "system": "message",
        "tool": "user_requested",
        "tool_search": "activated",
    }.items()
    for name in names.split()
)

_NOTE = re.compile(r"(?:^|\n)<[^<>\n]*>\s*\Z")
"""What it adds to a shell's output."""
_EXIT_CODE = re.compile(r"exit code (\d{1,9})>")
_SHELL_ID = re.compile(r"shellId: ([^\s>]+)")


class _Context(Struct, gc=False):
    cwd: str = ""
    branch: str = ""


class Usage(Struct, rename="camel", gc=False):
    """What a model call used. `input_tokens` includes both counts of the cache."""

    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def used(self) -> Used:
        read, written = token_count(self.cache_read_tokens), token_count(self.cache_write_tokens)
        fresh = token_count(self.input_tokens - read - written)
        return Used(fresh, cache_write=written, cache_read=read, output=token_count(self.output_tokens))


class _Detail(Struct, rename="camel", gc=False):
    """A result, an error, a hook's answer, or the subject of a notification."""

    content: str = ""
    message: str = ""
    code: str = ""
    kind: str = ""
    decision: str = ""
    shell_id: str = ""
    exit_code: int | None = None


class Data(_Context, rename="camel", gc=False):
    """The keys that are read, of all types of line."""

    session_id: str = ""
    version: int | str | None = None
    context: _Context | None = None
    content: str = ""
    source: str = ""
    is_autopilot_continuation: bool = False
    model: str = ""
    usage: Usage | None = None
    output_tokens: int = 0
    tool_requests: list[Raw] = []
    tool_call_id: str = ""
    parent_tool_call_id: str = ""
    tool_name: str = ""
    mcp_server_name: str = ""
    mcp_tool_name: str = ""
    arguments: dict[str, Any] | str | None = None
    success: bool | None = None
    result: _Detail | None = None
    error: _Detail | str | None = None
    output: _Detail | None = None
    kind: _Detail | str | None = None
    shell_execution: _Detail | None = None
    reason: str = ""
    hook_type: str = ""

    def request(self) -> ToolCall:
        given = {"input": self.arguments} if isinstance(self.arguments, str) else self.arguments or {}
        mcp = self.mcp_server_name and f"mcp__{self.mcp_server_name}__{self.mcp_tool_name}"
        return ToolCall(mcp or self.tool_name, given)

    def text(self) -> str:
        error = self.error.message if isinstance(self.error, _Detail) else self.error
        return (self.result and self.result.content) or error or ""

    def outcome(self, *, of_shell: bool) -> tuple[Outcome, str]:
        """With the shell in which its command goes on, if it does."""
        text = self.text()
        if isinstance(self.error, _Detail) and self.error.code in ("denied", "rejected"):
            return Outcome(denied=True, refused=self.error.code == "rejected"), ""
        if not of_shell:
            return Outcome(None if self.success is None else int(not self.success), text), ""
        note = found[0] if (found := _NOTE.search(text[-2000:])) else ""
        code = self.shell_execution.exit_code if self.shell_execution else None
        if code is None and (printed := _EXIT_CODE.search(note)):
            code = int(printed[1])
        if code is None and self.success is False:
            code = 1
        shell = _SHELL_ID.search(note) if code is None else None
        return Outcome(code, text.removesuffix(note)), shell[1] if shell else ""

    def is_typed(self) -> bool:
        is_own = self.is_autopilot_continuation or self.source not in ("", "user")
        return not is_own and not is_sent_back(self.content)


class Line(Struct, rename="camel", gc=False):
    """One event of a session. Those of its subagents are among them."""

    type: str = ""
    id: str = ""
    timestamp: str = ""
    agent_id: str = ""
    data: Data | None = None

    def is_subagents(self) -> bool:
        return bool(self.agent_id or (self.data and self.data.parent_tool_call_id))


LINES = LineDecoder(Line)


def remarks_in(text: bytes) -> Iterator[Remark]:
    for line in LINES.decode(text):
        data = line.data or Data()
        if line.type == "user.message":
            yield Remark(
                "task" if line.is_subagents() else "person" if data.is_typed() else "hook", data.content
            )
        elif line.type == "assistant.message":
            yield Remark("agent", data.content)
        elif line.type == "tool.execution_start":
            given = data.request().arguments
            yield call_remark(data.tool_name, given, str(given.get("command") or given.get("path") or ""))
        elif line.type == "tool.execution_complete":
            has_failed = not data.success or data.outcome(of_shell=True)[0].exit_code
            yield Remark("error" if has_failed else "result", data.text())
