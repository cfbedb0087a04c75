"""The rules that run, whether the service is up or down."""

from aggregates.sql import Database
from policy_engine.live.standing import Policy, Standing, standings
from policy_engine.rules.catalog import load_catalog
from policy_service.api.choice import policy_repos
from policy_service.workspace import Workspace


def load_policy(workspace: Workspace) -> Policy:
    rules = workspace.config.memory.rules
    repos = policy_repos(workspace)
    entries = load_catalog(workspace.home.rules_folder, rules.disable, repos)
    unread = frozenset(repo.name for repo in repos if repo.commit is None)
    return Policy(tuple(entries), rules.enforce, rules.shadow_period, unread, rules.disable)


def running_rules(workspace: Workspace, db: Database) -> list[Standing]:
    """What the service runs now, or would run if it started."""
    return workspace.service.desk.running if workspace.service else standings(db, load_policy(workspace))
