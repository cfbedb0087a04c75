"""What the service has recorded: its fires, its holds, the operator's verdicts, and their summaries."""

from aggregates.admission import admitting
from backtest.explain.fires import add_logged_details
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.times import DAY
from policy_engine.live.fire_views import (
    UNJUDGED,
    FireVerdict,
    JudgedFire,
    count_fires,
    fires_by_day,
    judged_fires,
    record_verdict,
    with_text,
)
from policy_engine.live.holds import end_holds, expected_ends
from policy_engine.verify.replay import Verification, verify
from policy_service.api.operation import OperationGroup, operation
from policy_service.features.allow import Allowance, AllowRequest, allow
from policy_service.features.fires import (
    ClearedHold,
    FireList,
    FiresRequest,
    ListedHold,
    holds_named,
    named_fire,
    read_fire_log,
    with_expiry,
)
from policy_service.runtime.policy import holds_in_force, running_rules
from policy_service.runtime.workspace import ShowingRequest

_LATEST_OF_A_RULE = 3
_DAYS = 14


class HoldList(Model):
    """The standing holds."""

    holds: list[ListedHold]


class ClearRequest(Model):
    """Whose holds to end, and of which rule if not of all."""

    name: str
    """A harness, or the session or run of a hold on one session."""
    rule: str | None = None


class Cleared(Model):
    """The holds that were ended, and those that still stand."""

    cleared: list[ClearedHold]
    remaining: list[ClearedHold]
    """The holds of other rules on the same name."""


class VerdictRequest(Model):
    """The operator's verdict on a logged fire."""

    fire_id: str
    verdict: FireVerdict


class ShadowFires(Model):
    """A rule's shadow fires that have no verdict."""

    rule: str
    unjudged: int
    latest: list[JudgedFire]
    """Of those, newest first."""


class UnjudgedRequest(ShowingRequest):
    """Whether the shadow fires that wait are to come with command text."""


class ShadowFeed(Model):
    """The shadow fires that wait for a verdict, by rule."""

    rules: list[ShadowFires]
    """Those that are in shadow now, and have a fire without a verdict."""


class DailyFires(Model):
    """How often one rule fired on each day."""

    rule: str
    counts: list[int]
    """For each UTC day, ending with today."""


class FireDays(Model):
    """The logged fires of the latest days, by rule."""

    days: int
    rules: list[DailyFires]
    """Only those that fired."""


class LiveService(OperationGroup):
    """The operations under `Api.live`."""

    @operation("RuleService", "ListFires", "read")
    def fires(self, request: FiresRequest) -> FireList:
        return read_fire_log(self.workspace, request)

    @operation("RuleService", "ListHolds", "read")
    def holds(self) -> HoldList:
        with self.workspace.reading_log("operator") as db:
            running = running_rules(self.workspace, db)
            holds = holds_in_force(self.workspace, db, running)
            holding = {(hold.rule, hold.hash) for hold in holds}
            rules = [each.rule for each in running if each.version in holding]
            ends = expected_ends(db, rules, self.workspace.journal_time())
        return HoldList(holds=[with_expiry(hold, ends.get(hold.fire_id)) for hold in holds])

    @operation("RuleService", "ClearHolds", "control")
    def clear(self, request: ClearRequest) -> Cleared:
        from policy_service.features.hooks.holds_file import note_holds_changed

        with self.workspace.writing() as db, admitting(db):
            holds = holds_named(db, request.name)
            cleared = [hold for hold in holds if request.rule in (None, hold.rule)]
            if not cleared:
                rules = ", ".join(sorted({hold.rule for hold in holds}))
                raise RefusedError(f'"{request.name}" is not held by "{request.rule}", but by {rules}')
            end_holds(db, [hold.fire_id for hold in cleared], "cleared", self.workspace.journal_time())
        note_holds_changed(self.workspace)
        return Cleared(cleared=cleared, remaining=[hold for hold in holds if hold not in cleared])

    @operation("RuleService", "GiveVerdict", "control")
    def verdict(self, request: VerdictRequest) -> JudgedFire:
        with self.workspace.writing() as db, admitting(db):
            fire = named_fire(db, request.fire_id, "takes no verdict")
            record_verdict(db, fire.id, request.verdict, self.workspace.now())
        return fire.model_copy(update={"verdict": request.verdict})

    @operation("RuleService", "AllowCall", "control")
    def allow(self, request: AllowRequest) -> Allowance:
        """Let the call that a fire refused through once, in its session and within an hour."""
        return allow(self.workspace, request)

    @operation("RuleService", "Verify", "read", heavy=True)
    def verify(self) -> Verification:
        with self.workspace.reading_log("operator") as db:
            return verify(db)

    @operation("RuleService", "ListUnjudgedFires", "read")
    def unjudged(self, request: UnjudgedRequest) -> ShadowFeed:
        """The shadow fires that wait for a verdict, by rule."""
        found = []
        with self.workspace.reading_log("operator", request.commands) as db:
            versions = (each.version for each in running_rules(self.workspace, db) if each.mode == "shadow")
            for rule, rule_hash in sorted(versions):
                values = {"rule": rule, "hash": rule_hash}
                unjudged = f"mode = 'shadow' AND rule = $rule AND hash = $hash AND {UNJUDGED}"
                if count := count_fires(db, unjudged, values):
                    fires = judged_fires(db, unjudged, values, _LATEST_OF_A_RULE)
                    fires = with_text(db, fires)
                    add_logged_details(db, fires)
                    found.append(ShadowFires(rule=rule, unjudged=count, latest=fires[::-1]))
        return ShadowFeed(rules=found)

    @operation("RuleService", "CountFiresByDay", "read")
    def fire_days(self) -> FireDays:
        """The logged fires of the last two weeks."""
        first = self.workspace.now() // DAY - _DAYS + 1
        with self.workspace.reading_log() as db:
            rows = fires_by_day(db, first * DAY).items()
        days = range(first, first + _DAYS)
        return FireDays(
            days=_DAYS,
            rules=[DailyFires(rule=rule, counts=[by.get(day, 0) for day in days]) for rule, by in rows],
        )
