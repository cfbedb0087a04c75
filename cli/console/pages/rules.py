"""The rules, their fires, their backtests, and the rules that are proposed."""

from dataclasses import dataclass, field, replace
from functools import partial

from backtest import wording
from backtest.results import Backtest
from cli.console.pages import fires
from cli.console.pages.cells import PAGE, ago, page_keys, page_note, word
from cli.console.sheet import Block, ChangeKey, Column, Hop, Page, Printed, Prose, Row, Sheet, Table, empty
from cli.reports.layout import sparkline
from cli.reports.proposals import print_proposal
from cli.reports.rules import print_rule
from policy_service.api.groups import Api
from policy_service.api.proposals import ProposalName
from policy_service.api.rules import BacktestRequest
from policy_service.features.catalog import RuleSummary
from policy_service.features.fires import FiresRequest
from policy_service.runtime.policy import RuleChoice

_SPARK_BARS = 31


class Rules(Page):
    """The screen that lists the loaded rules."""

    title = "Rules"
    store_use = "read"

    def load(self, api: Api) -> Sheet:
        listed, fired = api.rules.list_rules(), api.live.fire_days()
        if not listed.rules:
            return empty("No rule is loaded.", "`harness rules new` writes one.")
        counts = {each.rule: each.counts for each in fired.rules}
        columns = [
            Column("Rule", "middle"),
            Column("Mode"),
            Column("Level"),
            Column("Declared", from_width=90),
            Column("Today", "right"),
            Column("Fires per day"),
            Column("Latest", "right"),
        ]
        rows = [_rule_row(each, counts.get(each.rule, [0] * fired.days)) for each in listed.rules]
        return Sheet([Table("", columns, rows), *(Prose(each, "yellow") for each in listed.warnings)])


@dataclass(frozen=True)
class RulePage(Page):
    """A rule's logged fires."""

    name: str
    offset: int = 0

    store_use = "read"

    @property
    def title(self) -> str:
        return self.name

    def load(self, api: Api) -> Sheet:
        found = api.live.fires(
            FiresRequest(rule=self.name, limit=self.offset + PAGE, details=PAGE, commands="if_allowed")
        )
        if not (shown := found.fires[::-1][self.offset :]):
            advice = "The service logs live fires. Press b to see where it would have fired in your history."
            return empty("No fire of this rule is logged.", advice, actions=_rule_keys(self.name))
        table = fires.fire_table("Fires", shown, page_note(self.offset, len(shown), found.total))
        turns = page_keys(self.offset, found.total, partial(RulePage, self.name))
        return Sheet([table], [*turns, *([] if turns else _rule_keys(self.name)[:1])])


@dataclass(frozen=True)
class Definition(Page):
    """A rule's definition."""

    name: str

    store_use = "read"

    @property
    def title(self) -> str:
        return f"definition of {self.name}"

    def load(self, api: Api) -> Sheet:
        rule = api.rules.show_rule(RuleChoice(names=[self.name]))
        faults = [Prose(each.message, "yellow") for each in (*rule.errors, *rule.warnings)]
        shown = rule.model_copy(update={"errors": [], "warnings": []})
        return Sheet([*faults, Printed(partial(print_rule, shown))], _rule_keys(self.name)[:1])


@dataclass(frozen=True)
class BacktestPage(Page):
    """A rule's backtest."""

    name: str
    since: str = "30d"
    offset: int = 0
    result: Backtest | None = field(default=None, compare=False)
    """Handed on, so that turning a page replays nothing."""

    live = False
    store_use = "read"
    waiting = "Replaying history… It goes on if you change screens."

    @property
    def title(self) -> str:
        return f"backtest of {self.name}"

    def load(self, api: Api) -> Sheet:
        result = self.result or api.rules.backtest(
            BacktestRequest(names=[self.name], since=self.since, details=PAGE, commands="if_allowed")
        )
        if not result.rules:
            return empty("This rule does not load.", "Go back and press d to see why.")
        if not result.rows:
            return empty(
                "There is no history to replay.", "`harness ingest` imports your agents' transcripts."
            )
        rule = result.rules[0]
        said = [wording.period(result), wording.frequency(result, rule), wording.silence(rule)]
        blocks: list[Block] = [Prose("\n".join(filter(None, said)))]
        shown, total = rule.fires[::-1][self.offset : self.offset + PAGE], len(rule.fires)
        days = sparkline(wording.fires_over_time(result, rule.fires, _SPARK_BARS)[1].values())
        note = f"{page_note(self.offset, len(shown), total)}  {days}"
        blocks.append(fires.fire_table("Would have fired", shown, note, since=self.since))
        keys = page_keys(self.offset, total, lambda offset: replace(self, offset=offset, result=result))
        if result.earlier_rows:
            keys.append(Hop("a", "all history", BacktestPage(self.name, "all"), in_place=True))
        return Sheet(blocks, keys)


@dataclass(frozen=True)
class ProposalPage(Page):
    """A stored proposal."""

    name: str

    store_use = "read"

    @property
    def title(self) -> str:
        return f"proposal {self.name}"

    def load(self, api: Api) -> Sheet:
        proposal = api.proposals.get(ProposalName(rule=self.name))
        keys = [discard_key(self.name)] if proposal.state == "waiting" else []
        return Sheet([Printed(partial(print_proposal, proposal))], keys)


def discard_key(name: str) -> ChangeKey:
    return ChangeKey(
        "x",
        "discard",
        lambda api: api.proposals.discard(ProposalName(rule=name)),
        f"Discarded the proposal {name}.",
        f"Discard the proposal {name}? Its expression cannot be proposed again.",
    )


def _rule_keys(name: str) -> list[Hop]:
    return [Hop("b", "backtest", BacktestPage(name)), Hop("d", "definition", Definition(name))]


def _rule_row(rule: RuleSummary, counts: list[int]) -> Row:
    capped = rule.level != rule.declared_level
    level = f"{rule.level}, until the enforce list in policy.toml allows {rule.declared_level}"
    return Row(
        rule.rule,
        [
            (rule.rule, "dim" if rule.mode == "disabled" else "bold"),
            word(rule.mode),
            word(rule.level),
            (rule.declared_level or "", "" if capped else "dim"),
            (f"{counts[-1]:,}", "" if counts[-1] else "dim"),
            (sparkline(counts), "cyan" if any(counts) else "dim"),
            ago(rule.last_fire),
        ],
        [Hop("enter", "fires", RulePage(rule.rule)), *_rule_keys(rule.rule)],
        [
            ("Mode", rule.mode.replace("_", " ") + (f": {rule.detail}" if rule.detail else "")),
            ("Level", level if capped else rule.level or ""),
            ("Fires", f"{sum(counts):,} logged in {len(counts)} days"),
            ("Source", " ".join(filter(None, (rule.source, (rule.hash or "")[:8])))),
            *(("Meanwhile", f"{each.source} {each.hash[:8]} is {each.mode}") for each in rule.meanwhile),
        ],
    )
