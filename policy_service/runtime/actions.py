"""The outbox: doing what committed fires have queued. Each attempt has a thread, so none delays another."""

import logging
from collections import Counter
from threading import Event, Thread

from aggregates.admission import admitting
from aggregates.journal import served_since
from harness_policy.store.sql import Database
from harness_policy.times import HOUR, MINUTE, SECOND
from policy_engine.live.actions import (
    QueuedAction,
    due_actions,
    past_the_rate,
    queue_summary,
    record_attempts,
    rules_to_sum_up,
    summary_under,
)
from policy_engine.live.engine import Outcome
from policy_engine.live.fire_log import LiveFire, fires_with_ids, note_target_gone
from policy_engine.live.hub_holds import fires_behind
from policy_engine.live.member_fires import announced_by_members
from policy_engine.rules.rule import parse_fire_id
from policy_service.runtime.notify import deliver
from policy_service.runtime.service import Service
from policy_service.runtime.stops import BY_COMMAND, TARGET_GONE, ActionResult, release, stop

_log = logging.getLogger(__name__)

PAUSES = (2 * SECOND, 10 * SECOND, 30 * SECOND, 2 * MINUTE, 5 * MINUTE, 15 * MINUTE)
"""Between attempts. When they are used up, the action has failed."""

STALE_AFTER = HOUR
"""Of the service's running, since the clock may jump. A release or a summary is never stale."""

_NOTICES = ("notify", "summary")
_GATHERED = ActionResult("gathered")

_MOST_AT_ONCE = 32
"""Of each kind, so that notifications never take a stop's place."""

_MOST_NOTICES_A_STEP = 2000
"""Each attempt that ends brings a step, so no step may read the whole of a long queue."""


class Outbox:
    """An action is recorded after it is done, so a crash in between repeats it, with the same fire id."""

    def __init__(self, service: Service) -> None:
        self.wake = Event()
        self._service = service
        self._begun: set[QueuedAction] = set()
        self._results: dict[QueuedAction, ActionResult] = {}
        self._reached: dict[tuple[str, str], set[object]] = {}
        service.writer.listeners.append(self._hear)

    @property
    def busy(self) -> bool:
        return bool(self._begun)

    def step(self) -> None:
        """Record the attempts that have ended, and begin those that are due. It waits for none."""
        try:
            self._record(dict(self._results))
            self._sum_up()
        finally:
            self._begin_due()  # a full disk must not keep a stop from happening

    def _hear(self, outcome: Outcome) -> None:
        if outcome.fires:
            self.wake.set()

    def _sum_up(self) -> None:
        now = self._service.writer.time()
        with self._service.reading() as db:
            rules = rules_to_sum_up(db, now)
        for rule in rules:
            with self._service.writing() as db, admitting(db):
                queue_summary(db, rule, now)

    def _begin_due(self) -> None:
        service, now = self._service, self._service.writer.time()
        begun = {action[:2] for action in self._begun}
        with service.reading() as db:
            due = [action for action in due_actions(db, now, _MOST_NOTICES_A_STEP) if action[:2] not in begun]
            stale = served_since(db, STALE_AFTER) if due else 0
            foregone = {action: result for action in due if (result := self._foregone(action, stale))}
            foregone |= self._announced(db, [action for action in due if action not in foregone])
            foregone |= self._gathered(db, [action for action in due if action not in foregone])
            chosen = self._choose(db, [action for action in due if action not in foregone])
            if chosen:
                ids = [each.fire_id for each in chosen]
                fires = {fire.id: fire for fire in (*fires_behind(db, ids), *fires_with_ids(db, ids))}
                for action in chosen:
                    self._begun.add(action)
                    Thread(target=self._attempt, args=(action, fires[action.fire_id]), daemon=True).start()
        self._record(foregone)

    def _foregone(self, action: QueuedAction, stale_before: int) -> ActionResult | None:
        """The result of an action that needs no attempt."""
        notify = self._service.config.notify
        if action.kind in _NOTICES and not (notify.command or notify.urls):
            return ActionResult("done", "nobody to notify")
        if (
            action.kind in ("notify", "stop")
            and action.detail != BY_COMMAND
            and action.created_us < stale_before
        ):
            return ActionResult("dropped", "; ".join(filter(None, ["stale", action.detail])))
        return None

    def _announced(self, db: Database, due: list[QueuedAction]) -> dict[QueuedAction, ActionResult]:
        notices = {action.fire_id: action for action in due if action.kind == "notify"}
        known = announced_by_members(db, notices) if notices and self._service.config.server.members else ()
        return {notices[fire]: ActionResult("done", "its machine has logged it") for fire in known}

    def _gathered(self, db: Database, due: list[QueuedAction]) -> dict[QueuedAction, ActionResult]:
        fresh = [action for action in due if action.kind == "notify" and not action.attempts]
        begun = [(action.fire_id, action.created_us) for action in self._begun if action.kind == "notify"]
        past = past_the_rate(db, {action.fire_id: action.created_us for action in fresh}, begun)
        return {action: _GATHERED for action in fresh if action.fire_id in past}

    def _choose(self, db: Database, due: list[QueuedAction]) -> list[QueuedAction]:
        """A harness's stops and releases go one at a time, and a release waits for its other holds."""
        held = set()
        if any(action.kind == "release" for action in due):
            holds = self._service.writer.holds(db)
            held = {hold.harness for hold in holds if hold.scope == "harness"}
        counts = Counter(action.kind for action in self._begun)
        taken = {action.harness for action in self._begun if action.kind not in _NOTICES}
        chosen = []
        for action in due:
            if counts[action.kind] >= _MOST_AT_ONCE or (action.kind == "release" and action.harness in held):
                continue
            if action.kind not in _NOTICES:
                if action.harness in taken:
                    continue
                taken.add(action.harness)
            counts[action.kind] += 1
            chosen.append(action)
        return chosen

    def _attempt(self, action: QueuedAction, fire: LiveFire) -> None:
        try:
            if action.kind in _NOTICES:
                summary = None
                if action.kind == "summary":
                    with self._service.reading() as db:
                        summary = summary_under(db, fire.id)
                why = deliver(
                    self._service.config, fire, self._reached.setdefault(action[:2], set()), summary
                )
                result = ActionResult("pending", why) if why else ActionResult("done")
            else:
                result = (stop if action.kind == "stop" else release)(self._service, fire)
        except Exception as error:
            result = ActionResult("pending", type(error).__name__)  # its message may quote an agent's text
        if result.state == "pending" and action.attempts >= len(PAUSES):
            result = ActionResult("failed", result.detail)
        self._results[action] = result
        self.wake.set()

    def _record(self, results: dict[QueuedAction, ActionResult]) -> None:
        if not results:
            return
        now = self._service.writer.time()
        attempts = [
            (action, *result, now + PAUSES[action.attempts] if result.state == "pending" else 0)
            for action, result in results.items()
        ]
        with self._service.writing() as db, admitting(db):
            record_attempts(db, attempts)
            for action, result in results.items():
                if result == TARGET_GONE:
                    note_target_gone(db, action.fire_id)
        for action, result in results.items():
            self._begun.discard(action)
            self._results.pop(action, None)
            if result.state != "pending":
                self._reached.pop(action[:2], None)
            level = (
                logging.INFO
                if result.state == "done" or result in (TARGET_GONE, _GATHERED)
                else logging.WARNING
            )
            rule = parse_fire_id(action.fire_id).rule  # the rest of the id may be an agent's text
            _log.log(level, "action", extra={"rule": rule, "kind": action.kind, **result._asdict()})
