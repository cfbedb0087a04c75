"""A review as a pull-request comment or a job summary, and the wording that the terminal shares."""

from backtest.reports import wording
from backtest.reports.markdown import MAX_CHARACTERS, render_markdown, render_template
from backtest.reports.shadow import render_shadow
from backtest.review.results import ChangedRule, Review

REMOVED_NOTE = "These rules are removed, so every one of their fires is lost."

_MARKS = {
    "passed": "✅ passed",
    "failed": "❌ **failed**",
    "unverified": "⚠️ unverified",
    "skipped": "skipped",
}
_MOST_LISTED = 50


def render_review(review: Review, max_characters: int = MAX_CHARACTERS) -> str:
    """Findings get up to half of `max_characters`, the shadow report an eighth, backtests the rest."""
    most = _MOST_LISTED
    while len(text := _head(review, most)) > max_characters // 2 and most:
        most //= 2
    shadow = f"\n---\n\n{render_shadow(review.shadow, max_characters // 8)}" if review.shadow else ""
    max_characters -= len(shadow)
    sections = [
        (lead, result)
        for lead, result in (("\n", review.backtest), (f"\n---\n\n**{REMOVED_NOTE}**\n\n", review.removed))
        if result
    ]
    for done, (lead, result) in enumerate(sections):
        text += lead
        text += render_markdown(result, (max_characters - len(text)) // (len(sections) - done))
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
