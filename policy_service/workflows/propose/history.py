"""Which of a repository's pull requests are proposals, and what they rule out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Self

from backtest.reports.proposal import BY_A_MINER
from harness_policy.errors import RefusedError
from harness_policy.times import DAY
from policy_engine.levels import RULE_NAME
from policy_service.workflows.forges.forge import Pull
from policy_service.workflows.propose.clone import ProposalClone

_MARKER = re.compile(
    rf"\s*<!-- harness-policy proposal (?P<rule>{RULE_NAME}) "
    r"expression=(?P<expression_hash>[0-9a-f]{64}) body=(?P<fingerprint>[0-9a-f]{16}) -->"
)


@dataclass(frozen=True)
class Marker:
    """A body's first line, where no text from a rule or a rationale can stand."""

    rule: str
    expression_hash: str
    fingerprint: str
    """Of the body as we wrote it, which a reviewer may have edited since."""

    @classmethod
    def of(cls, rule: str, expression_hash: str, body: str) -> Self:
        return cls(rule, expression_hash, sha256(body.encode()).hexdigest()[:16])

    @classmethod
    def read(cls, body: str) -> Self | None:
        found = _MARKER.match(body)
        return cls(**found.groupdict()) if found else None

    def above(self, body: str) -> str:
        facts = f"{self.rule} expression={self.expression_hash} body={self.fingerprint}"
        return f"<!-- harness-policy proposal {facts} -->\n\n{body}"


WEEK = 7 * DAY


class History:
    """The earlier proposals among a repository's pull requests."""

    def __init__(self, pulls: Sequence[Pull], clone: ProposalClone, prefix: str, user: str | None) -> None:
        self._clone, self._prefix = clone, prefix
        self._alike = [
            pull
            for pull in pulls
            if not pull.from_fork and (pull.branch.startswith(prefix) or Marker.read(pull.body))
        ]
        self._heads = clone.fetch_heads(pull.number for pull in self._alike)
        self._proposals = [pull for pull in self._alike if pull.author == user or self._is_vouched_for(pull)]

    def open_for(self, name: str) -> Pull | None:
        opened = [pull for pull in self._alike if pull.state == "open" and self._name_of(pull) == name]
        for pull in opened:
            if pull in self._proposals:
                return pull
        for pull in opened:
            if pull.branch == self._prefix + name:
                raise RefusedError(
                    f"{pull.author} has a pull request open from {pull.branch} that is not a proposal; "
                    f"close {pull.url}, which suppresses nothing"
                )
        return None

    def rejection_of(self, expression_hash: str) -> Pull | None:
        return self._rejected.get(expression_hash)

    def open_expressions(self) -> dict[str, str]:
        """The expression hash of each open proposal, by its rule's name."""
        markers = (Marker.read(pull.body) for pull in self._proposals if pull.state == "open")
        return {marker.rule: marker.expression_hash for marker in markers if marker}

    def mined_in_week_before(self, now: int) -> list[int]:
        """When pull requests were opened for mined rules, oldest first."""
        mined = (pull for pull in self._proposals if BY_A_MINER in pull.body)
        return sorted(pull.created for pull in mined if pull.created > now - WEEK)

    @cached_property
    def _rejected(self) -> dict[str, Pull]:
        """A body can be edited, and Gitea moves a head some time after the push, so both are read."""
        rejected = {}
        for pull in self._proposals:
            if pull.state != "closed":
                continue
            head = self._heads.get(pull.number)
            if head and (file := self._clone.rule_at(head, self._name_of(pull))) and file.rule:
                rejected[file.rule.expression_hash] = pull
            if marker := Marker.read(pull.body):
                rejected[marker.expression_hash] = pull
        return rejected

    def _name_of(self, pull: Pull) -> str:
        """A marker finds a proposal that was made under another `branch_prefix`."""
        marker = None if pull.branch.startswith(self._prefix) else Marker.read(pull.body)
        return marker.rule if marker else pull.branch.removeprefix(self._prefix)

    def _is_vouched_for(self, pull: Pull) -> bool:
        """Anyone who can read a repository can open a pull request from one of its branches, and close it."""
        head = self._heads.get(pull.number)
        proposer = proposer_name(pull.author)
        return bool(head) and any(
            commit.trailers.proposer == proposer for commit in self._clone.own_commits(str(head))
        )


def proposer_name(login: str | None) -> str:
    """A GitHub app cannot learn its own login, so all apps share one name, which no user can have."""
    return "[bot]" if login is None or login.endswith("[bot]") else login
