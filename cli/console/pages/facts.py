"""Facts: when each held, and what it rests on."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import get_args

from cli.console.pages.cells import (
    LINK_COLUMNS,
    PAGE,
    STYLES,
    ago,
    link_row,
    page_keys,
    page_note,
    short_name,
    span,
    utc,
    word,
)
from cli.console.sheet import (
    Action,
    Cell,
    ChangeKey,
    Column,
    Hop,
    NodeLink,
    Page,
    Printed,
    Row,
    Sheet,
    Table,
    empty,
)
from cli.output import report
from cli.reports.facts import print_head, print_reckoning, veto_text
from fleet_memory.facts.fact import FLEET, Status
from harness_policy.errors import UsageError
from harness_policy.nodes import parse_node, run_node
from policy_service.api.facts import FactFilter, FactId, FactIds, Facts, Retraction
from policy_service.api.groups import Api
from policy_service.features.fact_views import FactChange, FactView, VoteView

_BAR = 16
_MOST_LISTED = 10_000
_NAME, _TEXT, _RIGHT = Column(fit="middle"), Column(fit="end"), Column(fit="right")


@dataclass(frozen=True)
class FactsPage(Page):
    """The Facts screen: when each fact held."""

    offset: int = 0

    title = "Facts"

    def load(self, api: Api) -> Sheet:
        found = api.facts.listing(FactFilter(statuses=get_args(Status), limit=self.offset + PAGE, tell=False))
        if not (shown := found.facts[self.offset :]):
            advice = "Agents record them through `harness mcp`, and you with `harness facts assert`."
            return empty("No fact is recorded.", advice)
        first, now = shown[-1].since, datetime.now(UTC)
        scale = f"{span((now - first).total_seconds())} ago".ljust(_BAR - 3) + "now"
        columns = [Column(scale), Column("Status"), Column("Subject", "middle"), Column("Says", "end")]
        rows = [
            Row(
                each.id,
                [_validity(each, first, now), word(each.status), _subject(each), claim(each)],
                fact_keys(each),
                fact_detail(each),
            )
            for each in shown
        ]
        total = len(found.facts) + found.omitted
        table = Table("Validity", columns, rows, page_note(self.offset, len(rows), total))
        return Sheet([table], page_keys(self.offset, min(total, _MOST_LISTED), FactsPage))


@dataclass(frozen=True)
class FactPage(Page):
    """One fact, and what it rests on."""

    id: str

    tells = True

    @property
    def title(self) -> str:
        return self.id

    def load(self, api: Api) -> Sheet:
        detail = api.facts.show(FactId(id=self.id))
        fact = detail.fact
        links = [link_row(fact.subject, "its subject", key="subject")]
        if source := fact.run and run_node(fact.run):
            remark = "recorded it" + ", and is evidence" * (source in fact.evidence)
            links.append(link_row(source, remark, key="source"))
        links += [_evidence_row(each) for each in dict.fromkeys(fact.evidence) if each != source]
        links += [Row(each, [("anchor", "dim"), each, "", ""]) for each in dict.fromkeys(fact.anchors)]
        blocks = [
            Table("Rests on", LINK_COLUMNS, links),
            Table(
                "Votes", [Column(), _NAME, _TEXT, _RIGHT, _TEXT], [_vote_row(each) for each in detail.votes]
            ),
            Table("Events", [_RIGHT, Column(), Column(), _NAME, _TEXT], [*map(_event_row, detail.changes)]),
        ]
        keys = [Hop("w", "weights", Weighing(self.id)), *_changes(fact)]
        return Sheet([Printed(partial(_print_head, fact)), *blocks], keys)


@dataclass(frozen=True)
class Weighing(Page):
    """The arithmetic of a fact's confidence."""

    id: str

    title = "weights"
    tells = True

    def load(self, api: Api) -> Sheet:
        reckoning = api.facts.why(FactId(id=self.id))
        return Sheet([Printed(partial(print_reckoning, reckoning))], _changes(reckoning.fact))


def fact_table(title: str, found: Facts) -> Table:
    rows = [Row(each.id, [word(each.status), claim(each)], fact_keys(each)) for each in found.facts]
    return Table(title, [Column(), _TEXT], rows, page_note(0, len(rows), len(rows) + found.omitted))


def pending_row(fact: FactView) -> Row:
    """Seeing it starts its veto window."""
    state, left = (fact.veto.state, span(fact.veto.seconds_left)) if fact.veto else ("paused", "")
    if fact.veto and fact.veto.seconds_left >= 3600:
        left = f"{fact.veto.seconds_left // 3600}h {fact.veto.seconds_left // 60 % 60:02}m"
    clock = {"running": f"{left} left", "operator_only": "needs you", "untold": "not started"}.get(
        state, state
    )

    def tell(api: Api) -> object:
        return api.facts.told(FactIds(ids=[fact.id]))

    cells = [(clock, "cyan"), _subject(fact), claim(fact)]
    return Row(fact.id, cells, fact_keys(fact), fact_detail(fact), tell if state == "untold" else None)


def claim(fact: FactView) -> str:
    return f"{fact.predicate}: {fact.value}"


def fact_keys(fact: FactView) -> list[Action]:
    return [Hop("enter", "open", FactPage(fact.id)), *_changes(fact)]


def fact_detail(fact: FactView) -> list[tuple[str, Cell]]:
    return [
        ("Says", claim(fact)),
        ("Veto", veto_text(fact.veto) if fact.veto else ""),
        ("Untrusted", (fact.untrusted_because, "yellow")),
        ("Subject", fact.subject),
        ("Valid", f"from {utc(fact.since)}" + (f" to {utc(fact.until)}" if fact.until else "")),
        ("Votes", f"{fact.supporting} for, {fact.contradicting} against" if fact.kind == "asserted" else ""),
        ("Scope", fact.scope),
        ("Source", fact.run or fact.kind),
        ("Fact", fact.id),
    ]


def _print_head(fact: FactView) -> None:
    with report() as out:
        print_head(out, fact)


def _changes(fact: FactView) -> list[Action]:
    said = f"{short_name(fact.subject)} {claim(fact)}"
    retract = ChangeKey(
        "x",
        "retract",
        lambda api: api.facts.retract(Retraction(id=fact.id)),
        f"Retracted {fact.id}.",
        f'Retract "{said}"? That blocks the same fact for 90 days, and counts against the models behind it.',
    )
    promote = ChangeKey(
        "p",
        "promote",
        lambda api: api.facts.promote(FactId(id=fact.id)),
        f"Promoted {fact.id} to the fleet.",
        f'Promote "{said}" now? Agents in every repo will be shown it.',
    )
    keys: list[Action] = [] if fact.until else [retract]
    return [*keys, promote] if fact.status in ("live", "pending_promotion") and fact.scope != FLEET else keys


def _subject(fact: FactView) -> Cell:
    return short_name(fact.subject), "bold"


def _validity(fact: FactView, first: datetime, now: datetime) -> Cell:
    def place(time: datetime) -> int:
        return min(int((time - first) / (now - first) * _BAR), _BAR - 1) if now > first else 0

    start = place(fact.since)
    length = max(place(fact.until or now) - start, 0)
    end = "▶" if not fact.until else "✕" if fact.status == "retracted" else "┫"
    return " " * start + "━" * length + end, STYLES[fact.status]


def _evidence_row(cited: str) -> Row:
    if cited.startswith("fact-"):
        return Row(
            cited, [("fact", "dim"), cited, ("evidence", "dim"), ""], [Hop("enter", "open", FactPage(cited))]
        )
    with suppress(UsageError):
        return link_row(parse_node(cited).id, "evidence", key=cited)
    return Row(cited, [("evidence", "dim"), cited, "", ""])


def _vote_row(vote: VoteView) -> Row:
    stance = ("for", "green") if vote.stance == "support" else ("against", "red")
    weight = "untrusted" if vote.untrusted_because else f"{vote.weight:.2f}"
    weight = weight if vote.counted else "not counted"
    return Row(vote.run, [stance, vote.run, (vote.model, "dim"), weight, vote.reason], _run_hop(vote.run))


def _event_row(change: FactChange) -> Row:
    what = {"status_changed": change.reason, "voted": f"{change.stance}ed"}.get(change.type, change.type)
    cells = [ago(change.at), what.replace("_", " "), word(change.status), change.run, change.detail]
    return Row(change.event, cells, _run_hop(change.run))


def _run_hop(run: str) -> list[Action]:
    return [Hop("enter", "run", NodeLink(run_node(run)))] if run else []
