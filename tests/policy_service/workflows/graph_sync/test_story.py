"""With a real repository on the real Gitea."""

import json

import pytest

from policy_service.features.schedules.records import JobRecord
from tests.docs.examples import run
from tests.policy_service.features.schedules.one_shots import served_years_ago
from tests.policy_service.sites import site_of
from tests.policy_service.workflows.graph_sync.project import (
    LINES,
    TEXT,
    anchored,
    list_repos,
    rows,
    standing,
    whole_store,
)
from tests.served import eventually

pytestmark = pytest.mark.system


def printed(*arguments):
    code, text = run(*arguments)
    assert code == 0, text
    return text


def test_facts_follow_the_code_and_a_second_sync_changes_nothing(request, gitea, project, home, tmp_path):
    with site_of("gitea", request, tmp_path) as site:
        (home / "token").write_text(site.tokens["bot"])
        list_repos(home, api={"remote": site.remote, "credential_file": home / "token"})
        project.git("remote", "add", "origin", f"{site.url}/{site.full_name}.git")
        project.git("config", "http.extraHeader", f"Authorization: token {site.tokens['bot']}")
        project.git("config", "http.proxy", "")
        project.git("push", "-q", "origin", "main")
        project.commit({"cache.py": "cache = {}\n"})
        project.git("push", "-q", "origin", "HEAD:refs/heads/cache")
        with site.forge() as forge:
            forge.open_pull("cache", "main", "Add a cache", "")
        site.api("POST", "/pulls/1/reviews", {"event": "APPROVED", "body": "Fine"})
        site.merge(1)

        (first,) = json.loads(printed("graph", "sync", "--json"))["repos"]
        key = first["repo"]
        assert (key, first["state"], first["pulls"]) == (f"127.0.0.1/{site.full_name}", "updated", 1)
        changed, moved, grounded = (
            anchored(key, each) for each in ("a.py:5-7", "a.py:20-22", "pull_request:1")
        )

        project.git("pull", "-q", "--ff-only", "origin", "main")
        merge = project.git("rev-parse", "HEAD")
        project.git("revert", "--no-edit", "-m", "1", merge)
        revert = project.git("rev-parse", "HEAD")
        project.commit({"a.py": "".join([*LINES[:5], "another\n", *LINES[6:10], "x\ny\nz\n", *LINES[10:]])})
        project.git("push", "-q", "origin", "main")
        # The revert's message names the pull request, which Gitea updates a moment after the push.
        eventually(
            lambda: revert in [each["ref_commit_sha"] for each in site.api("GET", "/issues/1/timeline")]
        )

        said = printed("graph", "sync")
        assert standing(changed) == ("suspect", "a.py:5-7")
        assert standing(moved) == ("live", "a.py:23-25")
        assert standing(grounded) == ("ended", "pull_request:1")
        assert f"moved    {moved}  a.py:20-22 is now a.py:23-25" in said
        assert set(rows('SELECT edge, "from", "to", detail FROM synced_edges')) == {
            ("opened", f"branch:{key}@cache", f"pull_request:{key}#1", ""),
            ("reviewed", "harness:reviewer", f"pull_request:{key}#1", "approved"),
            ("merged_as", f"pull_request:{key}#1", f"commit:{key}@{merge}", ""),
            ("reverted_by", f"commit:{key}@{merge}", f"commit:{key}@{revert}", ""),
            ("reverted_by", f"pull_request:{key}#1", f"commit:{key}@{revert}", ""),
        }
        assert "reverted_by" in printed("graph", "neighbors", f"pull_request:{key}#1")
        events = rows("SELECT fact, status, reason FROM journal WHERE type = 'status_changed'")
        assert set(events) == {(changed, "suspect", "anchor_changed"), (grounded, "ended", "reverted")}

        assert rows("SELECT subject, predicate, value, status FROM facts WHERE kind = 'synced'") == [
            (f"pull_request:{key}#1", "deprecated", f"Pull request 1 was reverted by {revert[:12]}", "live")
        ]

        before = whole_store()
        assert "up to date" in printed("graph", "sync")
        assert whole_store() == before
        printed("graph", "rebuild", "--check")
        assert [each for each in site.writes if each.path.endswith("/pulls")] == site.writes


def test_the_service_syncs_on_its_schedule_and_names_a_repo_that_fails(project, home, tmp_path, served):
    printed("graph", "sync")
    fact = anchored(project.key, "a.py:2-3")
    project.commit({"a.py": "new\n" + TEXT})
    repos = {"gone": {"remote": tmp_path / "gone"}, "api": {"remote": project.folder}}
    list_repos(home, "[memory]\nmine_schedule = 'off'\n", **repos)
    served_years_ago(home)
    served.start()

    record = JobRecord(served.home, "graph sync")
    eventually(lambda: (firing := record.latest()) and firing.ended)
    assert record.latest().outcome == "failed"
    assert record.latest().detail.startswith(f"synced 1 repo; gone: {tmp_path / 'gone'} is not"), (
        record.output()
    )
    assert standing(fact) == ("live", "a.py:3-4")
