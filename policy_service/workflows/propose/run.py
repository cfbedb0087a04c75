"""`rules propose`: connect, then take each proposal in turn."""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from pydantic import SecretStr

from harness_policy.errors import RefusedError, UsageError, did_you_mean
from policy_engine.rules.catalog import load_together
from policy_service.api.groups import Api
from policy_service.config.settings import PolicyRepoConfig
from policy_service.workflows.credentials import forge_token
from policy_service.workflows.forges.connect import locate, open_forge
from policy_service.workflows.forges.rest import ForgeError
from policy_service.workflows.propose.clone import ProposalClone
from policy_service.workflows.propose.proposer import Proposer
from policy_service.workflows.propose.results import Proposal, Proposed


def propose(
    api: Api,
    proposals: Sequence[Proposal],
    policy_repo: str | None = None,
    *,
    dry_run: bool = False,
    sleep: Callable[[float], None] = time.sleep,
) -> Proposed:
    """`sleep` is called for each wait for the forge."""
    name, config = chosen_repo(api, policy_repo)
    result = Proposed()
    try:
        token = required_token(name, config)
    except RefusedError as error:
        if not dry_run:
            raise
        token = None
        result.warnings.append(f"no pull request was read: {error}")
    with ExitStack() as stack:
        forge = None
        if token:
            location = locate(config.remote, config.forge, config.api_url)
            forge = stack.enter_context(open_forge(*location, token, sleep=sleep))
        # Not the clone that rules are loaded from: only `policy sync` may change that one, and a kill
        # must not leave a lock in it.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="harness-policy-propose-"))
        clone = ProposalClone(Path(folder, "clone"), config, token)
        proposer = Proposer(api, config, clone, forge, result, dry_run=dry_run)
        by_path = {proposal.rule.path: proposal for proposal in proposals}
        for file in load_together(proposal.rule for proposal in proposals):
            try:
                proposer.take(by_path[file.origin.path], file)
            except RefusedError as error:
                result.errors.append(f"{file.name}: {error}")
                if isinstance(error, ForgeError):
                    # It may have opened one that the weekly count now lacks.
                    result.errors.append("stopped there; run the command again to finish")
                    break
    return result


def required_token(name: str, config: PolicyRepoConfig) -> SecretStr:
    if token := forge_token(config):
        return token
    raise RefusedError(
        "a pull request needs a token; put one in a file, and name that file as credential_file in "
        f"[policy_repo.{name}]"
    )


def chosen_repo(api: Api, name: str | None) -> tuple[str, PolicyRepoConfig]:
    repos = api.workspace.config.policy_repo
    if not repos:
        raise RefusedError(
            "there is no policy repo to propose to; make one with `harness policy init DIR`, and add "
            f"[policy_repo.NAME] with its remote to {api.workspace.home.config_file}"
        )
    if name is None and len(repos) > 1:
        raise UsageError(f"choose one of {', '.join(repos)} with --policy-repo")
    name = next(iter(repos)) if name is None else name
    if name not in repos:
        hint = did_you_mean(name, repos) or f"; there is {', '.join(repos)}"
        raise RefusedError(f'no policy repo is named "{name}"{hint}')
    return name, repos[name]
