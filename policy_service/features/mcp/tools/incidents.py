"""Bad endings, and what led to them. These tools see the whole fleet."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from aggregates.journal import Span, native_events
from backtest.mining.endings import ENDINGS, RunEndings, read_runs
from fleet_memory.wrapper import MAX_ITEMS, Item, Wrapped, wrap
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.sql import run
from harness_policy.times import format_time
from policy_service.features.calling import CallingAgent
from policy_service.features.mcp.tool import Skip
from policy_service.runtime.period import stored_span
from policy_service.runtime.workspace import Workspace

_SORTS = [ending.name for ending in ENDINGS if ending.name != "any_bad_close"]
_DETAILS = ("harness", "repo", "branch", "reason", "cause_digest")
_LATEST = ", ".join(f"arg_max({name}, (time_us, seq)) FILTER ({name} <> '')" for name in _DETAILS)
_OF_RUNS = f"""SELECT run, {_LATEST} FROM journal
    WHERE kind = 'run_event' AND time_us BETWEEN $since AND $until GROUP BY run"""
_IN_THE_HEADER = ("id", "type", "run", "harness", "repo", "session")


class IncidentsQuery(Model):
    days: int = Field(30, ge=1, le=365, description="How far to look back from the newest event.")
    ending: str = Field("", description=f"Only this sort of ending: {', '.join(_SORTS)}.")
    harness: str = Field("", description="Only this harness.")
    skip: Skip = 0

    @field_validator("ending")
    @classmethod
    def _is_an_ending(cls, ending: str) -> str:
        if ending and ending not in _SORTS:
            raise ValueError(f"choose one of {', '.join(_SORTS)}")
        return ending


class RunQuery(Model):
    run: str = Field(min_length=1, max_length=1024, description="Such as an incident's id.")
    oldest_first: bool = False
    edges: bool = Field(False, description="Also the many edge_added and edge_ended events.")
    skip: Skip = 0


def list_incidents(workspace: Workspace, _: CallingAgent, query: IncidentsQuery) -> Wrapped:
    with workspace.reading() as db:
        span = stored_span(db, f"{query.days}d", None, workspace.now())
        rows = run(db, _OF_RUNS, vars(span)).fetchall()
        details = {name: dict(zip(_DETAILS, values, strict=True)) for name, *values in rows}
        runs = [each for each in read_runs(db, span) if query.harness in ("", details[each.name]["harness"])]
    counts = Counter(sort for each in runs for sort in _endings(each))
    totals = {"since": format_time(span.since), "until": format_time(span.until), "runs": len(runs), **counts}
    bad = [each for each in runs if _endings(each) and query.ending in ("", *each.ended)]
    bad.sort(key=lambda each: max(each.ended.values()), reverse=True)
    summary = Item(id="totals", kind="summary", untrusted=False, text=_fields(totals))
    return wrap([summary, *(_incident(each, details[each.name]) for each in bad)][query.skip :])


def run_events(workspace: Workspace, _: CallingAgent, query: RunQuery) -> Wrapped:
    with workspace.reading(show="if_allowed") as db:
        extent = "SELECT min(time_us), max(time_us) FROM journal WHERE run = ?"
        ((since, until),) = db.execute(extent, [query.run]).fetchall()
        if since is None:
            raise RefusedError("the journal has no such run; use an id from list_incidents")
        events = [each for some in native_events(db, Span(since, until), {"run": query.run}) for each in some]
    events = [each for each in events if query.edges or not each["type"].startswith("edge_")]
    rest = (events if query.oldest_first else events[::-1])[query.skip :]
    return wrap(map(_event, rest[:MAX_ITEMS]), total=len(rest))


def _endings(ran: RunEndings) -> dict[str, int]:
    return {sort: ran.ended[sort] for sort in _SORTS if sort in ran.ended}


def _incident(ran: RunEndings, details: Mapping[str, str | None]) -> Item:
    times = {sort: format_time(at) for sort, at in _endings(ran).items()}
    more = {name: value for name, value in details.items() if value and name not in _IN_THE_HEADER}
    return Item(
        id=ran.name,
        kind="incident",
        scope=_scope(details["repo"]),
        status=",".join(times),
        source=details["harness"] or "",
        text=_fields({"began": format_time(ran.start), **times, "events": ran.rows, **more}),
    )


def _event(event: Mapping[str, Any]) -> Item:
    return Item(
        id=event["id"],
        kind=event["type"],
        scope=_scope(event.get("repo")),
        source=event.get("harness", ""),
        text=_fields({name: value for name, value in event.items() if name not in _IN_THE_HEADER}),
    )


def _scope(repo: str | None) -> str:
    return f"project:{repo}" if repo else ""


def _fields(fields: Mapping[str, object]) -> str:
    """JSON that the wrapper need not alter."""
    text = json.dumps(fields, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(fields)
