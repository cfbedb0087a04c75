"""Rules on calls and turn ends, through each tool that works on rules."""

import json

import pytest

from aggregates.journal import Span
from backtest.evidence.build import digest_span
from harness_policy.times import HOUR, SECOND, format_time
from tests.backtest.testing.test_run import case, result
from tests.support import START, event, make_rule, row, store_rows, write_events, write_rule

DEPLOY = '"deploy" in event.programs'
THIRD = 'count({"kind": "call", "run": event.run}, duration("1h")) >= 3'


@pytest.mark.parametrize("spelt", ["", 'type = "call", ', 'type = "attempt", '])
def test_a_case_for_a_call_rule_stores_its_starts_as_the_journal_would(spelt):
    flagged_so_far = 'count({"type": "attempt", "flag": "push"}, duration("1h")) == 1'
    entries = ['at = "0s", flags = ["push"]', 'at = "1s", flags = ["code-edit"]']
    entries += ['at = "2s", commands = ["ls"], repeat = 2, fires = true']
    tests = case(*(spelt + each for each in entries), head='defaults = { run = "a#1" }')
    when = f'{THIRD} && {flagged_so_far} && count({{"run": event.run}}, duration("1h")) == 1'
    assert result(tests, when, on="call", level="deny").status == "passed"


@pytest.mark.parametrize("spelt", ["", 'type = "turn_end", ', 'type = "mark", mark = "turn-end", '])
def test_a_case_for_a_turn_end_rule(spelt):
    tests = case(
        'at = "0s", type = "tool", fires = true', f'{spelt}at = "1s", fires = true', head="defaults = {}"
    )
    found = result(tests, 'exists({"type": "tool"}, duration("1h"))', on="turn_end", level="deny")
    assert [(each.at, each.actual) for each in found.cases[0].mismatches] == [("0s", "wrong_kind")]


@pytest.fixture
def history(tmp_path, inside):
    def start(second, call, run, **fields):
        return event(second, "call", id=f"attempt:codex:{call}", run=run, repo="r/a/b", **fields)

    events = [
        start(0, "a", "h#1", programs=["deploy"]),
        event(1, "tool", id="codex:a", result="denied", programs=["deploy"]),
        event(1, "mark", id="codex:refusal:a", mark="refusal"),
        start(2, "b", "h#1", programs=["deploy"]),
        start(3, "c", "h#2") | {"type": "attempt", "flags": ["push"]},
        start(4, "d", "h#2"),
        event(5, "mark", id="codex:refusal:d", mark="refusal", run="h#2"),
        event(6, "mark", id="end", mark="turn-end"),
    ]
    inside("ingest", write_events(tmp_path / "events.jsonl", events))


@pytest.fixture
def rule(tmp_path):
    return write_rule(tmp_path / "rules", DEPLOY, on="call", level="deny", target="repo", message="Use CI.")


@pytest.mark.usefixtures("history")
class TestOnHistory:
    @pytest.mark.slow
    def test_older_events_are_counted_as_since_all_counts_them(self, inside, rule):
        whole, end = (
            json.loads(inside("rules", "backtest", rule, "--since", since, "--json").stdout)
            for since in ("all", format_time(START + 4 * SECOND))
        )
        assert 0 < end["earlier_rows"] == whole["rows"] - end["rows"]

    @pytest.mark.slow
    def test_every_format_says_what_agents_would_have_noticed(self, inside, rule, tmp_path):
        backtest = ("rules", "backtest", rule, "--since", "all")
        (found,) = json.loads(inside(*backtest, "--json").stdout)["rules"]
        assert [(fire["event_id"], fire["target"]) for fire in found["fires"]] == [
            ("attempt:codex:a", "r/a/b"),
            ("attempt:codex:b", "r/a/b"),
        ]
        for form in ("table", "markdown", "html"):
            said = " ".join(inside(*backtest, "--format", form).stdout.replace("\\", "").split())
            assert (
                "interrupted 2 of 4 calls (500 in 1,000), in 1 of 2 sessions. The person had refused 1 of"
            ) in said

    def test_a_changed_message_is_a_change(self, inside, rule, tmp_path):
        old = write_rule(tmp_path / "old", DEPLOY, on="call", level="deny", target="repo", message="No.")
        said = inside("rules", "backtest", rule, "--since", "all", "--against", old).stdout
        assert 'message to agents was "No.", is "Use CI."' in " ".join(said.split())

    @pytest.mark.slow
    def test_a_tool_events_id_leads_to_its_start_and_no_cooldown_suppresses(self, inside, rule):
        for given, meant in [("codex:a", "attempt:codex:a"), ("attempt:codex:b", "attempt:codex:b")]:
            found = json.loads(inside("rules", "explain", "--rule", rule, "--event", given, "--json").stdout)
            assert (found["verdict"], found["row"]["event"]["id"]) == ("fired", meant)
            assert found["cooldown"]["until"] is None

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("on", "when", "event_id"),
        [
            ("call", THIRD.replace("3", "2"), "attempt:codex:d"),
            ("turn_end", 'exists({"kind": "call", "run": event.run}, duration("1h"))', "end"),
        ],
    )
    def test_a_captured_case_fires_and_passes(self, inside, tmp_path, on, when, event_id):
        rule = write_rule(tmp_path / "rules", when, on=on, level="deny")
        inside("rules", "test", rule, "--capture", event_id)
        assert "fires = true" in (tmp_path / "tests" / "r.toml").read_text()
        inside("rules", "test", rule)


def test_starts_change_the_evidence_of_only_those_rules_that_see_them(db):
    rules = [make_rule("true"), make_rule("true", on="call"), make_rule(THIRD)]
    store_rows(db, [row(START)])
    before = [digest_span(db, Span(START, START + HOUR), rule) for rule in rules]
    store_rows(db, [row(START + 1, "call")])
    after = [digest_span(db, Span(START, START + HOUR), rule) for rule in rules]
    assert [one == other for one, other in zip(before, after, strict=True)] == [True, False, False]
