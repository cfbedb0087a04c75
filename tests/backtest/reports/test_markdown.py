import json
import re

import pytest
from markdown_it import MarkdownIt

from aggregates.journal import Span
from backtest.reports.markdown import render_markdown
from backtest.run import run_backtest
from harness_policy.times import DAY, MINUTE
from policy_engine.rules.catalog import Entry, load_together
from policy_engine.rules.source import RuleText
from tests.support import START, row, rule_text, store_rows

HOSTILE = [
    "a || b | c \\| d",
    "@name fixes #1 GH-2 !3 https://forge.example/acme/api/issues/4",
    "<script>alert(1)</script></details><img src=x>",
    "`` ` ``` [link](x) $x$ :smile: \\",
    "line\n# heading\r| row |\x1b[31m\u202e",
]


def backtest(db, *texts, days=29, **options):
    files = load_together(RuleText(path=f"r{index}.toml", text=text) for index, text in enumerate(texts))
    return run_backtest(
        db, [Entry("file", file, False) for file in files], Span(START, START + days * DAY), (), **options
    )


@pytest.mark.parametrize("text", HOSTILE)
def test_foreign_text_stays_text(db, text):
    store_rows(db, [row(START, run=text, paths=[text])])
    line = text.split("\n")[0]
    rule = rule_text(f"true || false // {line}\n", "r0", description=line, message="{{path}} " + text)

    tokens = MarkdownIt("commonmark").enable("table").parse(render_markdown(backtest(db, rule)))

    inline = [part for token in tokens for part in token.children or () if part.content != "<br>"]
    assert {part.type for part in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    prose = "".join(part.content for part in inline if part.type == "text")
    assert not re.search(r"@\w|[#!]\d|GH-\d|://|:smile:", prose)
    assert line in prose.replace("\u200b", "")
    tags = re.findall(r"</?(\w+)", "".join(token.content for token in tokens if token.type == "html_block"))
    assert tags == ["details", "summary", "summary", "details"]
    cells = [tokens[index + 1].children for index, token in enumerate(tokens) if token.type == "td_open"]
    assert [[part.type for part in cell] for cell in cells] == [
        ["text"],
        ["code_inline", "html_inline", "text", "code_inline"],
    ]
    assert cells[1][3].content.replace("\u200b", "").startswith(line)
    assert cells[1][0].content.replace("\u200b", "").startswith(line)


@pytest.mark.slow
def test_many_long_fires_fit_and_the_rest_are_counted(db):
    store_rows(
        db, [row(START + at * MINUTE, run=f"{at}" + "|" * 900, paths=["`" * 900]) for at in range(1000)]
    )

    body = render_markdown(backtest(db, rule_text("true", "r0", message="{{path}}")))

    listed = len(re.findall(r"^\| 2026", body, re.MULTILINE))
    assert len(body) < 60_000
    assert 0 < listed <= 200
    assert "1,000 fires" in body
    assert f"{1000 - listed} earlier fires are left out" in body
    assert "bar [1000, 0" in body


def test_rules_share_the_200_listed_fires(db):
    store_rows(db, [row(START + at * MINUTE, run=f"h#{at}", tokens=at) for at in range(300)])
    rules = [rule_text(f"event.tokens < {limit}", f"r{index}") for index, limit in enumerate((300, 10, 0))]

    body = render_markdown(backtest(db, *rules, "broken"))

    assert [body.count(f"`r{index} fired`") for index in range(3)] == [190, 10, 0]
    assert "No fires in 300 run events." in body
    assert "1 rule did not load" in body


def baseline(when):
    return {"r0": Entry("file", load_together([RuleText(path="r.toml", text=rule_text(when))])[0], False)}


def test_a_comparison_leads_with_the_change_and_keeps_the_limits(db):
    store_rows(db, [row(START + at * MINUTE, run=f"h#{at}", tokens=at) for at in range(900)])
    rule = rule_text("event.tokens >= 300", "r0", level="annotate")

    body = render_markdown(backtest(db, rule, baselines=baseline("event.tokens < 310")))

    assert re.findall(r"^- \*\*(.*?):", body, re.MULTILINE)[0] == "What changes"
    assert "590 fires gained, 300 lost, 10 kept (310 before, 600 now). Level was notify, is annotate." in body
    assert re.findall("<summary>(.*)</summary>", body) == [
        "The latest 95 of 590 gained fires",
        "The latest 95 of 300 lost fires",
        "10 kept fires",
    ]
    assert "205 earlier lost fires are left out" in body


def test_sweeps_and_outcomes_are_tables_and_text(db):
    store_rows(db, [row(START, run="a"), row(START + MINUTE, "closed", run="a", outcome="<b>@x|")])
    swept = rule_text('count({"tool": "|`"}, duration("1h")) < 1', "r0")

    body = render_markdown(
        backtest(db, swept, rule_text("false", "r1"), sweep=True, baselines=baseline("false"))
    )

    assert (
        "| Value | **1** (now) | 2 | 3 | 4 | 5 |\n|---|--:|--:|--:|--:|--:|\n| Fires | 1 | 1 | 1 | 1 | 1 |"
        in body
    )
    assert "| `r0` | 1 | 0 | 0 | 1 |" in body
    assert "| `r1` | | | | 0 |" in body
    assert "a median 1m before the end" in body
    assert not re.search("<b>|@x", body)


def test_silent_rules_share_a_line_unless_there_is_more_to_say(db):
    store_rows(db, [row(START)])
    near_miss = 'count({"type": "tool"}, duration("1h")) >= 2'
    whens = ["event.tokens == 1", "event.tokens == 2", "true", "1 / event.tokens == 1", near_miss]

    body = render_markdown(
        backtest(db, *(rule_text(when, f"r{n}") for n, when in enumerate(whens)), sweep=True)
    )

    assert re.findall("^### `(.*)`", body, re.MULTILINE) == ["r2", "r3", "r4"]
    assert re.findall("^Silent: (.*?)[.]", body, re.MULTILINE) == ["`r0`, `r1`"]
    assert "Nothing to sweep" in render_markdown(backtest(db, rule_text("true", "r0"), sweep=True))


@pytest.mark.parametrize(
    ("days", "unit", "first_labels"),
    [
        (0, "day", ["Mar 2"]),
        (30, "day", ["Mar 2", "Mar 6"]),
        (400, "13 days", ["Mar 2, 2026", "Apr 23, 2026"]),
    ],
)
def test_the_chart_names_months_and_gives_each_bar_its_own_label(db, days, unit, first_labels):
    store_rows(db, [row(START)])

    body = render_markdown(backtest(db, rule_text("true", "r0"), days=days))

    labels, bars = (json.loads(re.search(f"{key} (.*)", body)[1]) for key in ("x-axis", "bar"))
    shown = [label for label in labels if label.strip("\u200b")]
    assert len(set(labels)) == len(bars)
    assert shown[:2] == first_labels
    assert len(shown) <= 8
    assert f"Fires per {unit} (UTC)" in body


def test_a_changed_expression_is_a_diff(db):
    rule = rule_text("event.tokens > 1\n&& event.tokens < 9", "r0")

    body = render_markdown(backtest(db, rule, baselines=baseline("event.tokens > 1\n&& event.tokens < 5")))

    assert "```diff\n  event.tokens > 1\n- && event.tokens < 5\n+ && event.tokens < 9\n```" in body
