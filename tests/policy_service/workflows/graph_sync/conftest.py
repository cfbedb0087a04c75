import pytest

from tests.policy_service.workflows.graph_sync.project import TEXT, Project, list_repos


@pytest.fixture
def project(tmp_path, home):
    """Listed by its path, and not yet synced."""
    made = Project(tmp_path / "api")
    made.commit({"a.py": TEXT})
    list_repos(home, api={"remote": made.folder})
    return made
