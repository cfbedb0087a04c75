"""What becomes of each proposal."""

from aggregates.errors import RefusedError
from aggregates.text import counted
from aggregates.times import format_time
from policy_engine.rules.load import RuleFile
from policy_engine.rules.rule import Rule
from policy_service.api.connect import Api
from policy_service.api.proposals import Prepared, PrepareRequest
from policy_service.client.propose.clone import ProposalClone
from policy_service.client.propose.history import WEEK, History, proposer_name
from policy_service.client.propose.marks import Marker, fingerprint
from policy_service.client.propose.publication import Publication
from policy_service.client.propose.results import Outcome, Proposal, Proposed
from policy_service.client.propose.routing import check_reviewers, route
from policy_service.config import PolicyRepoConfig
from policy_service.forges.forge import Forge

_OF_PREVIOUS = "\nFires gained and lost are counted from this pull request's previous version.\n"


class Proposer:
    """Adds to `result`. Without a forge, it must be a dry run."""

    def __init__(
        self,
        api: Api,
        config: PolicyRepoConfig,
        clone: ProposalClone,
        forge: Forge | None,
        result: Proposed,
        *,
        dry_run: bool,
    ) -> None:
        self._api, self._config, self._clone, self._forge, self._result = api, config, clone, forge, result
        self._dry_run, self._now = dry_run, api.workspace.now()
        user = forge.user if forge else None
        check_reviewers(config, user)
        self._proposer = proposer_name(user)
        # In this order, a pull request that is merged meanwhile shows as a duplicate.
        pulls = forge.pulls() if forge else []
        clone.fetch()
        if not (base := clone.tip(config.branch)):
            raise RefusedError(f"{config.remote} has no branch {config.branch}; push the policy repo first")
        self._base, self._merged = base, clone.expressions_at(base)
        self._history = History(pulls, clone, config.branch_prefix, user)
        self._opened = self._history.opened_in_week_before(self._now)

    def take(self, proposal: Proposal, file: RuleFile) -> None:
        if file.rule:
            outcome = self._ruled_out(file.rule) or self._offer(proposal, file.rule)
        else:
            said = "\n".join(f"{file.origin.path}:{error.line}: {error.message}" for error in file.errors)
            outcome = Outcome(rule=file.name, state="invalid", detail=said)
        self._result.outcomes.append(outcome)

    def _ruled_out(self, rule: Rule) -> Outcome | None:
        if twin := self._merged.get(rule.expression_hash):
            said = f"rules/{twin}.toml on {self._config.branch} has the same expression"
            return Outcome(rule=rule.name, state="duplicate", detail=said)
        if self._forge and (pull := self._history.rejection_of(rule.expression_hash)):
            said = "a pull request with the same expression was closed without a merge"
            comment = self._forge.last_review_comment(pull.number)
            return Outcome(rule=rule.name, state="suppressed", url=pull.url, detail=said, comment=comment)
        return None

    def _offer(self, proposal: Proposal, rule: Rule) -> Outcome:
        pull = self._history.open_for(rule.name)
        branch = pull.branch if pull else self._config.branch_prefix + rule.name
        tip = self._clone.tip(branch)
        if pull and not tip:
            raise RefusedError(f"{pull.url} is open, but its branch is gone; restore the branch")
        prepared = self._prepare(proposal, rule, tip if pull else None)
        if prepared.problems:
            return Outcome(rule=rule.name, state="invalid", detail="\n".join(prepared.problems))
        if not pull and len(self._opened) >= self._config.max_proposals_per_week:
            return Outcome(rule=rule.name, state="waiting", detail=self._why_waiting())

        outcome = Outcome(
            rule=rule.name, state="updated" if pull else "opened", url=pull.url if pull else None
        )
        if self._forge and not self._dry_run:
            marker = Marker(rule.name, rule.expression_hash, fingerprint(proposal, self._config.public))
            publication = Publication(self._forge, self._clone, self._config, prepared, marker)
            if pull and tip:
                current, commit = publication.revise(pull, tip)
                outcome.detail = "no new commit: this version was proposed already" if commit == tip else None
            else:
                current, commit = publication.open(branch, self._base)
            faults = route(self._forge, current, commit, self._config)
            self._result.errors += [f"{rule.name}: {fault}" for fault in faults]
            outcome.url = current.url
        else:
            outcome.body = prepared.body
        if not pull:
            self._opened.append(self._now)
        return outcome

    def _prepare(self, proposal: Proposal, rule: Rule, open_tip: str | None) -> Prepared:
        merged = self._clone.rule_text_at(self._base, rule.name)
        previous = self._clone.previous_version(open_tip, rule) if open_tip and not merged else None
        request = PrepareRequest(
            rule=proposal.rule,
            # Tests that are in the repo stay there, so the new version has to pass them.
            tests=proposal.tests or self._clone.tests_at(open_tip or self._base, rule.name),
            baseline=previous.origin if previous else merged,
            rationale=proposal.rationale,
            public=self._config.public,
            policy_commit=self._base,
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
        recent = counted(len(self._opened), "proposal")
        free = format_time(self._opened[-most] + WEEK)[:16].replace("T", " ")
        return f"{recent} in 7 days, and max_proposals_per_week is {most}; propose it again after {free} UTC"
