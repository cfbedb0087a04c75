"""From `policy init` to a loaded rule. On Gitea, the first proposal is made by a child process."""

import json
import os
import re
import subprocess

import pytest

from tests.policy_service.sites import KINDS


@pytest.mark.parametrize("empty_site", KINDS, indirect=True)
def test_a_rule_goes_through_review_and_comes_home(
    empty_site, journal, rule, harness, inside, home, tmp_path
):
    site, said = empty_site, []

    def run(*arguments, by=inside, **code):
        done = by(*arguments, **code)
        said.append(done.stdout + done.stderr)
        return done

    def propose(*files, by=inside):
        outcomes = json.loads(run("rules", "propose", "--json", *files, by=by).stdout)
        return [(each["rule"], each["state"], each["url"]) for each in outcomes]

    site.configure(home, reviewers=["reviewer"], labels=["policy"])
    run("policy", "init", tmp_path / "repo")
    header = f"http.extraHeader=Authorization: Bearer {site.tokens['reviewer']}"
    subprocess.run(
        ["git", "-C", tmp_path / "repo", "-c", header, "push", "-q", site.remote, "main"], check=True
    )

    files = rule("kept", "t0", "t1"), rule("unwanted", "t2")
    opened = propose(*files, by=harness if site.kind == "gitea" else inside)
    first, second = site.pulls()
    assert opened == [
        ("kept", "opened", first["html_url"]),
        ("unwanted", "opened", second["html_url"]),
    ]
    assert [label["name"] for label in first["labels"]] == ["policy"]
    assert [user["login"] for user in first["requested_reviewers"]] == ["reviewer"]
    assert "fleet-x" not in first["body"]

    (before,) = site.commits("harness-rules/kept")
    changed = rule("kept", "t1", "t2")
    assert propose(changed) == [("kept", "updated", first["html_url"])]
    assert site.commits("harness-rules/kept")[1:] == [before]
    assert site.read("harness-rules/kept", "rules/kept.toml") == changed.read_text()
    assert re.search(r"(?i)gains 3\b.*loses 3\b|3 (fires )?gained.*3 lost", site.pulls()[0]["body"])

    site.merge(1)
    run("policy", "sync")
    listed = {each["rule"]: each for each in json.loads(run("rules", "list", "--json").stdout)}
    assert "ops" in listed["kept"]["source"]

    site.api("POST", "/pulls/2/reviews", {"event": "REQUEST_CHANGES", "body": "Too noisy."})
    site.close(2)
    shown = run("rules", "propose", rule("renamed", "t2"), rule("again", "t1", "t2")).stdout
    assert f"renamed: suppressed {second['html_url']}\n" in shown
    assert "> Too noisy.\n" in shown
    assert "again: duplicate\n  rules/kept.toml on main" in shown

    site.configure(home)
    site.protect()
    refusal = run("rules", "propose", rule("third"), code=1).stderr
    assert ("rejected" in refusal, refusal.count("error:")) == (True, 1)
    assert "choose another branch_prefix" in refusal
    assert len(site.pulls()) == 2

    token = site.tokens["bot"]
    assert not [
        text
        for text in (*said, *os.environ.values(), *(each.target for each in site.requests))
        if token in text
    ]
    holders = [
        path for path in home.parent.rglob("*") if path.is_file() and token.encode() in path.read_bytes()
    ]
    assert holders == [home / "ops.token"]
    assert not [each for each in site.requests if token.encode() in each.content]
