"""What a hook is told about a call, and `rules allow`."""

import re
import shlex

import pytest

from cli.console.pages.fires import fire_table
from cli.console.sheet import ChangeKey
from fleet_memory.agents.table import AGENTS as TABLE
from harness_policy.errors import RefusedError, UsageError
from harness_policy.times import HOUR, MINUTE
from policy_engine.levels import Level
from policy_service.api.groups import Api
from policy_service.api.live import ClearRequest
from policy_service.config.home import Home
from policy_service.features.allow import AllowRequest
from policy_service.features.explain import ExplainRequest
from policy_service.features.fires import FiresRequest
from policy_service.features.hooks.answers import Objection, answer_to_call
from policy_service.runtime.workspace import Workspace
from tests.policy_service.features.hooks.calls import AGENTS, configure
from tests.policy_service.features.hooks.sessions import Session, actions, assert_verifies
from tests.policy_service.runtime.running import Clock, running
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

APPLY = "terraform apply -var a=1"


def call_rule(home, name="r", level="deny", message=None):
    when = '"terraform" in event.programs'
    write_rule(
        home / "rules", when, name, on="call", level=level, cooldown="10m", message=message or f"Mind {name}."
    )


def offered(answer):
    *command, fire_id = shlex.split(answer.for_user.rpartition(": ")[2])
    assert command == ["harness", "rules", "allow"]
    return AllowRequest(fire_id=fire_id)


def last_fire(live, rule):
    return AllowRequest(fire_id=live.rows(f"SELECT id FROM fires WHERE rule = '{rule}' ORDER BY seq")[-1][0])


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("level", [Level.ASK, Level.DENY])
def test_only_the_person_hears_of_allow_and_the_session_goes_on(agent, level):
    objections = [
        Objection("tip", Level.ADVISE, "Plan first.", "t"),
        Objection("r", level, "Use CI.", "r@1/a b"),
    ]
    printed = TABLE[agent].hook.objection("PreToolUse", answer_to_call(objections).model_dump())
    output = printed.pop("hookSpecificOutput")
    reason = output["permissionDecisionReason"]
    assert reason.index("Use CI.") < reason.index("Plan first.")
    assert "allow" not in str(output) and "Stop" not in reason
    if (agent, level) == ("claude-code", Level.ASK):
        assert (output["permissionDecision"], printed) == ("ask", {})
        assert output["additionalContext"] == "The harness-policy rule tip has this advice: Plan first."
    else:
        assert (output["permissionDecision"], list(printed)) == ("deny", ["systemMessage"])
        assert printed["systemMessage"].endswith("harness rules allow 'r@1/a b'")


def test_what_an_agent_put_in_a_message_stays_short_and_on_its_line(home, tmp_path):
    write_rule(home / "rules", "true", on="call", level="deny", message="Not {{tool}}. " * 2 + "Use CI.")
    configure(home, "r")
    with running(home) as live:
        tool = "a\n\x1b[2J{{rule}}" + "b" * 900
        answer = Session(live, "claude-code", tmp_path).hook("PreToolUse", tool_name=tool)
    assert answer.for_model.isprintable() and answer.for_model.count("{{rule}}") == 2
    assert answer.for_model.endswith("Use CI.") and len(answer.for_model) < 800
    many = answer_to_call([Objection(f"r{number}", Level.DENY, "x" * 5000, "") for number in range(40)])
    assert len(many.for_model.splitlines()) == 40 and len(many.for_model) < 10_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("levels", "strongest"),
    [
        (("advise", "ask", "deny"), "deny"),
        (("advise", "ask"), "ask"),
        (("deny", "hold"), "deny"),
        (("advise", "deny", "stop"), "stop"),
        (("advise", "hold"), None),
    ],
)
def test_the_strongest_answer_wins_with_the_messages_of_all(home, tmp_path, levels, strongest):
    for level in (*levels, "notify"):
        call_rule(home, level, level)
    configure(home, *levels, "notify")
    with running(home) as live:
        answer = Session(live, "codex", tmp_path).run(APPLY)
        assert answer.level == strongest
        said = (answer.for_model or answer.briefing).replace("\n", " ").split("Mind ")[1:]
        assert sorted(each.partition(".")[0] for each in said) == sorted(levels)
        assert_verifies(live)


@pytest.mark.slow
def test_a_denial_notifies_once_in_its_cooldown_and_a_question_or_advice_never(home, tmp_path):
    for level in ("advise", "ask", "deny"):
        call_rule(home, level, level)
    configure(home, "advise", "ask", "deny")
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path)
        for pause in (0, MINUTE, 10 * MINUTE):
            live.wait(pause)
            session.run(APPLY)
        assert [len(actions(live, level)) for level in ("advise", "ask", "deny")] == [2, 3, 3]
        own = "SELECT rule FROM actions JOIN fires ON id = fire_id WHERE rule IN ('advise', 'ask', 'deny')"
        assert live.rows(own) == [("deny",)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_an_allowance_lets_that_very_call_through_once(home, tmp_path, agent):
    call_rule(home)
    call_rule(home, "asks", "ask")
    configure(home, "r", "asks")
    with running(home) as live:
        session, other = Session(live, agent, tmp_path), Session(live, agent, tmp_path)
        request = offered(session.run(APPLY, description="Apply"))
        for _ in range(2):
            given = live.api.live.allow(request)
        assert (given.session, given.rules) == (session.id, ["asks", "r"])
        unlike = other.run(APPLY), session.run(APPLY.replace("1", "2")), session.run(APPLY, cwd="/w/app/prod")
        assert [each.rule for each in unlike] == ["r"] * 3
        assert [session.run(APPLY, description=each).rule for each in "ab"] == ["", "r"]
        assert actions(live) == ["deny"] * 4 + ["allowed", "deny"]
        assert_verifies(live)

        [(passed,)] = live.rows("SELECT id FROM fires WHERE rule = 'r' AND action = 'allowed'")
        for fire, note in ((request.fire_id, "It was let through at"), (passed, request.fire_id)):
            notes = " ".join(live.api.rules.explain(ExplainRequest(fire_id=fire)).notes)
            assert note in notes
            assert re.search(r"allowed this call at \d{4}-\d\d-\d\d \d\d:\d\d:\d\d[.,] ", notes)


@pytest.mark.slow
def test_an_allowance_lasts_an_hour_and_can_be_given_with_the_service_down(home, tmp_path):
    call_rule(home)
    configure(home, "r")
    clock = Clock()
    with running(home, clock) as live:
        session = Session(live, "codex", tmp_path)
        request = offered(session.run(APPLY))
    Api(Workspace(Home.at(home), now=clock)).live.allow(request)
    clock.now += HOUR - MINUTE
    with running(home, clock) as live:
        session.live = live
        assert session.run(APPLY).rule == ""
        request = offered(session.run(APPLY))
        live.api.live.allow(request)
        clock.now += HOUR
        assert session.run(APPLY).rule == "r"
        with pytest.raises(RefusedError, match="over an hour ago"):
            live.api.live.allow(request)
        assert_verifies(live)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["deny", "stop"])
def test_an_allowance_passes_no_rule_that_came_later_and_is_not_spent_on_it(home, tmp_path, level):
    call_rule(home)
    call_rule(home, "later", level)
    configure(home, "r")
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path)
        live.api.live.allow(offered(session.run(APPLY)))
        configure(home, "r", "later")
        live.api.admin.reload()
        assert [session.run(APPLY).level for _ in range(2)] == [level] * 2
        if level == "stop":
            with pytest.raises(RefusedError, match="no allowance passes"):
                live.api.live.allow(last_fire(live, "later"))
            live.api.live.clear(ClearRequest(name=session.id))
        configure(home, "r")
        live.api.admin.reload()
        assert session.run(APPLY).rule == ""
        assert_verifies(live)


@pytest.mark.slow
def test_the_console_has_a_key_for_it_on_the_refusal_alone(home, tmp_path):
    call_rule(home)
    call_rule(home, "tip", "advise")
    write_rule(home / "rules", "true", "turn", on="turn_end", level="deny")
    configure(home, "r", "tip", "turn")
    with running(home) as live:
        session = Session(live, "codex", tmp_path)
        session.run(APPLY)
        session.stop()
        rows = fire_table("", live.api.live.fires(FiresRequest()).fires, "").rows
        [key] = [
            each for row in rows for each in row.actions if isinstance(each, ChangeKey) and each.key == "a"
        ]
        key.call(live.api)
        assert [each.rule for each in live.api.live.fires(FiresRequest()).fires if each.allowed_at] == ["r"]
        assert session.run(APPLY).rule == ""


@pytest.mark.slow
def test_the_console_does_not_show_an_unsaid_fire_as_a_refusal(home, tmp_path):
    write_rule(home / "rules", "true", "turn", on="turn_end", level="deny")
    configure(home, "turn")
    with running(home) as live:
        session = Session(live, "codex", tmp_path)
        session.stop()
        session.stop(again=True)
        rows = fire_table("", live.api.live.fires(FiresRequest()).fires, "").rows
        assert sorted(row.cells[0][0] for row in rows) == ["deny", "unsaid"]


def test_what_refused_no_call_cannot_be_allowed(home, tmp_path):
    call_rule(home, "unlisted")
    call_rule(home, "tip", "advise")
    write_rule(home / "rules", "true", "turn", on="turn_end", level="deny")
    configure(home, "tip", "turn")
    with running(home) as live:
        session = Session(live, "claude-code", tmp_path)
        session.run(APPLY)
        session.stop()
        for request, cause in (
            (AllowRequest(fire_id="r@01234567/e1"), "the fire log has no fire"),
            (last_fire(live, "unlisted"), "here a notification was queued"),
            (last_fire(live, "tip"), "here the agent was advised"),
            (last_fire(live, "turn"), "of a turn's end"),
        ):
            with pytest.raises(RefusedError, match=cause):
                live.api.live.allow(request)
        with pytest.raises(UsageError, match="is not a fire id"):
            live.api.live.allow(AllowRequest(fire_id="r"))
        assert live.rows("FROM allowances") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forgery", "reason"),
    [
        (
            "UPDATE fires SET action = 'allowed' WHERE seq = (SELECT max(seq) FROM fires) AND rule = 'r'",
            "no allowance",
        ),
        (f"UPDATE allowances SET given_us = given_us - {HOUR}", "no allowance"),
        ("UPDATE fires SET request = 'other' WHERE action = 'allowed'", "no allowance"),
        ("UPDATE fires SET action = 'advise' WHERE rule = 'unlisted'", "not listed"),
    ],
)
def test_verify_finds_what_the_operator_did_not_grant(home, tmp_path, forgery, reason):
    call_rule(home)
    call_rule(home, "unlisted", "advise")
    configure(home, "r")
    with running(home) as live:
        session = Session(live, "codex", tmp_path)
        live.api.live.allow(offered(session.run(APPLY)))
        assert [session.run(APPLY).rule for _ in range(2)] == ["", "r"]
        live.rows(forgery)
        found = live.api.live.verify()
    assert not found.ok and [reason in each.reason for each in found.unauthorised] == [True]
