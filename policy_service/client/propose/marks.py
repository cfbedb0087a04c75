"""What a proposal writes into its commit and its body, so that any later run can tell how far it got."""

import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from policy_engine.authority import RULE_NAME

_MARKER = re.compile(
    rf"\s*<!-- harness-policy proposal (?P<rule>{RULE_NAME}) "
    r"expression=(?P<expression_hash>[0-9a-f]{64}) body=(?P<fingerprint>[0-9a-f]{16}) -->"
)
_TRAILERS = re.compile(r"^Proposed-by: (\S+)\nProposal-revision: ([0-9]{1,9})$", re.MULTILINE)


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


@dataclass(frozen=True)
class Trailers:
    """A commit's last lines. Anyone can write a body, but these take the right to push."""

    proposer: str
    revision: int
    """1 for a pull request's first commit."""

    @classmethod
    def read(cls, message: str) -> Self | None:
        found = _TRAILERS.search(message)
        return cls(found[1], int(found[2])) if found else None

    def message(self, rule: str) -> str:
        """It holds no text of the rule's, since a forge acts on `fixes #1` in a commit."""
        return (
            f"{'Propose' if self.revision == 1 else 'Revise'} the rule {rule}\n\n"
            f"Proposed-by: {self.proposer}\n"
            f"Proposal-revision: {self.revision}\n"
        )
