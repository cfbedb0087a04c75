"""The rules go on acting however the clock is set."""

import json
from contextlib import ExitStack

import pytest

from aggregates.pruning import note_first_import
from harness_policy.times import DAY, HOUR, MINUTE, SECOND, format_time
from policy_service.api.events import SendRequest
from policy_service.api.groups import Api
from policy_service.api.runs import OpenRequest
from policy_service.features.explain import ExplainRequest
from policy_service.runtime.actions import PAUSES, Outbox
from policy_service.runtime.period import USUAL_SINCE, stored_span
from policy_service.runtime.workspace import Workspace
from tests.policy_service.features.hooks.calls import (
    AGENTS,
    FORCE_PUSH,
    configure,
    enforce_on_commits,
    prompt,
    tool_call,
)
from tests.policy_service.features.hooks.test_checkpoint import RULE, asking, assert_replays
from tests.policy_service.runtime.enforcing import drain, enforce
from tests.policy_service.runtime.following import add, follow, following
from tests.policy_service.runtime.running import Clock, running
from tests.policy_service.runtime.test_actions import notifying
from tests.support import START, write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

YEAR = 365 * DAY
BACK = -10 * MINUTE


def held(live):
    return [hold.held for hold in live.api.live.holds().holds]


def ticks(live):
    return live.rows("SELECT count(*) FROM live_ticks")[0][0]


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_a_hooked_call_is_judged_after_each_step(home, agent):
    configure(home, RULE)
    with running(home) as live:
        ask = asking(live, agent)
        for number, step in enumerate([BACK, -DAY, YEAR, -YEAR]):
            assert ask(tool_call(agent, "git commit -m x", f"old{number}")) == ""
            live.clock.now += step
            for session in (f"old{number}", f"new{number}"):
                assert ask(tool_call(agent, FORCE_PUSH, session, "push")) == RULE
        assert_replays(live)


@pytest.mark.slow
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_hooked_call_is_judged_after_one_start_with_the_clock_ahead(home, is_busy):
    configure(home, RULE)
    with running(home) as live:
        live.wait(2 * MINUTE)
    with running(home, Clock(START + YEAR)) as live:
        if is_busy:
            assert asking(live, "codex")(tool_call("codex", "git commit -m x")) == ""
        live.wait(2 * MINUTE)
    with running(home, Clock(START + 5 * MINUTE)) as live:
        assert asking(live, "codex")(tool_call("codex", FORCE_PUSH, call="push")) == RULE
        before = ticks(live)
        live.wait(3 * MINUTE)
        assert ticks(live) == before + 3
        assert live.service.writer.now == live.clock.now
        assert_replays(live)


@pytest.mark.slow
def test_a_supervised_session_stays_with_its_run_after_a_step_back(home):
    configure(home, RULE)
    with running(home) as live:
        live.send("opened", harness="nightly", run="nightly#1")
        ask = asking(live, "codex", harness="nightly", run="nightly#1")
        assert ask(tool_call("codex", "ls")) == ""
        live.clock.now += BACK
        assert ask(tool_call("codex", FORCE_PUSH, call="push")) == RULE
        assert live.rows("SELECT scope, run FROM holds") == [("harness", "nightly#1")]


@pytest.mark.slow
def test_a_jump_that_is_taken_back_at_once_leaves_the_journal_on_time(home):
    with running(home) as live:
        live.send(run="a#1")
        for step in (YEAR, -YEAR):
            live.clock.now += step
            live.wait(2 * MINUTE)
        live.send(run="a#1")
        assert live.rows("SELECT time_us - at_us, live FROM journal") == [(0, True)] * 2
        assert_replays(live)


@pytest.mark.slow
@pytest.mark.parametrize("step", [BACK, -YEAR, YEAR])
def test_followed_sent_and_exec_events_stay_live(home, tmp_path, step):
    logs = tmp_path / "logs"
    logs.mkdir()
    enforce(home, more=follow(logs))
    with following(home) as live:
        session = live.session("s1").prompt()
        path = session.write(logs / "app" / "s1.jsonl")
        live.step()
        live.clock.now += step
        live.step()
        add(path, b"\n".join(live.session("s1").call("bad", {}).result().lines()) + b"\n")
        live.session("s2").call("bad", {}).result().write(logs / "app" / "s2.jsonl")
        live.step()
        line = {"type": "tool", "at": format_time(live.clock.now), "run": "a#1"}
        live.api.events.send(SendRequest(lines=json.dumps(line)))
        live.api.runs.open(OpenRequest(harness="b", run="b#1"))
        assert live.tools() == [True] * 3
        assert live.rows("SELECT live FROM journal WHERE run = 'b#1'") == [(True,)]
        assert not live.rows("FROM journal WHERE type = 'closed' AND session = 's2'")
        assert_replays(live)


@pytest.mark.slow
def test_windows_cooldowns_and_holds_run_on_after_a_step_back(home):
    enforce(home, "hold")
    write_rule(home / "rules", 'count({"tool": "x"}, duration("2m")) == 1', "lone", cooldown="2m")
    with running(home) as live:
        live.send(harness="a", run="a#1", tool="bad")
        live.send(run="b#1", tool="x")
        live.clock.now -= DAY
        live.service.tick_and_derive()
        live.wait(2 * MINUTE)
        assert held(live) == ["a"]
        live.wait(3 * MINUTE)
        live.send(run="b#1", tool="x")
        assert held(live) == []
        assert live.rows("SELECT count(*) FROM fires WHERE rule = 'lone'") == [(2,)]
        assert_replays(live)


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("elapsed", [0, 2 * MINUTE])
def test_a_jump_ahead_leaves_a_hold_the_time_that_it_had_left(home, restarts, elapsed):
    enforce(home, "hold")
    with ExitStack() as stack:
        live = stack.enter_context(running(home))
        live.send(harness="a", run="a#1", tool="bad")
        live.wait(elapsed + MINUTE)
        if restarts:
            stack.close()
        live.clock.now += YEAR
        if restarts:
            live = stack.enter_context(running(home, live.clock))
        live.service.tick_and_derive()
        live.wait(2 * MINUTE - elapsed + 50 * SECOND)
        assert held(live) == ["a"]
        live.wait(80 * SECOND)  # A gap is rounded up to whole minutes.
        assert held(live) == []


def test_a_held_harness_gets_no_new_session_while_the_journal_is_ahead(home):
    enforce_on_commits(home, "hold", "harness")
    with running(home) as live:
        ask = asking(live, "codex")
        live.send(run="a#1")
        live.clock.now += BACK
        assert ask(tool_call("codex", "git commit -m x")) == ""
        assert ask(tool_call("codex", "git push origin work", "new")) == ""
        assert [ask(prompt("codex", "new")), ask(prompt("codex"))] == ["r", ""]


def test_doctor_tells_of_a_lead_and_of_the_store_s_size(home):
    def problems(api):
        return [each.problem for each in api.admin.doctor().findings if each.check == "clock"]

    with running(home) as live:
        live.send(run="a#1")
        assert not problems(live.api)
        live.clock.now += BACK
        assert "10m ahead of the clock" in problems(live.api)[0]
    stopped = Api(Workspace(live.service.home, now=live.clock))
    assert "10m ahead of the clock" in problems(stopped)[0]
    assert stopped.admin.doctor().store_bytes == live.service.home.store.stat().st_size


@pytest.mark.slow
def test_a_late_event_is_counted_while_the_journal_is_ahead(home):
    write_rule(home / "rules", 'count({"tool": "x"}, duration("10m")) == 2')
    with running(home) as live:
        live.send(run="a#1")
        live.clock.now -= DAY
        live.service.tick_and_derive()
        live.wait(8 * MINUTE)
        line = {"type": "tool", "at": format_time(live.clock.now - 6 * MINUTE), "run": "a#1", "tool": "x"}
        live.api.events.send(SendRequest(lines=json.dumps(line)))
        live.send(run="a#1", tool="x")
        assert live.rows("SELECT aggregates FROM fires WHERE rule = 'r'") == [("[2]",)]
        assert_replays(live)


def test_time_that_the_service_does_not_run_makes_up_for_the_lead(home):
    with running(home) as live:
        live.send(run="a#1")
        for step, lead in [(-3 * HOUR, 3 * HOUR), (SECOND, 3 * HOUR), (2 * HOUR, HOUR), (2 * HOUR, 0)]:
            live.clock.now += step
            live.service.tick_and_derive()
            assert live.service.writer.now - live.clock.now == lead


def test_a_notification_is_tried_again_on_time_after_a_step_back(home):
    told = notifying(home, "exit 3")
    with running(home) as live:
        outbox = Outbox(live.service)
        live.send(harness="a", run="a#1", tool="bad")
        drain(outbox)
        live.clock.now -= DAY
        live.service.tick_and_derive()
        live.wait(PAUSES[0])
        drain(outbox)
        assert len(told()) == 2


@pytest.mark.slow
@pytest.mark.starters
def test_a_shadow_clock_counts_no_step(home):
    with running(home) as live:
        live.send(run="a#1")
        for step in (BACK, YEAR, -YEAR):
            live.clock.now += step
            live.service.tick_and_derive()
            live.wait(2 * MINUTE)
    with running(home, live.clock) as live:
        assert live.rows("SELECT DISTINCT served_us FROM rule_versions") == [(6 * MINUTE + SECOND,)]


def send_late(live, age, **fields):
    line = {"type": "tool", "at": format_time(live.clock.now - age), "run": "a#1", **fields}
    live.api.events.send(SendRequest(lines=json.dumps(line)))


def counts(live):
    return [json.loads(each)[0] for (each,) in live.rows("SELECT aggregates FROM fires WHERE rule = 'r'")]


COUNTING = 'event.tool == "y" && count({"tool": "x"}, duration("30m")) >= 1'


@pytest.mark.slow
@pytest.mark.parametrize("jump", [HOUR, DAY, YEAR])
def test_the_journal_comes_back_with_the_clock_and_still_replays(home, jump):
    write_rule(home / "rules", COUNTING, cooldown="1m")
    clock = Clock()
    for _ in range(2):
        with running(home, clock) as live:
            live.send(run="a#1", tool="x")
            live.wait(2 * MINUTE)
        clock.now += jump
        with running(home, clock) as live:
            live.send(run="a#1", tool="x")
            live.send(run="a#1", tool="y")
            live.wait(2 * MINUTE)
        clock.now += MINUTE - jump
    with running(home, clock) as live:
        send_late(live, 10 * MINUTE, tool="x")
        live.send(run="a#1", tool="y")
        assert counts(live) == [1, 1, 5]
        assert live.rows("SELECT max(time_us) FROM journal") == [(clock.now,)]
        verified = live.api.live.verify()
        assert (verified.ok, verified.unverified, verified.fires >= 3) == (True, [], True)
        (fire,), *_ = live.rows("SELECT id FROM fires WHERE rule = 'r'")
        (reading,) = live.api.rules.explain(ExplainRequest(fire_id=fire)).aggregates
        assert reading.value == 1


@pytest.mark.slow
@pytest.mark.parametrize("lead", [DAY, YEAR])
def test_history_lies_at_its_true_distance_under_a_lead_that_stays(home, lead):
    write_rule(home / "rules", COUNTING)
    with running(home) as live:
        send_late(live, lead + 2 * DAY)
        live.wait(2 * MINUTE)
    with running(home, Clock(START - lead)) as live:
        for age in (10 * MINUTE, 40 * MINUTE):
            send_late(live, age, tool="x")
        live.send(run="a#1", tool="y")
        assert counts(live) == [1]
        assert_replays(live)
        with live.service.reading() as db:
            assert stored_span(db, USUAL_SINCE, None, live.clock.now).since == START - lead - 2 * DAY


def test_the_journal_comes_back_from_a_first_start_that_followed_an_import(home):
    with running(home, Clock(START + DAY)) as live, live.service.writing() as db:
        note_first_import(db, START - HOUR)
    with running(home) as live:
        assert live.service.writer.now == START


def test_a_jump_ahead_drops_no_action(home):
    told = notifying(home, ":", "stop")
    with running(home) as live:
        live.send(harness="a", run="a#1", tool="bad")
        live.clock.now += DAY
        live.service.tick_and_derive()
        drain(Outbox(live.service))
        assert len(told()) == 1
        assert live.rows("SELECT DISTINCT state FROM actions") == [("done",)]
