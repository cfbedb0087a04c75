"""Pushing, describing and routing a proposal. Each step first looks whether an earlier run has done it.

Labels and reviewers are set once a pull request is open: neither forge does it reliably at creation.
"""

from dataclasses import dataclass

from harness_policy.errors import RefusedError
from policy_service.config.remotes import PolicyRepoConfig
from policy_service.features.proposals.models import Prepared
from policy_service.workflows.forges.forge import Forge, Pull
from policy_service.workflows.forges.rest import ForgeError
from policy_service.workflows.propose.clone import ProposalClone, Trailers
from policy_service.workflows.propose.history import Marker, proposer_name


@dataclass(frozen=True)
class Publication:
    """Opens or updates the pull request of one proposal.

    Both ways give the pull request and its branch's tip.

    A body cites the evidence in its commit. So a commit that an earlier run left without a body is used
    only if it holds the same evidence, which it does unless the journal or the policy repo has moved on.
    """

    forge: Forge
    clone: ProposalClone
    config: PolicyRepoConfig
    prepared: Prepared
    base: str
    """The default branch's tip."""

    @property
    def marker(self) -> Marker:
        return Marker.of(self.prepared.rule, self.prepared.expression_hash, self.prepared.body)

    def open(self, branch: str) -> tuple[Pull, str]:
        tip, files, base = self.clone.tip(branch), self.prepared.files, self.base
        trailers = self._trailers(revision=1)
        last = next(self.clone.own_commits(tip), None) if tip else None
        is_ours = last is not None and (last.id, last.trailers) == (tip, trailers)
        if not (tip and is_ours and self.clone.is_ancestor(base, tip) and self.clone.holds(tip, files)):
            tip = self.clone.commit_afresh(files, base, tip, trailers.message(self.marker.rule))
            self.clone.push(tip, branch)
        body = self.marker.above(self.prepared.body)
        pull = self.forge.open_pull(branch, self.clone.branch, self.prepared.title, body)
        if Marker.read(pull.body) != self.marker:
            self.forge.edit_body(pull.number, body)
        return pull, tip

    def is_current(self, pull: Pull, tip: str) -> bool:
        return not self._changes(tip) and Marker.read(pull.body) == self.marker

    def spares_an_edit(self, tip: str) -> bool:
        """Whether someone has edited the rule or its tests, and we have nothing newer to put there."""
        return self._was_proposed(tip) and not self.clone.holds(tip, self._rule_and_tests)

    def revise(self, pull: Pull, tip: str) -> tuple[Pull, str]:
        if self.is_current(pull, tip):
            return pull, tip
        if changes := self._changes(tip):
            last = next(self.clone.own_commits(tip), None)
            trailers = self._trailers(revision=last.trailers.revision + 1 if last else 2)
            tip = self.clone.commit(changes, [tip], trailers.message(self.marker.rule))
            self.clone.push(tip, pull.branch)
        pull = self.forge.pull(pull.number)
        if pull.state != "open":
            # Our marker on it would suppress a version that nobody has seen.
            raise RefusedError(f"{pull.url} was {pull.state} meanwhile; run the command again")
        self.forge.edit_body(pull.number, self.marker.above(self.prepared.body))
        return pull, tip

    def _changes(self, tip: str) -> dict[str, str | None]:
        """What the branch lacks, and as None what it must lose."""
        spared = self._rule_and_tests if self._was_proposed(tip) else {}
        files = self.prepared.files
        lacking = {
            path: text
            for path, text in files.items()
            if path not in spared and not self.clone.holds(tip, {path: text})
        }
        if not self.config.public:
            return {**lacking}
        telling = self.clone.unlabelled_evidence(tip, self.base, self.prepared.rule)
        return {**lacking, **dict.fromkeys(telling - files.keys())}

    @property
    def _rule_and_tests(self) -> dict[str, str]:
        return {path: text for path, text in self.prepared.files.items() if not path.startswith("evidence/")}

    def _was_proposed(self, tip: str) -> bool:
        last = next(self.clone.own_commits(tip), None)
        return last is not None and self.clone.holds(last.id, self._rule_and_tests)

    def _trailers(self, revision: int) -> Trailers:
        return Trailers(proposer_name(self.forge.user), revision)


_DECLINED = (403, 404, 422)


def check_reviewers(config: PolicyRepoConfig, user: str | None) -> None:
    if user and user.casefold() in _reviewers(config):
        raise RefusedError(
            f"reviewers lists {user}, whose token this is, and nobody can review their own pull request; "
            "remove that name, or use another user's token"
        )


def route(forge: Forge, pull: Pull, commit: str, config: PolicyRepoConfig) -> list[str]:
    """Gives what the forge declined. One bad name keeps nothing else from being set."""
    faults = []
    present = {label.casefold() for label in pull.labels}
    wanted = {label.strip().casefold(): label.strip() for label in config.labels if label.strip()}
    for label in (label for key, label in wanted.items() if key not in present):
        try:
            forge.add_label(pull.number, label)
        except ForgeError as error:
            if error.status not in _DECLINED:
                raise
            faults.append(f'the label "{label}" was not applied: {error}')

    # Asking again would call back someone who has answered, or their whole team.
    reviewers = _reviewers(config)
    answered = {login.casefold() for login in forge.reviewers_of(pull.number, commit)} if reviewers else set()
    for reviewer in reviewers:
        if reviewer in {*answered, pull.author.casefold()} or ("/" in reviewer and answered):
            continue
        try:
            forge.request_review(pull.number, reviewer)
        except ForgeError as error:
            if error.status not in _DECLINED:
                raise
            faults.append(
                f"{reviewer} was not asked to review; correct reviewers, or give them access: {error}"
            )
    return faults


def _reviewers(config: PolicyRepoConfig) -> list[str]:
    return list(dict.fromkeys(name.strip().removeprefix("@").casefold() for name in config.reviewers))
