"""Turns the lines of one Codex rollout into observations: its identity, turns and tokens."""

import re
from functools import partial

from fleet_memory.agents.base import HookContext
from fleet_memory.agents.codex.calls import CallFollower, CodexState
from fleet_memory.agents.codex.lines import Info, Line, Payload, Signs, Source, Subagent, Usage, is_sent_back
from fleet_memory.agents.decoding import LineDecoder, read_time
from fleet_memory.agents.limits import branch_name, clipped, token_count
from fleet_memory.agents.observation import BadLineError
from fleet_memory.agents.prices import Used, cost_of
from fleet_memory.agents.state import Origin, Turn
from fleet_memory.calls.call import Call, ToolCall
from harness_policy.times import SECOND

_LINES = LineDecoder(Line)
_SIGNS = LineDecoder(Signs)
_TIME_ORDERED = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_REPORTS = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end")
_REPORT_ITEMS = ("CommandExecution", "FileChange", "McpToolCall")
_WEB_SEARCHES = ("web_search_call", "web_search_end", "WebSearch")
_WITHOUT_EVENTS = frozenset((
    "world_state", "inter_agent_communication_metadata", "message", "reasoning", "agent_message",
    "agent_reasoning", "agent_reasoning_raw_content", "context_compacted", "web_search_call",
    "web_search_end", "tool_search_call", "tool_search_output", "sub_agent_activity",
    "collab_waiting_end", "collab_agent_spawn_end", "collab_agent_interaction_end",
    "collab_close_end", "entered_review_mode", "exited_review_mode", "additional_tools",
    "token_usage_record",
))  # fmt: skip
_NOT_BY_PERSON = ("replaced", "review_ended", "budget_limited")
_COPYING_PAUSE = 2 * SECOND


class CodexReader(CallFollower):
    """Reads one Codex rollout."""

    adapter = "codex"

    @staticmethod
    def claims(line: bytes) -> bool:
        signs = _SIGNS.decode(line)[0]
        return bool(signs.type and signs.timestamp and signs.payload)

    def _fresh_state(self) -> CodexState:
        # The file's name ends in the thread's id, which serves until the file itself gives it.
        return CodexState(origin=Origin(session=self._path.name.partition(".")[0][-36:]))

    def _classify_hooked(self, request: ToolCall, context: HookContext, now: int) -> tuple[Call, Origin]:
        state = self._state
        session = clipped(context.session or state.origin.session)
        if not state.identified:
            state.start = context.cwd
        # Where the hook names another session than its file does, the file knows better.
        if not state.identified or session == state.origin.session:
            self._set_origin(session, state.origin.branch)
        state.cwd = context.cwd or state.cwd
        call, _, origin = self._classify(request, partial(self._locate, at=now, told=context.branch))
        return call, origin

    def _decode(self, line: bytes) -> list[Line]:
        return _LINES.decode(line)

    def _read(self, line: Line) -> None:
        state, payload = self._state, line.payload
        before = state.clock
        # Before copied lines are left out, since a fork remembers them.
        if payload is not None and (payload.item or payload).type in _WEB_SEARCHES:
            self._read_batch.web_sessions.add(state.origin.session)
        at = self._advance(read_time(line.timestamp))
        if payload is None:
            if line.type in ("session_meta", "response_item", "event_msg"):
                raise BadLineError(f'a line of type "{line.type}" has no payload')
            self._skip(line.type)
        elif line.type == "session_meta":
            self._read_meta(payload, at)
        elif (state.copying or (state.spawned and self._begins_copy(payload))) and self._is_copied(
            payload, at - before
        ):
            return
        elif line.type == "response_item":
            self._read_item(payload, at)
        elif line.type == "event_msg":
            self._read_event(payload, at)
        elif line.type == "turn_context":
            state.cwd, state.model = payload.cwd or state.cwd, clipped(payload.model or state.model)
        elif line.type == "compacted":
            self._mark_turn("compaction", at)
        elif line.type not in _WITHOUT_EVENTS:
            self._skip(line.type)

    def _read_meta(self, meta: Payload, at: int) -> None:
        """The first is the file's identity. A later one with the same id is a resume; any other is a copy."""
        state = self._state
        session = clipped(meta.id or state.origin.session)
        if not state.identified:
            state.identified, state.copying = True, bool(meta.forked_from_id)
            state.start, state.paginated = meta.cwd or "", meta.history_mode == "paginated"
            if isinstance(meta.source, Source) and meta.source.subagent is not None:
                state.subagent, source = True, meta.source.subagent
                state.spawned = isinstance(source, Subagent) and source.thread_spawn is not None
                parent = clipped(_parent_of(meta, source))
                if parent not in ("", session):
                    self._read_batch.parents[session] = parent
        elif session != state.origin.session:
            # Early versions do not name a fork's parent, but copy this line of it too.
            state.copying |= state.turn is None and not state.marks
            return
        state.cwd = meta.cwd or state.cwd
        if meta.git and meta.git.branch:
            state.branch_named_at = at
        state.remote = (meta.git and meta.git.repository_url) or state.remote
        self._set_origin(session, (meta.git and meta.git.branch) or state.origin.branch)

    def _set_origin(self, session: str, branch: str) -> None:
        state = self._state
        place = self._places.locate(state.start, state.remote, state.start)
        state.origin = Origin(
            session=session,
            project=clipped(place.project),
            repo=place.repo,
            branch=branch_name(branch),
            claim=f"{state.started:018}",
            folder=place.folder,
            checkout=place.checkout,
        )

    def _begins_copy(self, payload: Payload) -> bool:
        """Whether a spawned thread's first turn is older than the thread, though nothing names a fork."""
        state = self._state
        if payload.type != "task_started":
            return False
        state.spawned, turn = False, payload.turn_id or ""
        return all(map(_TIME_ORDERED.fullmatch, (turn, state.origin.session))) and turn < state.origin.session

    def _is_copied(self, payload: Payload, pause: int) -> bool:
        """A fork's own work starts with the first turn that is younger than the fork.

        Where ids do not tell, it starts after the first pause: the copy is written all at once.
        """
        state = self._state
        if payload.type == "task_started":
            state.turn_id = clipped(payload.turn_id or "")
        if _TIME_ORDERED.fullmatch(state.turn_id) and _TIME_ORDERED.fullmatch(state.origin.session):
            state.copying = state.turn_id < state.origin.session
        else:
            state.copying = pause < _COPYING_PAUSE
        if state.copying and payload.info is not None:
            self._new_usage(payload.info)
        if payload.model:
            state.model = clipped(payload.model)
        return state.copying

    def _read_item(self, payload: Payload, at: int) -> None:
        kind = payload.type
        if kind in _CALLS:
            self._read_call(payload, at)
        elif kind in _OUTPUTS:
            self._read_output(payload, at)
        elif kind not in _WITHOUT_EVENTS:
            self._skip(f"response_item/{kind}")
            return
        if kind != "message":
            self._keep_turn(at)
        elif is_sent_back(payload):
            self._read_sending_back(at)

    def _read_sending_back(self, at: int) -> None:
        """Only a turn's last end has a `task_complete`. A paginated file tells of each other one twice."""
        if self._state.turn:
            self._keep_turn(at)
            self._end_turn()

    def _read_event(self, payload: Payload, at: int) -> None:
        state, kind, item = self._state, payload.type, payload.item
        if kind == "token_count":
            if payload.info is not None and any(used := self._new_usage(payload.info)):
                self._spend(used.tokens, cost_of(used, state.model, at, state.service_tier))
                self._keep_turn(at)
        elif kind == "thread_settings_applied":
            state.service_tier = clipped(
                (payload.thread_settings and payload.thread_settings.service_tier) or ""
            )
        elif kind in _REPORTS:
            self._read_report(clipped(payload.call_id or ""), payload, at)
        elif kind == "item_completed" and item is not None and item.type in _REPORT_ITEMS:
            self._read_report(clipped(item.id or ""), item, at)
        elif kind == "user_message" or (kind == "item_completed" and item and item.type == "UserMessage"):
            self._read_prompt(at)
        elif kind == "item_completed" and item is not None and item.type == "HookPrompt":
            self._read_sending_back(at)
        elif kind == "task_started":
            self._end_turn()
            state.turn_id, state.marks = clipped(payload.turn_id or ""), {}
        elif kind in ("task_complete", "turn_aborted", "error"):
            self._read_ending(payload, at)
        elif kind not in _WITHOUT_EVENTS and kind != "item_completed":
            self._skip(f"event_msg/{kind}")

    def _read_prompt(self, at: int) -> None:
        if not self._state.turn_id:  # The oldest versions do not say where turns end.
            self._end_turn()
        if not self._state.subagent:
            self._mark_turn("user-message", at)

    def _read_ending(self, payload: Payload, at: int) -> None:
        if (payload.type == "error" or payload.error) and "error" not in self._state.marks:
            self._mark_turn("error", at)
        if payload.type != "error":
            self._keep_turn(at)
            if payload.type == "turn_aborted" and payload.reason not in _NOT_BY_PERSON:
                self._interrupt(self._next_key("interrupt", at), at, self._state.origin)
            self._end_turn()

    def _new_usage(self, info: Info) -> Used:
        """A repeated record has the same totals. Totals can restart, so the last call's usage counts."""
        total, last = info.total_token_usage, info.last_token_usage
        before = self._state.usage
        if total is not None:
            read, cached, written = counts = (
                total.input_tokens,
                total.cached_input_tokens,
                total.output_tokens,
            )
            if (read | cached | written) >> 63:
                read, cached, written = (count if 0 <= count < 2**63 else 0 for count in counts)
            self._state.usage = (read, cached, written)
            if self._state.usage == before:
                return Used()
            last = last or Usage(read - before[0], cached - before[1], output_tokens=written - before[2])
        if last is None:
            return Used()
        fresh = token_count(last.input_tokens - last.cached_input_tokens)
        stored = min(token_count(last.cache_write_input_tokens), fresh)
        return Used(
            fresh - stored, stored, 0, token_count(last.cached_input_tokens), token_count(last.output_tokens)
        )

    def _keep_turn(self, at: int) -> None:
        state = self._state
        if state.turn is not None:
            state.turn.go_on(at, self._line)
        elif at:
            state.turn = Turn(self._next_key("turn-end", at), at, state.origin, self._line)

    def _mark_turn(self, mark: str, at: int) -> None:
        self._mark(mark, self._next_key(mark, at), at, self._state.origin)

    def _next_key(self, mark: str, at: int) -> str:
        """A turn's id stays the same in a copy, where the times do not."""
        state = self._state
        number = state.marks[mark] = state.marks.get(mark, 0) + 1
        turn = state.turn_id if _TIME_ORDERED.fullmatch(state.turn_id) else f"{state.origin.session}:{at}"
        return f"{turn}:{number}"


def _parent_of(meta: Payload, subagent: Subagent | str) -> str:
    spawn = subagent.thread_spawn if isinstance(subagent, Subagent) else None
    return (
        (spawn and spawn.parent_thread_id)
        or meta.parent_thread_id
        or meta.forked_from_id
        or meta.session_id
        or ""
    )
