"""Proposing a rule whose pull request is open."""

import json
import re

BRANCH = "harness-rules/a"


def cited_packet(site):
    return re.search(r"evidence/a/packet-\w+\.json", site.pulls()[0]["body"])[0]


def test_an_unchanged_run_keeps_what_reviewers_did(site, rule, propose, inside, home):
    site.configure(home, reviewers=["@Reviewer"], labels=["policy"])
    (opened,) = propose(rule("a"))
    site.api("POST", "/pulls/1/reviews", {"event": "COMMENT", "body": "Fine."})
    site.commit("main", {"later.md": "Another merge\n"})
    site.requests.clear()
    assert inside("rules", "propose", rule("a")).stdout == f"a: unchanged {opened['url']}\n"
    assert site.writes == []

    site.commit(BRANCH, {"notes.md": "By a reviewer\n"})
    propose(rule("a", "other"))
    assert len(site.commits(BRANCH)) == 3
    assert site.read(BRANCH, "notes.md") == "By a reviewer\n"
    assert site.writes[-1].path.endswith("requested_reviewers")


def test_history_and_the_enforce_list_refresh_an_unchanged_rule(site, rule, propose, inside, home, request):
    edited = rule("a", "t1").read_text()
    file = rule("a", "t0", level="hold")
    said = inside("rules", "propose", file).stderr
    assert "a: the journal is empty" in said
    assert "a: privacy went unchecked" in said
    assert "backtest **unverified**" in site.pulls()[0]["body"]

    site.commit(BRANCH, {"rules/a.toml": edited})
    request.getfixturevalue("journal")
    done = inside("rules", "propose", file)
    assert (done.stdout.split()[1], done.stderr) == ("updated", "")
    assert "stays on the branch" in done.stdout
    assert "3 fires, " in site.pulls()[0]["body"]
    assert site.read(BRANCH, cited_packet(site))
    assert site.read(BRANCH, "rules/a.toml") == edited

    with (home / "policy.toml").open("a") as config:
        config.write('[memory.rules]\nenforce = ["a"]\n')
    outcomes = propose(file) + propose(file)
    assert [(each["state"], each["unchanged"]) for each in outcomes] == [
        ("updated", False),
        ("updated", True),
    ]
    assert "is on the operator's enforce list" in site.pulls()[0]["body"]
    assert len(site.commits(BRANCH)) == 4


def test_going_public_drops_unlabelled_evidence_that_is_not_merged(site, journal, rule, inside, home):
    def at_tip():
        site.git.fetch()
        folders = ("evidence/a", "evidence/a/artifacts")
        names = [
            f"{each}/{name}" for each in folders for name in site.git.list_folder(site.git.tip(BRANCH), each)
        ]
        return {name: site.read(BRANCH, name) for name in names if name not in folders}

    site.configure(home, public=False)
    inside("rules", "propose", rule("a", "t0"))
    merged = at_tip()
    site.merge(1)
    assert inside("rules", "propose", rule("a", "t1")).stderr == ""
    assert "fleet-x#1" in str(at_tip())

    site.configure(home)
    assert "history still holds it" in inside("rules", "propose", rule("a", "t1")).stderr
    files = at_tip()
    assert merged.items() <= files.items()
    new = {name: text for name, text in files.items() if name not in merged}
    (packet,) = (json.loads(text) for name, text in new.items() if "packet-" in name)
    assert len(new) == 1 + len(packet["artifacts"])
    assert "fleet-x" not in str(new)
