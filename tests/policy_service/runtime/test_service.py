import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import HOUR, MINUTE
from policy_engine.verify.replay import verify
from policy_service.api.rules import BacktestRequest
from tests.policy_service.runtime.running import running
from tests.support import write_rule

TWICE = 'event.outcome == "failed" && count({"outcome": "failed"}, duration("10m")) >= 2'


def enforce(home, *names):
    (home / "policy.toml").write_text(f"[memory.rules]\nenforce = {list(names)}")


def fail_twice(live):
    for run in ("h#1", "h#2"):
        live.send("closed", outcome="failed", run=run)


@pytest.mark.slow
def test_a_hold_survives_a_restart_and_ends_when_the_backtest_says(home):
    write_rule(home / "rules", TWICE, level="hold", target="harness", cooldown="5m")
    enforce(home, "r")
    with running(home) as live:
        fail_twice(live)
        live.wait(3 * MINUTE)
    with running(home, live.clock) as live:
        assert live.rows("SELECT scope, harness, ended_us FROM holds") == [("harness", "h", None)]
        live.wait(HOUR // 3)

        (fire,) = live.api.rules.backtest(BacktestRequest(names=["r"])).rules[0].fires
        assert live.rows("SELECT make_timestamp(ended_us)::TIMESTAMPTZ, end_reason FROM holds") == [
            (fire.hold.until, "aged_out")
        ]


def test_taking_a_rule_off_the_list_ends_its_holds_and_a_bad_file_changes_nothing(home):
    write_rule(home / "rules", TWICE, level="stop", target="harness")
    enforce(home, "r")
    with running(home) as live:
        fail_twice(live)
        assert live.rows("SELECT action FROM fires") == [("target_gone",)]

        (home / "policy.toml").write_text("enforce = ")
        with pytest.raises(RefusedError):
            live.service.reload()
        assert live.rows("SELECT end_reason FROM holds") == [(None,)]

        enforce(home)
        live.service.reload()
        assert live.rows("SELECT end_reason FROM holds") == [("rule_withdrawn",)]


def test_derived_rows_fire_live_and_a_changed_log_fails_verification(home):
    with running(home) as live:
        for harness in "ab":
            live.send(action="edit", harness=harness, run=f"{harness}#1", repo="x/y/z", paths=["f.py"])
        assert live.rows("SELECT rule, target, action FROM fires") == [
            ("same-file-collision", "b#1", "annotate")
        ]

        with live.service.reading() as db:
            assert (verify(db).ok, verify(db).fires) == (True, 1)
            db.execute("UPDATE fires SET target = 'a#1'")
            assert {(each.only_in, each.target) for each in verify(db).differences} == {
                ("log", "a#1"),
                ("replay", "b#1"),
            }
