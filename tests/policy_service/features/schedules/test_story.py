"""From a schedule to shadow, with real processes and the real Gitea. A script stands in for the model."""

import json
import re
import sys
from pathlib import Path

import pytest

from harness_policy.times import DAY, SECOND, clock
from policy_service.api.events import IngestRequest
from policy_service.api.proposals import ProposalFilter
from policy_service.features.schedules.records import JobRecord
from policy_service.rpc.connect import connect
from tests.backtest.mining.fleets import SIGNS, fleet
from tests.docs.examples import run
from tests.policy_service.features.schedules.one_shots import served_years_ago, table
from tests.policy_service.sites import site_of
from tests.served import eventually
from tests.support import START, event, write_events

pytestmark = pytest.mark.system


def printed(*arguments):
    code, text = run(*arguments)
    assert code == 0, text
    return text


def nine_runs():
    """Yesterday's. The three that call t0 fail."""
    for n in range(9):
        at, ran = (clock() - DAY - START) // SECOND + n * 7200, {"run": f"x#{n}", "harness": "x"}
        yield event(at, tool=f"t{n % 3}", **ran)
        yield event(at + 60, "closed", outcome="success" if n % 3 else "failed", **ran)


def test_a_scheduled_miner_s_rule_reaches_shadow(request, home, tmp_path, served):
    connect().events.ingest(IngestRequest(paths=[str(write_events(tmp_path / "e.jsonl", nine_runs()))]))
    script, token = Path(__file__).with_name("scripted_miner.py"), tmp_path / "token"
    command = [sys.executable, str(script), "{mcp_config}", str(token)]
    with site_of("gitea", request, tmp_path) as site:
        site.commit("main", {"README.md": "Rules\n"})
        site.configure(home, public=False)
        with (home / "policy.toml").open("a") as file:
            file.write("[memory]\nrule_miners = ['miner']\nmine_schedule = 'off'\n")
            file.write(table("miner", command, schedule="@yearly", prompt=None))
        served_years_ago(home)
        served.start()

        record = JobRecord(served.home, "miner")
        eventually(lambda: (firing := record.latest()) and firing.ended)
        miner = json.loads(printed("one-shot", "list", "--json"))[0]["last"]
        stdout, stderr = record.output()
        assert (miner["outcome"], miner["trigger"]) == ("success", "schedule"), stderr
        seen = json.loads(stdout)
        assert seen["incidents"] == ["x#6", "x#3", "x#0"]
        assert (seen["tried"][0]["status"], seen["stored"][0]["status"]) == ("dry_run", "stored")
        assert '"fires": 3' in seen["tried"][-1]["text"]
        assert token.read_text() not in stdout + stderr + served.log
        (proposal,) = served.api.proposals.listing(ProposalFilter()).proposals
        assert (proposal.author, proposal.run) == ("miner", miner["run"])

        printed("rules", "propose")
        (pull,) = site.pulls()
        measured, _, claimed = pull["body"].partition("### The proposer's claim")
        assert ("3 fires" in measured, "999 times" in measured, "999 times" in claimed) == (True, False, True)
        path = re.search(r"evidence verify (\S+)", pull["body"])[1]
        packet = json.loads(site.read("harness-rules/early-sign", path))
        assert [each["text"] for each in packet["claims"]] == ["It fired 999 times, and is always right."]
        assert [each["fires"] for each in packet["measurements"] if each["name"] == "backtest"] == [3]

        site.merge(1)
        printed("policy", "sync")
    modes = {each["rule"]: each["mode"] for each in json.loads(printed("rules", "list", "--json"))}
    assert modes["early-sign"] == "shadow"


def test_the_service_mines_with_no_model_and_no_schedule_set(home, tmp_path, served):
    events = fleet(1, [("failed", SIGNS["denials"])], 90, 0.3, lambda _: 5)
    connect().events.ingest(IngestRequest(paths=[str(write_events(tmp_path / "e.jsonl", events))]))
    (home / "policy.toml").write_text("[memory.rules]\njournal_retention = '36500d'\n")
    served_years_ago(home)
    served.start()

    record = JobRecord(served.home, "rules mine")
    eventually(lambda: (firing := record.latest()) and firing.ended)
    assert (record.latest().outcome, record.latest().detail) == ("success", "stored 1 proposal")
    (proposal,) = served.api.proposals.listing(ProposalFilter()).proposals
    assert (proposal.rule, proposal.author) == ("denied-calls-before-failure", "service")
