from html.parser import HTMLParser

import pytest

from backtest.reports import html
from tests.backtest.reports.pages import HOSTILE, REPEATS, hostile_report, report_of
from tests.support import event, write_rule


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += f" {data} "

    def values(self, name):
        return [value for key, value in self.attributes if key == name]


def edits(run, number, start=0):
    return [event(start + step * 60, action="edit", run=run) for step in range(number)]


@pytest.mark.slow
def test_foreign_text_stays_text(home):
    page = Page(hostile_report(home))
    assert all(f"Edited {text} again" in page.text for text in HOSTILE)
    assert all(any(text in words for words in page.values("data-words")) for text in HOSTILE)
    assert (page.tags.count("script"), page.tags.count("style"), page.tags.count("img")) == (1, 1, 0)
    assert not [name for name, _ in page.attributes if name.startswith("on") or name in ("src", "autofocus")]
    assert all(link.startswith("#") for link in page.values("href"))
    assert page.values("content")[0].startswith("default-src 'none';")


def test_characters_that_reorder_text_are_spelt_out(home):
    write_rule(home / "rules", "event.path != ''")
    text, _ = report_of(home, [event(0, paths=["a\u202eb"], run="c\u202ed")], names=["r"])
    assert "\u202e" not in text
    assert r"a\u202eb" in text


@pytest.mark.slow
def test_it_shows_the_sweep_the_outcomes_the_comparison_and_the_counted_rows(home):
    write_rule(home / "rules", REPEATS.replace(">= 2", ">= 12"), "new")
    write_rule(home / "rules", REPEATS, "old")
    events = [
        *edits("h#1", 12),
        event(900, "closed", outcome="failed"),
        *edits("h#2", 2, start=1000),
        event(1900, "closed", outcome="success", run="h#2"),
    ]
    page = Page(report_of(home, events, names=["new"], baselines={"new": "old"})[0])
    assert any("At 12: 1 fire." in label for label in page.values("aria-label"))
    assert "failed 100% (1) 50% (1) success 0% (0) 50% (1)" in page.text
    assert "1 gained, 2 lost" in page.text
    assert "count = 12 from 12 rows in the 1h" in page.text
    assert "2 earlier rows are left out. 2026-03-02 00:02:00" in page.text
    assert "2026-03-02 00:11:00 this event" in page.text


@pytest.mark.slow
def test_a_noisy_rule_crowds_out_no_other_and_the_page_says_what_is_left_out(home, monkeypatch):
    write_rule(home / "rules", 'event.action == "edit"', "noisy", cooldown="1m")
    write_rule(home / "rules", 'event.action == "read"', "quiet")
    events = [event(0, action="read"), *edits("h#1", 600)]
    text, result = report_of(home, events, names=["noisy", "quiet"])
    assert "lists 500 of 601 fires" in text
    assert "The other 101 are left out" in text
    listed = html.listed_fires(result)
    assert [fire for rule, fire in listed if rule.rule == "noisy"] == result.rules[0].fires[:-500:-1]

    monkeypatch.setattr(html, "MAX_BYTES", 60_000)
    text, _ = report_of(home, [], names=["noisy", "quiet"])
    page = Page(text)
    assert len(text.encode()) <= 60_000
    assert f"lists {page.values('class').count('fire')} of 601 fires" in page.text
    assert "quiet fired" in page.text


@pytest.mark.slow
def test_an_empty_journal_a_silent_rule_and_a_faulty_one_each_say_so(home):
    assert "This span has no events" in report_of(home, [])[0]
    write_rule(home / "rules", "event.nonsense", "faulty")
    page = Page(report_of(home, [event(0, "opened")])[0])
    assert "No rule fired in this span." in page.text
    assert "faulty did not load. Line 4" in page.text
    assert "There are no fires to list." in page.text


@pytest.mark.slow
def test_a_tick_that_fires_is_explained(home):
    write_rule(home / "rules", 'exists({"kind": "run_event"}, duration("5m"))', on="tick", target="fleet")
    page = Page(report_of(home, [event(1), event(90)], names=["r"])[0])
    assert "exists = true from 1 row" in page.text
