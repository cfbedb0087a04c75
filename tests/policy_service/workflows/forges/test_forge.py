import pytest

from policy_service.workflows.forges.rest import ForgeError
from tests.github import WORKFLOW_USER
from tests.policy_service.sites import KINDS, site_of

pytestmark = pytest.mark.system


@pytest.fixture(params=KINDS)
def site(request, tmp_path):
    with site_of(request.param, request, tmp_path) as site:
        site.commit("main", {"README.md": "Rules\n"})
        site.commit("topic", {"a.txt": "a\n"})
        yield site


def test_one_of_everything_even_when_answers_are_lost(site):
    with site.forge() as forge:
        assert forge.pulls() == []
        creating = ("pulls", "comments", f"{site.full_name}/labels")
        site.after = lambda request: (
            request.method == "POST" and request.path.endswith(creating) and "hang up"
        )
        pull = forge.open_pull("topic", "main", "Title", "Body")
        forge.add_label(1, "policy")
        site.after = lambda request: None
        site.api("POST", "/issues/1/comments", {"body": "<!-- review -->\n\nA look-alike"})
        site.after = lambda request: (
            request.method == "POST" and request.path.endswith(creating) and "hang up"
        )
        url = forge.keep_comment(1, "<!-- review -->", "First")
        site.after = lambda request: None

        assert forge.open_pull("topic", "main", "Again", "Body").number == pull.number
        forge.add_label(1, "Policy")
        assert forge.keep_comment(1, "review", "Second") == url
        assert [(each.number, each.labels) for each in forge.pulls()] == [(1, ("policy",))]
        bodies = [comment["body"] for comment in site.api("GET", "/issues/1/comments")]
        assert bodies == ["<!-- review -->\n\nA look-alike", "<!-- review -->\n\nSecond"]

        line = {"path": "a.txt", "body": "On a line", "new_position": 1}
        site.api("POST", "/pulls/1/reviews", {"event": "COMMENT", "comments": [line]})
        assert forge.last_review_comment(1) == "On a line"

        if site.kind == "gitea":  # It pages labels, and lets two have one name.
            for name in [*(f"label-{number:02}" for number in range(50)), "zebra", "zebra"]:
                site.api("POST", "/labels", {"name": name, "color": "#ffffff"})
            forge.add_label(1, "zebra")
            assert sorted(forge.pull(1).labels) == ["policy", "zebra"]


@pytest.mark.parametrize("site", ["github"], indirect=True)
def test_a_workflow_finds_its_comment_on_a_later_page(site):
    site.tokens["workflow"] = site.server.token_of(WORKFLOW_USER)
    site.server.comments += [
        {"id": number, "on": 1, "body": "<!-- m -->", "user": {"login": "reviewer"}} for number in range(120)
    ]
    with site.forge("workflow") as forge:
        assert forge.keep_comment(1, "m", "First") == forge.keep_comment(1, "m", "Second")
    assert [comment["body"] for comment in site.server.comments[119:]] == [
        "<!-- m -->",
        "<!-- m -->\n\nSecond",
    ]


@pytest.mark.parametrize("site", ["gitea"], indirect=True)
def test_a_team_is_asked_for_a_review(site, gitea):
    gitea.api("POST", "/orgs", {"username": "acme"})
    units = {"repo.code": "read", "repo.pulls": "read"}
    team = {"name": "guards", "permission": "read", "units_map": units, "includes_all_repositories": True}
    gitea.api("POST", "/orgs/acme/teams", team)
    with site.forge() as forge:
        forge.open_pull("topic", "main", "Title", "Body")
    moved = site.api("POST", "/transfer", {"new_owner": "acme"}, user="bot")["full_name"]
    site.remote = site.remote.replace(site.full_name, moved)

    with site.forge() as forge:
        forge.request_review(1, "acme/guards")
        assert forge.verdicts(1) == []
        with pytest.raises(ForgeError, match="nobody"):
            forge.request_review(1, "acme/nobody")
    asked = gitea.api("GET", f"/repos/{moved}/pulls/1")["requested_reviewers_teams"]
    assert [each["name"] for each in asked] == ["guards"]
