"""`rules propose`: connect, then decide what becomes of each proposal in turn."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import pygit2
from pydantic import SecretStr
from pygit2.enums import FileStatus

from backtest.wording import minute
from fleet_memory.calls.places import repo_key
from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.text import counted
from harness_policy.times import format_duration, to_datetime
from policy_engine.rules.catalog import load_together
from policy_engine.rules.load import RuleFile
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import Scope
from policy_service.api.groups import Api
from policy_service.config.remotes import PolicyRepoConfig
from policy_service.features.proposals.models import Prepared, PrepareRequest
from policy_service.workflows.credentials import forge_token
from policy_service.workflows.forges.connect import locate, open_forge
from policy_service.workflows.forges.forge import Forge, Pull
from policy_service.workflows.forges.rest import ForgeError
from policy_service.workflows.git import Clone
from policy_service.workflows.propose.clone import ProposalClone
from policy_service.workflows.propose.history import WEEK, History, proposer_name
from policy_service.workflows.propose.publication import Publication, check_reviewers, route
from policy_service.workflows.propose.results import ProposalOutcome, Proposed, ProposedRule, settle


def propose(
    api: Api,
    proposals: Sequence[ProposedRule],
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
        proposer = Proposer(api, config, clone, forge, result, dry_run=dry_run, scope=config.scope(name))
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


_MOST_COMMITS = 1000


def files_in_the_way(proposal: ProposedRule, name: str, clone: Clone) -> list[Path]:
    """The proposal's uncommitted files that `git pull` will refuse to overwrite once it is merged."""
    rule_place = f"{clone.root}rules/{name}.toml"
    texts = {rule_place: proposal.rule, f"{clone.root}tests/{name}.toml": proposal.tests}
    given = {place: Path(text.path).resolve() for place, text in texts.items() if text}
    # The answer only decides on a warning, so a checkout that cannot be read has none.
    with suppress(pygit2.GitError, LookupError, OSError, ValueError):
        root = given[rule_place].parents[rule_place.count("/")]
        checkout = pygit2.Repository(root / ".git")
        commits = islice(checkout.walk(checkout.head.target), _MOST_COMMITS)
        if any(commit.id in clone.repository for commit in commits):
            return [
                path
                for place, path in given.items()
                if path == root / place
                and checkout.status_file(place) not in (FileStatus.CURRENT, FileStatus.IGNORED)
            ]
    return []


_OF_PREVIOUS = "\nFires gained and lost are counted from this pull request's previous version.\n"


class Proposer:
    """Decides what becomes of each proposal, and does it.

    Adds to `result`. Without a forge, it must be a dry run.
    """

    def __init__(
        self,
        api: Api,
        config: PolicyRepoConfig,
        clone: ProposalClone,
        forge: Forge | None,
        result: Proposed,
        *,
        dry_run: bool,
        scope: Scope | None,
    ) -> None:
        self._api, self._config, self._clone, self._forge, self._result = api, config, clone, forge, result
        self._dry_run, self._now, self._scope = dry_run, api.workspace.now(), scope
        user = forge.user if forge else None
        check_reviewers(config, user)
        self._proposer = proposer_name(user)
        # In this order, a pull request that is merged meanwhile shows as a duplicate.
        pulls = forge.pulls() if forge else []
        clone.fetch()
        base = clone.configured_tip()
        self._base, self._merged = base, clone.expressions_at(base)
        self._history = History(pulls, clone, config.branch_prefix, user)
        self._mined = self._history.mined_in_week_before(self._now)
        self._in_review = self._history.open_expressions()

    def take(self, proposal: ProposedRule, file: RuleFile) -> None:
        errors_before = len(self._result.errors)
        if file.rule:
            outcome = self._ruled_out(file.rule) or self._offer(proposal, file.rule)
        else:
            said = "\n".join(f"{file.origin.path}:{error.line}: {error.message}" for error in file.errors)
            outcome = ProposalOutcome(rule=file.name, state="invalid", detail=said)
        self._result.outcomes.append(outcome)
        if proposal.stored_id is None:
            return
        if outcome.state == "invalid":
            outcome.detail = f"{outcome.detail}\nto drop it: harness rules proposals {file.name} --discard"
        # With a label or a reviewer missing it goes on waiting, so that the next run finishes the job.
        if not self._dry_run and len(self._result.errors) == errors_before:
            settle(self._api, proposal.stored_id, outcome)

    def _ruled_out(self, rule: Rule) -> ProposalOutcome | None:
        if twin := self._merged.get(rule.expression_hash):
            said = f"{self._clone.root}rules/{twin.name}.toml on {self._clone.branch} has the same expression"
            if differences := _differences(twin, rule):
                said += f"; to change {differences}, edit that file in the policy repo by hand"
            return ProposalOutcome(rule=rule.name, state="duplicate", detail=said)
        if self._forge and (pull := self._history.rejection_of(rule.expression_hash)):
            said = "a pull request with the same expression was closed without a merge"
            comment = self._forge.last_review_comment(pull.number)
            return ProposalOutcome(
                rule=rule.name, state="suppressed", url=pull.url, detail=said, comment=comment
            )
        twins = [name for name, expression in self._in_review.items() if expression == rule.expression_hash]
        if twins and rule.name not in twins:
            said = f"the proposal of {twins[0]} has the same expression"
            return ProposalOutcome(rule=rule.name, state="duplicate", detail=said)
        return None

    def _offer(self, proposal: ProposedRule, rule: Rule) -> ProposalOutcome:
        pull = self._history.open_for(rule.name)
        branch = pull.branch if pull else self._config.branch_prefix + rule.name
        tip = self._clone.tip(branch)
        if pull and not tip:
            raise RefusedError(f"{pull.url} is open, but its branch is gone; restore the branch")
        is_limited = not pull and proposal.stored_id is not None
        # A stored one was checked when it came in, and dozens may wait: none is replayed for nothing.
        if is_limited and len(self._mined) >= self._config.max_proposals_per_week:
            return ProposalOutcome(rule=rule.name, state="waiting", detail=self._why_waiting())
        prepared = self._prepare(proposal, rule, tip if pull else None)
        if prepared.problems:
            return ProposalOutcome(rule=rule.name, state="invalid", detail="\n".join(prepared.problems))

        outcome = ProposalOutcome(
            rule=rule.name, state="updated" if pull else "opened", url=pull.url if pull else None
        )
        if self._forge:
            publication = Publication(self._forge, self._clone, self._config, prepared, self._base)
            if pull and tip:
                outcome.unchanged = publication.is_current(pull, tip)
                if publication.spares_an_edit(tip):
                    outcome.detail = (
                        "an edit of the rule or its tests stays on the branch; the body is of yours"
                    )
            if not self._dry_run:
                outcome.url = self._publish(publication, pull, branch, tip)
        if self._dry_run:
            outcome.body = prepared.body
        if is_limited:
            self._mined.append(self._now)
        self._in_review[rule.name] = rule.expression_hash
        warnings = [*prepared.warnings, *self._warnings(proposal, rule.name, branch, tip)]
        self._result.warnings += [f"{rule.name}: {warning}" for warning in warnings]
        return outcome

    def _publish(self, publication: Publication, pull: Pull | None, branch: str, tip: str | None) -> str:
        current, commit = publication.revise(pull, tip) if pull and tip else publication.open(branch)
        faults = route(publication.forge, current, commit, self._config)
        self._result.errors += [f"{publication.prepared.rule}: {fault}" for fault in faults]
        return current.url

    def _warnings(self, proposal: ProposedRule, name: str, branch: str, tip: str | None) -> Iterator[str]:
        if tip and self._config.public and self._clone.ever_held_unlabelled_evidence(tip, self._base, name):
            yield (
                f"evidence with your fleet's real names is left off the tip of {branch}, but the branch's "
                "history still holds it, as may the body's earlier versions; merge by squashing, and have "
                "the forge's administrator purge the pull request before others can read the repo"
            )
        if paths := files_in_the_way(proposal, name, self._clone):
            yield (
                f"after the merge, `git pull` will stop at your uncommitted {' and '.join(map(str, paths))}; "
                "delete a new file first, and `git restore` a changed one"
            )

    def _prepare(self, proposal: ProposedRule, rule: Rule, open_tip: str | None) -> Prepared:
        merged = self._clone.rule_text_at(self._base, rule.name)
        previous = (
            self._clone.previous_version(open_tip, rule, proposal.rule.text)
            if open_tip and not merged
            else None
        )
        request = PrepareRequest(
            rule=proposal.rule.under(self._scope),
            own_repo=repo_key(self._config.remote),
            # Tests that are in the repo stay there, so the new version has to pass them.
            tests=proposal.tests or self._clone.tests_at(open_tip or self._base, rule.name),
            baseline=previous.origin if previous else merged,
            rationale=proposal.rationale,
            mined=proposal.stored_id is not None,
            public=self._config.public,
            # Not the newest commit, or every merge of another rule would give new evidence.
            policy_commit=self._clone.branching_point(open_tip, self._base) if open_tip else self._base,
            actor=self._proposer,
            dry_run=self._dry_run,
        )
        prepared = self._api.proposals.prepare(request)
        prepared.body += _OF_PREVIOUS if previous else ""
        return prepared

    def _why_waiting(self) -> str:
        most = self._config.max_proposals_per_week
        if not most:
            return "max_proposals_per_week is 0"
        recent = counted(len(self._mined), "mined proposal")
        free = minute(to_datetime(self._mined[-most] + WEEK))
        return f"{recent} in 7 days, and max_proposals_per_week is {most}; propose it again after {free} UTC"


def _differences(merged: Rule, proposed: Rule) -> str:
    settings = {
        "level": (merged.level, proposed.level),
        "target": (merged.target, proposed.target),
        "cooldown": (format_duration(merged.cooldown), format_duration(proposed.cooldown)),
    }
    words = {
        "message": (merged.message, proposed.message),
        "description": (merged.description, proposed.description),
    }
    changed = [f"its {key} from {old} to {new}" for key, (old, new) in settings.items() if old != new]
    return " and ".join(changed + [f"its {key}" for key, (old, new) in words.items() if old != new])
