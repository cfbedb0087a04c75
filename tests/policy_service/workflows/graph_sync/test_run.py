"""Forges, cursors and failures. The stand-in for GitHub is the forge."""

from types import SimpleNamespace

import pytest

from fleet_memory.graph.synced.records import RepoUpdate
from harness_policy.errors import RefusedError
from policy_service.api.facts import Retraction
from policy_service.rpc.connect import connect
from policy_service.workflows.graph_sync.run import sync_graph
from tests.docs.examples import run
from tests.policy_service.sites import site_of
from tests.policy_service.workflows.graph_sync.project import TEXT, anchored, list_repos, rows, standing, sync

pytestmark = pytest.mark.system

KEY = "127.0.0.1/acme/policy"


@pytest.fixture
def site(request, tmp_path, home):
    with site_of("github", request, tmp_path) as site:
        (home / "token").write_text(site.tokens["bot"])
        site.keys = {"remote": site.remote, "forge": "github", "credential_file": home / "token"}
        list_repos(home, "[graph]\nretention = '36500d'\n", web=site.keys)
        site.commit("main", {"a.py": TEXT})
        yield site


def squash(site, branch, files, body=""):
    site.commit(branch, files)
    with site.forge() as forge:
        site.merge(forge.open_pull(branch, "main", branch, body).number, "squash")


def test_a_pull_request_that_reverts_another_ends_its_facts_until_it_is_reverted_too(site):
    squash(site, "cache", {"cache.py": "x\n"})
    sync()
    fact = anchored(KEY, "pull_request:1")
    squash(site, "undo", {"cache.py": None}, "Reverts acme/policy#1")
    sync()
    assert standing(fact)[0] == "ended"
    with pytest.raises(RefusedError, match="it was reverted"):
        anchored(KEY, "pull_request:1")
    squash(site, "redo", {"cache.py": "x\n"}, "Reverts acme/policy#2")
    sync()
    assert standing(anchored(KEY, "pull_request:1"))[0] == "live"
    noted = "SELECT subject, status FROM facts WHERE kind = 'synced' ORDER BY subject"
    assert rows(noted) == [(f"pull_request:{KEY}#1", "ended"), (f"pull_request:{KEY}#2", "live")]

    ((live,),) = rows("SELECT id FROM facts WHERE kind = 'synced' AND status = 'live'")
    connect().facts.retract(Retraction(id=live))
    assert sync().state == "unchanged"
    assert [status for _, status in rows(noted)] == ["ended", "retracted"]


def test_a_repo_whose_forge_fails_keeps_its_cursor_and_spoils_no_other(project, site, home):
    first = sync().commit
    fact = anchored(KEY, "a.py:1-2")
    squash(site, "edit", {"a.py": "new\n" + TEXT})
    list_repos(home, "[graph]\nretention = '36500d'\n", web=site.keys, api={"remote": project.folder})
    site.after = lambda request: "hang up" if request.path.endswith("/reviews") else None
    result = sync_graph(connect(), sleep=lambda _: None)
    web, api = result.repos
    assert (result.ok, web.state, web.commit, api.state) == (False, "failed", first, "updated")
    assert site.tokens["bot"] not in result.model_dump_json()
    assert standing(fact) == ("live", "a.py:1-2")

    site.after = lambda request: None
    web, api = sync_graph(connect()).repos
    assert (web.previous, web.pulls, api.state) == (first, 1, "unchanged")
    assert standing(fact) == ("live", "a.py:2-3")


def test_a_rate_limit_is_waited_for_aloud_and_loses_only_the_part_that_it_cut(site, monkeypatch):
    monkeypatch.setattr("policy_service.workflows.graph_sync.run.BATCH", 1)
    monkeypatch.setattr("cli.output.time", SimpleNamespace(sleep=(waits := []).append))
    for branch in ("one", "two"):
        squash(site, branch, {f"{branch}.py": "x\n"})
    answer, limits = site.server.answer, [(403, {"message": "API rate limit exceeded"})] * 5

    def limited(request):
        return limits.pop() if limits and request.path.endswith("/2/reviews") else answer(request)

    site.server.answer = limited
    merged = "SELECT count(*) FROM journal WHERE edge = 'merged_as'"
    code, said = run("graph", "sync")
    assert (code, waits, rows(merged)) == (1, [60] * 3, [(1,)])
    assert "trying again in 60s" in said
    assert "is limiting requests; try again in 60 seconds" in said
    assert (run("graph", "sync")[0], waits, rows(merged)) == (0, [60] * 4, [(2,)])


def test_neighbors_tell_a_former_version_from_the_present_one(project):
    for version in ("5.0.0", "6.0.0"):
        project.commit({"package.json": f'{{"dependencies": {{"vite": "{version}"}}}}'})
        sync()
    said = run("graph", "neighbors", "dependency:npm/vite")[1]
    assert ("5.0.0  (until 20" in said, "6.0.0\n" in said) == (True, True)


def test_of_two_syncs_at_once_the_later_is_refused(project):
    sync()
    with pytest.raises(RefusedError, match="got there first"):
        connect().graph.apply_sync(RepoUpdate(repo=project.key, branch="main", previous=""))


def test_a_clone_s_topic_branch_is_not_its_default_branch(project):
    main = project.git("rev-parse", "HEAD")
    project.git("switch", "-c", "topic")
    project.commit({"b.py": "x\n"})
    repo = sync()
    assert (repo.branch, repo.commit) == ("main", main)


def test_mistakes_are_named(project, home):
    code, said = run("graph", "sync", "apii")
    assert code == 1
    assert 'no repo is named "apii"' in said
    for repos, cause in [
        ({}, "no repo is listed"),
        ({"api": {"remote": project.folder, "branch": "trunk"}}, "set branch to one of main"),
        ({"api": {"remote": project.folder}, "again": {"remote": project.folder}}, "already listed as api"),
        ({"api": {"remote": project.folder, "credential_file": home / "none"}}, "credential_file"),
    ]:
        list_repos(home, **repos)
        code, said = run("graph", "sync")
        assert (code, cause in said) == (1, True), said
