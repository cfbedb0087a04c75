"""What a review found. The terminal report, the comment and the annotations render these models."""

from typing import Literal

from aggregates.model import Model
from backtest.results import Backtest
from backtest.shadow import Shadow

CheckName = Literal["lint", "tests", "backtest", "evidence", "privacy"]
Status = Literal["passed", "failed", "unverified", "skipped"]
Change = Literal["added", "changed", "removed"]
Severity = Literal["error", "warning"]


class Finding(Model):
    severity: Severity
    """An error fails its check."""
    check: CheckName
    path: str
    """From the root of the repo."""
    line: int = 1
    column: int = 1
    message: str
    details: list[str] = []
    """Lines to show under the message, in a fixed-width font."""


class Check(Model):
    name: CheckName
    status: Status
    """`skipped` where the change gave it nothing to do."""
    summary: str


class ChangedRule(Model):
    rule: str
    path: str
    change: Change
    starter: Literal["replaced", "restored"] | None = None
    """What the change does to the starter rule of this name."""
    fires: int | None = None
    """None if the rule was not replayed, as are the next three."""
    fires_per_day: float | None = None
    gained: int | None = None
    lost: int | None = None


class Review(Model):
    ok: bool
    """No check failed. Some may be unverified."""
    base: str
    """The commit that the checkout was compared with."""
    public: bool
    checks: list[Check]
    findings: list[Finding]
    """Errors first."""
    changes: list[ChangedRule]
    backtest: Backtest | None = None
    """Of the rules that the change brings into force, each against the version that it displaces."""
    removed: Backtest | None = None
    """Of the removed rules that nothing succeeds. All of these fires are lost."""
    shadow: Shadow | None = None
    """The rules now in shadow, whatever the change. None without a server: a snapshot has no fire log."""
