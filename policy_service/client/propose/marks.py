"""What a proposal writes into its commit and its body, so that any later run can tell how far it got."""

import json
import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from policy_engine.authority import RULE_NAME
from policy_service.client.propose.results import Proposal

_MARKER = re.compile(
    rf"\s*<!-- harness-policy proposal (?P<rule>{RULE_NAME}) "
    r"expression=(?P<expression_hash>[0-9a-f]{64}) input=(?P<fingerprint>[0-9a-f]{16}) -->"
)
_TRAILERS = re.compile(
    r"^Proposed-by: (\S+)\nProposal-input: ([0-9a-f]{16})\nProposal-revision: ([0-9]{1,9})$", re.MULTILINE
)


def fingerprint(proposal: Proposal, public: bool) -> str:
    """Covers what the proposer gave, and not the backtest, which moves with every new event."""
    given = [proposal.rule.text, proposal.tests and proposal.tests.text, public or proposal.rationale]
    return sha256(json.dumps(given).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Marker:
    """A body's first line, where no text from a rule or a rationale can stand."""

    rule: str
    expression_hash: str
    fingerprint: str

    @classmethod
    def read(cls, body: str) -> Self | None:
        found = _MARKER.match(body)
        return cls(**found.groupdict()) if found else None

    def above(self, body: str) -> str:
        facts = f"{self.rule} expression={self.expression_hash} input={self.fingerprint}"
        return f"<!-- harness-policy proposal {facts} -->\n\n{body}"


@dataclass(frozen=True)
class Trailers:
    """A commit's last lines. Anyone can write a body, but these take the right to push."""

    proposer: str
    fingerprint: str
    revision: int
    """1 for a pull request's first commit."""

    @classmethod
    def read(cls, message: str) -> Self | None:
        found = _TRAILERS.search(message)
        return cls(found[1], found[2], int(found[3])) if found else None

    def message(self, rule: str) -> str:
        """It holds no text of the rule's, since a forge acts on `fixes #1` in a commit."""
        return (
            f"{'Propose' if self.revision == 1 else 'Revise'} the rule {rule}\n\n"
            f"Proposed-by: {self.proposer}\nProposal-input: {self.fingerprint}\n"
            f"Proposal-revision: {self.revision}\n"
        )
