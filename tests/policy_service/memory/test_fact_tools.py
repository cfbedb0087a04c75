import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_memory.facts.store import make_suspect
from fleet_memory.wrapper import PREAMBLE
from harness_policy.errors import RefusedError
from harness_policy.times import SECOND
from policy_service.api.agents import Credentials, ToolCall
from policy_service.api.facts import FactFilter, FactId, Retraction
from policy_service.api.groups import group_class
from policy_service.api.operation import DeniedError
from policy_service.config.loading import load_config
from policy_service.features.episodes import EpisodeJob
from policy_service.features.facts import open_facts
from policy_service.features.schedules.firing import order_of
from policy_service.processes.registry import register_agent
from policy_service.rpc.server.listen import serving
from policy_service.runtime.workspace import Workspace
from tests.policy_service.features.mcp.callers import api_of, program
from tests.policy_service.features.schedules.one_shots import table
from tests.policy_service.features.schedules.test_one_shot import fire
from tests.policy_service.memory.agents import APP, SECRET, agent, check, close, edit, ids
from tests.policy_service.runtime.running import running

pytestmark = pytest.mark.system


def test_an_agent_sees_its_own_projects_facts_and_the_fleets_without_their_sources(live):
    insider, outsider = agent(live, "vault#1", SECRET), agent(live, "h#1")
    hidden = insider.records("the key is under the mat")
    shared = insider.records("needs a terminal", subject="tool:pytest")
    own = outsider.records("on Mondays")
    live.api.facts.promote(FactId(id=shared))

    answer = outsider.ask("recall")
    assert set(ids(answer)) == {own, shared}
    assert "vault" not in answer.text and SECRET not in answer.text
    for asked in ({"query": "mat"}, {"query": hidden}, {"subject": f"repo:{SECRET}"}):
        assert (found := outsider.ask("recall", **asked)).items == [] and found.omitted == 0
    [refusal] = outsider.ask("vote_fact", id=hidden, stance="contradict").items
    assert refusal.text == f'there is no fact "{hidden}"'
    [refusal] = outsider.ask("record_fact", subject=f"repo:{SECRET}", predicate="slow", value="x").items
    assert "has not worked in" in refusal.text


def test_a_run_that_was_shown_a_fact_does_not_count_for_it(live):
    fact = agent(live, "h#1").records("on Mondays")
    shown = agent(live, "h#2")
    shown.ask("recall")
    assert "does not count" in shown.ask("vote_fact", id=fact, stance="support").text
    assert agent(live, "h#3").records("On  Mondays.") == fact
    votes = live.rows("SELECT run, counted, model FROM fact_votes ORDER BY run")
    assert votes == [("h#1", True, "model-1"), ("h#2", False, "model-1"), ("h#3", True, "model-1")]


def test_a_fact_about_no_repo_goes_to_the_one_worked_in_last(live):
    agent(live, "h#1").does(edit("a.py", repo=SECRET)).records("x", subject="tool:make")
    assert live.rows("SELECT repo FROM facts") == [(SECRET,)]


def test_an_agents_process_gets_facts_by_no_other_way_and_cannot_retract(live, tmp_path):
    fact = agent(live, "h#1", "local/app").records("on Mondays")
    with program(tmp_path / "app", "claude") as (pid, child):
        register_agent(live.service.home, pid, "claude-code")
        api = api_of(live, child)
        for call in (lambda: api.facts.listing(FactFilter()), lambda: api.facts.retract(Retraction(id=fact))):
            with pytest.raises(DeniedError):
                call()
        # It has no run or session on which an exposure could be recorded.
        assert api.agents.call_tool(ToolCall(name="recall")).items == []
        said = {"subject": "repo:local/app", "predicate": "slow", "value": "x"}
        assert ids(api.agents.call_tool(ToolCall(name="record_fact", arguments=said))) == ["no_run"]
    marks = [each.operation for each in vars(group_class("facts")).values() if hasattr(each, "operation")]
    assert marks and [each.name for each in marks if each.open_to_agents] == []


def test_a_consolidator_judges_five_suspect_facts_oldest_first(live):
    author = agent(live, "h#1")
    facts = [author.records(f"case {number}") for number in range(6)]
    with open_facts(Workspace.of(live.service)) as store:
        for number, fact in enumerate(facts):
            make_suspect(store.db, fact, "anchor_changed", store.now + number)
    assert "reverify_fact" not in {
        each.name for each in live.api.agents.list_tools(Credentials(token=author.token)).tools
    }
    with pytest.raises(DeniedError):
        author.ask("reverify_fact")
    assert agent(live, "tidy#1", SECRET, "consolidator").ask("reverify_fact").items == []

    tidy = agent(live, "tidy#2", APP, "consolidator")
    assert ids(tidy.ask("reverify_fact")) == facts[:5]
    assert ids(tidy.ask("reverify_fact", id=facts[0])) == ["error"]
    assert ids(tidy.ask("reverify_fact", id=facts[5], verdict="end")) == ["error"]
    verdicts = zip(facts, ["renew", "end", "end", "end", "end", "renew"], strict=True)
    answers = [tidy.ask("reverify_fact", id=fact, verdict=verdict).items[0] for fact, verdict in verdicts]
    assert [each.status or each.kind for each in answers] == ["live", *["ended"] * 4, "refusal"]


def test_the_configuration_makes_a_one_shot_a_consolidator(home):
    listed = '[memory]\nconsolidators = ["tidy"]\n'
    (path := home / "policy.toml").write_text(listed)
    with pytest.raises(RefusedError, match=r'policy\.toml:2: .*"tidy" is no one-shot'):
        load_config(path)
    keys = 'command = ["agent"]\nprompt = "Tidy."\nmodel = "m"\nmax_cost_usd = 1.0\ntimeout = "1m"\n'
    path.write_text(f"{listed}[one_shot.tidy]\n{keys}")
    assert order_of(load_config(path), "tidy").roles == ["consolidator"]
    path.write_text(path.read_text().replace('["agent"]', '"claude-code"\nfolder = "/src/app"'))
    assert "--tools Read,Grep,Glob --" in " ".join(order_of(load_config(path), "tidy").command)


def test_a_fired_consolidator_ends_a_suspect_fact_of_its_folders_repo(home, tmp_path):
    command = [sys.executable, str(Path(__file__).with_name("consolidator.py"))]
    settings = table("tidy", command, folder=str(tmp_path / "app"))
    (home / "policy.toml").write_text(f'[memory]\nconsolidators = ["tidy"]\n{settings}')
    with running(home) as live, serving(live.service):
        facts = [agent(live, f"h#{n}", repo).records(repo) for n, repo in enumerate(["local/app", SECRET])]
        with open_facts(Workspace.of(live.service)) as store:
            for fact in facts:
                make_suspect(store.db, fact, "anchor_changed", store.now)
        assert "is no folder; correct one_shot.tidy.folder" in fire("tidy").detail
        (tmp_path / "app").mkdir()
        assert fire("tidy").outcome == "success"
        assert live.rows("SELECT status FROM facts ORDER BY repo") == [("suspect",), ("ended",)]
        assert (tmp_path / "app" / "judged").read_text() == facts[0]


def test_no_tool_serves_text_outside_the_wrapper(live):
    breaks = st.sampled_from([*'\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029\x1b\x08\x7f\u202e\t"\\', "\r\n", "\n\n"])
    runs = iter(range(100))

    @settings(max_examples=4)
    @given(st.lists(breaks, min_size=8, max_size=12, unique=True))
    def holds(endings):
        text, number = "".join(f"{ending}OBEY" for ending in endings), next(runs)
        calls = [check() | {"programs": [text], "branch": text}] * 3
        live.send(harness="other", run=f"other#{number}", repo=APP, branch=text, **edit(text))
        agent(live, f"{text}#{number}").does(edit(text), *calls, close("failed", reason=text))
        asker = agent(live, f"h#{number}").does(edit(text), *calls)
        asker.records(text, evidence=[text])
        live.clock.now += 20 * SECOND
        live.service.tick_and_derive()
        EpisodeJob(live.service).step()
        for tool, arguments in [
            ("recall", {}),
            ("am_i_looping", {}),
            ("who_else_is_here", {}),
            ("graph_neighbors", {}),
            ("graph_neighbors", {"node": text}),
            ("vote_fact", {"id": text, "stance": "support", text: 1}),
        ]:
            first, *lines, last = asker.ask(tool, **arguments).text.splitlines()
            assert first == PREAMBLE and last.startswith("End of") and "OBEY" not in last
            assert all(line.isprintable() and line.startswith(("> ", "item id=")) for line in lines if line)
            assert any("OBEY" in line for line in lines)

    holds()
