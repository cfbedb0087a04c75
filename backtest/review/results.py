"""A change as plain texts, and what a review of it found. Every report is a rendering of these models."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from backtest.results import Backtest
from backtest.shadow import Shadow
from harness_policy.models import Model
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText, read_folder
from starter_pack import RULES_FOLDER

CheckName = Literal["lint", "tests", "backtest", "evidence", "privacy"]
Status = Literal["passed", "failed", "unverified", "skipped"]
Change = Literal["added", "changed", "removed"]
Severity = Literal["error", "warning"]


class ReviewFinding(Model):
    """One thing that a check found, and where."""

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


class ReviewCheck(Model):
    """The result of one of a review's checks."""

    name: CheckName
    status: Status
    """`skipped` where the change gave it nothing to do."""
    summary: str


class ChangedRule(Model):
    """A rule that the change touches, and what that does to its fires."""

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
    """All that the review of a change found."""

    ok: bool
    """No check failed. Some may be unverified."""
    base: str
    """The commit that the checkout was compared with."""
    public: bool
    checks: list[ReviewCheck]
    findings: list[ReviewFinding]
    """Errors first."""
    changes: list[ChangedRule]
    backtest: Backtest | None = None
    """Of the rules that the change brings into force, each against the version that it displaces."""
    removed: Backtest | None = None
    """Of the removed rules that nothing succeeds. All of these fires are lost."""
    shadow: Shadow | None = None
    """The rules now in shadow, whatever the change. None without a server: a snapshot has no fire log."""


class PacketText(Model):
    """An evidence packet and its artifacts, as the change has them."""

    path: str
    is_new: bool
    text: str = ""
    artifacts: dict[str, str] = {}
    """Those of a new packet, by the hash that it gives for each."""
    fault: str = ""
    """Why it could not be read, if it could not."""


class EvidenceChange(Model):
    """What a change does to the repo's evidence."""

    packets: list[PacketText] = []
    """All that are there after the change."""
    altered: list[str] = []
    deleted: list[str] = []
    links: list[str] = []


class RepoChange(Model):
    """Paths are from the root of the repo."""

    base: str
    base_rules: list[RuleText]
    rules: list[RuleText]
    tests: list[RuleText]
    evidence: EvidenceChange


@dataclass(frozen=True)
class RuleChange:
    """A changed rule, before and after."""

    summary: ChangedRule
    before: Entry | None
    after: Entry | None


def successions(base: Iterable[RuleText], head: Iterable[RuleText]) -> list[RuleChange]:
    """In name order. Where a side lacks the file, the starter rule of its name is in force."""
    old, new, starters = (
        {text.stem: text for text in texts} for texts in (base, head, read_folder(RULES_FOLDER))
    )
    found = []
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) == new.get(name):
            continue
        change: Change = "added" if name not in old else "removed" if name not in new else "changed"
        summary = ChangedRule(rule=name, path=(new.get(name) or old[name]).path, change=change)
        if (new.get(name) or old[name]).scope:
            starters.pop(name, None)
        if name in starters and change != "changed":
            summary.starter = "replaced" if change == "added" else "restored"
        before = _entry("base", old.get(name)) or _entry("starter", starters.get(name))
        after = _entry("file", new.get(name)) or _entry("starter", starters.get(name))
        found.append(RuleChange(summary, before, after))
    return found


def _entry(source: str, text: RuleText | None) -> Entry | None:
    return Entry(source, load_rule(text), silenced=False) if text else None
