"""A review or the shadow report as a comment or a job summary, and the wording that the terminal shares."""

from datetime import timedelta

from backtest import wording
from backtest.reports.markdown import MAX_CHARACTERS, render_markdown, render_template
from backtest.review.results import ChangedRule, Review
from backtest.shadow import MAX_LISTED_FIRES, Shadow, ShadowRule
from harness_policy.text import counted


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
            verdict=shadow_verdict(report),
            served=served,
            excess=excess,
        )
        if len(text) < max_characters or not most_rules:
            return text
        most_fires, most_rules = most_fires // 2, most_rules if most_fires else most_rules // 2


def shadow_verdict(report: Shadow) -> str:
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


REMOVED_NOTE = "These rules are removed, so every one of their fires is lost."

_MARKS = {
    "passed": "✅ passed",
    "failed": "❌ **failed**",
    "unverified": "⚠️ unverified",
    "skipped": "skipped",
}
_MOST_LISTED = 50


def render_review(review: Review) -> str:
    """Findings get up to half of `MAX_CHARACTERS`, the shadow report an eighth, backtests the rest."""
    most = _MOST_LISTED
    while len(text := _head(review, most)) > MAX_CHARACTERS // 2 and most:
        most //= 2
    shadow = f"\n---\n\n{render_shadow(review.shadow, MAX_CHARACTERS // 8)}" if review.shadow else ""
    sections = [
        (lead, result)
        for lead, result in (("\n", review.backtest), (f"\n---\n\n**{REMOVED_NOTE}**\n\n", review.removed))
        if result
    ]
    for done, (lead, result) in enumerate(sections):
        text += lead
        text += render_markdown(result, (MAX_CHARACTERS - len(shadow) - len(text)) // (len(sections) - done))
    return text + shadow


def verdict(review: Review) -> str:
    """It is a bare `passed` only when nothing is unverified."""
    for status in ("failed", "unverified"):
        if names := ", ".join(check.name for check in review.checks if check.status == status):
            return f"failed ({names})" if status == "failed" else f"nothing failed; unverified: {names}"
    return "passed"


def change_cells(change: ChangedRule) -> list[str]:
    """What happened to the rule, then its gained, lost, total and daily fires."""
    what = f"{change.change} (starter {change.starter})" if change.starter else change.change
    if change.fires_per_day is None:
        return [what, *"????"]
    counts = (f"{count:,}" for count in (change.gained, change.lost, change.fires))
    return [what, *counts, wording.rate(change.fires_per_day)]


def _head(review: Review, most: int) -> str:
    return render_template(
        "review.md.j2",
        review=review,
        verdict=verdict(review),
        marks=_MARKS,
        change_cells=change_cells,
        most=most,
    )
