"""`rules allow`: which refusals the operator can lift, and the record of it."""

import logging
from datetime import datetime

from aggregates.admission import admitting
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.times import to_datetime, to_micros
from policy_engine.levels import Action
from policy_engine.live.allowances import LIFETIME, give_allowance
from policy_engine.live.clock import last_time
from policy_engine.live.fire_log import LiveFire, logged_fires, question_of
from policy_service.features.fires import named_fire
from policy_service.runtime.workspace import Workspace

_log = logging.getLogger(__name__)


class AllowRequest(Model):
    """The fire whose call is to be let through."""

    fire_id: str


class Allowance(Model):
    """The operator's leave for one refused call to run once."""

    fire_id: str
    session: str
    rules: list[str]
    """All that refused the call. It passes these, and no other."""
    until: datetime


def allow(workspace: Workspace, request: AllowRequest) -> Allowance:
    with workspace.writing() as db, admitting(db):
        now = max(workspace.journal_time(), last_time(db))
        fire = named_fire(db, request.fire_id, "refused nothing")
        beside = logged_fires(db, "seq = $seq", {"seq": fire.seq})
        if cause := _obstacle(db, fire, beside, now):
            raise RefusedError(cause)
        give_allowance(db, fire.id, fire.seq, now)
        session = question_of(db, fire.id).session
    _log.info("call allowed", extra={"rule": fire.rule, "hash": fire.hash})
    rules = sorted({each.rule for each in beside if each.action.refuses})
    return Allowance(
        fire_id=fire.id, session=session, rules=rules, until=to_datetime(workspace.now() + LIFETIME)
    )


def _obstacle(db: Database, fire: LiveFire, beside: list[LiveFire], now: int) -> str:
    if fire.mode == "shadow":
        return f"{fire.rule} was in shadow, so this fire refused nothing"
    if fire.action.holds:
        return (
            "this fire placed a hold, which no allowance passes; `harness rules holds` says how to clear it"
        )
    if fire.action is Action.ALLOWED:
        return "this fire's call was let through; to allow it again, name the fire that refused it"
    if not fire.action.refuses:
        return f'only a call refused by "ask" or "deny" can be allowed; here {fire.action.description}'
    if not question_of(db, fire.id).request:
        return "this fire is of a turn's end or of a stopped session, so there is no call to allow"
    if stop := next((each for each in beside if each.action.stops), None):
        return (
            f"{stop.rule} stopped the same call, and no allowance passes a stop; "
            "`harness rules holds` says how to clear it"
        )
    if now >= to_micros(fire.at) + LIFETIME:
        return "this call was refused over an hour ago; have the agent try it again, and allow the new fire"
    return ""
