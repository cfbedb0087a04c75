"""Loading the rules of every source that the configuration names."""

from typing import TYPE_CHECKING

from policy_engine.live.running import Policy
from policy_engine.rules.catalog import Mandate, load_catalog
from policy_engine.rules.source import RepoRules
from policy_service.config.home import Home
from policy_service.config.settings import Config

if TYPE_CHECKING:
    from policy_engine.rules.repo import SyncedRepo


def policy_repos(home: Home, config: Config) -> list[RepoRules]:
    """Each configured policy repo, with its synced commit."""
    return [synced_repo(home, config, name).load() for name in config.policy_repo]


def synced_repo(home: Home, config: Config, name: str) -> "SyncedRepo":
    # Importing pygit2 takes 0.1 s, which only those who have a policy repo pay.
    from policy_engine.rules.repo import SyncedRepo

    repo = config.policy_repo[name]
    branch = "HEAD" if repo.follows_default_branch else repo.branch
    return SyncedRepo(name, home.clone_folder(name), repo.remote, branch, repo.root, repo.scope(name))


def load_policy(home: Home, config: Config, *, with_local: bool = True) -> Policy:
    rules = config.memory.rules
    repos = policy_repos(home, config)
    mandate = Mandate(config.mandated, frozenset(config.management.policy_repos if config.management else ()))
    entries = load_catalog(home.rules_folder if with_local else None, rules.disable, repos, mandate)
    unread = frozenset(repo.name for repo in repos if repo.commit is None)
    unread |= set() if with_local else {"local"}
    scopes = {name: repo.scope(name) for name, repo in config.policy_repo.items()}
    return Policy(tuple(entries), rules.enforce, rules.shadow_period, unread, rules.disable, scopes, mandate)
