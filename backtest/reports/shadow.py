"""The shadow report as a job summary or part of a comment, and the wording that the terminal shares."""

from datetime import timedelta

from aggregates.text import counted
from backtest.reports import wording
from backtest.reports.markdown import MAX_CHARACTERS, render_template
from backtest.shadow import MAX_LISTED_FIRES, Shadow, ShadowRule


def render_shadow(report: Shadow, max_characters: int = MAX_CHARACTERS) -> str:
    """To stay under `max_characters` it lists fewer fires, then fewer rules, and says what is left out."""
    ranked = sorted(report.rules, key=lambda rule: (not rule.over_limit, -rule.fires))
    most_fires, most_rules = MAX_LISTED_FIRES, len(ranked)
    while True:
        text = render_template(
            "shadow.md.j2",
            report=report,
            rules=ranked[:most_rules],
            most_fires=most_fires,
            verdict=verdict(report),
            served=served,
            excess=excess,
        )
        if len(text) < max_characters or not most_rules:
            return text
        most_fires, most_rules = most_fires // 2, most_rules if most_fires else most_rules // 2


def verdict(report: Shadow) -> str:
    if not report.rules:
        return "no rule is in shadow"
    rules = counted(len(report.rules), "rule")
    if report.max_fires_per_day is None:
        return f"{rules} in shadow"
    over = sum(rule.over_limit for rule in report.rules)
    limit = f"the limit of {report.max_fires_per_day:g} a day"
    return f"failed, {over:,} of {rules} above {limit}" if over else f"passed, {rules} within {limit}"


def excess(rule: ShadowRule) -> str:
    """What follows the name of a rule that is over the limit."""
    return (
        f"is above the limit, with {counted(rule.fires, 'fire')} in {served(rule)}. "
        f"Change or remove it before it goes active at {wording.minute(rule.active_at)} UTC."
    )


def served(rule: ShadowRule) -> str:
    return wording.length(timedelta(seconds=rule.served_seconds))
