"""Turns the lines of one Claude Code transcript into observations: its prompts and turns.

A turn ends at its final reply, a stop hook's summary or `turn_duration`, whichever comes first.
"""

from fleet_memory.agents.claude_code.calls import CallFollower, ClaudeCodeState
from fleet_memory.agents.claude_code.lines import (
    Block,
    Line,
    Message,
    Nested,
    Signs,
    is_command,
    is_interrupt,
    is_sent_back,
    is_typed,
    model_of,
)
from fleet_memory.agents.decoding import LineDecoder, read_time
from fleet_memory.agents.observation import BadLineError
from fleet_memory.agents.state import Origin, Turn
from fleet_memory.settings import IDLE_CLOSE

_LINES = LineDecoder(Line)
_SIGNS = LineDecoder(Signs)
_WITHOUT_EVENTS = frozenset((
    "summary", "file-history-snapshot", "file-history-delta", "queue-operation", "pr-link",
    "permission-mode", "last-prompt", "mode", "ai-title", "custom-title", "bridge-session",
    "api-request", "api-request-blob", "api-request-route", "api-request-shape", "atis-latch",
    "call-started", "cost-state", "tools-used",
))  # fmt: skip
_LAST_STOPS = ("end_turn", "stop_sequence", "refusal")


class ClaudeCodeReader(CallFollower):
    """Reads one Claude Code transcript."""

    adapter = "claude-code"

    @staticmethod
    def claims(line: bytes) -> bool:
        signs = _SIGNS.decode(line)[0]
        return bool(signs.type) and signs != Signs(signs.type)

    def _fresh_state(self) -> ClaudeCodeState:
        return ClaudeCodeState()

    def _decode(self, line: bytes) -> list[Line]:
        return _LINES.decode(line)

    def _read(self, line: Line) -> None:
        at = self._advance(read_time(line.timestamp) if line.timestamp else 0)
        if line.cwd:
            self._follow(line)
        kind = line.type
        if kind == "assistant":
            self._read_assistant(line, _message_of(line), at)
        elif kind == "user":
            self._read_user(line, _message_of(line), at)
        elif kind == "progress":
            if line.data and line.data.type == "agent_progress" and isinstance(line.data.message, Nested):
                self._read_nested(line, line.data.message, at)
        elif kind == "system":
            self._read_system(line, at)
        elif kind == "attachment":
            self._read_attachment(line, at)
        elif kind not in _WITHOUT_EVENTS:
            self._skip(kind)

    def _mark_line(self, mark: str, line: Line, at: int) -> None:
        origin = self._locate(line)[0]
        give = self._mark_person if mark == "user-message" else self._mark
        give(mark, _key_of(line, origin, at), at, origin)

    def _is_own_thread(self, line: Line) -> bool:
        """False for the subagent lines that early versions write into the session's own file."""
        return self._state.subagent or not line.is_sidechain

    def _read_assistant(self, line: Line, message: Message, at: int) -> None:
        state = self._state
        origin, place = self._locate(line)
        key = message.id or _key_of(line, origin, at)
        command, state.command, state.interrupted = state.command, None, False
        if command and at - command.at < IDLE_CLOSE:
            self._mark_person("user-message", command.key, command.at, command.origin).line = command.line
        model = model_of(message) or state.model
        if self._is_own_thread(line):
            state.model = model
        self._spend(*self._new_usage(key, message, at))
        if line.is_api_error_message:
            self._mark_line("error", line, at)
        last_type = "text"
        if not isinstance(message.content, str):
            for block in message.content:
                last_type = block.type
                if last_type == "tool_use":
                    uuid = (line.forked_from and line.forked_from.message_uuid) or line.uuid
                    self._read_call(block, uuid, at, origin, place, model, None)
        if at and self._is_own_thread(line) and key != state.ended:
            state.turn = Turn(key, at, origin, self._line)
            if message.stop_reason in _LAST_STOPS and last_type == "text":
                self._end_turn()

    def _end_turn(self) -> None:
        if self._state.turn:
            self._state.ended = self._state.turn.key
        super()._end_turn()

    def _read_user(self, line: Line, message: Message, at: int) -> None:
        state, content = self._state, message.content
        has_results = not isinstance(content, str) and self._read_results(line, content, at)
        if not self._is_own_thread(line):
            return
        if not state.interrupted and is_interrupt(content):
            state.interrupted, origin = True, self._locate(line)[0]
            self._interrupt(_key_of(line, origin, at), at, origin)
        if has_results:
            if state.turn:
                state.turn.go_on(at, self._line)
        elif is_sent_back(content):
            self._end_turn()
        elif not (line.is_meta or line.is_compact_summary):
            self._read_prompt(line, content, at)

    def _read_prompt(self, line: Line, content: str | list[Block], at: int) -> None:
        """A subagent's turns end where its parent's would, since its file may repeat the parent's."""
        state = self._state
        if typed := is_typed(line, content):
            # By now the lines name the branch, even if `git checkout` was given a folder.
            state.branches.pop(self._places.locate(state.cwd, start=state.start).root, None)
            # The conversation has moved on. Only the calls of a subagent in the background are still awaited.
            for call_id in [key for key, waiting in state.waiting.items() if waiting.tokens is None]:
                self._give_up(call_id)
        if typed or not self._awaited():
            self._end_turn()
        if state.subagent:
            return
        if typed:
            state.command, state.interrupted = None, False
            self._mark_line("user-message", line, at)
        elif is_command(line, content):
            self._read_command(line, at)

    def _read_command(self, line: Line, at: int) -> None:
        self._state.interrupted = False
        if self._is_in_run(at):
            self._mark_line("user-message", line, at)
        elif at:
            origin = self._locate(line)[0]
            self._state.command = Turn(_key_of(line, origin, at), at, origin, self._line)

    def _read_system(self, line: Line, at: int) -> None:
        turn = self._state.turn
        if line.subtype == "compact_boundary":
            self._mark_line("compaction", line, at)
        elif line.subtype == "api_error":
            self._mark_line("error", line, at)
        elif line.subtype == "local_command" and not line.is_sidechain and is_command(line, line.content):
            self._read_command(line, at)
        elif line.subtype in ("turn_duration", "stop_hook_summary") and turn and self._is_own_thread(line):
            turn.go_on(at, self._line)
            self._end_turn()

    def _read_attachment(self, line: Line, at: int) -> None:
        """A prompt typed while the agent works reaches it as an attachment."""
        attachment = line.attachment
        queued = attachment and attachment.type == "queued_command" and attachment.command_mode == "prompt"
        if queued and not line.is_sidechain:
            self._mark_line("user-message", line, at)


def _key_of(line: Line, origin: Origin, at: int) -> str:
    return line.uuid or f"{origin.session}:{at}"


def _message_of(line: Line) -> Message:
    if line.message is None:
        raise BadLineError(f'a line of type "{line.type}" has no message')
    return line.message
