"""The rules that a policy repo supplies. Apart from `synced.py`, so that naming them loads no git code."""

from dataclasses import dataclass

from policy_engine.rules.source import RuleText


@dataclass(frozen=True)
class RepoRules:
    name: str
    commit: str | None = None
    """What the last sync brought. None before the first, and after a change of remote or branch."""
    rules: tuple[RuleText, ...] = ()
    fault: str = ""
    """Why the clone could not be read, if it could not."""
