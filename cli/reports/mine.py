"""Mined rules in the terminal."""

from collections.abc import Iterator
from datetime import timedelta

from rich.console import Console

from backtest.mining.mine import Mined, MinedRule
from backtest.wording import length, moment
from cli.output import report
from cli.reports.layout import labelled
from harness_policy.text import counted

_MARGIN = 13


def print_mined(result: Mined) -> None:
    with report() as out:
        if result.shapes and result.split:
            searched = ", ".join(each.ending for each in result.endings if each.searched)
            said = (
                f"Tried {counted(result.shapes, 'shape')} on {counted(result.earlier_runs, 'run')}, "
                f"for signs of: {searched}. Figures are from the {counted(result.later_runs, 'later run')}, "
                f"since {moment(result.split)} UTC."
            )
            labelled(out, "", said, margin=0)
            out.print()
        for rule in result.rules:
            _print_rule(out, rule)
            out.print()
        for note in notes(result):
            labelled(out, "", note, margin=0)
        if any(rule.stored for rule in result.rules):
            out.print("Next: harness rules proposals, then harness rules propose")
        elif result.rules and not any(rule.not_stored for rule in result.rules):
            out.print("Nothing was stored. --json gives each rule's file and tests.")


def notes(result: Mined) -> Iterator[str]:
    """What was left out, and why."""
    for each in result.dropped:
        yield f"Dropped {each.sign}, as a sign of {each.ending}: {each.reason}."
    for rule in result.rules:
        if rule.not_stored:
            yield f"{rule.rule} was not stored: {rule.not_stored}."
    if result.why_none:
        yield f"No rule to propose. {result.why_none}"


def _print_rule(out: Console, rule: MinedRule) -> None:
    out.print(rule.rule + " (stored)" * rule.stored, style="bold")
    lines = {
        "Sign": rule.description,
        "When": rule.when.replace("\n", " "),
        "Precision": f"{rule.precision:.2f}: {rule.hits:,} of the {counted(rule.fired_runs, 'run')} "
        f"that it fired on; chance gives {rule.chance:.2f}",
        "Recall": f"{rule.recall:.2f}: {rule.hits:,} of the {counted(rule.bad_runs, 'run')} with this ending",
        "Lead": f"{length(timedelta(seconds=rule.lead_seconds))} before the ending (median)",
    }
    for label, text in lines.items():
        labelled(out, f"  {label}", text, margin=_MARGIN)
