"""Mined rules and stored proposals in the terminal."""

from collections.abc import Iterator
from datetime import timedelta
from textwrap import wrap

from rich.console import Console

from backtest.mining.mine import Mined, MinedRule
from backtest.wording import length, moment, rate
from cli.output import report
from cli.reports.layout import labelled, plain_table
from harness_policy.text import counted, printable
from policy_service.features.proposals.models import ProposalSummary, StoredProposal

_MINED_MARGIN = 13
_MARGIN = 10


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
    if rule.ending == "refusal":
        del lines["Lead"]
        lines["Recall"] = lines["Recall"].replace("this ending", "a refusal")
    for label, text in lines.items():
        labelled(out, f"  {label}", text, margin=_MINED_MARGIN)


def print_proposals(proposals: list[ProposalSummary], with_states: bool) -> None:
    if not proposals:
        said = "is stored" if with_states else "is waiting"
        print(f"No proposal {said}. `harness rules mine` looks for rules in your history.")
        return
    table = plain_table("Rule", "State", "Level", "Stored", "By")
    for heading in ("Fires", "A day"):
        table.add_column(heading, justify="right", no_wrap=True)
    for each in proposals:
        author, measured = printable(each.run or each.author), each.backtest
        fires = f"{measured.fires:,}", rate(measured.fires_per_day)
        table.add_row(each.rule, each.state, each.level, f"{each.stored_at:%Y-%m-%d}", author, *fires)
    with report() as out:
        out.print(table)
        out.print()
        note = (
            "A stored proposal is untrusted, and never fires. `harness rules proposals NAME` shows one, "
            "and `harness rules propose` opens pull requests for those that wait."
        )
        labelled(out, "", note, margin=0)


def print_proposal(proposal: StoredProposal) -> None:
    measured = proposal.backtest
    span = f"{length(measured.until - measured.since)}, {counted(measured.events, 'event')}"
    errors = f" {counted(measured.eval_errors, 'evaluation error')}." if measured.eval_errors else ""
    facts = [
        ("Proposal", proposal.rule),
        ("State", f"{proposal.state} {proposal.url or ''}"),
        ("Stored", f"{moment(proposal.stored_at)} UTC, by {proposal.author} {proposal.run}"),
        ("Measured", f"{measured.in_words}{errors} Replayed when it was stored ({span})."),
    ]
    with report() as out:
        for label, value in facts:
            labelled(out, label, value, margin=_MARGIN)
        labelled(out, "Cites", *proposal.evidence, margin=_MARGIN)
        # Wrapped here, so that no line of the claim starts without its mark.
        width = max(out.width - 4, 20)
        claim = [part for line in proposal.rationale.splitlines() for part in wrap(line, width) or [""]]
        _print_block(out, "Claim (untrusted)", [f"> {line}" for line in claim])
        _print_block(out, "Rule (untrusted)", proposal.text.splitlines())
        if proposal.tests:
            _print_block(out, "Tests (untrusted)", proposal.tests.splitlines())


def _print_block(out: Console, heading: str, lines: list[str]) -> None:
    out.print()
    out.print(heading, style="bold")
    for line in lines:
        out.print(f"  {printable(line.expandtabs(4))}".rstrip(), soft_wrap=True)
