"""One call of a hook, as the service handles it."""

import logging
from dataclasses import dataclass, field, replace
from threading import Thread
from weakref import WeakKeyDictionary

from aggregates.admission import admitting
from fleet_memory.agents.agent import Agent
from fleet_memory.agents.formats import Readers
from fleet_memory.calls.places import Places
from fleet_memory.derive.hooked import admit_attempt
from fleet_memory.derive.ties import tie_session
from fleet_memory.ingest.editions import apply_source_settings
from fleet_memory.ingest.tally import IngestTally
from fleet_memory.settings import SourceSettings
from harness_policy.errors import RefusedError
from harness_policy.times import MINUTE
from policy_engine.live.fire_log import Question, answer_late
from policy_engine.live.holds import StandingHold, standing_holds
from policy_service.features.hooks.answers import HookAnswer, Objection, answer_to_call, refusal
from policy_service.features.hooks.attempts import attempt_of, setting_of
from policy_service.features.hooks.report import HookInput
from policy_service.features.hooks.restraint import Asker, Project, hold_on, stop_on
from policy_service.features.hooks.turns import deferred_advice, is_judged, judge_turn_end
from policy_service.processes.agent_process import agent_process
from policy_service.processes.registry import HookedSession, note_session, register_agent
from policy_service.runtime.followers import catch_up
from policy_service.runtime.policy import running_rules
from policy_service.runtime.service import Service
from policy_service.runtime.workspace import Workspace

_log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3
"""How long a refusal waits for its call to be journalled. At its deadline the hook lets work through."""


@dataclass
class _Memory:
    """What spares an ordinary call the disk. It lasts a minute, since checkouts and remotes change."""

    settings: SourceSettings
    until: int
    readers: Readers
    introduced: set[Asker] = field(default_factory=set)


_memories: WeakKeyDictionary[Service, _Memory] = WeakKeyDictionary()


class HookCall:
    """Handles one call of a hook: registers the session, has the rules judge a call, and looks for a hold."""

    def __init__(self, service: Service, agent: Agent, report: HookInput, asker: Asker, project: str) -> None:
        self._service, self._agent, self._report, self._asker = service, agent, report, asker
        self._project = project
        # `[repos]` is applied on admission.
        self._settings = replace(service.config.source_settings, repo_aliases={})

    def answer(self, hook_parent: int) -> HookAnswer:
        """To what the agent is about to do."""
        event = self._report.hook_event_name
        if event == "PreToolUse":
            if stop := self._stop():
                recording = Thread(target=self._record_refused, args=[hook_parent], daemon=True)
                recording.start()
                recording.join(_PATIENCE_SECONDS)
                return refusal(stop)
            self._introduce(hook_parent)
            objections = self._judge_call(Question(self._asker.session, self._report.request_hash()))
            return refusal(stop, objections) if (stop := self._stop()) else answer_to_call(objections)
        if event == "Stop" and is_judged(self._service, self._report) and not self._stop():
            self._introduce(hook_parent)
            readers = self._memory().readers
            return judge_turn_end(
                self._service, self._agent, self._report, self._project, readers, self._catch_up
            )
        if event not in ("SessionStart", "UserPromptSubmit"):
            return HookAnswer()
        self._memory().introduced.discard(self._asker)  # A resumed session has a new process.
        self._introduce(hook_parent)
        hold = None if self._report.source == "compact" else self._hold()
        if not hold and event == "UserPromptSubmit":
            return deferred_advice(self._service, self._asker.session)
        return refusal(hold) if hold else HookAnswer()

    def _holds(self) -> list[StandingHold]:
        with self._service.reading() as db:
            return standing_holds(db, running_rules(Workspace.of(self._service), db))

    def _stop(self) -> StandingHold | None:
        if not (holds := self._holds()):
            return None
        with self._service.reading() as db:
            return stop_on(db, holds, self._asker, self._service.clock())

    def _hold(self) -> StandingHold | None:
        if not self._holds():
            return None
        self._catch_up()  # Only its transcript may show that the session was already running.
        places = Places(self._service.config.source_settings)
        project = Project(self._agent.name, self._project or self._report.cwd, places)
        now = self._service.clock()
        lead = max(self._service.writer.time() - now, 0)
        with self._service.reading() as db:
            return hold_on(db, self._holds(), self._asker, project, now, lead)

    def _introduce(self, hook_parent: int) -> None:
        """Note the agent's process, and the session's run. If that fails, the holds are still looked at."""
        asker, introduced = self._asker, self._memory().introduced
        if asker in introduced:
            return
        try:
            if pid := agent_process(self._agent, hook_parent):
                register_agent(self._service.home, pid, asker.run or self._agent.name)
                if asker.session:
                    path = self._report.transcript_path
                    own = path if path.startswith("/") and path.endswith(".jsonl") else ""
                    note_session(self._service.home, pid, HookedSession(asker.session, own))
            if asker.session and asker.harness and asker.run:
                with self._service.writing() as db, admitting(db):
                    tie_session(db, asker.session, asker.harness, asker.run, self._service.clock())
        except Exception:
            _log.exception("a hooked session was not registered")
        else:
            introduced.add(asker)

    def _judge_call(self, question: Question) -> list[Objection]:
        """The rules have seen the call when this returns."""
        service, agent, report = self._service, self._agent, self._report
        self._catch_up()
        with service.writing() as db:
            apply_source_settings(db, service.config.source_settings, IngestTally())
            setting = setting_of(db, agent, report, self._project)
            attempt = attempt_of(self._memory().readers, agent, report, setting, service.clock())
            with admitting(db):
                event_id = admit_attempt(db, agent, attempt)
                service.writer.questions[event_id] = question
            try:
                service.tick_and_derive()
            finally:
                service.writer.questions.pop(event_id, None)
            with admitting(db):
                fires = answer_late(db, event_id, question, service.writer.now)
        return [Objection.of(fire) for fire in fires]

    def _record_refused(self, hook_parent: int) -> None:
        try:
            self._introduce(hook_parent)
            self._judge_call(Question(self._asker.session))  # No allowance passes a stop.
        except Exception:
            _log.exception("a refused call was not journalled")

    def _catch_up(self) -> None:
        """A transcript that cannot be read is no reason to leave the call unchecked."""
        for path in self._report.transcripts(self._agent):
            try:
                catch_up(self._service, path)
            except (RefusedError, OSError):
                _log.warning("a hook's transcript cannot be read", extra={"file": str(path)})

    def _memory(self) -> _Memory:
        now, memory = self._service.clock(), _memories.get(self._service)
        if memory is None or memory.settings != self._settings or not now < memory.until <= now + MINUTE:
            memory = _memories[self._service] = _Memory(self._settings, now + MINUTE, Readers(self._settings))
        return memory
