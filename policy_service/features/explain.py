"""Finding the rule, event and replay that a request to explain a fire is about."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from aggregates.command_text import shows_transcripts
from aggregates.windows import AFTER_EVENTS
from backtest.explain.authority import mode_of
from backtest.explain.evidence import calls_behind
from backtest.explain.fires import explain_event, explain_logged, notes_on_text
from backtest.explain.results import Explanation, Place
from fleet_memory.ingest.editions import locations_of
from fleet_memory.ingest.excerpt import read_excerpt
from harness_policy.errors import RefusedError, UsageError
from harness_policy.store.sql import Database, run
from harness_policy.text import clipped, shell_word, storable
from harness_policy.times import MINUTE, format_time, parse_duration, to_micros
from policy_engine.live.fire_log import logged_fires
from policy_engine.rules.catalog import Entry
from policy_engine.rules.rule import FireRef, Rule, fire_id, parse_fire_id
from policy_engine.rules.source import RuleText
from policy_service.features.catalog import Situation
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.policy import RuleChoice, chosen_rules, loaded_rules
from policy_service.runtime.workspace import ShowingRequest, Workspace

MAX_LISTED_ROWS = 10_000

_PLACE = "SELECT time_us, seq FROM journal WHERE id IN ($id, $start || $id) ORDER BY id = $id LIMIT 1"

_LABEL = "id="
"""What `harness events` prints before an id, and so is pasted with it."""

_TICK = "tick:"

_TICK_YEARS = range(1970, 9999)


class ExplainRequest(ShowingRequest):
    """A fire id, or a rule and an event id. Beside a fire id, `rule` stands in for the loaded rule."""

    fire_id: str | None = None
    rule: RuleChoice | None = None
    drafts: list[RuleText] = []
    """Where to look for a fire's version of its rule, if that is not the loaded one."""
    event_id: str | None = None
    since: str | None = None
    until: str | None = None
    most_rows: Annotated[int, Field(ge=0, le=MAX_LISTED_ROWS)] = MAX_LISTED_ROWS
    """For each aggregate."""
    context: bool = False
    """Whether to read the turns around the event from its transcript. That needs `commands` too."""


def _loaded(entry: Entry) -> Rule:
    if not entry.file.rule:
        raise RefusedError(f"the rule does not load: {mode_of(entry)[1]}")
    return entry.file.rule


def _place_of(db: Database, rule: Rule, event_id: str) -> Place:
    """The rule's kind decides between a call's end and its start, and between a tick and a like id."""
    wanted = {"id": storable(event_id), "start": "attempt:" if rule.on == "call" else ""}
    stored: list[Place] = run(db, _PLACE, wanted).fetchall()
    if not stored and event_id.startswith(_LABEL):
        wanted["id"] = wanted["id"].removeprefix(_LABEL)
        stored = run(db, _PLACE, wanted).fetchall()
    if event_id.startswith(_TICK) and (rule.on == "tick" or not stored):
        return _tick_time(event_id), AFTER_EVENTS
    if not stored:
        raise RefusedError(
            f'the journal has no event with the id "{clipped(event_id, 200)}"; `harness events` lists the ids'
        )
    return stored[0]


def _tick_time(event_id: str) -> int:
    with suppress(ValueError):
        moment = datetime.fromisoformat(event_id.removeprefix(_TICK))
        time = to_micros(moment.replace(tzinfo=moment.tzinfo or UTC))
        if time % MINUTE == 0 and moment.year in _TICK_YEARS:
            return time
    raise UsageError(
        f'"{clipped(event_id, 200)}" is not a tick, which is a whole minute such as tick:2026-10-01T12:00:00Z'
    )


def _replay_starts(db: Database, request: ExplainRequest, time: int, now: int) -> list[int]:
    """Where a backtest with the request's options starts.

    Without options: that of the usual backtest, or of one that reaches the event. A fire id may come from
    any backtest, so it gets further starts to try.
    """
    span = stored_span(db, USUAL_SINCE if request.since is None else request.since, request.until, now)
    if request.since is not None or request.until is not None:
        if not span.since <= time <= span.until:
            raise UsageError(
                f"the event is at {format_time(time)}, outside the span from {format_time(span.since)} "
                f"to {format_time(span.until)}; widen it with --since or --until"
            )
        return [span.since]
    if time > span.until:
        starts = [max(span.since, time - parse_duration(USUAL_SINCE)), time]
    else:
        starts = [span.since, stored_span(db, "all", None, now).since, time]
    starts = [start for start in dict.fromkeys(starts) if start <= time]
    return starts if request.fire_id else starts[:1]


def explain(workspace: Workspace, request: ExplainRequest) -> Explanation:
    explained = _explain(workspace, request)
    if request.context:
        with workspace.reading(show=request.commands) as db:
            if not shows_transcripts(db):
                raise RefusedError(
                    "a transcript is shown only to its owner, on its machine and from the store; "
                    "leave out --context, or run this in a terminal of your own without --server or --journal"
                )
            event_id = calls_behind(db, [explained.row])[0].event["id"]
            explained.context = read_excerpt(db, locations_of(db, [event_id]).get(event_id))
    return explained


def _refuse_hubs_fire(workspace: Workspace, event_id: str) -> None:
    """A member shows the id of the hub's fire with a hold. Event ids there end with `@<machine>`."""
    if "@" in event_id and (hub := workspace.config.hub):
        with workspace.reading() as db:
            if not run(db, _PLACE, {"id": storable(event_id), "start": "attempt:"}).fetchall():
                raise RefusedError(
                    f"that fire is in the hub's history; add --server {shell_word(hub.url)} and a read token"
                )


def _explain(workspace: Workspace, request: ExplainRequest) -> Explanation:
    if request.fire_id is not None and request.event_id is None:
        fire = parse_fire_id(request.fire_id)
        if logged := _explain_logged(workspace, request):
            return logged
        _refuse_hubs_fire(workspace, fire.event_id)
        entry, event_id = _entry_of_fire(workspace, fire, request), fire.event_id
    elif request.fire_id is None and request.rule and request.event_id is not None:
        entry, event_id = only_entry(workspace, request.rule), request.event_id
    else:
        raise UsageError("give either a fire id, or both --rule and --event")
    rule, enforce = _loaded(entry), workspace.config.memory.rules.enforce
    with workspace.reading("caller" if entry.source == "file" else "operator", request.commands) as db:
        place = _place_of(db, rule, event_id)
        starts = _replay_starts(db, request, place[0], workspace.now())
        explained = explain_event(db, entry, rule, place, starts, enforce, request.most_rows)
        explained.notes += notes_on_text(db, rule, explained.row)
        if not workspace.snapshot:
            explained.mode, explained.mode_reason = Situation.of(workspace, db).mode_of(entry)
            own_id = fire_id(rule.name, rule.hash, explained.row.event["id"])
            if logged_fires(db, "id = $id", {"id": own_id}):
                command = f"harness rules explain {shell_word(own_id)}"
                explained.notes.append(f"This is a replay. For the fire that the service logged: {command}")
    return explained


def _explain_logged(workspace: Workspace, request: ExplainRequest) -> Explanation | None:
    """None if the service logged no such fire, or if the request is for a backtest's."""
    if workspace.snapshot or request.since is not None or request.until is not None:
        return None
    with workspace.reading_log("operator", request.commands) as db:
        fires = logged_fires(db, "id = $id", {"id": storable(request.fire_id or "")})
        if not fires:
            return None
        return explain_logged(db, fires[0], loaded_rules(workspace), request.most_rows)


def only_entry(workspace: Workspace, choice: RuleChoice) -> Entry:
    entries = chosen_rules(workspace, choice)
    if len(entries) != 1:
        raise UsageError(f"that is {len(entries)} rules; give the name or the file of one")
    return entries[0]


def _entry_of_fire(workspace: Workspace, fire: FireRef, request: ExplainRequest) -> Entry:
    choice = request.rule
    entries = chosen_rules(workspace, choice) if choice else loaded_rules(workspace)
    if not choice and (drafts := [file for file in request.drafts if file.stem == fire.rule]):
        entries += chosen_rules(workspace, RuleChoice(files=drafts))
    named = [entry for entry in entries if entry.file.name == fire.rule]
    same = (each for each in named if each.file.rule and each.file.rule.hash.startswith(fire.hash_prefix))
    entry = next(same, named[-1] if named else None)
    no_log = ". A snapshot has no fire log to take it from" if workspace.snapshot else ""
    if entry is None:
        which = "--rule does not give" if choice else "is not loaded"
        raise RefusedError(
            f'this fire is of the rule "{fire.rule}", which {which}; add --rule with its file{no_log}'
        )
    if not (rule_hash := _loaded(entry).hash).startswith(fire.hash_prefix):
        raise RefusedError(
            f'this fire is of another version of "{fire.rule}": its hash starts with {fire.hash_prefix}, '
            f"and that of {entry.file.origin.path} with {rule_hash[: len(fire.hash_prefix)]}{no_log}.\n"
            "Add --rule with the file of that version, or see what this version does at the event: "
            f"give --rule and --event {shell_word(fire.event_id)} in place of the fire id"
        )
    return entry
