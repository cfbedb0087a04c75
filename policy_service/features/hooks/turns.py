"""The end of a turn, as its hook reports it, and the advice that it leaves for the next."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from aggregates.admission import admitting
from fleet_memory.agents.agent import Agent
from fleet_memory.agents.base import HookContext
from fleet_memory.agents.formats import Readers
from fleet_memory.derive.hooked import admit_turn_end
from fleet_memory.derive.update import attribute_stale
from fleet_memory.ingest.editions import apply_source_settings
from fleet_memory.ingest.tally import IngestTally
from harness_policy.store.database import UnusableStoreError
from policy_engine.live.fire_log import answer_late, has_deferred, take_deferred
from policy_engine.live.questions import Question, begin_turn
from policy_service.features.hooks.answers import HookAnswer, Objection, answer_to_call, answer_to_turn_end
from policy_service.features.hooks.attempts import Setting
from policy_service.features.hooks.report import HookInput
from policy_service.runtime.service import Service

_log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 6.0
"""For the write to begin. After that the hook is about to give up, and the log must not claim an answer."""


def is_judged(service: Service, report: HookInput) -> bool:
    """Whether any rule has a use for the end of this turn. A subagent's is not the run's."""
    wanted = any(each.rule.on == "turn_end" for each in service.writer.running)
    return wanted and bool(report.session_id) and not report.agent_id


def judge_turn_end(
    service: Service, agent: Agent, report: HookInput, setting: Setting, readers: Readers
) -> HookAnswer:
    """Bring the session's transcript up to date first."""
    question = Question(report.session_id, ends_turn=True, is_last_turn=report.is_last_turn)
    writer = service.writer
    context = HookContext(report.session_id, report.cwd, setting.project_folder, setting.branch)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with service.writing() as db:
        apply_source_settings(db, service.config.source_settings, IngestTally())
        with admitting(db, urgent=True):
            if not report.stop_hook_active:
                begin_turn(db, report.session_id)
            if time.monotonic() > deadline:
                _log.warning("a turn's end was not judged, since the store was busy")
                return HookAnswer()
            reader = readers.of_agent(agent.name, Path(report.transcript_path), setting.reader_state)
            event_id = admit_turn_end(db, reader.hooked_turn_end(context, service.clock()))
            writer.questions[event_id] = question
            try:
                attribute_stale(db, service.settled_until)
            finally:
                del writer.questions[event_id]
            fires = answer_late(db, event_id, question, writer.running, writer.now)
    return answer_to_turn_end([Objection.of(fire) for fire in fires])


def deferred_advice(service: Service, session: str) -> HookAnswer:
    """What the ends of earlier turns left for this one, from the rules that are still in force."""
    on_turns = [each for each in service.writer.running if each.rule.on == "turn_end"]
    if not on_turns:
        return HookAnswer()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    in_force = {each.version for each in on_turns if each.acts}
    with suppress(UnusableStoreError), service.writing() as db:  # No prompt is refused for want of advice.
        if has_deferred(db, session):
            with admitting(db, urgent=True):
                if time.monotonic() > deadline:
                    return HookAnswer()
                fires = take_deferred(db, session, in_force)
            return answer_to_call([Objection.of(fire) for fire in fires])
    return HookAnswer()
