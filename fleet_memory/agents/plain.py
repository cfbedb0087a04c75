"""A reader for an agent whose session has one folder, and whose hook gets no call id."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from fleet_memory.agents.agent import OUR_WORDS
from fleet_memory.agents.base import LATEST, BaseReader, HookContext
from fleet_memory.agents.limits import branch_name, clipped
from fleet_memory.agents.observation import BadLineError, Observation, instance_of, key_without_id
from fleet_memory.agents.prices import Used, cost_of
from fleet_memory.agents.state import Origin, State, Turn, Waiting
from fleet_memory.calls.call import Call, ToolCall
from fleet_memory.calls.missing import program_not_found
from fleet_memory.calls.places import Place, switched_branch
from fleet_memory.calls.verdict import signs_in

_SUBJECTS = ("command", "file_path", "pattern", "query", "prompt", "url", "input")
_SPELLING = re.compile(r"^mcp|[\W_]")


class PlainState(State):
    """With where the session works."""

    session: str = ""
    start: str = ""
    """The folder in which it began."""
    cwd: str = ""
    branch: str = ""
    branch_named_at: int = 0


class Outcome(NamedTuple):
    """How a call ended."""

    exit_code: int | None = None
    output: str = ""
    denied: bool = False
    refused: bool = False
    """By the person."""


Tools = Mapping[str, tuple[str, Mapping[str, str]]]
"""By an agent's name for a tool: the classifier's name, and the inputs that it knows by other keys."""

S = TypeVar("S", bound=PlainState)
L = TypeVar("L")


class PlainReader(BaseReader[S, L]):
    """A subclass decodes the lines, and tells this class of prompts, replies, calls and results."""

    tools: Tools

    def hooked_attempt(self, call_id: str, request: ToolCall, context: HookContext, now: int) -> Observation:
        return super().hooked_attempt(self._key(clipped(context.session), request), request, context, now)

    def _classify_hooked(self, request: ToolCall, context: HookContext, now: int) -> tuple[Call, Origin]:
        state = self._state
        state.start = state.start or context.project_folder or context.cwd
        state.cwd = context.cwd or state.cwd
        if context.branch is not None:
            state.branch, state.branch_named_at = context.branch, LATEST
            state.branches.clear()
        return self._classify(request, context.session, LATEST)

    def _shared(self, request: ToolCall) -> ToolCall:
        """The call as the classifier knows it."""
        tool, keys = self.tools.get(request.tool, (request.tool, {}))
        return ToolCall(tool, {keys.get(key, key): value for key, value in request.arguments.items()})

    def _key(self, session: str, request: ToolCall) -> str:
        """An agent may spell a path, or an MCP tool, otherwise for its hook."""
        shared = self._shared(request)
        texts = {key: value for key in _SUBJECTS if isinstance(value := shared.arguments.get(key), str)}
        key, subject = next(iter(texts.items()), ("", ""))
        subject = posixpath.basename(subject) if key == "file_path" else subject
        return key_without_id(session, _SPELLING.sub("", shared.tool), subject)

    def _classify(self, request: ToolCall, session: str, at: int) -> tuple[Call, Origin]:
        place, branch = self._locate("", at)
        call = self._classifier.tool(
            self._shared(request), place, branch, lambda each: self._locate(each, at)
        )
        return call, self._origin(at, session)

    def _locate(self, folder: str, at: int) -> tuple[Place, str]:
        """With its branch then: the checkout's, unless that has switched since, or the file is surer."""
        state = self._state
        home = self._places.locate(state.cwd, "", state.start, state.worktrees)
        place = self._places.locate(folder, "", state.start, state.worktrees) if folder else home
        named, since = (state.branch, state.branch_named_at) if place.root == home.root else ("", 0)
        branch = switched_branch(place.root, since, at)
        return place, branch_name(state.branches.get(place.root, named) if branch is None else branch)

    def _origin(self, at: int, session: str = "") -> Origin:
        state = self._state
        (place, branch), home = self._locate("", at), self._places.locate(state.start)
        return Origin(
            session=clipped(session or state.session or self._path.stem),
            project=clipped(home.project),
            repo=place.repo,
            branch=branch,
            claim=f"{state.subagent:d}{state.started:018}",
            folder=home.folder,
            checkout=place.checkout,
        )

    def _prompt(self, key: str, at: int, *, typed: bool) -> None:
        """Whoever wrote it, the turn before is over. Once a person speaks, no earlier call is awaited."""
        for call_id in self._awaited() if typed else ():
            self._give_up(call_id)
        self._end_turn()
        if typed:
            self._mark_person("user-message", key, at, self._origin(at))

    def _reply(self, key: str, at: int) -> None:
        if at:
            self._state.turn = Turn(clipped(key), at, self._origin(at), self._line)

    def _use(self, used: Used, model: str, at: int) -> None:
        self._spend(used.tokens, cost_of(used, model, at))

    def _start(
        self, call_id: str, request: ToolCall, at: int, model: str, session: str = "", asked_at: int = 0
    ) -> None:
        """`asked_at` is the time that every copy of the call has, if that is not `at`."""
        if not call_id:
            raise BadLineError("a tool call has no id")
        instance = instance_of(asked_at or at, call_id, [request.tool, request.arguments])
        if self._is_repeated_line(call_id, instance):
            return
        call, origin = self._classify(request, session, at)
        key = self._key(origin.session, request)
        waiting = Waiting(clipped(request.tool), call, origin, at, model=model, instance=instance, key=key)
        self._begin_call(call_id, waiting)
        if self._shared(request).tool == "Agent":
            self._mark("subagent", f"{origin.session}:{call_id}", at, origin, instance)

    def _hear(self, call_id: str, outcome: Outcome, at: int) -> None:
        """Note what a waiting call has given so far."""
        waiting = self._state.waiting[call_id]
        waiting.at, waiting.line = max(waiting.at, at), self._line
        waiting.exit_code, waiting.denied, waiting.refused = (
            outcome.exit_code,
            outcome.denied,
            outcome.refused,
        )
        if waiting.call.checks or outcome.exit_code:
            waiting.signs += signs_in(outcome.output, waiting.call)
        waiting.not_found = waiting.not_found or program_not_found(outcome.output, waiting.call)
        if self._state.turn:
            self._state.turn.go_on(at, self._line)

    def _finish(self, call_id: str, outcome: Outcome, at: int) -> None:
        if (waiting := self._state.waiting.get(call_id)) is None:
            return
        self._hear(call_id, outcome, at)
        self._end_call(call_id)
        is_question = self._shared(ToolCall(waiting.tool, {})).tool in ("AskUserQuestion", "ExitPlanMode")
        if is_question and outcome.exit_code == 0 and not self._state.subagent:
            self._mark_answer(f"{waiting.origin.session}:{call_id}", waiting)


def is_sent_back(prompt: str) -> bool:
    """Whether our own hook wrote a prompt, where the agent stores it as if a person had."""
    return prompt.startswith(OUR_WORDS)
