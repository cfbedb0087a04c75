"""What the agents' readers do alike: keep calls until they end, carry tokens and cost, and notice silence."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import msgspec

from fleet_memory.agents.limits import MAX_REMEMBERED, clipped, remember
from fleet_memory.agents.observation import (
    STAND_IN_CLAIM,
    BadLineError,
    Observation,
    ReadBatch,
    ask_the_same,
    began_at,
)
from fleet_memory.agents.prices import NANOS_PER_CENT, Cost, scattered_remainder
from fleet_memory.agents.state import Origin, State, Waiting
from fleet_memory.calls.call import Call, ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.missing import program_by_status
from fleet_memory.calls.places import Places
from fleet_memory.calls.verdict import Verdict, verdict_of
from fleet_memory.settings import IDLE_CLOSE

LATEST = 2**62
"""A hook asks for the branch as it is now, whatever the clocks say."""

_MAX_WORKTREES = 16
_NO_VERDICT = Verdict("")


class HookContext(msgspec.Struct, frozen=True, gc=False):
    """Where a hooked call is about to run."""

    session: str
    cwd: str
    project_folder: str
    """Where the session began, if the agent tells its hook."""
    branch: str | None
    """None where it is not known."""


S = TypeVar("S", bound=State)
L = TypeVar("L")


class BaseReader(ABC, Generic[S, L]):
    """A `Reader` of an agent's transcript, with a state of type S and lines of type L."""

    adapter: ClassVar[str]

    def __init__(self, places: Places, classifier: Classifier, path: Path, state: bytes | None) -> None:
        self._places = places
        self._classifier = classifier
        self._path = path
        fresh = self._fresh_state()
        self._state: S = msgspec.msgpack.decode(state, type=type(fresh)) if state else fresh
        self._read_batch = ReadBatch()
        self._line = 0

    @staticmethod
    @abstractmethod
    def claims(line: bytes) -> bool:
        """Whether the line shows that its file is this agent's."""

    @abstractmethod
    def _fresh_state(self) -> S: ...

    @abstractmethod
    def _classify_hooked(self, request: ToolCall, context: HookContext, now: int) -> tuple[Call, Origin]:
        """By the same code that classifies the call when its line is read."""

    @abstractmethod
    def _decode(self, line: bytes) -> list[L]: ...

    @abstractmethod
    def _read(self, line: L) -> None: ...

    def hooked_attempt(self, call_id: str, request: ToolCall, context: HookContext, now: int) -> Observation:
        """The attempt that the transcript will give for a call. Feed no line afterwards."""
        call, origin = self._classify_hooked(request, context, now)
        # The lowest claim, so that the transcript's copy does not replace it.
        origin = msgspec.structs.replace(origin, claim="")
        waiting = Waiting(clipped(request.tool), call, origin, now, model=self._state.model)
        self._attempt(call_id or f"{origin.session}:{now}", waiting)
        return self._read_batch.observations.pop()

    def hooked_turn_end(self, context: HookContext, now: int) -> Observation:
        """The mark that the transcript will give for the turn under way. Feed no line afterwards."""
        turn = self._state.turn
        origin = turn.origin if turn else self._classify_hooked(ToolCall("", {}), context, now)[1]
        origin = msgspec.structs.replace(origin, session=clipped(context.session), claim=STAND_IN_CLAIM)
        self._mark("turn-end", turn.key if turn else f"{origin.session}:{now}", now, origin)
        return self._read_batch.observations.pop()

    def feed(self, line: bytes, number: int = 0) -> None:
        self._line = number
        try:
            for record in self._decode(line):
                self._read(record)
        except RecursionError:
            raise BadLineError("nested too deeply") from None

    def drain(self, now: int) -> ReadBatch:
        deadline = self.deadline()
        if deadline is not None and now >= deadline:
            self._fall_silent()
        read_batch, self._read_batch = self._read_batch, ReadBatch()
        return read_batch

    def deadline(self) -> int | None:
        state = self._state
        return state.clock + IDLE_CLOSE if state.turn or self._awaited() else None

    def state(self) -> bytes:
        for waiting in self._state.waiting.values():
            waiting.call = self._classifier.as_kept(waiting.call)
        return msgspec.msgpack.encode(self._state)

    def _advance(self, at: int) -> int:
        """Note a line's time, or 0 for none, and return the time to use for the line.

        A gap in the file does what `drain` would have done during it, so history reads as live did.
        """
        state = self._state
        if at > state.clock:
            if at - state.clock >= IDLE_CLOSE:
                self._fall_silent()
                state.early.clear()
                state.started = state.started or at
            state.clock = at
        return at or state.clock

    def _fall_silent(self) -> None:
        for call_id in self._awaited():
            self._give_up(call_id)
        self._end_turn()

    def _awaited(self) -> list[str]:
        return [call_id for call_id, waiting in self._state.waiting.items() if waiting.is_awaited()]

    def _skip(self, line_type: str) -> None:
        name = clipped(line_type) or "(no type)"
        self._read_batch.skipped[name] = self._read_batch.skipped.get(name, 0) + 1

    def _is_repeated_line(self, call_id: str, instance: str) -> bool:
        """Whether a line only repeats a call that still waits for its first answer."""
        waiting = self._state.waiting.get(call_id)
        if waiting is None:
            return False
        return waiting.instance == instance or (
            waiting.is_awaited() and ask_the_same(waiting.instance, instance)
        )

    def _begin_call(self, call_id: str, waiting: Waiting) -> None:
        state = self._state
        if not waiting.at:
            raise BadLineError("a tool call has no valid timestamp")
        # A line dated far ahead must not put off every later deadline.
        if state.clock - waiting.at >= IDLE_CLOSE:
            state.clock = waiting.at
        if call_id in state.waiting:  # Its id is used again, so no later result is its own.
            self._end_call(call_id)
        if len(state.waiting) >= MAX_REMEMBERED:
            self._end_call(next(iter(state.waiting)))
        state.waiting[call_id] = waiting
        waiting.first_line = waiting.line = self._line
        if not waiting.unfolding:
            self._attempt(call_id, waiting)

    def _attempt(self, call_id: str, waiting: Waiting) -> None:
        waiting.unfolding = False
        # It carries no tokens or cost, since a hook's report of the same attempt may be the one that is kept.
        event_id = f"attempt:{self.adapter}:{waiting.key or call_id}"
        self._emit_call(event_id, "attempt", waiting, _NO_VERDICT, waiting.first_line)

    def _end_call(self, call_id: str) -> None:
        self._report(call_id)
        self._forget(call_id)

    def _give_up(self, call_id: str) -> None:
        """Report a call as it stands. An unknown one is kept, so that a late result can replace it."""
        if self._report(call_id) != "unknown":
            self._forget(call_id)

    def _report(self, call_id: str) -> str:
        waiting = self._state.waiting[call_id]
        if waiting.unfolding:
            self._attempt(call_id, msgspec.structs.replace(waiting, at=began_at(waiting.instance)))
            waiting.unfolding = False
        code = self._exit_code(call_id)
        verdict = Verdict("denied") if waiting.denied else verdict_of(waiting.call, code, waiting.signs)
        if waiting.tokens is None:
            waiting.tokens, waiting.cost = self._take_usage(call_id)
        if verdict.result != "unknown" or not waiting.reported:
            event_id = f"{self.adapter}:{waiting.key or call_id}"
            seen = self._emit_call(event_id, "tool", waiting, verdict, waiting.line)
            _charge(seen, waiting.tokens, waiting.cost)
            seen.check_folder = waiting.call.check_folder
            seen.not_found = waiting.not_found or program_by_status(code, waiting.call)
        if waiting.refused:
            self._mark_call("refusal", call_id, waiting, waiting.at)
        for root, branch in waiting.call.switches if code == 0 and not waiting.denied else ():
            remember(self._state.branches, root, branch)
        for root, source in () if waiting.denied else waiting.call.worktrees:
            remember(self._state.worktrees, root, source, _MAX_WORKTREES)
        waiting.reported = waiting.at
        return verdict.result

    def _exit_code(self, call_id: str) -> int | None:
        return self._state.waiting[call_id].exit_code

    def _forget(self, call_id: str) -> None:
        del self._state.waiting[call_id]

    def _end_turn(self) -> None:
        """A subagent's turn is not the run's: its last tokens go on a mark with no name."""
        state = self._state
        turn, state.turn = state.turn, None
        if turn is None:
            return
        if not state.subagent or state.tokens or state.cost.nanos:
            self._mark("" if state.subagent else "turn-end", turn.key, turn.at, turn.origin).line = turn.line

    def _spend(self, tokens: int, cost: Cost) -> None:
        self._state.tokens += tokens
        if cost.nanos or cost.unpriced:
            self._state.cost += cost

    def _take_usage(self, key: str) -> tuple[int, Cost]:
        state = self._state
        tokens, cost, state.tokens, state.cost = state.tokens, state.cost, 0, Cost()
        if cost.nanos:
            if state.remainder is None:
                state.remainder = scattered_remainder(key) if state.subagent else NANOS_PER_CENT // 2
            cost, state.remainder = cost.in_cents(state.remainder)
        return tokens, cost

    def _is_in_run(self, at: int) -> bool:
        """False if an event at this time may open a run, and so give the run its name."""
        return at - self._state.last_event < IDLE_CLOSE

    def _interrupt(self, key: str, at: int, origin: Origin) -> None:
        """The turn lasts until now, so that rules see this mark before the turn's end."""
        state = self._state
        if state.turn:
            state.turn.go_on(at, self._line)
        if not state.subagent and (state.turn or self._is_in_run(at)):
            self._mark_person("interrupt", key, at, origin)

    def _mark_answer(self, call_id: str, waiting: Waiting) -> None:
        """The person has answered a question. It follows the call's result, which a prompt would precede."""
        self._mark_call("user-message", call_id, waiting, waiting.at + 1)

    def _mark_call(self, mark: str, call_id: str, waiting: Waiting, at: int) -> None:
        key = waiting.key if waiting.key and mark == "refusal" else call_id
        self._mark_person(mark, key, at, waiting.origin, waiting.instance).line = waiting.line

    def _mark(self, mark: str, key: str, at: int, origin: Origin, instance: str = "") -> Observation:
        seen = self._mark_person(mark, key, at, origin, instance)
        _charge(seen, *self._take_usage(key))
        return seen

    def _mark_person(self, mark: str, key: str, at: int, origin: Origin, instance: str = "") -> Observation:
        """A mark without tokens. A subagent's copy of the conversation lacks these, but has the tokens."""
        if not at:
            raise BadLineError("a message has no valid timestamp")
        return self._emit(
            Observation(
                id=f"{self.adapter}:{mark}:{clipped(key)}",
                type="mark",
                at_us=at,
                adapter=self.adapter,
                session=origin.session,
                project=origin.project,
                claim=origin.claim,
                repo=origin.repo,
                branch=origin.branch,
                model=self._state.model,
                line=self._line,
                checkout=origin.checkout,
                mark=mark,
                instance=instance,
                folder=origin.folder,
            )
        )

    def _emit_call(
        self, event_id: str, event_type: str, waiting: Waiting, verdict: Verdict, line: int
    ) -> Observation:
        origin, call = waiting.origin, self._classifier.as_kept(waiting.call)
        return self._emit(
            Observation(
                id=event_id,
                type=event_type,
                at_us=waiting.at,
                adapter=self.adapter,
                session=origin.session,
                project=origin.project,
                claim=origin.claim,
                repo=call.repo or origin.repo,
                branch=origin.branch if call.branch is None else call.branch,
                model=waiting.model,
                line=line,
                tool=waiting.tool,
                action=call.action,
                result=verdict.result,
                digest=call.digest,
                paths=call.paths,
                programs=call.programs,
                flags=call.flags,
                commands=call.commands,
                args=call.args,
                changed_paths=call.changed_paths,
                checkout=call.checkout or origin.checkout,
                check=verdict.check or (call.checks[0].name if call.checks else ""),
                check_sorts=call.check_sorts,
                failed_sorts=verdict.failed_sorts,
                passed_sorts=verdict.passed_sorts,
                failures=verdict.failures,
                failure_digest=verdict.failure_digest,
                written_tests=call.written_tests,
                weakened_test=call.weakened_test,
                stash=call.stash,
                instance=waiting.instance,
                folder=origin.folder,
            )
        )

    def _emit(self, seen: Observation) -> Observation:
        self._read_batch.observations.append(seen)
        if not seen.is_plain_start:
            self._state.last_event = seen.at_us
        return seen


def _charge(seen: Observation, tokens: int, cost: Cost) -> None:
    seen.tokens, seen.cost_cents, seen.cost_nanos, seen.unpriced = (
        tokens,
        cost.cents,
        cost.nanos,
        cost.unpriced,
    )
