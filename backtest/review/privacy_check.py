"""Keeping the fleet's names out of a public review, including the findings that are about them."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from backtest.privacy.labels import Labeller
from backtest.privacy.names import names_of_fleet_in
from backtest.privacy.redact import redact
from backtest.results import Backtest
from backtest.review.evidence_check import readable_packets
from backtest.review.results import RepoChange, Review, ReviewFinding
from backtest.review.rule_checks import Checked, concluded
from harness_policy.store.sql import Database
from harness_policy.text import counted
from policy_engine.rules.source import RuleText

_OR_PRIVATE = "or, if the policy repo is private, review with --private"
_WITHHELD = "withheld, since it could name the fleet; review with --private on your own machine to read it"


def check_privacy(db: Database | None, change: RepoChange, public: bool) -> Checked:
    if not public:
        return concluded("privacy", "skipped", "The review is private.", [])
    unlabelled = f"the packet was made with the fleet's real names; propose with public = true, {_OR_PRIVATE}"
    findings = [
        ReviewFinding(severity="error", check="privacy", path=text.path, message=unlabelled)
        for text, packet in readable_packets(change)
        if text.is_new and packet.label_key is None
    ]
    said = f"the file names a repo, branch, path or project of the fleet; use a made-up name, {_OR_PRIVATE}"
    if db:
        for file in _telling_files(db, [*change.rules, *change.tests]):
            line = next(_telling(db, file.text.split("\n")), 0) + 1
            findings.append(
                ReviewFinding(severity="error", check="privacy", path=file.path, line=line, message=said)
            )
    if findings:
        summary = f"{counted(len(findings), 'file names', 'files name')} the fleet."
    else:
        summary = (
            "No rule or test names the fleet." if db else "Without history the fleet's names are unknown."
        )
    return concluded("privacy", "passed" if db else "unverified", summary, findings)


def make_public(db: Database, review: Review, base_rules: Sequence[RuleText], labeller: Labeller) -> None:
    """Nothing is quoted from a file that names the fleet, since an excerpt may hold just part of a name."""
    telling = {
        PurePath(finding.path).stem
        for finding in review.findings
        if finding.check == "privacy" and not finding.path.startswith("evidence/")
    }
    told = {file.stem for file in _telling_files(db, base_rules)}
    review.backtest = _redacted(review.backtest, labeller, telling, told)
    review.removed = _redacted(review.removed, labeller, told, set())

    quoting = [finding for finding in review.findings if finding.check in ("lint", "tests", "evidence")]
    spelt = set(_telling(db, ["\n".join([finding.message, *finding.details]) for finding in quoting]))
    for index, finding in enumerate(quoting):
        if index in spelt or PurePath(finding.path).stem in telling:
            finding.message, finding.details = _WITHHELD, []

    paths = sorted({finding.path for finding in review.findings} | {each.path for each in review.changes})
    bare = [path.partition("/")[2].removesuffix(".toml") for path in paths]
    labels = {paths[index]: labeller.label("file", paths[index]) for index in _telling(db, bare)}
    for finding in review.findings:
        finding.path = labels.get(finding.path, finding.path)
    for change in review.changes:
        if change.path in labels:
            change.rule = change.path = labels[change.path]


def _redacted(
    result: Backtest | None, labeller: Labeller, telling: set[str], told: set[str]
) -> Backtest | None:
    """Without the rules in `telling`, and without the earlier expression of those in `told`."""
    if not result or not (rules := [rule for rule in result.rules if rule.rule not in telling]):
        return None
    for rule in rules:
        if rule.against and rule.rule in told:
            rule.against.when = ""
    return redact(result.model_copy(update={"rules": rules}), labeller)


def _telling_files(db: Database, files: Sequence[RuleText]) -> list[RuleText]:
    return [files[index] for index in _telling(db, [f"{file.stem}\n{file.text}" for file in files])]


def _telling(db: Database, texts: Sequence[str], first: int = 0) -> Iterator[int]:
    """The indexes of the texts that name the fleet. By halving, since each search reads the journal."""
    if not texts or not names_of_fleet_in(db, "\n.\n".join(texts)):
        return
    if len(texts) == 1:
        yield first
        return
    half = len(texts) // 2
    yield from _telling(db, texts[:half], first)
    yield from _telling(db, texts[half:], first + half)
