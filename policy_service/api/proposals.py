"""Turning a rule into what its pull request holds. Nothing here touches git or a forge."""

from aggregates.model import Model
from policy_engine.rules.source import RuleText


class PrepareRequest(Model):
    rule: RuleText
    tests: RuleText | None = None
    baseline: RuleText | None = None
    """The version on the policy repo's default branch."""
    rationale: str = ""
    public: bool = True
    policy_commit: str
    actor: str


class Prepared(Model):
    """With problems the proposal is invalid, and has no title, body or files."""

    rule: str
    hash: str = ""
    expression_hash: str = ""
    """Both hashes are empty if the rule does not load."""
    problems: list[str] = []
    """For the operator alone: they may name the fleet."""
    title: str = ""
    body: str = ""
    files: dict[str, str] = {}
    """By their paths in the policy repo."""
