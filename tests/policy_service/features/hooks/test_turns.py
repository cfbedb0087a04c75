from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_policy.times import MINUTE
from policy_service.features.hooks import checkpoint, turns
from tests.policy_service.features.hooks.calls import AGENTS, configure
from tests.policy_service.features.hooks.sessions import Session, actions, assert_verifies
from tests.policy_service.runtime.running import Clock, running
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

MARKS = "SELECT count(*), sum(tokens) FROM journal WHERE mark = 'turn-end'"


def turn_rule(home, name="r", level="deny", when="true"):
    write_rule(home / "rules", when, name, on="turn_end", level=level, cooldown="1m", message=f"Mind {name}.")


@pytest.mark.slow
@pytest.mark.parametrize("written", ["before", "followed", "late"])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_turn_is_sent_back_once_and_each_end_is_one_mark(home, tmp_path, agent, written):
    turn_rule(home)
    configure(home, "r")
    with running(home) as live:
        session = Session(live, agent, tmp_path, written)
        for _ in range(2):
            session.prompt()
            first = session.stop()
            assert (first.level, first.for_model.endswith("Mind r."), first.for_user) == ("deny", True, "")
            assert session.stop(again=True).rule == ""
        session.read()
        assert actions(live) == ["deny", "unsaid"] * 2
        assert live.rows(MARKS) == [(4, 28)]
        assert_verifies(live)


@pytest.mark.slow
@pytest.mark.parametrize("at_once", [1, 2])
def test_a_hook_that_is_installed_twice_gives_one_end_and_one_sending_back(home, tmp_path, at_once):
    turn_rule(home)
    configure(home, "r")
    with running(home) as live, ThreadPoolExecutor(at_once) as threads:
        session = Session(live, "claude-code", tmp_path)

        def end(again):
            answers = threads.map(lambda _: session.hook("Stop", stop_hook_active=again), range(2))
            return sorted(each.rule for each in answers)

        for _ in range(2):
            session.prompt()
            assert (end(False), end(True)) == (["", "r"], ["", ""])
        assert (actions(live), live.rows(MARKS)[0][0]) == (["deny", "unsaid"] * 2, 4)
        assert_verifies(live)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_each_rule_has_its_own_once_and_a_restart_gives_none_a_second(home, tmp_path, agent):
    turn_rule(home)
    turn_rule(home, "later", when='count({"run": event.run, "type": "tool"}, duration("1h")) > 0')
    configure(home, "r", "later")
    clock = Clock()
    with running(home, clock) as live:
        session = Session(live, agent, tmp_path)
        session.prompt()
        assert session.stop().rule == "r"
    with running(home, clock) as session.live:
        session.run("ls")
        assert session.stop(again=True).for_model.splitlines() == [
            "The harness-policy rule later found this turn unfinished: Mind later."
        ]
        assert session.stop(again=True).rule == ""
        assert session.hook("Stop").rule == ""  # It does not say which end this is.
        assert_verifies(session.live)


@pytest.mark.parametrize("agent", AGENTS)
def test_advice_comes_once_at_the_next_turn_and_only_while_it_is_listed(home, tmp_path, agent):
    turn_rule(home, level="advise")
    configure(home, "r")
    with running(home) as live:
        session, other = Session(live, agent, tmp_path), Session(live, agent, tmp_path)
        session.prompt()
        assert (session.stop().model_dump(exclude_defaults=True), actions(live)) == ({}, ["deferred"])
        assert other.prompt().briefing == ""
        assert session.prompt().briefing == "The harness-policy rule r has this advice: Mind r."
        assert (session.prompt().briefing, actions(live)) == ("", ["advise"])

        live.wait(2 * MINUTE)
        session.stop()
        configure(home)
        live.api.admin.reload()
        assert (session.prompt().briefing, actions(live)) == ("", ["advise", "unsaid"])
        assert live.rows("FROM actions") == []
        assert_verifies(live)


@pytest.mark.slow
def test_a_transcript_that_cannot_be_read_in_time_does_not_keep_the_answer(home, tmp_path, monkeypatch):
    turn_rule(home)
    configure(home, "r")
    with running(home) as live, monkeypatch.context() as patch:
        session = Session(live, "claude-code", tmp_path)
        session.prompt()
        patch.setattr(checkpoint.HookCall, "_catch_up", lambda *_, **__: False)
        assert session.stop().rule == "r"
        session.read()
        assert (actions(live), live.rows(MARKS)) == (["deny"], [(1, 7)])


def test_the_log_claims_no_answer_that_came_too_late(home, tmp_path, monkeypatch):
    turn_rule(home)
    configure(home, "r")
    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", -1)
    with running(home) as live:
        session = Session(live, "codex", tmp_path, "followed")
        session.prompt()
        assert session.stop().rule == ""
        session.read()
        assert actions(live) == ["notify"]


@pytest.mark.slow
def test_a_rule_that_was_unlisted_since_its_fire_says_nothing(home, tmp_path):
    turn_rule(home)
    configure(home, "r")
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path, "followed")
        session.prompt()
        session.read()
        session.lines.reply()
        session.read()
        assert actions(live) == ["notify"]
        configure(home)
        live.api.admin.reload()
        assert (session.hook("Stop", stop_hook_active=False).rule, actions(live)) == ("", ["notify"])


def test_nothing_is_done_for_a_subagent_or_without_a_rule_on_turn_ends(home, tmp_path):
    (home / "policy.toml").write_text('[memory.rules]\ndisable = ["done-on-red"]\n')
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path)
        session.stop()
        turn_rule(home)
        configure(home, "r")
        live.api.admin.reload()
        assert session.hook("Stop", agent_id="a1", stop_hook_active=False).rule == ""
        assert live.rows(MARKS) == [(0, None)]
