"""Pushing a proposal and describing it. Each step first looks whether an earlier run has done it."""

from dataclasses import dataclass

from aggregates.errors import RefusedError
from policy_service.api.proposals import Prepared
from policy_service.client.propose.clone import ProposalClone
from policy_service.client.propose.history import proposer_name
from policy_service.client.propose.marks import Marker, Trailers
from policy_service.config import PolicyRepoConfig
from policy_service.forges.forge import Forge, Pull


@dataclass(frozen=True)
class Publication:
    """Both ways give the pull request and its branch's tip.

    A body cites the evidence in its commit. So a commit that an earlier run left without a body is used
    only if it holds the same evidence, which it does unless the journal or the policy repo has moved on.
    """

    forge: Forge
    clone: ProposalClone
    config: PolicyRepoConfig
    prepared: Prepared
    marker: Marker

    def open(self, branch: str, base: str) -> tuple[Pull, str]:
        tip, files = self.clone.tip(branch), self.prepared.files
        trailers = self._trailers(revision=1)
        last = next(self.clone.own_commits(tip), None) if tip else None
        is_ours = last is not None and (last.id, last.trailers) == (tip, trailers)
        if not (tip and is_ours and self.clone.is_ancestor(base, tip) and self.clone.holds(tip, files)):
            tip = self.clone.commit_afresh(files, base, tip, trailers.message(self.marker.rule))
            self.clone.push(tip, branch)
        body = self.marker.above(self.prepared.body)
        pull = self.forge.open_pull(branch, self.config.branch, self.prepared.title, body)
        if Marker.read(pull.body) != self.marker:
            self.forge.edit_body(pull.number, body)
        return pull, tip

    def revise(self, pull: Pull, tip: str) -> tuple[Pull, str]:
        """Proposing the same again changes nothing, and so keeps what a reviewer has changed since."""
        last = next(self.clone.own_commits(tip), None)
        is_pushed = last is not None and last.trailers.fingerprint == self.marker.fingerprint
        if is_pushed and Marker.read(pull.body) == self.marker:
            return pull, tip
        if not (last and is_pushed and self.clone.holds(last.id, self.prepared.files)):
            trailers = self._trailers(revision=last.trailers.revision + 1 if last else 2)
            tip = self.clone.commit(self.prepared.files, [tip], trailers.message(self.marker.rule))
            self.clone.push(tip, pull.branch)
        pull = self.forge.pull(pull.number)
        if pull.state != "open":
            # Our marker on it would suppress a version that nobody has seen.
            raise RefusedError(f"{pull.url} was {pull.state} meanwhile; run the command again")
        self.forge.edit_body(pull.number, self.marker.above(self.prepared.body))
        return pull, tip

    def _trailers(self, revision: int) -> Trailers:
        return Trailers(proposer_name(self.forge.user), self.marker.fingerprint, revision)
