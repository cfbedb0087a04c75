from collections import defaultdict
from datetime import datetime

import pytest

from aggregates.journal import extent
from backtest.mining import peaks
from backtest.mining.endings import read_runs
from backtest.mining.mine import mine
from backtest.mining.score import binomial_tail, score
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from harness_policy.times import to_micros
from policy_engine.rules.source import RuleText
from tests.backtest.mining.fleets import SIGNS, call, fleet, refusing, running, with_starts
from tests.seeds import some
from tests.support import START, event, make_rule, row, store_rows


def stored(db, events):
    rows = [dict(each) for each in events]
    store_rows(db, [row(to_micros(datetime.fromisoformat(r.pop("at"))), r.pop("type"), **r) for r in rows])
    return extent(db)


def mined(db, events, loaded=()):
    return mine(db, stored(db, events), loaded)


def by_run(events):
    runs = defaultdict(list)
    for each in events:
        runs[each["run"]].append(each)
    return list(runs.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "plants",
    [
        {
            "failed": ("repeated failure", '"digest": event.digest'),
            "timed_out": ("many files", 'distinct("path"'),
            "budget_exceeded": ("token burn", 'sum("tokens"'),
            "loop_stopped": ("denials", '"denied"'),
            "collision": ("path", '"db/schema.sql" in event.paths'),
        },
        {"red_turn": ("tool", "mcp__db__migrate")},
    ],
    ids=["supervised", "unsupervised"],
)
def test_each_planted_sign_is_found_and_holds_on_the_later_runs(db, plants):
    signs = [(ending, SIGNS[sign]) for ending, (sign, _) in plants.items()]
    result = mined(db, fleet(1, signs, runs=60 + 40 * len(plants), bad_share=0.3 + 0.08 * len(plants)))
    assert sorted(rule.ending for rule in result.rules) == sorted(plants)
    for rule in result.rules:
        assert plants[rule.ending][1] in rule.when
        assert min(rule.precision, rule.recall) >= 0.9
        assert rule.lead_seconds > 60


@pytest.mark.parametrize("seed", some(range(5)))
def test_noise_gives_nothing(db, seed):
    ending = ("failed", "timed_out", "loop_stopped", "collision", "red_turn")[seed]
    spread = 0.1 + seed % 2
    events = fleet(
        seed, [(ending, None)], 75, 0.5, lambda random: 3 + int(random.lognormvariate(1.2, spread))
    )
    result = mined(db, events)
    assert result.shapes > 100
    assert result.rules == []
    assert result.why_none.startswith("No sign foretold an ending")


def passes_its_tests(rule):
    texts = (RuleText(path=f"{rule.rule}.toml", text=text) for text in (rule.file_text, rule.tests_text))
    return run_tests([RuleAndTests(rule=next(texts), tests=next(texts))]).rules[0].status == "passed"


@pytest.mark.slow
def test_subcommands_changed_paths_and_models_are_signs_for_rules_on_calls(db):
    schema = {"paths": ["db/schema.sql"]}
    plants = [
        ("failed", lambda r: [running(r, f"flyctl deploy wombat-{r.randrange(2)}")] * 3),
        ("timed_out", lambda r: [call(r, "exec", changed_paths=schema["paths"], **schema)]),
        ("budget_exceeded", lambda r: [call(r, model="big-1")]),
        ("success", lambda r: [running(r, "flyctl status"), call(r, "exec", **schema)] * 2),
    ]
    rules = mined(db, with_starts(fleet(1, plants, 150, 0.8, lambda _: 4))).rules
    assert {rule.ending: rule.when for rule in rules} == {
        "failed": 'invokes("flyctl deploy")',
        "timed_out": '"db/schema.sql" in event.changed_paths',
        "budget_exceeded": 'event.model == "big-1"',
    }
    assert all('on = "call"' in rule.file_text and passes_its_tests(rule) for rule in rules)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "when"),
    [
        (lambda r: running(r, "gh pr merge wombat --admin"), 'invokes("gh pr merge")'),
        (lambda r: running(r, "ssh wombat restart"), '"ssh" in event.programs'),
        (lambda r: call(r, "edit", paths=["go.sum"]), '"go.sum" in event.changed_paths'),
        (lambda r: call(r, "search", tool="mcp__send") | {"action": "other"}, 'event.tool == "mcp__send"'),
    ],
    ids=["subcommand", "program", "path", "tool"],
)
def test_what_the_person_keeps_refusing_becomes_a_rule_without_its_operands(db, plant, when):
    (rule,) = mined(db, refusing(1, plant)).rules
    assert (rule.ending, rule.when) == ("refusal", when) and rule.precision >= 0.7
    assert 'on = "call"' in rule.file_text and 'level = "notify"' in rule.file_text
    assert passes_its_tests(rule) and "wombat" not in rule.model_dump_json()


def test_refusals_that_a_loaded_rule_catches_need_no_other(db):
    events = refusing(1, lambda r: running(r, "gh pr merge 7"))
    result = mined(db, events, [make_rule('invokes("gh merge")', "merges")])
    assert (result.rules, [each.caught_by for each in result.dropped]) == ([], ["merges"])


def test_saying_no_to_a_tool_that_asks_the_person_is_no_sign(db):
    events = refusing(1, lambda r: call(r, "search", tool="Plan") | {"action": "other"})
    approved = event(0, tool="Plan", action="other", result="ok", id="agent:yes")
    assert not mined(
        db, [*events, approved, event(1, "mark", mark="user-message", id="agent:user-message:yes")]
    ).rules


@pytest.mark.parametrize("share", [0.03, 0.5])
def test_refusals_at_random_give_nothing(db, share):
    result = mined(db, refusing(2, share=share))
    assert result.refusals > 20 and result.rules == []
    assert "but no sort of call again and again" in result.why_none


@pytest.mark.slow
def test_a_sign_that_stops_holding_is_dropped(db):
    earlier = by_run(fleet(1, [("failed", SIGNS["tool"])], runs=90))[:60]
    later = by_run(fleet(2, [("failed", None), ("success", SIGNS["tool"])], runs=90, bad_share=0.7))[60:]
    result = mined(db, [each for run in earlier + later for each in run])
    assert result.rules == []
    (dropped,) = result.dropped
    assert "mcp__db__migrate" in dropped.sign and "before the ending in 0 of" in dropped.reason


def test_what_comes_with_the_ending_is_no_sign(db):
    events = fleet(1, [("failed", None)], 75, 0.4, lambda _: 3)
    errors = [
        event(
            to_micros(datetime.fromisoformat(each["at"])) / 1e6 - START / 1e6 + offset,
            "mark",
            run=each["run"],
        )
        | {"mark": mark}
        for each in events
        if each.get("outcome") == "failed"
        for offset, mark in ((-1, "error"), (60, "subagent"))
    ]
    result = mined(db, events + errors)
    assert result.shapes and not result.rules and not result.dropped


def test_a_harness_s_earlier_closes_can_be_the_sign(db):
    events = []
    for number in range(80):
        outcomes = ["failed", "failed", "timed_out"] if number % 3 == 0 else ["success"]
        for turn, outcome in enumerate(outcomes):
            at, names = number * 9000 + turn * 600, {"harness": f"h{number}", "run": f"h{number}#{turn}"}
            events += [event(at, "opened", **names), event(at + 300, "closed", outcome=outcome, **names)]
    rules = {rule.rule: (rule.precision, rule.recall) for rule in mined(db, events).rules}
    assert rules["harness-failed-runs-before-timeout"] == (1, 1)


@pytest.mark.slow
def test_a_sample_keeps_a_rare_ending_and_weighs_the_other_runs(db, monkeypatch):
    monkeypatch.setattr(peaks, "_SAMPLED_ROWS", 1)

    def decoy(random):
        return [call(random, "exec", tool="Decoy")]

    # Every failing run calls the decoy, but far more good runs do.
    plants = [("failed", lambda random: decoy(random) + SIGNS["denials"](random)), *[("success", decoy)] * 2]
    (rule,) = mined(db, fleet(1, plants, runs=500, bad_share=0.15, length=lambda _: 3)).rules
    assert '"denied"' in rule.when and min(rule.precision, rule.recall) >= 0.9


def test_only_a_precise_loaded_rule_makes_a_sign_needless(db):
    loaded = [
        make_rule('event.type == "opened"', "a-fires-on-all"),
        make_rule('event.tool.startsWith("mcp__")', "b-any-mcp"),
    ]
    result = mined(db, fleet(1, [("failed", SIGNS["tool"])], 75, 0.4, lambda _: 4), loaded)
    assert result.rules == []
    assert [each.caught_by for each in result.dropped] == ["b-any-mcp"]


def test_too_few_endings_are_counted(db):
    result = mined(db, [event(n, "closed", run=f"h#{n}", outcome="failed") for n in range(12)])
    assert "needs 10 in the earlier runs and 5 in the later" in result.why_none
    assert "failed (8 earlier, 4 later)" in result.why_none


def test_a_red_turn_dates_from_its_last_verify(db):
    def turn(run, start, *results):
        fields = {"run": run, "unsupervised": True}
        calls = [event(start + n, action="verify", result=r, **fields) for n, r in enumerate(results)]
        return [*calls, event(start + 9, "mark", mark="turn-end", **fields)]

    events = turn("fixed", 0, "failed", "ok") + turn("red", 10, "ok") + turn("red", 20, "failed", "failed")
    fixed, red = read_runs(db, stored(db, events + turn("red", 30)))
    assert (fixed.ended, red.ended) == ({}, {"red_turn": START + 21_000_000})
    assert (fixed.chances["red_turn"], red.chances["red_turn"]) == (1, 2)


def test_having_more_chances_of_an_ending_is_no_sign_of_it(db):
    events = []
    for number in range(100):
        run, files = f"h#{number}", 20 if number % 4 == 0 else 1
        events += [event(number * 99 + n, run=run, action="edit", paths=[f"f{n}"]) for n in range(files)]
        if number % 20 in (0, 4, 8, 12, 13):
            events.append(event(number * 99 + 90, "collision_started", run=run))
    runs = read_runs(db, stored(db, events))
    scored = score({each.name: (each.start, "") for each in runs if each.rows == 20}, runs, "collision")
    assert (scored.precision, scored.recall) == (0.8, 0.8)
    assert not scored.holds(0.01)


def test_the_binomial_tail():
    assert binomial_tail(2, 3, 0.1) == pytest.approx(0.028)
    assert binomial_tail(5000, 10_000, 0.5) == pytest.approx(0.504, abs=0.001)
