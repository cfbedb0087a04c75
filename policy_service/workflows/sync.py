"""`harness policy sync`: the only way that a policy repo's rules arrive."""

from typing import Literal

from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from policy_engine.rules.load import RuleCheck
from policy_engine.rules.source import RepoRules
from policy_service.config.home import Home
from policy_service.config.remotes import PolicyRepoConfig
from policy_service.features.facts import pinned_weights
from policy_service.processes.probe import service_answers
from policy_service.rpc.connect import connect
from policy_service.runtime.policy import loaded_rules
from policy_service.runtime.rule_sources import synced_repo
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.credentials import forge_token


class RepoSync(Model):
    """What a sync brought from one policy repo."""

    repo: str
    state: Literal["updated", "unchanged", "failed"]
    commit: str | None
    """Where its rules now come from, also after a failure."""
    previous: str | None
    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    faulty: list[RuleCheck] = []
    """Its rules that do not load, new or not."""
    error: str | None = None


class Sync(Model):
    """The result of `harness policy sync`."""

    ok: bool
    """False if a repo or the reload failed, or if a rule that is not on the disable list does not load."""
    repos: list[RepoSync]
    reloaded: bool = False
    """Whether a running service has taken up the rules."""
    reload_error: str | None = None
    weights_fault: str | None = None
    """Of a weights file that is there, but with which votes promote no fact."""


class SyncOrder(Model):
    """A sync on a schedule. The settings are those that the service runs with, whatever the files now say."""

    home: Home
    name: str
    repo: PolicyRepoConfig


def fetch_rules(workspace: Workspace, name: str | None) -> Sync:
    """Sync the policy repo `name`, or each one."""
    results = {each: _sync_one(workspace, each) for each in _names(workspace, name)}
    done = Sync(ok=all(each.state != "failed" for each in results.values()), repos=list(results.values()))
    for entry in loaded_rules(workspace):
        if entry.source in results and entry.file.errors:
            results[entry.source].faulty.append(RuleCheck.of(entry.file))
            done.ok &= entry.silenced
    return done


def sync(workspace: Workspace, name: str | None = None) -> Sync:
    """As `fetch_rules`, and have a running service reload."""
    done = fetch_rules(workspace, name)
    if (weights := pinned_weights(workspace)).source and weights.fault:
        done.weights_fault = weights.fault
    if service_answers(workspace.home):
        try:
            done.reloaded = connect(home=workspace.home).admin.reload().reloaded
        except RefusedError as error:
            done.ok, done.reload_error = False, str(error)
    return done


def _names(workspace: Workspace, name: str | None) -> list[str]:
    known = list(workspace.config.policy_repo)
    if not known:
        raise RefusedError(
            f'no policy repo is configured; add [policy_repo.NAME] with remote = "…" to '
            f"{workspace.home.config_file}"
        )
    if name is not None and name not in known:
        hint = did_you_mean(name, known) or f"; the configured ones are {', '.join(known)}"
        raise RefusedError(f'no policy repo is named "{name}"{hint}')
    return known if name is None else [name]


def _sync_one(workspace: Workspace, name: str) -> RepoSync:
    before = synced_repo(workspace.home, workspace.config, name).load()
    try:
        after = _fast_forward(workspace, before)
    except (RefusedError, OSError) as error:
        kept = before.commit
        return RepoSync(repo=name, state="failed", commit=kept, previous=kept, error=str(error))
    old, new = ({text.stem: text for text in each.rules} for each in (before, after))
    return RepoSync(
        repo=name,
        state="unchanged" if after.commit == before.commit else "updated",
        commit=after.commit,
        previous=before.commit,
        added=sorted(new.keys() - old.keys()),
        changed=sorted(rule for rule in new.keys() & old.keys() if new[rule] != old[rule]),
        removed=sorted(old.keys() - new.keys()),
    )


def _fast_forward(workspace: Workspace, before: RepoRules) -> RepoRules:
    from pygit2 import GitError

    from policy_engine.rules import repo
    from policy_service.workflows.git import Clone

    if before.fault:
        raise RefusedError(before.fault)
    config, synced = (
        workspace.config.policy_repo[before.name],
        synced_repo(workspace.home, workspace.config, before.name),
    )
    # Only HTTP uses the token, so a machine that reads by SSH or a path needs no such file.
    token = forge_token(config) if config.address.scheme in ("https", "http") else None
    clone = Clone(synced.folder, config, token)
    clone.fetch()
    tip = clone.configured_tip()
    try:
        if before.commit and not clone.is_ancestor(before.commit, tip):
            raise RefusedError(
                f"the history of {clone.branch} has diverged: its tip {tip[:12]} does not follow from the "
                f"synced commit {before.commit[:12]}. Restore the branch on the remote; or, if you trust the "
                f"rewrite, delete {synced.folder} and sync again"
            )
        if config.folder and not repo.list_folder(clone.repository, tip, config.folder):
            raise RefusedError(f"{clone.branch} has no folder {config.folder}; merge it, or correct folder")
        after = synced.rules_at(tip)
        synced.accept(tip)
    except GitError as error:
        raise RefusedError(f"its clone is damaged ({error}); delete {synced.folder} and sync again") from None
    return after
