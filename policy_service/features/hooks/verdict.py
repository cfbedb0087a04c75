"""What the acting rules say to a call: from the write that journals it, or from beside a busy writer.

Either way the one evaluator decides, and the fire log records what the agent was told.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from threading import Semaphore

from aggregates.admission import last_seq, show_with_journal
from fleet_memory.agents.observation import Observation
from fleet_memory.derive.continuation import Event, event_of
from fleet_memory.derive.increment import Increment
from fleet_memory.derive.lookups import root_session
from fleet_memory.derive.scripts import is_part
from fleet_memory.derive.tails import Phase, Tail, load_tails
from harness_policy.store.database import UnusableStoreError
from harness_policy.store.sql import transaction
from policy_engine.cel.tree import fields_read
from policy_engine.levels import Action, Level
from policy_engine.live.allowances import standing_allowance
from policy_engine.live.fire_log import last_fires
from policy_engine.live.running import RunningRule
from policy_engine.live.screen import Matched, Screen
from policy_engine.rules.message import PLACEHOLDER
from policy_service.features.hooks.answers import Objection
from policy_service.features.hooks.restraint import Asker
from policy_service.runtime.hook_queue import HookQueue
from policy_service.runtime.hook_report import Report
from policy_service.runtime.service import Service

_log = logging.getLogger(__name__)

WRITE_SECONDS = 0.1
"""How long a call waits for its write before it is judged beside it. If that is cheap, half of this."""
_CROWD, _CROWDED_SECONDS = 16, 2.0
"""One write reads the windows of so many calls far sooner than they could be read one by one."""
WINDOW_SECONDS = 3.0
"""How long it waits for windows that only the write can bring up to date."""
_HOLD_SECONDS = 1.0
"""How long it waits for its hold to be durable."""

_UNKNOWN_FIELDS = dict.fromkeys(("id", "harness", "run", "session", "unsupervised"))
"""What only admission can tell."""

_aside = Semaphore(2)
"""More at once would take the cores from the write that most of them are about to get."""
_SLOT_SECONDS = 6.0
"""After so long, a call is answered without its windows, well before its hook gives up."""

Told = Mapping[Matched, Action]


def candidates(service: Service, screen: Screen, attempt: Observation) -> list[RunningRule]:
    """The acting rules that may match a call's start."""
    writer, aliases = service.writer, service.config.source_settings.repo_aliases
    awake = [each for each in writer.running if each.version not in writer.suspended]
    return screen.candidates(awake, event_of(attempt, Tail(""), aliases) | _UNKNOWN_FIELDS)


def _patience(told: Told, skipped: list[RunningRule]) -> float:
    """How long the write is still worth waiting for, in all."""
    if skipped and not any(action is Action.DENY or action.stops for action in told.values()):
        return WINDOW_SECONDS
    return _HOLD_SECONDS if any(action.holds for action in told.values()) else 0


def _needs_run(running: RunningRule) -> bool:
    """Whether its verdict, its message or its action goes by the session's run."""
    named = fields_read(running.rule.program.root).union(PLACEHOLDER.findall(running.rule.message))
    return not running.level.interrupts or not named.isdisjoint(_UNKNOWN_FIELDS)


class Verdict:
    """The judging of one call's start."""

    def __init__(
        self, service: Service, queue: HookQueue, screen: Screen, report: Report, asker: Asker
    ) -> None:
        self._service, self._queue, self._screen = service, queue, screen
        self._report, self._asker = report, asker
        self._aliases = service.config.source_settings.repo_aliases

    @property
    def _attempt(self) -> Observation:
        assert self._report.attempt
        return self._report.attempt

    def objections(self) -> list[Objection]:
        """Submits the report. Raises the store's fault if that leaves the call unchecked."""
        report = self._report
        if not (rules := candidates(self._service, self._screen, self._attempt)):
            report.told = {}
            self._queue.submit(report)
            return []
        is_simple = self._is_simple(rules)
        if is_simple and (told := self._plain_denial(rules)):
            report.told = told
            self._queue.submit(report)
            return self._early(told, []) if report.answer_early(told) else [*map(Objection.of, report.fires)]
        began = time.monotonic()
        self._queue.submit(report)
        told, skipped = self._await_write(rules, began, is_simple)
        if not self._has_verdict(began + _patience(told, skipped) - time.monotonic()) and (
            report.answer_early(told)
            or (not self._has_verdict(WINDOW_SECONDS) and report.answer_early(told, force=True))
        ):
            return self._early(told, skipped)
        return [Objection.of(fire) for fire in report.fires]

    def _is_simple(self, rules: list[RunningRule]) -> bool:
        """Cooldowns and holds go by the very run. A script's part or a namesake may take another id."""
        is_plain = all(each.level.interrupts and not each.rule.program.aggregates for each in rules)
        return is_plain and not is_part(self._attempt) and not self._queue.may_know(self._attempt.id)

    def _plain_denial(self, rules: list[RunningRule]) -> Told:
        """An optimisation: a simple denial that the write could not word otherwise does not wait for it."""
        if all(each.level is not Level.DENY for each in rules) or any(map(_needs_run, rules)):
            return {}
        told, _ = self._without_windows(rules)
        return told if Action.DENY in told.values() else {}

    def _await_write(
        self, rules: list[RunningRule], began: float, is_simple: bool
    ) -> tuple[Told, list[RunningRule]]:
        """Returns once the write has a verdict, or else with one from beside it."""
        report, queue = self._report, self._queue
        if not self._is_crowded() and not queue.is_held_up(report):
            report.judged.wait(WRITE_SECONDS / 2)
        if report.has_verdict:
            return {}, []
        if is_simple or self._is_crowded():
            told, skipped = self._without_windows(rules)
            if is_simple or Action.DENY in told.values():
                return told, skipped
        # It looks only a few times: in a crowd, threads that poll take Python's lock from the write.
        for seconds in (WRITE_SECONDS, _CROWDED_SECONDS):
            if queue.is_held_up(report) or (seconds == _CROWDED_SECONDS and self._waiting() < _CROWD):
                break
            if report.judged.wait(began + seconds - time.monotonic()):
                break
        if not report.has_verdict and _aside.acquire(
            timeout=max(began + _SLOT_SECONDS - time.monotonic(), 0)
        ):
            try:
                with suppress(UnusableStoreError):
                    if not report.has_verdict and (complete := self._with_windows(rules)) is not None:
                        return complete, []
            finally:
                _aside.release()
        return ({}, []) if report.has_verdict else self._without_windows(rules)

    def _is_crowded(self) -> bool:
        return len(self._queue.unstored()) >= _CROWD

    def _waiting(self) -> int:
        """Hooks that have no answer yet. Answered ones also pile up behind an ingest, and need no windows."""
        return sum(each.told is None for each in self._queue.unstored())

    def _has_verdict(self, seconds: float) -> bool:
        return self._report.judged.wait(max(seconds, 0)) and self._report.has_verdict

    def _early(self, told: Told, skipped: list[RunningRule]) -> list[Objection]:
        if skipped:
            names = [each.rule.name for each in skipped]
            _log.warning("windowed rules skipped", extra={"rules": names, "event": self._attempt.id})
        said = [each for each, action in told.items() if action.is_said]
        if (fault := self._report.fault) and all(each.running.level is Level.HOLD for each in said):
            raise fault
        return [
            Objection(each.running.rule.name, each.running.level, each.message, each.fire_id) for each in said
        ]

    def _without_windows(self, rules: list[RunningRule]) -> tuple[Told, list[RunningRule]]:
        """What to tell the agent, and the rules that are left out. It needs no store."""
        now = self._service.writer.time()
        windowed = [each for each in rules if each.rule.program.aggregates]
        plain = [each for each in rules if not each.rule.program.aggregates]
        needs_run = any(map(_needs_run, plain))
        event = self._likely_event() if needs_run else event_of(self._attempt, Tail(""), self._aliases)
        with self._service.blank.cursor() as db:
            matched = list(self._screen.matches(db, plain, event, 1, now))
        return self._actions(matched, now), [each for each in windowed if each.level is not Level.HOLD]

    def _with_windows(self, rules: list[RunningRule]) -> Told | None:
        """On a snapshot, followed by what the write will add. None if only the write can tell that."""
        starts = [each.attempt for each in self._earlier() if each.attempt] + [self._attempt]
        reader, now = self._queue.reader, self._service.writer.time()
        with self._service.reading() as db, transaction(db):
            latest = reader.read(db, reader.changed(self._report.transcripts), self._service.clock())
            batches = [each.read_batch for each in latest.readings]
            parents = {child: parent for each in batches for child, parent in each.parents.items()}
            increment = Increment([seen for each in batches for seen in each.observations], parents, starts)
            increment.plan(db, self._service.intake.id_filter, on_snapshot=True)
            events = increment.events
            own = [n for n, event in enumerate(events) if event["id"] == increment.named.get(len(starts) - 1)]
            if latest.long or not own:
                return None
            seq = last_seq(db) + own[0] + 1
            show_with_journal(db, events, now)
            matched = list(self._screen.matches(db, rules, events[own[0]], seq, now))
        return self._actions(matched, now)

    def _likely_event(self) -> Event:
        """With the run that the session is known to be in, or else that which its first start begins."""
        asker, attempt = self._asker, self._attempt
        tail = Tail(attempt.session)
        with suppress(UnusableStoreError), self._service.reading() as db:
            root = root_session(db, attempt.session)
            tail = load_tails(db, [root])[root]
        own = [each.attempt for each in self._earlier() if each.attempt and each.session == asker.session]
        if asker.harness and asker.run:
            tail = Tail(tail.session, asker.harness, asker.run, Phase.TIED)
        elif not tail.extend(first := [*own, attempt][0]) and not tail.run:
            (tail := Tail(tail.session)).extend(first)
        return event_of(attempt, tail, self._aliases)

    def _actions(self, matched: Sequence[Matched], now: int) -> Told:
        """As the fire log will: advice obeys its cooldown, and an allowance lets the call through once."""
        if not matched:
            return {}
        report, earlier = self._report, self._earlier()
        actions = {each: Action(each.running.level) for each in matched}
        unlogged = {(each.running.version, each.key) for other in earlier for each in other.told or ()}
        is_spent = any(
            (other.session, other.request) == (report.session, report.request)
            and Action.ALLOWED in (other.told or {}).values()
            for other in earlier
        )
        with suppress(UnusableStoreError), self._service.reading() as db:
            for each in matched:
                version, cooldown = each.running.version, each.running.rule.fire_cooldown
                if actions[each] is Action.ADVISE and (
                    (version, each.key) in unlogged or each.key in last_fires(db, version, now - cooldown)
                ):
                    del actions[each]
            refusing = [each for each, action in actions.items() if action.refuses]
            may_pass = refusing and not is_spent and not any(action.stops for action in actions.values())
            versions = [each.running.version for each in refusing]
            if may_pass and standing_allowance(db, report.session, report.request, versions, now):
                actions |= dict.fromkeys(refusing, Action.ALLOWED)
        return actions

    def _earlier(self) -> list[Report]:
        queued = self._queue.unstored()
        return queued[: queued.index(self._report)] if self._report in queued else queued
