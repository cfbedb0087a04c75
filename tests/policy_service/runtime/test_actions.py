import json

import pytest

from harness_policy.times import HOUR, MINUTE, SECOND
from policy_service.runtime.actions import PAUSES, Outbox
from tests.policy_service.runtime.enforcing import actions, drain, enforce
from tests.policy_service.runtime.running import running
from tests.served import eventually

pytestmark = pytest.mark.usefixtures("no_starters")


def notifying(home, script, level="notify"):
    """The script runs after the fire's id has been added to the file `told`."""
    command = ["/bin/sh", "-c", f'cd {home}; echo "$HARNESS_NOTIFY_FIRE_ID" >> told; {script}']
    enforce(home, level, f"[notify]\ntimeout = '1m'\ncommand = {json.dumps(command)}")
    (home / "told").touch()
    return lambda: (home / "told").read_text().split()


@pytest.mark.slow
def test_a_fire_wakes_the_outbox_and_is_told_once_even_across_restarts(home):
    told = notifying(home, "[ -e mended ]")
    with running(home) as live:
        outbox = Outbox(live.service)
        live.send(harness="a", run="a#1")
        assert not outbox.wake.is_set()
        live.send(harness="a", run="a#1", tool="bad")
        assert outbox.wake.is_set()
        drain(outbox)
        assert actions(live, "notify") == [("pending", "the notify command exited with 1")]
    (home / "mended").touch()
    for _ in range(2):
        live.clock.now += PAUSES[0]
        with running(home, live.clock) as live:
            drain(Outbox(live.service))
            assert actions(live, "notify") == [("done", "")]
            assert told() == [live.rows("SELECT id FROM fires")[0][0]] * 2


@pytest.mark.slow
def test_retries_back_off_and_come_to_an_end(home):
    told = notifying(home, "exit 3")
    with running(home) as live:
        outbox = Outbox(live.service)
        live.send(harness="a", run="a#1", tool="bad")
        drain(outbox)
        for attempts, pause in enumerate(PAUSES, 1):
            live.clock.now += pause - 1
            drain(outbox)
            assert len(told()) == attempts
            live.clock.now += 1
            drain(outbox)
        assert actions(live, "notify") == [("failed", "the notify command exited with 3")]
        assert len(told()) == len(PAUSES) + 1


def test_a_stale_action_is_dropped_with_a_record_that_has_no_agent_text(home, monkeypatch, caplog):
    told = notifying(home, ":", "stop")
    with running(home) as live:
        live.send(id="private", harness="a", run="a#1", tool="bad")
        monkeypatch.setattr("policy_service.runtime.actions.STALE_AFTER", MINUTE)
        live.wait(2 * MINUTE)
        drain(Outbox(live.service))
        assert actions(live, "notify") == actions(live, "stop") == [("dropped", "stale")]
        assert told() == []
    assert [(record.rule, record.state) for record in caplog.records] == [("r", "dropped")] * 2
    assert not any("private" in str(vars(record) | {"pathname": ""}) for record in caplog.records)


@pytest.mark.slow
def test_a_hung_notify_command_delays_no_evaluation_stop_or_other_notification(home):
    hang = '[ "$HARNESS_NOTIFY_HARNESS" != a ] || until [ -e go ]; do sleep 0.05; done'
    told = notifying(home, hang, "stop")
    with running(home) as live:
        outbox = Outbox(live.service)
        try:
            live.send(harness="a", run="a#1", tool="bad")
            outbox.step()
            eventually(told)
            live.send(harness="b", run="b#1", tool="bad")
            pending = "SELECT harness, kind FROM actions JOIN fires ON id = fire_id WHERE state <> 'done'"
            eventually(lambda: outbox.step() or live.rows(pending) == [("a", "notify")], 30)
            assert (len(told()), len(actions(live, "stop"))) == (2, 2)
        finally:
            (home / "go").touch()
        drain(outbox)
        assert actions(live, "notify") == [("done", "")] * 2


@pytest.mark.slow
def test_a_long_queue_of_notifications_is_read_in_parts_and_delays_no_stop(home, monkeypatch):
    monkeypatch.setattr("policy_service.runtime.actions._MOST_NOTICES_A_STEP", 2)
    notifying(home, ":", "stop")
    with running(home) as live:
        for harness in "abc":
            live.send(harness=harness, run=f"{harness}#1", tool="bad")
        monkeypatch.setattr("policy_service.runtime.actions.STALE_AFTER", MINUTE)
        live.wait(2 * MINUTE)
        outbox = Outbox(live.service)
        for waiting in ([("notify",)], []):
            outbox.step()
            assert live.rows("SELECT kind FROM actions WHERE state = 'pending'") == waiting


@pytest.mark.slow
def test_past_its_rate_a_rule_s_fires_become_one_summary_across_a_restart(home):
    notifying(home, "cat >> notices")

    def notices():
        return [json.loads(line) for line in (home / "notices").read_text().splitlines()]

    def flood(live, numbers):
        for number in numbers:
            live.send(harness=f"h{number}", run=f"h{number}#1", tool="bad")
        drain(Outbox(live.service))

    with running(home) as live:
        flood(live, range(12))
    with running(home, live.clock) as live:
        live.send(harness="quiet", run="quiet#1", tool="worse")
        flood(live, range(12, 15))
        assert sorted(each["rule"] for each in notices()) == ["other", *"r" * 10]
        live.clock.now += MINUTE + SECOND
        flood(live, [])
        (summary,) = notices()[11:]
        assert (summary["event"], summary["rule"], summary["count"]) == ("rule_summary", "r", 5)
        assert summary["message"].startswith("r fired 5 more times, on 5 targets, ")
        assert live.rows("SELECT count(*) FROM fires WHERE rule = 'r'") == [(15,)]

        flood(live, [15])
        for minutes, counts in ((14, []), (1, [1])):
            live.clock.now += minutes * MINUTE
            flood(live, [])
            assert [each["count"] for each in notices()[12:]] == counts
        live.clock.now += HOUR
        flood(live, [16])
        assert [each["event"] for each in notices()[13:]] == ["rule_fired"]


@pytest.mark.slow
def test_a_summary_that_fails_is_tried_again(home):
    notifying(home, '[ "$HARNESS_NOTIFY_EVENT" = rule_fired ] || [ -e mended ]')
    with running(home) as live:
        outbox = Outbox(live.service)
        for number in range(11):
            live.send(harness=f"h{number}", run=f"h{number}#1", tool="bad")
        for pause, states in ((0, []), (2 * MINUTE, ["pending"]), (PAUSES[0], ["done"])):
            live.clock.now += pause
            drain(outbox)
            assert [state for state, _ in actions(live, "summary")] == states
            if states:
                (home / "mended").touch()
