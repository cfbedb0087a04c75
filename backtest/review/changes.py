"""A change as plain texts, and which version of each rule is in force before and after it."""

from collections.abc import Iterable
from dataclasses import dataclass

from aggregates.model import Model
from backtest.review.results import Change, ChangedRule
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText, read_folder
from starter_pack import RULES_FOLDER


class PacketText(Model):
    path: str
    is_new: bool
    text: str = ""
    artifacts: dict[str, str] = {}
    """Those of a new packet, by the hash that it gives for each."""
    fault: str = ""
    """Why it could not be read, if it could not."""


class EvidenceChange(Model):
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
class Succession:
    summary: ChangedRule
    before: Entry | None
    after: Entry | None


def successions(base: Iterable[RuleText], head: Iterable[RuleText]) -> list[Succession]:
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
        if name in starters and change != "changed":
            summary.starter = "replaced" if change == "added" else "restored"
        before = _entry("base", old.get(name)) or _entry("starter", starters.get(name))
        after = _entry("file", new.get(name)) or _entry("starter", starters.get(name))
        found.append(Succession(summary, before, after))
    return found


def _entry(source: str, text: RuleText | None) -> Entry | None:
    return Entry(source, load_rule(text), silenced=False) if text else None
