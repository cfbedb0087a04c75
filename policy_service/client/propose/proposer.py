"""One proposal: decide, push, describe, label, ask for review. Each step first looks whether it is done."""

from dataclasses import dataclass

from aggregates.errors import RefusedError
from aggregates.text import counted
from aggregates.times import format_time
from backtest.testing.files import rule_file_in
from policy_engine.rules.load import RuleFile
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import RuleText
from policy_service.api.connect import Api
from policy_service.api.proposals import Prepared, PrepareRequest
from policy_service.client.propose.clone import OwnCommit, ProposalClone
from policy_service.client.propose.history import WEEK, History, proposer_name
from policy_service.client.propose.marks import Marker, Trailers, fingerprint
from policy_service.client.propose.results import Outcome, Proposal, Proposed
from policy_service.client.propose.routing import check_reviewers, route
from policy_service.config import PolicyRepoConfig
from policy_service.forges.forge import Forge, Pull
from starter_pack import RULES_FOLDER


@dataclass(frozen=True)
class _Place:
    """Where a proposal goes, and how much of it is there."""

    branch: str
    tip: str | None
    pull: Pull | None
    trailers: Trailers
    pushed: OwnCommit | None
    """The commit that holds this very proposal, from an earlier run."""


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
        place = self._place_of(proposal, rule.name)
        prepared = self._api.proposals.prepare(self._request(proposal, rule.name, place))
        if prepared.problems:
            return Outcome(rule=rule.name, state="invalid", detail="\n".join(prepared.problems))
        if not place.pull and len(self._opened) >= self._config.max_proposals_per_week:
            return Outcome(rule=rule.name, state="waiting", detail=self._why_waiting())

        pull = place.pull
        outcome = Outcome(rule=rule.name, state="updated" if pull else "opened", url=pull and pull.url)
        if pull and place.pushed:
            outcome.detail = "no new commit, since this version was proposed already"
        if self._forge and not self._dry_run:
            commit = self._push(place, prepared)
            marker = Marker(rule.name, rule.expression_hash, place.trailers.fingerprint)
            pull = self._describe(self._forge, place, prepared, marker)
            faults = route(self._forge, pull, commit, self._config)
            self._result.errors += [f"{rule.name}: {fault}" for fault in faults]
            outcome.url = pull.url
        else:
            outcome.body = prepared.body
        if not place.pull:
            self._opened.append(self._now)
        return outcome

    def _place_of(self, proposal: Proposal, name: str) -> _Place:
        pull = self._history.open_for(name)
        branch = pull.branch if pull else self._config.branch_prefix + name
        tip = self._clone.tip(branch)
        if pull and not tip:
            raise RefusedError(f"{pull.url} is open, but its branch is gone; restore the branch")
        trailers = Trailers(self._proposer, fingerprint(proposal, self._config.public))
        last = next(self._clone.own_commits(tip), None) if tip else None
        if not last:
            is_pushed = False
        elif pull:
            is_pushed = last.trailers.fingerprint == trailers.fingerprint
        else:
            is_pushed = (last.id, last.trailers) == (tip, trailers) and self._clone.is_ancestor(
                self._base, last.id
            )
        return _Place(branch, tip, pull, trailers, last if is_pushed else None)

    def _request(self, proposal: Proposal, name: str, place: _Place) -> PrepareRequest:
        current = place.tip if place.pull and place.tip else self._base
        previous = place.pushed.parent if place.pull and place.pushed else current
        baseline = self._clone.rule_at(self._base, name) or self._clone.rule_at(previous, name)
        starter = rule_file_in(RULES_FOLDER, name)
        return PrepareRequest(
            rule=proposal.rule,
            # Tests that are in the repo stay there, so the new version has to pass them.
            tests=proposal.tests or self._clone.tests_at(current, name),
            baseline=baseline.origin if baseline else RuleText.read(starter) if starter.exists() else None,
            rationale=proposal.rationale,
            public=self._config.public,
            policy_commit=self._base,
            actor=self._proposer,
        )

    def _why_waiting(self) -> str:
        most = self._config.max_proposals_per_week
        if not most:
            return "max_proposals_per_week is 0"
        recent = counted(len(self._opened), "proposal")
        free = format_time(self._opened[-most] + WEEK)[:16].replace("T", " ")
        return f"{recent} in 7 days, and max_proposals_per_week is {most}; propose it again after {free} UTC"

    def _push(self, place: _Place, prepared: Prepared) -> str:
        """Gives the branch's tip."""
        if place.pushed and place.tip:
            return place.tip
        if place.pull and place.tip:
            message = place.trailers.below(f"Revise the rule {prepared.rule}")
            commit = self._clone.commit(prepared.files, [place.tip], message)
        else:
            message = place.trailers.below(f"Propose the rule {prepared.rule}")
            commit = self._clone.commit_afresh(prepared.files, self._base, place.tip, message)
        self._clone.push(commit, place.branch)
        return commit

    def _describe(self, forge: Forge, place: _Place, prepared: Prepared, marker: Marker) -> Pull:
        body = marker.above(prepared.body)
        if place.pull:
            pull = forge.pull(place.pull.number)
        else:
            pull = forge.open_pull(place.branch, self._config.branch, prepared.title, body)
        if pull.state != "open":
            raise RefusedError(f"{pull.url} was {pull.state} meanwhile; run the command again")
        if Marker.read(pull.body) != marker:
            forge.edit_pull(pull.number, prepared.title, body)
        return pull
