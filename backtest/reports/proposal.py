"""The title and body of the pull request that proposes one rule."""

from collections.abc import Collection
from dataclasses import dataclass

from backtest import wording
from backtest.evidence.build import PacketFiles
from backtest.reports.markdown import render_within
from backtest.results import Backtest, RuleBacktest
from harness_policy.times import format_duration
from policy_engine.levels import Level, enforced_name

BY_A_MINER = "**A miner wrote this rule,**"
"""How the weekly limit knows a mined rule's pull request."""

MAX_BODY_CHARACTERS = 59_000
"""Leaves room for what the proposer appends."""

_ACTS = {
    Level.ADVISE: "give its message to agents",
    Level.ASK: "have people asked before calls run",
    Level.DENY: "refuse agents' calls or ends of turn",
    Level.HOLD: "hold harnesses",
    Level.STOP: "stop runs and hold their harnesses",
}


@dataclass(frozen=True)
class MergeSettings:
    """What decides how the rule acts once merged, beside its own text."""

    is_new: bool
    """Whether the policy repo has no file of this name yet."""
    shadow_period: int
    enforce: Collection[str]
    silenced: bool
    mined: bool
    """Whether the rule is a stored proposal."""
    has_local_twin: bool


def proposal_title(rule: RuleBacktest, surroundings: MergeSettings) -> str:
    if not surroundings.is_new:
        return f"Change rule {rule.rule}"
    return f"Replace starter rule {rule.rule}" if rule.against else f"Add rule {rule.rule}"


def proposal_body(result: Backtest, evidence: PacketFiles, surroundings: MergeSettings) -> str:
    """`result` is of one rule. For a public repo it must be redacted, and `evidence` made with a labeller."""
    (rule,) = result.rules
    return render_within(
        "proposal.md.j2",
        result,
        MAX_BODY_CHARACTERS,
        packet=evidence.packet,
        packet_path=evidence.packet_path,
        alerts=_alerts(rule, surroundings),
        once_merged=f"{_shadow(rule, surroundings)} {wording.power(rule)}",
        not_compared=not surroundings.is_new and not rule.against,
    )


def _keeps_its_hash(rule: RuleBacktest, surroundings: MergeSettings) -> bool:
    return not surroundings.is_new and rule.against is not None and rule.against.hash == rule.hash


def _shadow(rule: RuleBacktest, surroundings: MergeSettings) -> str:
    if _keeps_its_hash(rule, surroundings):
        return "Its hash does not change, so no new shadow begins."
    if not surroundings.shadow_period:
        return "Shadow is turned off, so it is active as soon as it is synced."
    return (
        f"It first serves {format_duration(surroundings.shadow_period)} in shadow, where its fires are "
        "logged and do nothing. Then it is active."
    )


def _alerts(rule: RuleBacktest, surroundings: MergeSettings) -> list[str]:
    """In Markdown."""
    alerts = [_of_enforcement(rule, surroundings)]
    if surroundings.mined:
        alerts.append(
            f"{BY_A_MINER} with its description, message and tests. Judge it by the "
            "expression and the measured fires."
        )
    if surroundings.has_local_twin:
        alerts.append(
            "**The operator has a local rule of this name.** It goes on running beside any other version "
            "from this repo, until its file is removed."
        )
    if surroundings.silenced:
        alerts.append(
            "**This name is on the operator's disable list,** so the rule will not run until it is off it."
        )
    return [alert for alert in alerts if alert]


def _of_enforcement(rule: RuleBacktest, surroundings: MergeSettings) -> str:
    if rule.rule not in map(enforced_name, surroundings.enforce):
        return ""
    lead = f"**`{rule.rule}` is on the operator's enforce list"
    if not rule.enforced:
        return f"{lead}, pinned to another version.** This version will act on no agent."
    if not rule.level.needs_listing:
        return f"{lead}.** This version inherits that, but at level {rule.level} it acts on no agent."
    waits = surroundings.shadow_period and not _keeps_its_hash(rule, surroundings)
    return (
        f"{lead}.** This version inherits that: {'after its shadow' if waits else 'once synced'} it will "
        f"**{_ACTS[rule.level]}**, with no further approval."
    )
