"""What the operator must hear at a start or a reload, without thinking of `harness doctor`."""

from collections.abc import Iterator

from policy_engine.live.running import Policy
from policy_service.features.doctor.finding import Finding
from policy_service.features.doctor.rules import check_loading, check_repos
from policy_service.features.doctor.setup import check_setup, check_unfollowed
from policy_service.runtime.rule_sources import policy_repos
from policy_service.runtime.workspace import Workspace


def check_start(workspace: Workspace, policy: Policy) -> Iterator[Finding]:
    yield from check_repos(policy_repos(workspace.home, workspace.config))
    with workspace.reading() as db:
        yield from check_loading(db, policy)
    yield from check_setup(workspace.config, workspace.home.config_file)
    yield from check_unfollowed(workspace.config, workspace.home.config_file)
