import tomllib

import pytest

from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from harness_policy.errors import RefusedError
from harness_policy.store.database import open_store
from harness_policy.times import MINUTE, SECOND, format_time
from policy_engine.rules.rule import fire_id
from policy_engine.rules.source import RuleText
from policy_service.features.authoring import CaptureRequest
from policy_service.rpc.connect import connect
from tests.support import START, make_rule, row, rule_text, store_rows

STREAK = 'count_since({"run": event.run, "type": "tool"}, {"type": "mark"}, duration("10m")) >= 2'
PRIVATE = {
    "harness": "secret",
    "run": "secret#1",
    "session": "secret-s",
    "repo": "x/secret",
    "branch": "main",
}


def call(minutes, event_type="tool", **fields):
    return row(START + round(minutes * MINUTE), event_type, **PRIVATE | fields)


@pytest.fixture
def captured(home):
    """Captures from `rows`, and checks that the rule passes the file with the case added."""

    def run(rows, event, when, existing="", **keys):
        with open_store(home / "journal.duckdb", write=True) as db:
            if rows:
                store_rows(db, rows)
        rule, tests = RuleText(path="r.toml", text=rule_text(when, **keys)), RuleText(path="t", text=existing)
        request = CaptureRequest(files=[RuleAndTests(rule=rule, tests=tests)], event=event)
        result = connect().authoring.capture(request)
        tests.text += result.addition
        assert run_tests([RuleAndTests(rule=rule, tests=tests)]).ok
        case = tomllib.loads(tests.text)["case"][-1]
        return result, [(each["at"], each.get("fires", False)) for each in case["events"]]

    return run


@pytest.mark.slow
def test_it_takes_the_counted_rows_and_the_reset_and_replaces_identifiers(captured):
    rows = [
        call(0),
        call(1, "mark", mark="user-message"),
        call(2, paths=["secret.py", "b/secret"], digest="secret-d", tool='a"\\\x7f\x1b\n😀'),
        call(3, run="secret#2"),
        call(4.51, paths=["b/secret"]),
    ]
    when = f'event.branch == "main" && {STREAK}'
    result, timeline = captured(rows, fire_id("r", make_rule(when).hash, "e5"), when)
    assert timeline == [("0s", False), ("1m", False), ("2m", False), ("4m30s", True)]
    assert (result.verdict, result.aggregates[0].value, result.kept, result.notes) == ("fired", 2, [], [])
    assert "secret" not in result.addition
    assert 'branch = "main"' in result.addition
    assert 'paths = ["path-1", "path-2"]' in result.addition
    assert 'paths = ["path-2"]' in result.addition
    assert captured([], "e5", when, existing=result.addition)[0].addition == ""
    assert captured([], "e3", when)[0].addition.splitlines()[1] != result.addition.splitlines()[1]


@pytest.mark.slow
def test_a_row_just_inside_a_window_stays_inside(captured):
    rows = [call(0), row(START + 10 * MINUTE - SECOND // 10, **PRIVATE)]
    assert captured(rows, "e2", STREAK)[1] == [("0s", False), ("9m59s", True)]


@pytest.mark.slow
def test_it_keeps_only_the_real_values_that_the_rule_needs(captured):
    rows = [call(0, paths=["secret.py"]), call(1, paths=["db/1.sql"])]
    result, _ = captured(rows, "e2", f'event.path.endsWith(".sql") && {STREAK}')
    assert (result.kept, "db/1.sql" in result.addition, "secret" in result.addition) == (
        ["path"],
        True,
        False,
    )
    assert "Real path values were kept" in result.notes[0]


def test_an_alias_never_equals_a_value_that_the_rule_names(captured):
    result, _ = captured([call(0)], "e1", 'event.run == "run-1"')
    assert (result.verdict, result.kept, 'run = "run-2"' in result.addition) == ("no_match", [], True)


@pytest.mark.slow
def test_a_suppressed_match_brings_the_fire_that_suppressed_it(captured):
    result, timeline = captured([call(0), call(1), call(30), call(31)], "e4", STREAK)
    assert result.verdict == "suppressed"
    assert timeline == [("0s", False), ("1m", True), ("30m", False), ("31m", False)]


@pytest.mark.slow
def test_a_fire_is_not_suppressed_by_a_match_that_history_suppressed(captured):
    rows = [call(minutes) for minutes in (0, 1, 55, 56, 62)]
    result, timeline = captured(rows, "e5", STREAK)
    assert (result.verdict, [at for at, fires in timeline if fires]) == ("fired", ["1m", "1h2m"])


@pytest.mark.slow
def test_a_tick_and_the_clock(captured):
    when = """now.getHours() == 0 && exists({"kind": "run_event"}, duration("2h"))
              && !exists({"kind": "run_event"}, duration("30m"))"""
    tick = f"tick:{format_time(START + 31 * MINUTE)}"
    result, timeline = captured([call(0.5), call(200)], tick, when, on="tick", target="fleet")
    assert timeline == [("30s", False), ("31m", True)]
    assert f"start = {format_time(START)}" in result.addition


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "existing", "said"),
    [
        ([call(0)] * 2001, "", "would need 2,001 events"),
        ([call(0, "edge_added")], "", "never sees this event"),
        ([call(0)], 'case = [{ name = "a", events = [{ at = "0s", type = "tool" }] }]', "nothing can follow"),
        ([call(0)], "[[case]]\nnme = 1\n", "cannot add a case to t: line"),
    ],
)
def test_refusals(captured, rows, existing, said):
    with pytest.raises(RefusedError, match=said):
        captured(rows, f"e{len(rows)}", STREAK, existing)


EDITS = '{"run": event.run, "type": "tool", "action": "edit"}'


@pytest.mark.slow
def test_a_false_alarm_can_be_mended_by_a_rule_that_looks_at_other_rows(captured):
    reads = [call(1 + n / 60, action="read", digest=f"d{n}", tokens=n) for n in range(20)]
    rows = [call(0, action="edit"), *reads, call(3, action="verify"), call(4, action="edit")]
    result, timeline = captured(rows, "e23", f'count({EDITS}, duration("10m")) >= 2')
    assert (result.events, timeline) == (23, [("0s", False), ("1m", False), ("3m", False), ("4m", True)])
    assert 'repeat = 20, every = "1s"' in result.addition
    assert f"# {result.left_out}" in result.addition

    mended = f'count_since({EDITS}, {{"run": event.run, "action": "verify"}}, duration("10m")) >= 2'
    tests = RuleText(path="t", text=result.addition.replace(", fires = true", ""))
    assert run_tests([RuleAndTests(rule=RuleText(path="r.toml", text=rule_text(mended)), tests=tests)]).ok


@pytest.mark.slow
def test_other_events_are_bounded(captured):
    rows = [*(call(n / 60, action="read") for n in range(400)), call(9, action="edit")]
    result, _ = captured(rows, "e401", 'event.action == "edit"')
    assert (result.events, "before its latest 300" in result.left_out) == (300, True)


@pytest.mark.slow
def test_an_event_that_fires_only_without_its_past_is_left_out(captured):
    rows = [call(0, "mark"), call(6, action="edit"), call(7, action="read"), call(12, action="edit")]
    result, timeline = captured(
        rows, "e4", 'event.action == "edit" && !exists({"type": "mark"}, duration("10m"))'
    )
    assert timeline == [("0s", False), ("5m", True)]
    assert "1 event of this run that would change the verdict" in result.left_out
