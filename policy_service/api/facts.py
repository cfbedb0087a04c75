"""The operator's side of facts. An agent has its own tools, which show it only its repos."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from fleet_memory.facts import promotion, recording
from fleet_memory.facts.fact import (
    CONTRADICTED,
    NOT_ENDED,
    OBSERVED_PREFIX,
    Fact,
    Statement,
    Status,
    checked_predicate,
    checked_text,
    count_facts,
    load_fact,
    select_facts,
)
from fleet_memory.facts.observed import ObservedFact
from fleet_memory.facts.recall import best_facts
from fleet_memory.facts.store import FactStore, insert
from fleet_memory.facts.support import votes_on
from harness_policy.models import Model
from harness_policy.nodes import parse_node
from policy_service.api.operation import OperationGroup, operation
from policy_service.features.fact_views import (
    FactDetail,
    FactView,
    Reckoning,
    Thresholds,
    VoteView,
    changes_of,
    views_of,
    votes_of,
)
from policy_service.features.facts import observed_facts, open_facts, pinned_weights
from policy_service.runtime.workspace import ShowingRequest


class FactPaging(Model):
    """How many facts to list, and whether that counts as telling the operator."""

    limit: Annotated[int, Field(ge=1, le=10_000)] = 100
    tell: bool = True
    """False for a caller that fetches before it shows. It calls `told` once the operator can see them."""


class FactFilter(FactPaging, ShowingRequest):
    """Which facts to list."""

    statuses: list[Status] = []
    """Without any, those that have neither ended nor been retracted."""
    subject: str = ""
    predicate: str = ""
    scope: str = ""
    contradicted: bool = False
    observed: bool = False
    """Whether observed facts follow the others: each repo's foremost, or all that the other fields select."""


class FactQuery(ShowingRequest):
    """A question about one repo."""

    query: str = ""
    repo: str


class Facts(Model):
    """Some facts, and how many more there are."""

    facts: list[FactView]
    omitted: int


class FactId(ShowingRequest):
    """The id of one fact."""

    id: str


class FactIds(Model):
    """The ids of several facts."""

    ids: Annotated[list[str], Field(max_length=10_000)]


class Assertion(Model):
    """A fact that the operator states."""

    subject: str
    predicate: str
    value: str
    scope: str = ""
    anchors: list[str] = []


class Retraction(FactId):
    """A fact that the operator withdraws, and why."""

    reason: str = ""


class Contradiction(Model):
    """A standing fact that has been voted against."""

    fact: FactView
    votes: list[VoteView]
    """Those against it."""


class Contradictions(Model):
    """All standing facts that have been voted against."""

    contradictions: list[Contradiction]


def _as_asked(fact: Fact, request: ShowingRequest) -> Fact:
    return fact.without_text() if isinstance(fact, ObservedFact) and request.commands == "no" else fact


class FactService(OperationGroup):
    """The operations under `Api.facts`."""

    @operation("FactService", "ListFacts", "read", open_to_agents=False)
    def listing(self, request: FactFilter) -> Facts:
        """Newest first."""
        values = {
            "statuses": json.dumps(request.statuses),
            "subject": request.subject and parse_node(checked_text("subject", request.subject, 1024)).id,
            "predicate": request.predicate and checked_predicate(request.predicate),
            "scope": request.scope and recording.checked_scope(request.scope),
        }
        conditions = [f"{name} = ${name}" for name in ("subject", "predicate", "scope") if values[name]]
        conditions.append(
            "list_contains($statuses::JSON::VARCHAR[], status)" if request.statuses else NOT_ENDED
        )
        if request.contradicted:
            conditions.append(CONTRADICTED)
        page = self._page(request, " AND ".join(conditions), "since_us DESC", values)
        if not request.observed or request.contradicted or "live" not in (request.statuses or ["live"]):
            return page
        wanted = {name: values[name] for name in ("subject", "predicate", "scope") if values[name]}
        observed = [
            fact
            for fact in observed_facts(self.workspace, None)
            if all(getattr(fact, name) == value for name, value in wanted.items())
            and (wanted or request.statuses or fact.is_foremost)
        ]
        shown = [_as_asked(fact, request) for fact in observed[: request.limit - len(page.facts)]]
        with open_facts(self.workspace) as store:
            facts = [*page.facts, *views_of(store, shown)]
        return Facts(facts=facts, omitted=page.omitted + len(observed) - len(shown))

    @operation("FactService", "RecallFacts", "read", open_to_agents=False)
    def recall(self, request: FactQuery) -> Facts:
        """The facts that an agent in the repo would be given, best first. This tells of nothing."""
        repos = [checked_text("repo", request.repo, 256)]
        observed = observed_facts(self.workspace, repos)
        with self._fact_store() as store:
            facts, total = best_facts(store, repos, observed, request.query)
            shown = [_as_asked(fact, request) for fact in facts]
            return Facts(facts=views_of(store, shown), omitted=total - len(shown))

    @operation("FactService", "ListPendingFacts", "read", open_to_agents=False)
    def pending(self, request: FactPaging) -> Facts:
        """Oldest first, with those that are suspect for the moment."""
        return self._page(request, f"pending_us IS NOT NULL AND {NOT_ENDED}", "pending_us", {})

    @operation("FactService", "ListContradictions", "read", open_to_agents=False)
    def contradictions(self) -> Contradictions:
        """Standing facts that a run has voted against, the latest vote first. This tells of nothing."""
        with self._fact_store() as store:
            facts = select_facts(store.db, f"{NOT_ENDED} AND {CONTRADICTED}")
            votes = votes_of(store, facts)
            found = [
                Contradiction(
                    fact=view, votes=[vote for vote in votes[view.id] if vote.stance == "contradict"]
                )
                for view in views_of(store, facts)
            ]
        return Contradictions(contradictions=sorted(found, key=lambda each: each.votes[-1].at, reverse=True))

    @operation("FactService", "GetFact", "read", open_to_agents=False)
    def show(self, request: FactId) -> FactDetail:
        observed = self._observed(request.id)
        with self._fact_store() as store:
            fact = _as_asked(observed, request) if observed else self._shown(store, request.id)
            votes = votes_of(store, [fact])[fact.id]
            return FactDetail(fact=views_of(store, [fact])[0], votes=votes, changes=changes_of(store, fact))

    @operation("FactService", "ExplainFact", "read", open_to_agents=False)
    def why(self, request: FactId) -> Reckoning:
        pinned, observed = pinned_weights(self.workspace), self._observed(request.id)
        with self._fact_store() as store:
            fact = _as_asked(observed, request) if observed else self._shown(store, request.id)
            bar = store.promotion
            return Reckoning(
                fact=views_of(store, [fact])[0],
                votes=votes_of(store, [fact])[fact.id],
                tally=store.weigher().tally(votes_on(store.db, [fact.id])[fact.id]),
                needs=Thresholds(
                    repos=bar.min_repos,
                    families=bar.min_families,
                    runs=bar.min_runs,
                    score=bar.min_score,
                    family_cap=bar.family_cap,
                ),
                weights_source=pinned.source,
                weights_fault=pinned.fault,
            )

    @operation("FactService", "MarkFactsTold", "control")
    def told(self, request: FactIds) -> Facts:
        """The operator can see these now, so the veto windows of those that are pending start."""
        with self._fact_store() as store:
            promotion.tell(store, request.ids)
            where = "id IN (SELECT unnest($ids::JSON::VARCHAR[])) ORDER BY since_us, id"
            facts = select_facts(store.db, where, {"ids": json.dumps(request.ids)})
            return Facts(facts=views_of(store, facts), omitted=0)

    @operation("FactService", "AssertFact", "control")
    def assert_fact(self, request: Assertion) -> FactView:
        statement = Statement.of(request.subject, request.predicate, request.value)
        with self._fact_store() as store:
            fact = recording.assert_fact(store, statement, request.scope, request.anchors)
            return views_of(store, [fact])[0]

    @operation("FactService", "RetractFact", "control")
    def retract(self, request: Retraction) -> FactView:
        observed = self._observed(request.id)
        with self._fact_store() as store:
            if observed:
                insert(store.db, observed.as_row(store.now), None)
            return views_of(store, [recording.retract(store, request.id, request.reason)])[0]

    @operation("FactService", "PromoteFact", "control")
    def promote(self, request: FactId) -> FactView:
        with self._fact_store() as store:
            return views_of(store, [promotion.promote(store, request.id)])[0]

    @contextmanager
    def _fact_store(self) -> Iterator[FactStore]:
        with open_facts(self.workspace) as store:
            promotion.reconsider_all(store)
            yield store

    def _page(self, page: FactPaging, where: str, order: str, values: Mapping[str, object]) -> Facts:
        where_first = f"{where} ORDER BY {order}, id LIMIT {page.limit}"
        with self._fact_store() as store:
            if page.tell and self._is_operator:
                promotion.tell(store, [fact.id for fact in select_facts(store.db, where_first, values)])
            facts = select_facts(store.db, where_first, values)
            total = count_facts(store.db, where, values)
            return Facts(facts=views_of(store, facts), omitted=total - len(facts))

    def _observed(self, fact_id: str) -> ObservedFact | None:
        facts = observed_facts(self.workspace, None) if fact_id.startswith(OBSERVED_PREFIX) else []
        return next((fact for fact in facts if fact.id == fact_id), None)

    def _shown(self, store: FactStore, fact_id: str) -> Fact:
        if self._is_operator:
            promotion.tell(store, [load_fact(store.db, fact_id).id])
        return load_fact(store.db, fact_id)

    @property
    def _is_operator(self) -> bool:
        """Whoever holds a read token could not veto, so telling them starts no window."""
        return self.workspace.caller is None or self.workspace.caller.tier != "read"
