import pytest

from policy_service.rpc.connect import connect
from policy_service.workflows.forges.connect import locate
from policy_service.workflows.graph_sync.run import sync_graph
from tests.policy_service.sites import site_of
from tests.policy_service.workflows.graph_sync.project import list_repos

pytestmark = pytest.mark.system


def test_a_clone_s_origin_never_says_where_the_token_goes(project, request, tmp_path, home):
    with site_of("github", request, tmp_path) as site:
        (home / "token").write_text(site.tokens["bot"])
        project.git("config", "remote.origin.url", site.remote)
        site.after = (asked := []).append
        keys = {"remote": project.folder, "forge": "github", "credential_file": home / "token"}
        list_repos(home, "", api=keys)
        (repo,) = sync_graph(connect()).repos
        assert "set api_url" in repo.error
        assert not asked

        list_repos(home, "", api=keys | {"api_url": locate(site.remote, "github").api_url})
        assert sync_graph(connect()).ok
        assert asked
