import json
import re

import pytest

from harness_policy.times import SECOND, clock
from policy_service.api.agents import BriefingRequest, ToolCall
from policy_service.api.facts import Assertion
from policy_service.features.episodes import EpisodeJob
from policy_service.rpc.server.listen import serving
from policy_service.serve import jobs_of, working
from tests.policy_service.features.mcp.callers import api_of
from tests.policy_service.memory.agents import APP, SECRET, agent, check, close, edit, ids
from tests.policy_service.runtime.following import follow
from tests.policy_service.runtime.running import running
from tools.benchmarks.serving.colliding import collide

pytestmark = pytest.mark.system


def editing(live, run, repo, path):
    """With the edit sent as a live event, so that its presence is derived."""
    one = agent(live, run, repo)
    live.send(harness=run.partition("#")[0], run=run, repo=repo, **edit(path))
    return one


def test_two_real_processes_see_their_collision_and_only_one_has_opted_into_a_briefing(home, tmp_path):
    transcripts, checkout = tmp_path / "transcripts", tmp_path / "app"
    transcripts.mkdir()
    checkout.mkdir()
    (home / "policy.toml").write_text(
        f'{follow(transcripts)}[memory.briefing]\nharnesses = ["claude-code/*"]'
    )
    with running(home, clock) as live, serving(live.service):
        live.api.facts.assert_fact(Assertion(subject="repo:local/app", predicate="slow", value="at night"))
        with working(jobs_of(live.service)):
            supervised, plain = collide(home, transcripts, checkout)
        assert live.rows('SELECT "session" FROM fact_exposures') == [("plain",)]
    for seen, other in ((supervised, "claude-code/app#"), (plain, "nightly#")):
        [collision] = seen["collisions"]
        assert collision["text"].startswith(f"2 runs are editing app.py: you, {other}")
    assert supervised["greeting"] == ""
    context = json.loads(plain["greeting"])["hookSpecificOutput"]
    assert context["hookEventName"] == "SessionStart"
    assert "\n> repo:local/app slow: at night\n" in context["additionalContext"]


def test_presence_and_the_graph_show_only_the_callers_repos(live):
    me = editing(live, "me#1", APP, "src/a.py")
    for run, repo, path in [("x#1", APP, "src/a.py"), ("y#1", APP, "b.py"), ("z#1", SECRET, "src/a.py")]:
        editing(live, run, repo, path)
    live.clock.now += 20 * SECOND
    live.service.tick_and_derive()
    file = f"file:{APP}:src/a.py"
    assert ids(me.ask("who_else_is_here")) == [file, "run:x#1", "run:y#1"]
    assert ids(me.ask("who_else_is_here", path="./src/")) == [file, "run:x#1"]
    assert ids(me.ask("who_else_is_here", path="/nowhere/a.py")) == ["error"]
    assert ids(me.ask("who_else_is_here", path="/a\0.py")) == ["error"]

    assert ids(me.ask("graph_neighbors", node=file)) == ["run:x#1", "run:me#1"]
    assert ids(me.ask("graph_neighbors", node=file, edge="edited", skip=1)) == ["run:me#1"]
    assert file in ids(me.ask("graph_neighbors"))
    assert "run:z#1" not in ids(me.ask("graph_neighbors", node="tool:Edit"))
    for node in ("run:z#1", "harness:z", f"repo:{SECRET}"):
        assert (answer := me.ask("graph_neighbors", node=node)).items == [] and answer.omitted == 0

    nobody = api_of(live, 1).agents.call_tool(ToolCall(name="who_else_is_here"))
    assert nobody.items == [] and "no repo is known" in nobody.degraded[0]


def test_a_streak_is_told_with_the_endings_of_runs_that_looped_alike(live):
    other = check(digest="d2")
    agent(live, "h#1").does(*[check()] * 4, close("timed_out"))
    agent(live, "h#2").does(*[check()] * 3, other, close())
    agent(live, "broken-up#1").does(check(), check(), other, check(), close())
    agent(live, "open#1").does(*[check()] * 3)
    agent(live, "vault#1", SECRET).does(*[check()] * 3, close("failed"))
    me = agent(live, "me#1").does(check(), other, check("ok"))
    assert [each.status for each in me.ask("am_i_looping").items] == ["not_looping"]

    asking, subagent = (
        {"tool": "mcp__harness-policy__am_i_looping", "digest": "d3"},
        other | {"session": "sub"},
    )
    own, *past = me.does(check(), subagent, asking, check(), asking).ask("am_i_looping").items
    assert own.status == "looping"
    assert own.text.splitlines() == [
        "Your latest call, of pytest, was made 3 times in a row (2 failed), and 4 times in this run.",
        "2 past runs made it 3 or more times in a row. Outcomes: success 1, timed_out 1",
    ]
    assert [(each.id, each.status) for each in past] == [("run:h#2", "success"), ("run:h#1", "timed_out")]


def test_a_briefing_is_opted_into_capped_and_exposes_only_what_it_shows(home):
    (home / "policy.toml").write_text('[memory.briefing]\nharnesses = ["me"]\nmax_bytes = 3000\n')
    with running(home) as live:
        agent(live, "me#1").does(close("failed"))
        agent(live, "me#2", SECRET).does(close("timed_out"))
        author, _ = editing(live, "x#1", APP, "a.py"), editing(live, "y#1", APP, "a.py")
        for number in range(6):
            author.records(f"{number}" + "界" * 270)
        live.clock.now += 20 * SECOND
        live.service.tick_and_derive()
        EpisodeJob(live.service).step()
        assert live.api.agents.brief(BriefingRequest(token=author.token)).text == ""
        text = live.api.agents.brief(BriefingRequest(token=agent(live, "me#3").token)).text
        assert len(text.encode()) <= 3000 and "me#2" not in text
        kinds = re.findall(r'^item .* kind="(\w+)"', text, re.MULTILINE)
        assert kinds == ["collision", "recent_outcomes", "asserted", "asserted", "episode"]
        assert live.rows("SELECT run FROM fact_exposures") == [("me#3",)] * 2
