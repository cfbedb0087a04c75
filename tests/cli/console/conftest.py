"""One real service, on which something of every kind waits for the operator."""

import json

import pytest

from fleet_memory.facts.fact import Statement
from harness_policy.times import DAY, clock, format_time
from policy_service.api.events import IngestRequest, SendRequest
from policy_service.api.groups import Api
from policy_service.api.proposals import ProposalFilter
from policy_service.features.facts import open_facts
from tests.cli.console.scene import ANSWER, HOSTILE, PENDING, REPO
from tests.fleet_memory.facts.fleet import WEIGHTS, agent, corroborate, say
from tests.policy_service.features.proposals.drafts import draft
from tests.policy_service.features.schedules.one_shots import table
from tests.policy_service.workflows.remotes import Checkout, configure, sync_only, workspace
from tests.served import eventually
from tests.support import rule_text, write_events, write_rule
from tools.benchmarks.serving.process import Served


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    _set_up(folder)
    with pytest.MonkeyPatch.context() as patch, Served(folder) as service:
        patch.setenv("HOME", str(folder))
        api = service.start().api
        edit = {"tool": "Edit", "action": "edit", "result": "ok"}
        events = [
            {"harness": "alpha", "paths": ["cart.py"], **edit},
            {"harness": "beta", "paths": ["cart.py"], **edit},
            {"harness": "gamma", "paths": [HOSTILE], **edit},
            {"harness": "gamma", "tool": "Bash", "is_error": True, "paths": [HOSTILE]},
            {"harness": "beta", "tool": "bad"},
        ]
        common = {"at": format_time(clock()), "type": "tool", "repo": REPO}
        lines = [json.dumps(common | each | {"run": f"{each['harness']}#1"}) for each in events]
        assert api.events.send(SendRequest(lines="\n".join(lines))).admitted == len(events)
        eventually(lambda: api.live.holds().holds)
        yield service


def _set_up(folder):
    origin = Checkout(folder / "origin")
    on_trial = rule_text("event.is_error", "on-trial", message="{{path}} failed")
    origin.commit({"weights/models.toml": WEIGHTS, "rules/on-trial.toml": on_trial})
    write_rule(folder / "rules", 'event.tool == "bad"', "no-bad", level="hold", target="harness")
    configure(folder, {"enforce": ["no-bad"]}, team=origin.path)
    with (folder / "policy.toml").open("a") as config:
        config.write('[graph]\nask_harness = "ask"\n' + table("ask", ["echo", ANSWER], prompt=None))
    sync_only(folder)
    api = Api(workspace(folder))
    past = [
        {
            "at": format_time(clock() - days * DAY),
            "type": "tool",
            "harness": "old",
            "run": "old#1",
            "tool": tool,
        }
        for days, tool in ((9, "rare"), (2, "usual"))
    ]
    api.events.ingest(IngestRequest(paths=[str(write_events(folder / "past.jsonl", past))]))
    stored = api.proposals.store(draft("rare", evidence=["old#1"]))
    assert api.proposals.listing(ProposalFilter()).proposals, stored
    with open_facts(workspace(folder)) as store:
        for number in range(PENDING):
            corroborate(store, Statement.of("tool:pytest", "slow", f"Suite {number} takes minutes"))
        say(store, agent(4), Statement.of("tool:git", "flaky", HOSTILE))
        say(store, agent(5), Statement.of("tool:make", "requires", "A full moon"))
