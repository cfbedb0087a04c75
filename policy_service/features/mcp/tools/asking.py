"""What the agent behind `harness ask` reads. It speaks for the operator, so it sees the whole fleet."""

import json
from collections.abc import Iterator

from pydantic import Field

from aggregates.schema import MAX_STRING_BYTES
from fleet_memory.facts.fact import NOT_ENDED, Fact, count_facts, normalised, select_facts
from fleet_memory.graph.why.runs import RunBrief
from fleet_memory.wrapper import MAX_ITEMS, Item, Wrapped, search_terms, wrap
from harness_policy.models import Model
from harness_policy.nodes import branch_node, file_node, parse_node, run_node
from policy_engine.live.fire_views import JudgedFire
from policy_service.features.calling import CallingAgent
from policy_service.features.fires import FiresRequest, read_fire_log
from policy_service.features.mcp.tool import Skip
from policy_service.features.why import run_story, story_of_branch
from policy_service.runtime.workspace import Workspace

_MOST_LISTED = 8
_DOINGS = {"trigger", "places", "tokens", "cost_cents", "actions", "failed_calls", "marks", "flags", "checks"}
_TROUBLES = {"edits_since_check", "longest_streak", "loop_stops", "last_steps"}
_HAS_WORDS = """list_bool_and(list_transform(list_append($words::JSON::VARCHAR[], ''),
    lambda word: contains(lower(concat_ws(' ', id, subject, predicate, "value")), word)))"""


class RunQuery(Model):
    name: str = Field(max_length=MAX_STRING_BYTES, description="A run, or a harness for its latest run.")


class BranchQuery(Model):
    branch: str = Field(max_length=3 * MAX_STRING_BYTES, description="<repo>@<branch>")


class FiresQuery(Model):
    rule: str = Field("", max_length=200, description="Only this rule's.")
    since: str = Field("all", max_length=40, description="A duration such as 7d, or a time.")
    skip: Skip = 0


class FactsQuery(Model):
    words: str = Field("", max_length=200, description="Only facts that hold all of these.")
    subject: str = Field("", max_length=1024, description="Only facts about this node.")
    past: bool = Field(False, description="Also those that have ended or been retracted.")
    skip: Skip = Field(0, le=10**9)


def why_run(workspace: Workspace, _: CallingAgent, query: RunQuery) -> Wrapped:
    story = run_story(workspace, query.name)
    own = _run(story.brief, "run")

    def items() -> Iterator[Item]:
        yield own
        yield Item(id=own.id, kind="doings", text=_said(story, _DOINGS))
        yield Item(id=own.id, kind="troubles", text=_said(story, _TROUBLES))
        for each in story.fired:
            yield Item(id=each.fire_id, kind="fire", status=each.action, source=each.rule, text=each.message)
        for node, others in list(story.collisions.items())[:_MOST_LISTED]:
            yield Item(id=node, kind="collision", text="With " + ", ".join(map(run_node, others)))
        yield Item(id=own.id, kind="edits", text=_said(story, {"files_edited", "edits"}))
        yield from (_run(each, "earlier_run") for each in story.earlier)

    return wrap(items())


def why_branch(workspace: Workspace, _: CallingAgent, query: BranchQuery) -> Wrapped:
    story = story_of_branch(workspace, query.branch)
    totals = _said(story, {"green_at", "runs_since", "files_changed", "commits", "pushes"})

    def items() -> Iterator[Item]:
        yield Item(id=branch_node(story.repo, story.branch), kind="branch", text=totals)
        if story.green:
            yield _run(story.green, "last_green_run")
        yield from (_run(each, "later_run") for each in story.runs[:_MOST_LISTED])
        for change in story.repo_changes[:_MOST_LISTED]:
            yield Item(id=change.to_node, kind="repo_change", text=_said(change))
        for file in story.files:
            said = f"Edits: {file.edits:,}. The last was by {run_node(file.last_run)}"
            yield Item(id=file_node(story.repo, file.path), kind="changed_file", text=said)

    return wrap(items())


def list_fires(workspace: Workspace, _: CallingAgent, query: FiresQuery) -> Wrapped:
    request = FiresRequest(
        rule=query.rule or None, since=query.since, limit=min(query.skip + MAX_ITEMS, 10**9)
    )
    log = read_fire_log(workspace, request)
    return wrap(map(_fire, log.fires[::-1][query.skip :]), total=log.total - query.skip)


def list_facts(workspace: Workspace, _: CallingAgent, query: FactsQuery) -> Wrapped:
    """It records no exposure, since an asker cannot vote. Nor does it count as telling the operator."""
    values = {
        "words": json.dumps(search_terms(normalised(query.words))),
        "subject": query.subject and parse_node(query.subject).id,
        "now": workspace.now(),
    }
    where = f"{_HAS_WORDS} AND $subject IN ('', subject)"
    if not query.past:
        where += f" AND {NOT_ENDED} AND coalesce(expires_us > $now, true)"
    with workspace.reading() as db:
        total = count_facts(db, where, values)
        page = f"{where} ORDER BY since_us DESC, id LIMIT {MAX_ITEMS} OFFSET {query.skip}"
        return wrap(map(_fact, select_facts(db, page, values)), total=total - query.skip)


def _run(brief: RunBrief, kind: str) -> Item:
    status = (brief.outcome or "closed") if brief.closed else "open"
    text = _said(brief, RunBrief.model_fields.keys() - {"run", "harness", "outcome"})
    return Item(id=run_node(brief.run), kind=kind, status=status, source=brief.harness, text=text)


def _fire(fire: JudgedFire) -> Item:
    return Item(
        id=fire.id,
        kind="fire",
        status="shadow" if fire.mode == "shadow" else fire.action,
        anchors=[run_node(fire.run)] if fire.run else [],
        source=fire.rule,
        text=_said(fire, {"at", "message", "verdict"}),
    )


def _fact(fact: Fact) -> Item:
    return Item(
        id=fact.id,
        kind=fact.kind,
        scope=fact.scope,
        status=fact.status,
        confidence=fact.confidence,
        untrusted=bool(fact.distrust),
        source=run_node(fact.run) if fact.run else fact.kind,
        text=f"{fact.subject} {fact.predicate}: {fact.value}",
    )


def _said(model: Model, names: set[str] | None = None) -> str:
    """Those fields that say something, as JSON."""
    fields = model.model_dump(mode="json", include=names)
    return json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False)
