"""Which rules a request is about."""

from typing import TYPE_CHECKING

from aggregates.errors import RefusedError, did_you_mean
from aggregates.model import Model
from backtest.testing.files import MAX_TEST_BYTES, RuleAndTests
from policy_engine.repo.contents import RepoRules
from policy_engine.rules.catalog import Entry, load_catalog, load_together
from policy_engine.rules.source import RuleText
from policy_service.workspace import Workspace

if TYPE_CHECKING:
    from policy_engine.repo.synced import SyncedRepo


class RuleChoice(Model):
    """Loaded rules by name, and rule files. With neither, every loaded rule that is not silenced."""

    names: list[str] = []
    files: list[RuleText] = []


def chosen_rules(workspace: Workspace, choice: RuleChoice) -> list[Entry]:
    given = [Entry("file", file, silenced=False) for file in load_together(choice.files)]
    if given and not choice.names:
        return given
    catalog = loaded_rules(workspace)
    if not choice.names:
        return [entry for entry in catalog if not entry.silenced]
    known = {entry.file.name: entry for entry in reversed(catalog)}
    for name in choice.names:
        if name not in known:
            hint = did_you_mean(name, known) or f"; the loaded rules are {', '.join(sorted(known))}"
            raise RefusedError(f'no rule or file is named "{name}"{hint}')
    return [known[name] for name in dict.fromkeys(choice.names)] + given


def loaded_rules(workspace: Workspace) -> list[Entry]:
    """Every rule of every source, in name order."""
    disable = workspace.config.memory.rules.disable
    return load_catalog(workspace.home.rules_folder, disable, policy_repos(workspace))


def policy_repos(workspace: Workspace) -> list[RepoRules]:
    """Each configured policy repo, with its synced commit."""
    return [synced_repo(workspace, name).load() for name in workspace.config.policy_repo]


def with_tests(workspace: Workspace, entry: Entry) -> RuleAndTests:
    """The tests of a policy repo's rule come from the same commit as the rule."""
    if entry.commit is None:
        return RuleAndTests.of(entry.file.origin)
    tests = synced_repo(workspace, entry.source).tests_at(entry.commit, entry.file.name, MAX_TEST_BYTES)
    return RuleAndTests(rule=entry.file.origin, tests=tests)


def synced_repo(workspace: Workspace, name: str) -> "SyncedRepo":
    # Importing pygit2 takes 0.1 s, which only those who have a policy repo pay.
    from policy_engine.repo.synced import SyncedRepo

    config = workspace.config.policy_repo[name]
    return SyncedRepo(name, workspace.home.clone_folder(name), config.remote, config.branch)
