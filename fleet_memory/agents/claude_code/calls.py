"""The half of the Claude Code reader that follows tool calls: where they act, and how they end."""

import re
from pathlib import Path, PurePosixPath

import msgspec

from fleet_memory.agents.base import LATEST, BaseReader, HookContext
from fleet_memory.agents.claude_code.lines import (
    Block,
    Line,
    Message,
    Nested,
    cancels_siblings,
    in_background,
    model_calls,
    model_of,
    output_of,
    printed_nothing,
    reply_of,
)
from fleet_memory.agents.decoding import read_time
from fleet_memory.agents.limits import branch_name, clipped, remember
from fleet_memory.agents.observation import BadLineError, instance_of
from fleet_memory.agents.prices import Cost, cost_of, scattered_remainder
from fleet_memory.agents.state import Origin, Reply, State, Turn, Waiting
from fleet_memory.calls.call import Call, ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.missing import program_not_found
from fleet_memory.calls.places import Place, Places, switched_branch
from fleet_memory.calls.verdict import signs_in

_SPAWNING_TOOLS = ("Task", "Agent")
_ASKING_TOOLS = ("AskUserQuestion", "ExitPlanMode")
_RECENT_MESSAGES = 32
_FREE = Cost()

# The first character of a claim: how directly the file knows of the work.
_OWN, _SUBAGENT, _PROGRESS, _COPY = "0123"


class ClaudeCodeState(State):
    """What the reader of a transcript remembers between lines."""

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


class CallFollower(BaseReader[ClaudeCodeState, Line]):
    """Follows a transcript's tool calls from request to result, with the tokens spent on the way."""

    def __init__(self, places: Places, classifier: Classifier, path: Path, state: bytes | None) -> None:
        super().__init__(places, classifier, path, state)
        self._located: dict[tuple[str, str, str, str], tuple[Origin, Place]] = {}
        self._last_usage: object = None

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


def _starting_folder(cwd: str, path: Path) -> str:
    """A subagent may begin deeper down, but its file lies under a name made from the session's folder."""
    folder = PurePosixPath(cwd[:4096])
    for candidate in (folder, *folder.parents):
        if re.sub(r"[^A-Za-z0-9]", "-", str(candidate)) in path.parts:
            return str(candidate)
    return cwd
