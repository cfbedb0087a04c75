"""The backtest of a change, and the gate on noisy rules."""

from collections.abc import Collection, Iterator, Sequence

from aggregates.journal import Span
from backtest import wording
from backtest.results import Backtest, Unseen
from backtest.review.results import ChangedRule, ReviewFinding, RuleChange, Severity
from backtest.review.rule_checks import Checked, concluded, unverified
from backtest.run import run_backtest
from harness_policy.store.sql import Database
from harness_policy.text import counted


def replay_change(
    db: Database, span: Span, changes: Sequence[RuleChange], enforce: Collection[str]
) -> tuple[Backtest | None, Backtest | None]:
    """The backtests of the arriving rules and of the removed ones. Each change's summary gets its counts."""
    arriving = [each.after for each in changes if each.after and each.after.file.rule]
    leaving = [each.before for each in changes if not each.after and each.before and each.before.file.rule]
    baselines = {each.summary.rule: each.before for each in changes if each.before}
    backtest = run_backtest(db, arriving, span, enforce, baselines=baselines) if arriving else None
    removed = run_backtest(db, leaving, span, enforce) if leaving else None
    summaries = {each.summary.rule: each.summary for each in changes}
    if backtest:
        for rule in backtest.rules:
            summary = summaries[rule.rule]
            summary.fires, summary.fires_per_day = len(rule.fires), wording.fires_per_day(backtest, rule)
            summary.gained = len(rule.fires if rule.gained is None else rule.gained)
            summary.lost = len(rule.lost or ())
    for rule in removed.rules if removed else ():
        summary = summaries[rule.rule]
        summary.fires, summary.fires_per_day, summary.gained, summary.lost = 0, 0.0, 0, len(rule.fires)
    return backtest, removed


def check_backtest(
    changes: Sequence[ChangedRule],
    replayed: Backtest | None,
    has_history: bool,
    most_per_day: float | None,
    allow_unverified: bool,
) -> Checked:
    """`replayed` is either backtest, for its span. It passes only if every rule was replayed on events."""
    if not changes:
        return concluded("backtest", "skipped", "No rule changed.", [])
    if not has_history:
        said = "There is no history to replay: give a snapshot with --journal FILE, or --server URL."
        unjudged = "the rule was not replayed, for lack of history; give a journal snapshot or a server"
        findings = [unverified("backtest", change.path, unjudged, allow_unverified) for change in changes]
        return concluded("backtest", "unverified", said, findings)
    # A rule on ticks can fire with no event at all.
    if replayed and not replayed.rows:
        unjudged = "the history has no event in the span to replay the rule on; give a history that has"
        findings = [unverified("backtest", change.path, unjudged, allow_unverified) for change in changes]
    else:
        erring = {rule.rule for rule in replayed.rules if rule.eval_errors} if replayed else set()
        unseen = {rule.rule: rule.unseen for rule in replayed.rules} if replayed else {}
        findings = [
            each
            for change in changes
            for each in _judge(change, most_per_day, change.rule in erring, unseen.get(change.rule))
        ]
    count = sum(change.fires is not None for change in changes)
    said = f"{count:,} of {counted(len(changes), 'rule')} replayed"
    said += f" over {wording.period(replayed)}." if replayed else "."
    if most_per_day is not None:
        said += f" The limit is {most_per_day:g} a day."
    is_shown = count == len(changes) and not findings
    return concluded("backtest", "passed" if is_shown else "unverified", said, findings)


def _judge(
    change: ChangedRule, most_per_day: float | None, erred: bool, unseen: Unseen | None
) -> Iterator[ReviewFinding]:
    if change.fires_per_day is None:
        return
    if most_per_day is not None and change.fires_per_day > most_per_day:
        who = "the starter rule that comes back" if change.starter == "restored" else "the rule"
        yield _about(
            change,
            "error",
            f"{who} fires {change.fires_per_day:,.2f} times a day, above the limit of {most_per_day:g}; "
            "narrow it, or lengthen its cooldown",
        )
    elif change.change == "removed":
        return
    elif unseen:
        # Not an error: CI's history has no command text unless the operator chooses to send it there.
        yield _about(change, "warning", f"the replay is incomplete. {wording.unseen(unseen)}")
    elif change.fires:
        return
    elif erred:
        yield _about(change, "warning", "the rule never fired in this history, and gave errors on it")
    elif change.lost:
        yield _about(change, "warning", "the rule no longer fires at all in this history")


def _about(change: ChangedRule, severity: Severity, message: str) -> ReviewFinding:
    return ReviewFinding(severity=severity, check="backtest", path=change.path, message=message)
