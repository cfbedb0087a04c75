"""Turns the lines of one Claude Code transcript into observations."""

import re
from pathlib import Path, PurePosixPath

import msgspec

from fleet_memory.agents.base import LATEST, BaseReader, HookContext
from fleet_memory.agents.claude_code.lines import (
    Block,
    Line,
    Message,
    Nested,
    Signs,
    cancels_siblings,
    in_background,
    is_command,
    is_interrupt,
    is_sent_back,
    is_typed,
    model_calls,
    model_of,
    output_of,
    printed_nothing,
    reply_of,
)
from fleet_memory.agents.decoding import LineDecoder, read_time
from fleet_memory.agents.limits import branch_name, clipped, remember
from fleet_memory.agents.observation import BadLineError, instance_of
from fleet_memory.agents.prices import Cost, cost_of, scattered_remainder
from fleet_memory.agents.state import Origin, Reply, State, Turn, Waiting
from fleet_memory.calls.call import Call, ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.missing import program_not_found
from fleet_memory.calls.places import Place, Places, switched_branch
from fleet_memory.calls.verdict import signs_in
from fleet_memory.settings import IDLE_CLOSE

_LINES = LineDecoder(Line)
_SIGNS = LineDecoder(Signs)
_WITHOUT_EVENTS = frozenset((
    "summary", "file-history-snapshot", "file-history-delta", "queue-operation", "pr-link",
    "permission-mode", "last-prompt", "mode", "ai-title", "custom-title", "bridge-session",
    "api-request", "api-request-blob", "api-request-route", "api-request-shape", "atis-latch",
    "call-started", "cost-state", "tools-used",
))  # fmt: skip
_SPAWNING_TOOLS = ("Task", "Agent")
_ASKING_TOOLS = ("AskUserQuestion", "ExitPlanMode")
_LAST_STOPS = ("end_turn", "stop_sequence", "refusal")
_RECENT_MESSAGES = 32
_FREE = Cost()

# The first character of a claim: how directly the file knows of the work.
_OWN, _SUBAGENT, _PROGRESS, _COPY = "0123"


class _State(State):
    session: str = ""
    start: str = ""
    """The folder in which the session began."""
    cwd: str = ""
    branch: str = ""
    usage: dict[str, int] = msgspec.field(default_factory=dict)
    """The tokens counted so far for each recent message."""
    charged: dict[str, int] = msgspec.field(default_factory=dict)
    """The same for their cost."""
    ended: str = ""
    """The message that ended the last turn."""
    refused_in: str = ""
    """The message whose remaining calls a refusal has cancelled."""
    interrupted: bool = False
    """Whether the agent has been silent since an interrupt, which several lines may tell of."""
    command: Turn | None = None
    """A slash command that would open a run. It does so only if the agent goes to work on it."""


class ClaudeCodeReader(BaseReader[_State, Line]):
    """Reads one Claude Code transcript."""

    adapter = "claude-code"

    def __init__(self, places: Places, classifier: Classifier, path: Path, state: bytes | None) -> None:
        super().__init__(places, classifier, path, state)
        self._located: dict[tuple[str, str, str, str], tuple[Origin, Place]] = {}
        self._last_usage: object = None

    @staticmethod
    def claims(line: bytes) -> bool:
        signs = _SIGNS.decode(line)[0]
        return bool(signs.type) and signs != Signs(signs.type)

    def _fresh_state(self) -> _State:
        return _State()

    def _classify_hooked(self, request: ToolCall, context: HookContext, now: int) -> tuple[Call, Origin]:
        state = self._state
        if first := context.project_folder or context.cwd:
            state.start = state.start or _starting_folder(first, self._path)
            state.cwd = context.cwd or first
        if context.branch is not None:
            state.branch = context.branch
            state.branches.clear()
        origin, place = self._origin(context.session or state.session or self._path.stem, _OWN)
        return self._classify(request, origin, place, LATEST)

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

    def _follow(self, line: Line) -> None:
        state = self._state
        if not state.start:
            state.start = _starting_folder(line.cwd, self._path)
            state.subagent = line.is_sidechain
        state.cwd = line.cwd
        state.session = line.session_id or state.session
        if line.git_branch is not None and line.git_branch != state.branch:
            state.branch = line.git_branch
            state.branches.pop(self._places.locate(state.cwd, start=state.start).root, None)

    def _classify(self, request: ToolCall, origin: Origin, place: Place, at: int) -> tuple[Call, Origin]:
        """A line names the branch of its own folder only, and may lag behind a switch."""
        state = self._state

        def locate(folder: str) -> tuple[Place, str]:
            there = self._places.locate(folder, "", state.start, state.worktrees)
            if there.root == place.root:
                return there, origin.branch
            branch = switched_branch(there.root, 0, at)
            return there, state.branches.get(there.root, "") if branch is None else branch_name(branch)

        if place.root in state.branches:
            origin = msgspec.structs.replace(origin, branch=state.branches[place.root])
        return self._classifier.tool(request, place, origin.branch, locate), origin

    def _locate(self, line: Line, rank: str = _OWN) -> tuple[Origin, Place]:
        state = self._state
        session = line.session_id or state.session or self._path.stem
        if line.forked_from is not None:
            session, rank = line.forked_from.session_id or session, _COPY
        elif state.subagent:
            rank = max(rank, _SUBAGENT)
        return self._origin(session, rank)

    def _origin(self, session: str, rank: str) -> tuple[Origin, Place]:
        state = self._state
        key = (session, state.cwd, state.branch, rank)
        found = self._located.get(key)
        if found is None:
            place = self._places.locate(state.cwd, "", state.start, state.worktrees)
            home = self._places.locate(state.start)
            origin = Origin(
                session=clipped(session),
                project=clipped(home.project),
                repo=place.repo,
                branch=branch_name(state.branch),
                claim=f"{rank}{state.started:018}",
                folder=home.folder,
                checkout=place.checkout,
            )
            found = origin, place
            if state.start and state.started:
                remember(self._located, key, found)
        return found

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

    def _new_usage(self, key: str, message: Message, at: int) -> tuple[int, Cost]:
        """A message's usage is repeated on each of its lines, and may grow from one to the next."""
        state, tokens, cost = self._state, 0, _FREE
        usage = key, message.usage, message.model
        if usage == self._last_usage:
            return 0, _FREE
        self._last_usage = usage
        for model, used in model_calls(message.usage, model_of(message)) if message.usage else ():
            tokens += used.tokens
            cost += cost_of(used, model, at)
        counted, charged = state.usage.get(key, 0), state.charged.get(key, 0)
        if key in state.usage and tokens <= counted:
            return 0, _FREE
        remember(state.usage, key, tokens, _RECENT_MESSAGES)
        remember(state.charged, key, max(cost.nanos, charged), _RECENT_MESSAGES)
        return tokens - counted, Cost(max(cost.nanos - charged, 0), cost.unpriced)

    def _read_call(
        self,
        block: Block,
        uuid: str,
        at: int,
        origin: Origin,
        place: Place,
        model: str,
        own_usage: tuple[int, Cost] | None,
    ) -> None:
        state = self._state
        tokens, cost = own_usage or (None, _FREE)
        call_id = clipped(block.id)
        if not call_id:
            raise BadLineError("a tool call has no id")
        instance = instance_of(at, uuid, [block.name, block.input])
        if self._is_repeated_line(call_id, instance):
            return
        call, origin = self._classify(ToolCall(block.name, block.input), origin, place, at)
        waiting = Waiting(
            clipped(block.name),
            call,
            origin,
            at,
            background=in_background(block),
            tokens=tokens,
            cost=cost,
            model=model,
            instance=instance,
        )
        self._begin_call(call_id, waiting)
        if block.name in _SPAWNING_TOOLS and tokens is None:
            self._mark("subagent", call_id, at, origin, instance)
        if call_id in state.early:
            self._answer(call_id, state.early.pop(call_id))

    def _read_results(self, line: Nested, blocks: list[Block], at: int) -> bool:
        found = False
        for block in blocks:
            if block.type != "tool_result":
                continue
            found = True
            call_id, output = clipped(block.tool_use_id), output_of(block)
            reply = reply_of(block, output, line, at)
            reply.line = self._line
            if reply.refused and (turn := self._state.turn) and cancels_siblings(output):
                reply.refused, self._state.refused_in = self._state.refused_in != turn.key, turn.key
            waiting = self._state.waiting.get(call_id)
            if waiting is None or waiting.call.checks or reply.exit_code:
                output = "" if printed_nothing(line, reply, output) else output
                reply.signs = signs_in(output, waiting.call if waiting else None)
            if waiting is not None:
                waiting.not_found = program_not_found(output, waiting.call)
                self._answer(call_id, reply)
            else:
                remember(self._state.early, call_id, reply)
        return found

    def _answer(self, call_id: str, reply: Reply) -> None:
        waiting = self._state.waiting[call_id]
        waiting.at, waiting.line = max(waiting.at, reply.at), reply.line
        waiting.exit_code = None if waiting.background and not reply.exit_code else reply.exit_code
        waiting.denied, waiting.refused, waiting.signs = reply.denied, reply.refused, reply.signs
        self._end_call(call_id)
        # A subagent's plan is approved by its parent.
        if waiting.tool in _ASKING_TOOLS and reply.exit_code == 0 and waiting.origin.claim[0] in _OWN + _COPY:
            self._mark_answer(call_id, waiting)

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

    def _read_nested(self, line: Line, nested: Nested, at: int) -> None:
        """Tokens stay on their own call, so that they give way with it when the subagent's file is read."""
        message = nested.message
        if message is None or isinstance(message.content, str):
            return
        at = read_time(nested.timestamp) or at
        self._read_results(nested, message.content, at)
        for block in message.content:
            if block.type == "tool_use":
                origin, place = self._locate(line, _PROGRESS)
                tokens, cost = self._new_usage(message.id or block.id, message, at)
                usage = tokens, cost.in_cents(scattered_remainder(block.id))[0]
                self._read_call(block, nested.uuid, at, origin, place, model_of(message), usage)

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


def _starting_folder(cwd: str, path: Path) -> str:
    """A subagent may begin deeper down, but its file lies under a name made from the session's folder."""
    folder = PurePosixPath(cwd[:4096])
    for candidate in (folder, *folder.parents):
        if re.sub(r"[^A-Za-z0-9]", "-", str(candidate)) in path.parts:
            return str(candidate)
    return cwd
