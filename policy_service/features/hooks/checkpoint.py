"""One call of a hook, as the service handles it."""

import logging
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock, Semaphore
from weakref import WeakKeyDictionary

from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.agents.agent import Agent
from fleet_memory.agents.limits import remember
from fleet_memory.agents.observation import Observation
from fleet_memory.calls.places import Places
from fleet_memory.ingest.transcripts.latest import Latest
from harness_policy.store.database import UnusableStoreError
from harness_policy.times import MINUTE, SECOND
from policy_engine.levels import Level
from policy_engine.live.holds import StandingHold, count_open_holds
from policy_engine.live.running import RunningRule
from policy_engine.live.screen import Screen
from policy_service.features.hooks.answers import HookAnswer, answer_to_call, answer_to_trial, refusal
from policy_service.features.hooks.attempts import Setting, attempt_of, branch_at
from policy_service.features.hooks.report import HookInput
from policy_service.features.hooks.restraint import Asker, Project, hold_on, stop_on
from policy_service.features.hooks.results import LateResults
from policy_service.features.hooks.turns import deferred_advice, is_judged, judge_turn_end
from policy_service.features.hooks.verdict import WINDOW_SECONDS, Verdict, candidates
from policy_service.processes.agent_process import agent_process
from policy_service.processes.registry import HookedSession, note_session, register_agent
from policy_service.runtime.hook_queue import hook_queue
from policy_service.runtime.hook_report import Report
from policy_service.runtime.service import Service

_log = logging.getLogger(__name__)

_AT_ONCE = SECOND
"""A report that repeats another this soon after its answer comes from a hook that is installed twice."""
_MOST_SESSIONS = 1024

_preparing = Semaphore(2)
"""A hundred threads that all want Python's lock would keep it from the write that they wait for."""
_SLOT_SECONDS = 4.0
"""So that two files that never open do not halt every hook."""


@dataclass
class _Answering:
    answer: Future[HookAnswer] = field(default_factory=Future)
    answered_at: int | None = None

    def is_over(self, now: int) -> bool:
        return bool(self.answered_at and not 0 <= now - self.answered_at < _AT_ONCE)


@dataclass
class _Memory:
    """What the calls of one service's hooks remember of each other."""

    lock: Lock = field(default_factory=Lock)
    screen: Screen = field(default_factory=Screen)
    results: LateResults = field(default_factory=LateResults)
    introduced: dict[Asker, int] = field(default_factory=dict)
    transcripts: dict[str, dict[Path, None]] = field(default_factory=dict)
    """By session, those that its hooks have named."""
    calls: dict[tuple[Asker, str, str], _Answering] = field(default_factory=dict)
    turn_ends: dict[Asker, tuple[bool, _Answering]] = field(default_factory=dict)
    """The last one, by its `stop_hook_active`, of each session that has done nothing since."""


_memories: WeakKeyDictionary[Service, _Memory] = WeakKeyDictionary()


class HookCall:
    """Handles one call of a hook: registers the session, has the rules judge a call, and looks for a hold."""

    def __init__(self, service: Service, agent: Agent, report: HookInput, asker: Asker, project: str) -> None:
        self._service, self._agent, self._report, self._asker = service, agent, report, asker
        self._project, self._thread = project, (asker, report.agent_id)
        self._queue, self._memory = hook_queue(service), _memories.setdefault(service, _Memory())
        self._fault: UnusableStoreError | None = None

    def answer(self, hook_parent: int) -> HookAnswer:
        """To what the agent is about to do."""
        event = self._report.hook_event_name
        if word := self._report.harness_policy_trial:
            attempt_of(
                self._queue.reader.readers, self._agent, self._report, Setting(""), self._service.clock()
            )
            return answer_to_trial(word, self._service.home)
        if event != "Stop" and not self._report.agent_id:
            with self._memory.lock:
                self._memory.turn_ends.pop(self._asker, None)
        if event == "PreToolUse":
            return self._answer_once(hook_parent)
        if event == "Stop" and is_judged(self._service, self._report) and not self._stop():
            return self._end_turn_once(hook_parent)
        if event not in ("SessionStart", "UserPromptSubmit"):
            return HookAnswer()
        self._memory.introduced.pop(self._asker, None)  # A resumed session has a new process.
        if self._report.source != "compact" and (stop := self._unstored_stop()):
            return refusal(stop)
        may_be_held = self._report.source != "compact" and bool(self._holds())
        # Only its transcript may show that a session was already running. Else it is read for later calls.
        self._catch_up(hook_parent, wait=may_be_held)
        if may_be_held and (hold := self._hold()):
            return refusal(hold)
        return (
            deferred_advice(self._service, self._asker.session)
            if event == "UserPromptSubmit"
            else HookAnswer()
        )

    def _end_turn_once(self, hook_parent: int) -> HookAnswer:
        """A repeat gets no answer: one refusal sends the agent back, whatever its other hooks say."""
        service, own, is_again = self._service, _Answering(), self._report.stop_hook_active
        with self._memory.lock:
            last = self._memory.turn_ends.get(self._asker)
            if last and last[0] == is_again and not last[1].is_over(service.clock()):
                return HookAnswer()
            remember(self._memory.turn_ends, self._asker, (is_again, own), _MOST_SESSIONS)
        try:
            self._await_result(
                [each for each in service.writer.running if each.rule.on == "turn_end"], Latest()
            )
            if not self._catch_up(hook_parent, wait=True):
                _log.warning(
                    "a turn's end is judged before its transcript is read, so windows may lack events"
                )
            setting = self._setting(self._latest())
            return judge_turn_end(service, self._agent, self._report, setting, self._queue.reader.readers)
        finally:
            own.answered_at = service.clock()

    def _answer_once(self, hook_parent: int) -> HookAnswer:
        request, own, clock = self._report.request_hash(), _Answering(), self._service.clock
        key = self._asker, self._report.tool_use_id, request
        with self._memory.lock:
            first = self._memory.calls.get(key) if self._report.tool_use_id else None
            if not first or first.is_over(clock()):
                remember(self._memory.calls, key, first := own, _MOST_SESSIONS)
        if first is own:
            try:
                own.answer.set_result(self._answer_call(hook_parent, request))
            except BaseException as error:
                own.answer.set_exception(error)
                self._memory.calls.pop(key, None)
            own.answered_at = clock()
        return first.answer.result()

    def _answer_call(self, hook_parent: int, request: str) -> HookAnswer:
        has_slot = _preparing.acquire(timeout=_SLOT_SECONDS)
        try:
            report, latest = self._own_report(hook_parent), self._latest()
            report.attempt, stop = self._attempt(latest), self._known_stop()
        finally:
            if has_slot:
                _preparing.release()
        if stop:
            report.told = {}
            self._queue.submit(report)
            return refusal(stop)
        report.request, screen = request, self._memory.screen
        if self._await_result(candidates(self._service, screen, report.attempt), latest):
            report.attempt = self._attempt(self._latest())
        objections = Verdict(self._service, self._queue, screen, report, self._asker).objections()
        # What its transcript held may have stopped the session too.
        if stop := self._told_stop(report) or (self._known_stop() if report.settled.is_set() else None):
            return refusal(stop, objections)
        answer = answer_to_call(objections)
        if all(each.level is not Level.DENY for each in objections):
            self._memory.results.expect(self._thread, report.attempt)
        if self._fault and not answer.rule:
            raise self._fault  # The hook then goes by the holds that were last written down.
        return answer

    def _await_result(self, rules: Iterable[RunningRule], latest: Latest) -> bool:
        """The last call's, if a rule acts on a window and `latest` lacks it. Gives whether it waited."""
        results, service = self._memory.results, self._service
        matters = any(each.acts and each.rule.program.aggregates for each in rules)
        if waits := matters and results.is_missing(service, self._thread, latest):
            results.wait(service, self._thread, self._report.transcripts(self._agent), self._latest)
        return waits

    def _attempt(self, latest: Latest) -> Observation:
        now = self._service.clock()
        # The start comes after all that its transcript holds, whatever the agent's clock says.
        times = [seen.at_us + 1 for each in latest.readings for seen in each.read_batch.observations]
        at = max([now, *(time for time in times if time < now + MAX_CLOCK_SKEW)])
        return attempt_of(self._queue.reader.readers, self._agent, self._report, self._setting(latest), at)

    def _known_stop(self) -> StandingHold | None:
        """A store that cannot be read leaves the call to the rules that need none."""
        try:
            return self._stop()
        except UnusableStoreError as error:
            self._fault = error
            return None

    def _told_stop(self, report: Report) -> StandingHold | None:
        in_force = {each.version for each in self._service.writer.running if each.restrains}
        for matched, action in (report.told or {}).items():
            if action.stops and matched.running.version in in_force:
                return matched.as_hold(self._service.clock())
        return None

    def _unstored_stop(self) -> StandingHold | None:
        """A stop that the session was told of, and whose hold waits for the store."""
        own = (each for each in self._queue.unstored() if each.told and each.session == self._asker.session)
        return next(filter(None, map(self._told_stop, own)), None)

    def _holds(self) -> list[StandingHold]:
        with self._service.reading() as db:
            return self._service.writer.holds(db) if count_open_holds(db) else []

    def _stop(self) -> StandingHold | None:
        if unstored := self._unstored_stop():  # First, since it may be stored at any moment.
            return unstored
        if not (holds := self._holds()):
            return None
        with self._service.reading() as db:
            return stop_on(db, holds, self._asker, self._service.clock())

    def _hold(self) -> StandingHold | None:
        places = Places(self._service.config.source_settings)
        project = Project(self._agent.name, self._project or self._report.cwd, places)
        now = self._service.clock()
        lead = max(self._service.writer.time() - now, 0)
        with self._service.reading() as db:
            return hold_on(db, self._holds(), self._asker, project, now, lead)

    def _catch_up(self, hook_parent: int, *, wait: bool) -> bool:
        """Have the session's transcripts read. Gives whether the rules have seen them."""
        report = self._own_report(hook_parent)
        report.told = None if wait else {}
        self._queue.submit(report)
        return report.settled.wait(WINDOW_SECONDS if wait else 0) and not report.fault

    def _own_report(self, hook_parent: int) -> Report:
        asker, memory, now = self._asker, self._memory, self._service.clock()
        with memory.lock:
            named = memory.transcripts.pop(asker.session, {})
            for path in self._report.transcripts(self._agent):
                remember(named, path, None)
            if asker.session:
                remember(memory.transcripts, asker.session, named, _MOST_SESSIONS)
            if is_new := not 0 <= now - memory.introduced.get(asker, 0) < MINUTE:
                remember(memory.introduced, asker, now, _MOST_SESSIONS)
            paths = [*named]
        if is_new:
            self._register(hook_parent)
        is_tied = is_new and asker.session and asker.harness and asker.run
        tie = (asker.harness, asker.run) if is_tied else None
        return Report(asker.session, [*paths, *self._report.subagent_transcripts(self._agent)], tie)

    def _register(self, hook_parent: int) -> None:
        """Note the agent's process. If that fails, the holds are still looked at."""
        asker, home = self._asker, self._service.home
        try:
            if pid := agent_process(self._agent, hook_parent):
                register_agent(home, pid, asker.run or self._agent.name)
                if asker.session:
                    path = self._report.transcript_path
                    own = path if path.startswith("/") and path.endswith(".jsonl") else ""
                    note_session(home, pid, HookedSession(asker.session, own))
        except Exception:
            _log.exception("a hooked session was not registered")
            self._memory.introduced.pop(asker, None)

    def _latest(self) -> Latest:
        """What the hook's own transcripts hold beyond the store."""
        with suppress(UnusableStoreError), self._service.reading() as db:
            return self._queue.reader.read(db, self._report.transcripts(self._agent), self._service.clock())
        return Latest()

    def _setting(self, latest: Latest) -> Setting:
        return Setting(self._project, branch_at(self._report.cwd), latest.state)
