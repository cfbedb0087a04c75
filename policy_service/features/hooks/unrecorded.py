"""Judging a call while the store cannot take it, as on a full disk.

A rule without aggregates needs no history, so a store in memory gives the verdict that the real one would.
"""

from dataclasses import replace

from aggregates.admission import admitting
from aggregates.journal import Span, rows_by_seq
from fleet_memory.agents.agent import Agent
from fleet_memory.agents.formats import Readers
from fleet_memory.derive.admit import admit_observations
from fleet_memory.derive.ties import tie_session
from fleet_memory.derive.update import update_derived
from fleet_memory.ingest.editions import apply_source_settings
from fleet_memory.ingest.tally import IngestTally
from harness_policy.store.database import scratch_store
from policy_engine.evaluation.matches import find_matches
from policy_engine.evaluation.plan import Plan
from policy_engine.rules.message import EVENT_FIELDS, fill_message
from policy_service.features.hooks.attempts import attempt_of, setting_of
from policy_service.features.hooks.report import HookInput
from policy_service.features.hooks.restraint import Asker
from policy_service.runtime.service import Service


def unrecorded_stop(
    service: Service, agent: Agent, report: HookInput, asker: Asker, project: str
) -> tuple[str, str] | None:
    """The rule in force that stops this call, and its message. No fire is logged, and no hold placed."""
    stops = [each.rule for each in service.writer.running if each.restrains and each.level.stops]
    rules = [rule for rule in stops if rule.on == "run_event" and not rule.program.aggregates]
    if not rules or report.hook_event_name != "PreToolUse":
        return None
    settings = service.config.source_settings
    with scratch_store() as db:
        readers = Readers(replace(settings, repo_aliases={}))  # `[repos]` is applied on admission.
        setting = setting_of(db, agent, report, project)
        attempt = attempt_of(readers, agent, report, setting, service.clock())
        at = attempt.at_us
        apply_source_settings(db, settings, IngestTally())
        with admitting(db):
            if asker.session and asker.harness and asker.run:
                tie_session(db, asker.session, asker.harness, asker.run, at)
            admit_observations(db, [attempt], {})
        update_derived(db, settings, at)
        for rule in rules:
            found = find_matches(db, Plan.of(rule.program), rule.target, Span(at, at), True)
            seqs = {match[1] for key, matches in found.by_key.items() if key for match in matches}
            for event in rows_by_seq(db, seqs, EVENT_FIELDS).values() if seqs else ():
                if event["type"] == "attempt":
                    return rule.name, fill_message(rule.message, rule.name, rule.level, at, event, ())
    return None
