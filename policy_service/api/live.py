"""Operations on what the service has recorded: its fires, its holds, and the operator's verdicts."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import Field

from aggregates.admission import admitting
from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.models import Model
from harness_policy.store.sql import Database, run, scalar
from harness_policy.text import clipped, shell_word, storable
from harness_policy.times import to_datetime
from policy_engine.live.fire_log import FireVerdict, JudgedFire, judged_fires, record_verdict
from policy_engine.live.holds import StandingHold, end_holds, expected_ends, standing_holds
from policy_engine.live.running import Mode
from policy_engine.rules.rule import as_fire_id
from policy_engine.verify.replay import Verification, verify
from policy_service.api.operation import operation
from policy_service.runtime.period import logged_bounds
from policy_service.runtime.policy import loaded_rules, running_rules
from policy_service.runtime.workspace import Workspace

_MOST_NAMED = 10


class FiresRequest(Model):
    rule: str | None = None
    mode: Mode | None = None
    since: str = "all"
    """A duration counts back from `until`, or else from now."""
    limit: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """Keep only this many, the latest."""
    until: str | None = None


class FireList(Model):
    fires: list[JudgedFire]
    """Oldest first."""
    total: int
    """How many there are without the limit."""


class HoldOutlook(StandingHold):
    held: str
    """The name of the harness, or the id of the session."""
    ends: datetime | None
    """When it ends if the service keeps running and no event comes. None if it needs clearing."""
    clear_command: str


class HoldList(Model):
    holds: list[HoldOutlook]


class ClearRequest(Model):
    name: str
    """A harness, or the session or run of a hold on one session."""
    rule: str | None = None


class ClearedHold(Model):
    fire_id: str
    rule: str
    scope: str
    held: str


class Cleared(Model):
    cleared: list[ClearedHold]
    remaining: list[ClearedHold]
    """The holds of other rules on the same name."""


class VerdictRequest(Model):
    fire_id: str
    verdict: FireVerdict


@dataclass(frozen=True)
class LiveService:
    workspace: Workspace

    @operation("RuleService", "ListFires", "read")
    def fires(self, request: FiresRequest) -> FireList:
        tests = [f"{name} = ${name}" for name in ("rule", "mode") if getattr(request, name) is not None]
        since, until = logged_bounds(request.since, request.until, self.workspace.journal_time())
        tests += [] if until is None else ["time_us <= $until"]
        condition = " AND ".join(["time_us >= $since", *tests])
        with self.workspace.reading_log() as db:
            if request.rule is not None:
                self._check_rule(db, request.rule)
            values = request.model_dump() | {"since": since, "until": until}
            total = scalar(db, f"SELECT count(*) FROM fires WHERE {condition}", values)
            return FireList(fires=judged_fires(db, condition, values, request.limit), total=total)

    @operation("RuleService", "ListHolds", "read")
    def holds(self) -> HoldList:
        with self.workspace.reading_log() as db:
            running = running_rules(self.workspace, db)
            holds = standing_holds(db, running)
            holding = {(hold.rule, hold.hash) for hold in holds}
            rules = [each.rule for each in running if each.version in holding]
            ends = expected_ends(db, rules, self.workspace.journal_time())
        return HoldList(holds=[outlook_of(hold, ends.get(hold.fire_id)) for hold in holds])

    @operation("RuleService", "ClearHolds", "control")
    def clear(self, request: ClearRequest) -> Cleared:
        from policy_service.features.hooks.holds_file import note_holds_changed

        with self.workspace.writing() as db, admitting(db):
            holds = _holds_named(db, request.name)
            cleared = [hold for hold in holds if request.rule in (None, hold.rule)]
            if not cleared:
                rules = ", ".join(sorted({hold.rule for hold in holds}))
                raise RefusedError(f'"{request.name}" is not held by "{request.rule}", but by {rules}')
            end_holds(db, [hold.fire_id for hold in cleared], "cleared", self.workspace.journal_time())
        note_holds_changed(self.workspace)
        return Cleared(cleared=cleared, remaining=[hold for hold in holds if hold not in cleared])

    @operation("RuleService", "GiveVerdict", "control")
    def verdict(self, request: VerdictRequest) -> JudgedFire:
        wanted, listing = {"id": storable(request.fire_id)}, "`harness rules fires` lists the ids"
        if not as_fire_id(request.fire_id):
            raise UsageError(f'"{clipped(request.fire_id, 200)}" is not a fire id; {listing}')
        with self.workspace.writing() as db, admitting(db):
            if not (fires := judged_fires(db, "id = $id", wanted)):
                raise RefusedError(
                    f'the fire log has no fire "{clipped(request.fire_id, 200)}", and one that only a '
                    f"backtest found takes no verdict; {listing}"
                )
            record_verdict(db, fires[0].id, request.verdict, self.workspace.now())
        return fires[0].model_copy(update={"verdict": request.verdict})

    @operation("RuleService", "Verify", "read", heavy=True)
    def verify(self) -> Verification:
        with self.workspace.reading_log() as db:
            return verify(db)

    def _check_rule(self, db: Database, name: str) -> None:
        known = {rule for (rule,) in db.execute("SELECT rule FROM rule_versions").fetchall()}
        if name not in known:
            known |= {entry.file.name for entry in loaded_rules(self.workspace)}
        if name not in known:
            hint = did_you_mean(name, known) or "; `harness rules list` gives the names"
            raise RefusedError(f'no rule is named "{clipped(name, 200)}"{hint}')


def clear_command(hold: StandingHold) -> str:
    held = _held(hold.scope, hold.harness, hold.session, hold.run)
    words = ["--rule", hold.rule, "--", held] if held.startswith("-") else [held, "--rule", hold.rule]
    return " ".join(["harness rules clear", *map(shell_word, words)])


def _held(scope: str, harness: str, session: str, run_id: str) -> str:
    return (harness if scope == "harness" else "") or session or run_id


def outlook_of(hold: StandingHold, ends: int | None) -> HoldOutlook:
    return HoldOutlook(
        **dict(hold),
        held=_held(hold.scope, hold.harness, hold.session, hold.run),
        ends=None if ends is None else to_datetime(ends),
        clear_command=clear_command(hold),
    )


def _holds_named(db: Database, name: str) -> list[ClearedHold]:
    """Also those of a rule that is not running now, which would otherwise come back with it."""
    query = (
        "SELECT fire_id, rule, scope, harness, session, run FROM holds WHERE ended_us IS NULL ORDER BY seq"
    )
    found, known = [], set[str]()
    for fire_id, rule, scope, harness, session, run_id in run(db, query).fetchall():
        held = _held(scope, harness, session, run_id)
        known.add(held)
        if name and name in ((harness,) if scope == "harness" else (harness, session, run_id)):
            found.append(ClearedHold(fire_id=fire_id, rule=rule, scope=scope, held=held))
        elif harness:
            known.add(harness)
    if not found:
        others = (
            f"; there are holds on {', '.join(sorted(known)[:_MOST_NAMED])}"
            if known
            else ", nor is anything else"
        )
        raise RefusedError(f'"{clipped(name, 200)}" is not held{did_you_mean(name, known) or others}')
    return found
