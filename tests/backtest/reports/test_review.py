import re

from backtest.reports.markdown import MAX_CHARACTERS
from backtest.reports.review import render_review
from backtest.review.results import ChangedRule, Review, ReviewCheck, ReviewFinding


def review_of(text, count):
    finding = ReviewFinding(severity="error", check="tests", path=text, message=text, details=[text])
    return Review(
        ok=False,
        base="a" * 40,
        public=True,
        checks=[ReviewCheck(name="tests", status="failed", summary="1 failed.")],
        findings=[finding] * count,
        changes=[ChangedRule(rule=text, path=text, change="added")] * count,
    )


def test_foreign_text_stands_bare_only_in_code():
    text = "@name fixes #1 <b> a || b"
    whole = render_review(review_of(text, 1))
    assert whole.count("name fixes") == 4
    rest = re.sub("```[^`]+```|`[^`]+`", "", whole)
    assert [part for part in ("@name", "#1", "<b>", "||") if part in rest] == []


def test_many_long_findings_fit_and_are_counted():
    text = render_review(review_of("<&> " * 2000, 1000))
    assert len(text) < MAX_CHARACTERS
    assert f"{1000 - text.count('**Error**'):,} more findings" in text
