"""What waits on the operator."""

from backtest.wording import rate
from cli.console.pages import facts, fires, rules
from cli.console.pages.cells import ago, short_name, utc, word
from cli.console.sheet import Block, ChangeKey, Column, Hop, Page, Prose, Row, Sheet, Table
from harness_policy.text import counted
from policy_service.api.facts import Contradiction, FactPaging
from policy_service.api.groups import Api
from policy_service.api.live import ClearRequest, ShadowFires, UnjudgedRequest
from policy_service.api.proposals import ProposalFilter
from policy_service.features.fires import FiresRequest, ListedHold
from policy_service.features.proposals.models import ProposalSummary

_LATEST_FIRES = 5
_MOST_PENDING = 1000
_NAME, _TEXT, _RIGHT = Column(fit="middle"), Column(fit="end"), Column(fit="right")
_ADVICE = (
    "Holds, shadow fires, proposed rules and facts on their way to the fleet appear here. The service "
    "evaluates the rules live. To try one on your history, press 3, choose it and press b."
)


class Feed(Page):
    """The screen that lists what waits on the operator."""

    title = "Feed"

    def load(self, api: Api) -> Sheet:
        holds = api.live.holds().holds
        shadow = api.live.unjudged(UnjudgedRequest(commands="if_allowed")).rules
        pending = api.facts.pending(FactPaging(limit=_MOST_PENDING, tell=False))
        contradictions = api.facts.contradictions().contradictions
        proposals = api.proposals.listing(ProposalFilter()).proposals
        latest = api.live.fires(
            FiresRequest(
                mode="active", since="1d", limit=_LATEST_FIRES, details=_LATEST_FIRES, commands="if_allowed"
            )
        )
        promotions = len(pending.facts) + pending.omitted
        waiting = len(holds) + len(contradictions) + len(proposals) + promotions
        waiting += sum(each.unjudged for each in shadow)
        blocks: list[Block] = [] if waiting else [Prose("Nothing waits on you.", "bold"), Prose(_ADVICE)]
        blocks += [
            Table("Holds", [Column(), _NAME, _TEXT, _RIGHT], [_hold_row(each) for each in holds]),
            Table(
                "Promotions",
                [Column(), _NAME, _TEXT],
                [facts.pending_row(each) for each in pending.facts],
                "these facts reach the whole fleet unless you retract them",
            ),
            *map(_shadow_table, shadow),
            Table("Proposals", [_NAME, Column(), _TEXT], [_proposal_row(each) for each in proposals]),
            Table(
                "Contradictions", [Column(), _NAME, _TEXT], [_disputed_row(each) for each in contradictions]
            ),
            fires.fire_table(
                "Latest fires", latest.fires[::-1], f"{latest.total:,} in the last day", with_rule=True
            ),
        ]
        return Sheet(blocks, badge=waiting)


def _hold_row(hold: ListedHold) -> Row:
    request = ClearRequest(name=hold.held, rule=hold.rule)
    clear = ChangeKey(
        "c",
        "clear",
        lambda api: api.live.clear(request),
        f"Cleared the hold of {hold.rule} on {hold.held}.",
        f"Clear the hold of {hold.rule} on the {hold.scope} {hold.held}?",
    )
    return Row(
        hold.fire_id,
        [word(hold.level), (hold.held, "bold"), hold.rule, ago(hold.since)],
        [*fires.fire_hops(hold.fire_id, hold.run), clear, *fires.verdict_keys(hold.fire_id)],
        [
            ("Message", hold.message),
            ("Ends", f"{utc(hold.ends)}, unless an event renews it" if hold.ends else "when you clear it"),
            ("Since", utc(hold.since)),
            ("Run", hold.run),
            ("Fire", hold.fire_id),
        ],
    )


def _shadow_table(shadow: ShadowFires) -> Table:
    note = f"{counted(shadow.unjudged, 'fire')} to judge"
    table = fires.fire_table(f"Shadow: {shadow.rule}", shadow.latest, note)
    if not (more := shadow.unjudged - len(shadow.latest)):
        return table
    rest = Row(
        "more", [(f"… and {more:,} more", "dim")], [Hop("enter", "all fires", rules.RulePage(shadow.rule))]
    )
    return Table(table.title, table.columns, [*table.rows, rest], note)


def _proposal_row(proposal: ProposalSummary) -> Row:
    tried = proposal.backtest
    measured = f"backtest: {counted(tried.fires, 'fire')}, {rate(tried.fires_per_day)} a day"
    return Row(
        str(proposal.id),
        [(proposal.rule, "bold"), word(proposal.level), measured],
        [Hop("enter", "read", rules.ProposalPage(proposal.rule)), rules.discard_key(proposal.rule)],
        [
            ("Claims", proposal.description),
            ("Backtest", tried.in_words),
            ("Next", "`harness rules propose` opens its pull request"),
            ("Stored", f"{utc(proposal.stored_at)}, by {proposal.run or proposal.author}"),
        ],
    )


def _disputed_row(disputed: Contradiction) -> Row:
    fact, vote = disputed.fact, disputed.votes[-1]
    votes = f"{fact.supporting} for, {fact.contradicting} against"
    return Row(
        fact.id,
        [(votes, "yellow"), (short_name(fact.subject), "bold"), facts.claim(fact)],
        facts.fact_keys(fact),
        [("Against", f"{vote.run}: {vote.reason}"), *facts.fact_detail(fact)],
    )
