"""Logged fires and standing holds, as the operator lists and names them."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from backtest.explain.fires import add_logged_details
from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.text import clipped, shell_word, storable
from harness_policy.times import to_datetime
from policy_engine.live.fire_views import JudgedFire, count_fires, judged_fires, last_fire_times, with_text
from policy_engine.live.holds import StandingHold, open_holds
from policy_engine.live.running import Mode, stored_versions
from policy_engine.rules.rule import as_fire_id
from policy_service.runtime.period import logged_bounds
from policy_service.runtime.policy import loaded_rules
from policy_service.runtime.workspace import ShowingRequest, Workspace

_MOST_NAMED = 10
MOST_DETAILED = 200


class FiresRequest(ShowingRequest):
    """Which logged fires to list."""

    rule: str | None = None
    mode: Mode | None = None
    since: str = "all"
    """A duration counts back from `until`, or else from now."""
    limit: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """Keep only this many, the latest."""
    until: str | None = None
    details: Annotated[int, Field(ge=0, le=MOST_DETAILED)] = 0
    """How many of the latest get their details."""


class FireList(Model):
    """Some logged fires."""

    fires: list[JudgedFire]
    """Oldest first."""
    total: int
    """How many there are without the limit."""


class ListedHold(StandingHold):
    """A standing hold, with when and how it ends."""

    held: str
    """The name of the harness, or the id of the session."""
    ends: datetime | None
    """When it ends if the service keeps running and no event comes. None if it needs clearing."""
    clear_command: str


class ClearedHold(Model):
    """A hold, as clearing names it."""

    fire_id: str
    rule: str
    scope: str
    held: str


def clear_command(hold: StandingHold) -> str:
    held = _held(hold.scope, hold.harness, hold.session, hold.run)
    words = ["--rule", hold.rule, "--", held] if held.startswith("-") else [held, "--rule", hold.rule]
    return " ".join(["harness rules clear", *map(shell_word, words)])


def allow_command(fire_id: str) -> str:
    return f"harness rules allow {shell_word(fire_id)}"


def named_fire(db: Database, fire_id: str, if_backtested: str) -> JudgedFire:
    """The logged fire that the operator names. `if_backtested` says why no other will do."""
    listing = "`harness rules fires` lists the ids"
    if not as_fire_id(fire_id):
        raise UsageError(f'"{clipped(fire_id, 200)}" is not a fire id; {listing}')
    if not (fires := judged_fires(db, "id = $id", {"id": storable(fire_id)})):
        raise RefusedError(
            f'the fire log has no fire "{clipped(fire_id, 200)}", and one that only a '
            f"backtest found {if_backtested}; {listing}"
        )
    return fires[0]


def _held(scope: str, harness: str, session: str, run_id: str) -> str:
    return (harness if scope == "harness" else "") or session or run_id


def with_expiry(hold: StandingHold, ends: int | None) -> ListedHold:
    return ListedHold(
        **dict(hold),
        held=_held(hold.scope, hold.harness, hold.session, hold.run),
        ends=None if ends is None else to_datetime(ends),
        clear_command=clear_command(hold),
    )


def holds_named(db: Database, name: str) -> list[ClearedHold]:
    """Also those of a rule that is not running now, which would otherwise come back with it."""
    found, known = [], set[str]()
    for hold in open_holds(db):
        scope, harness, session, run_id = hold.scope, hold.harness, hold.session, hold.run
        held = _held(scope, harness, session, run_id)
        known.add(held)
        if name and name in ((harness,) if scope == "harness" else (harness, session, run_id)):
            found.append(ClearedHold(fire_id=hold.fire_id, rule=hold.rule, scope=scope, held=held))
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


def read_fire_log(workspace: Workspace, request: FiresRequest) -> FireList:
    tests = [f"{name} = ${name}" for name in ("rule", "mode") if getattr(request, name) is not None]
    since, until = logged_bounds(request.since, request.until, workspace.journal_time())
    tests += [] if until is None else ["time_us <= $until"]
    condition = " AND ".join(["time_us >= $since", *tests])
    with workspace.reading_log("operator", request.commands) as db:
        if request.rule is not None:
            _check_rule(workspace, db, request.rule)
        values = request.model_dump() | {"since": since, "until": until}
        total = count_fires(db, condition, values)
        fires = with_text(db, judged_fires(db, condition, values, request.limit))
        add_logged_details(db, fires[::-1][: request.details])
        return FireList(fires=fires, total=total)


def _check_rule(workspace: Workspace, db: Database, name: str) -> None:
    known = {version.rule for version in stored_versions(db)}
    if name not in known:
        known |= last_fire_times(db).keys()  # On a hub, it may be a member's own.
    if name not in known:
        known |= {entry.file.name for entry in loaded_rules(workspace)}
    if name not in known:
        hint = did_you_mean(name, known) or "; `harness rules list` gives the names"
        raise RefusedError(f'no rule is named "{clipped(name, 200)}"{hint}')
