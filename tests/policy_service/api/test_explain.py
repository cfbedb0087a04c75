import pytest

from harness_policy.errors import RefusedError, UsageError
from harness_policy.store.database import open_store
from harness_policy.times import DAY, MINUTE, format_time
from policy_engine.rules.source import RuleText
from policy_service.api.rules import BacktestRequest
from policy_service.features.explain import ExplainRequest
from policy_service.rpc.connect import connect
from policy_service.runtime.policy import RuleChoice
from tests.support import START, make_rule, row, rule_text, store_rows, write_rule

TWICE = 'event.type == "tool" && count({"run": event.run}, duration("5m")) >= 2'
R = RuleChoice(names=["r"])


@pytest.fixture
def history(home):
    """e1 to e5 are a minute apart, and e6 is so much later that the usual backtest has only it."""
    rows = [row(START + at * MINUTE, run="h#1") for at in range(5)] + [row(START + 40 * DAY, "edge_added")]
    with open_store(home / "journal.duckdb", write=True) as db:
        store_rows(db, rows)
    write_rule(home / "rules", TWICE, cooldown="2m")


def explain(**request):
    return connect().rules.explain(ExplainRequest(**request))


def fire_ids(**request):
    return [fire.id for fire in connect().rules.backtest(BacktestRequest(**request)).rules[0].fires]


@pytest.mark.parametrize(
    ("event_id", "verdict", "summary"),
    [
        ("e1", "no_match", "No match: condition 2 is false: count(…) >= 2, where count is 1."),
        ("e2", "fired", "Fired: the rule matched, and no cooldown was running."),
        ("e3", "suppressed", "Suppressed until 2026-03-02T00:03:00Z by the fire at 2026-03-02T00:01:00Z."),
        ("e4", "fired", "Fired: the rule matched, and no cooldown was running."),
        ("e6", "wrong_kind", "Not evaluated: this is a graph_event, and the rule is on run_event."),
        (
            "tick:2026-03-02T00:00Z",
            "wrong_kind",
            "Not evaluated: this is a tick, and the rule is on run_event.",
        ),
    ],
)
def test_verdicts(history, event_id, verdict, summary):
    found = explain(rule=R, event_id=event_id)

    assert (found.verdict, found.summary) == (verdict, summary)


def test_a_false_condition_outweighs_an_error(history, home):
    write_rule(home / "rules", '1 / event.tokens > 0 && event.id == "e1"')

    assert (
        explain(rule=R, event_id="e1").summary == "Error in condition 1: division by zero in 1 / event.tokens"
    )
    assert explain(rule=R, event_id="e2").verdict == "no_match"


@pytest.mark.slow
def test_a_fire_of_a_later_start_is_a_fire_unless_since_says_otherwise(history):
    late = format_time(START + 2 * MINUTE)
    fire, earlier = fire_ids(names=["r"], since=late)[0], fire_ids(names=["r"], since="all")[0]

    found = explain(fire_id=fire)

    assert (found.verdict, found.fire_id, found.row.event["id"]) == ("fired", fire, "e3")
    assert f"suppressed by {earlier}" in found.notes[0]
    assert explain(fire_id=fire, since="all").cooldown.started_by == earlier
    assert explain(rule=R, event_id="e3", since=late).verdict == "fired"


def test_a_fire_of_a_file_needs_that_file(history):
    file = RuleText(path="r.toml", text=rule_text("true"))
    fire = fire_ids(files=[file], since="all")[0]

    found = explain(fire_id=fire, rule=RuleChoice(files=[file]))

    assert (found.verdict, found.mode) == ("fired", "not_loaded")
    with pytest.raises(RefusedError, match=r"another version.*\n.*--event e1 "):
        explain(fire_id=fire)


@pytest.mark.slow
def test_ticks_are_explained_also_outside_the_journal(history, home):
    write_rule(home / "rules", 'count({"kind": "run_event"}, duration("2m")) == 0', on="tick", target="fleet")

    busy = explain(rule=R, event_id="tick:2026-03-02T01:03:00+01:00")

    assert (busy.verdict, busy.row.event["id"]) == ("no_match", "tick:2026-03-02T00:03:00Z")
    assert [each.event["id"] for each in busy.aggregates[0].rows] == ["e3", "e4"]
    assert busy.aggregates[0].expired_row.event["id"] == "e2"
    assert explain(rule=R, event_id="tick:2020-01-01T00:00:00Z").verdict == "fired"
    far = explain(rule=R, event_id="tick:2126-01-31T00:01:00Z")
    assert far.conditions[0].value is True
    assert far.cooldown.replayed_since.isoformat() == "2126-01-01T00:01:00+00:00"


@pytest.mark.parametrize(
    ("request_", "error", "said"),
    [
        ({}, UsageError, "either a fire id"),
        ({"rule": R}, UsageError, "either a fire id"),
        ({"fire_id": "e1"}, UsageError, "not a fire id"),
        ({"fire_id": "gone@00000000/e1"}, RefusedError, "is not loaded"),
        ({"rule": R, "event_id": "e9'"}, RefusedError, "no event with the id"),
        ({"rule": R, "event_id": "e\udcff"}, RefusedError, "no event with the id"),
        ({"rule": R, "event_id": "tick:2026-03-02T00:00:30Z"}, UsageError, "whole minute"),
        ({"rule": R, "event_id": "tick:0001-01-01T00:00:00Z"}, UsageError, "whole minute"),
        ({"rule": R, "event_id": "e1", "since": "1d"}, UsageError, "outside the span"),
        ({"rule": RuleChoice(), "event_id": "e1"}, UsageError, "the file of one"),
        ({"rule": RuleChoice(files=[RuleText(path="x.toml")]), "event_id": "e1"}, RefusedError, "x.toml:1:1"),
    ],
)
def test_refusals(history, request_, error, said):
    with pytest.raises(error, match=said):
        explain(**request_)


def test_the_list_gives_modes_and_points_out_idle_entries(home):
    write_rule(home / "rules", "event.nope", name="broken")
    (home / "policy.toml").write_text(
        '[memory.rules]\ndisable = ["edit-conflict", "long-unatended"]\n'
        'enforce = ["destructive-command", "commit-on-red@0000000000000000", "gone", "broken"]'
    )

    found = connect().rules.list_rules()

    rules = {each.rule: (each.source, each.mode, each.reason, each.level) for each in found.rules}
    assert rules["broken"] == ("local", "disabled", "compile", None)
    assert rules["edit-conflict"] == ("starter", "disabled", "silenced", "annotate")
    assert rules["destructive-command"] == ("starter", "active", None, "deny")
    assert rules["commit-on-red"] == ("starter", "active", None, "notify")
    stale, unknown, misspelt = found.warnings
    assert 'pins another version; the loaded one is "commit-on-red@' in stale
    assert '"gone", which names no loaded rule' in unknown
    assert 'did you mean "long-unattended"' in misspelt


def test_the_entry_that_show_gives_enforces_that_version_only(home):
    write_rule(home / "rules", "true", level="stop")
    before = connect().rules.show_rule(R)
    (home / "policy.toml").write_text(f'[memory.rules]\nenforce = ["{before.enforce_entry}"]')
    pinned = connect().rules.show_rule(R)
    write_rule(home / "rules", "false", level="stop")
    changed = connect().rules.show_rule(R)

    assert before.hash == make_rule("true", level="stop").hash
    assert [each.level for each in (before, pinned, changed)] == ["notify", "stop", "notify"]
    assert "does not name it" in before.level_reason
    assert f'has "{before.enforce_entry}"' in pinned.level_reason
    assert "pins another version" in changed.level_reason
