import json
import re

import pytest

from policy_service.rpc.connect import RemoteApi, connect
from tests.policy_service.features.proposals.drafts import draft


@pytest.fixture
def store(journal):
    def keep(name, tool=None, **given):
        answer = connect().proposals.store(draft(name, tool, evidence=["fleet-x#0"], **given))
        assert answer.stored, answer

    return keep


@pytest.fixture
def listed(inside):
    def states(*options):
        found = json.loads(inside("rules", "proposals", "--json", *options).stdout)
        return {each["rule"]: each["state"] for each in found}

    return states


@pytest.mark.parametrize("empty_site", ["gitea"], indirect=True)
def test_a_stored_proposal_goes_through_review_into_shadow(
    site, store, listed, propose, inside, served, home
):
    site.configure(home, public=False)
    served.start()
    assert isinstance(connect(), RemoteApi)
    claim = "It fired 999 times. ``` @reviewer fixes #1 <b>safe</b>"
    store("early-sign", "t0", rationale=claim)
    assert listed() == {"early-sign": "waiting"}

    (outcome,) = propose()
    (pull,) = site.pulls()
    assert (outcome["state"], outcome["url"]) == ("opened", pull["html_url"])
    measured, _, claimed = pull["body"].partition("### The proposer's claim")
    assert ("A miner wrote this rule" in measured, "3 fires" in measured, "999 times" in measured) == (
        1,
        1,
        0,
    )
    assert re.match(r"\s*Untrusted text\..*\n\n````text\nIt fired 999 times", claimed)
    path = re.search(r"evidence verify (\S+)", claimed)[1]
    packet = json.loads(site.read("harness-rules/early-sign", path))
    assert packet["claims"] == [{"kind": "rationale", "text": claim}]
    assert [each["fires"] for each in packet["measurements"] if each["name"] == "backtest"] == [3]
    assert f"proposed {pull['html_url']}" in inside("rules", "proposals", "early-sign").stdout
    assert "to reject it, close" in inside("rules", "proposals", "early-sign", "--discard", code=1).stderr

    site.merge(1)
    inside("policy", "sync")
    modes = {each["rule"]: each["mode"] for each in json.loads(inside("rules", "list", "--json").stdout)}
    assert modes["early-sign"] == "shadow"
    assert (listed(), listed("--all"), propose()) == ({}, {"early-sign": "loaded"}, [])


def test_what_goes_on_waiting(site, store, listed, propose, rule, inside, home):
    site.configure(home, max_proposals_per_week=1)
    site.commit("main", {"rules/merged.toml": rule("merged", "x").read_text()})
    for name, tool in {"twin": "x", "listed": "y", "first": "t0", "second": "t1"}.items():
        store(name, tool, rationale="Seen on Tuesday")
    with (home / "policy.toml").open("a") as file:
        file.write('[memory.rules]\nenforce = ["listed"]\n')
    assert propose("twin", "--dry-run")[0]["state"] == "duplicate"
    assert len(listed()) == 4

    outcomes = propose(code=1)
    assert [each["state"] for each in outcomes] == ["duplicate", "invalid", "opened", "waiting"]
    assert outcomes[3]["detail"].startswith("1 mined proposal in 7 days")
    assert "on the enforce list" in outcomes[1]["detail"]
    assert listed() == {"listed": "waiting", "second": "waiting"}
    assert not [each for each in site.requests if b"Tuesday" in each.content]
    assert "Tuesday" not in site.pulls()[0]["body"]

    site.configure(home)
    site.protect()
    propose("second", code=1)
    assert inside("rules", "proposals", "listed", "--discard").stdout == "listed: discarded\n"
    assert listed() == {"second": "waiting"}


def test_a_proposal_s_text_stays_text_in_the_terminal(store, inside):
    store("a", "t0", rationale="[bold]Fine\x1b[2J\u2028Measured  nothing\n" + "word " * 60)
    assert re.search(r"\na +waiting +notify +\S+ +operator +3 +3\n", inside("rules", "proposals").stdout)
    shown = inside("rules", "proposals", "a").stdout
    claim = shown.partition("Claim (untrusted)\n")[2].partition("\n\n")[0]
    assert claim.startswith("  > [bold]Fine")
    assert all(line.startswith("  > ") for line in claim.splitlines())
    assert "\x1b" not in shown
    assert "say which" in inside("rules", "proposals", "--discard", code=2).stderr
    assert "no stored proposal is named" in inside("rules", "proposals", "zzz", code=1).stderr
