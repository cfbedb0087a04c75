"""Stored proposals in the terminal."""

from textwrap import wrap

from rich.console import Console

from backtest.wording import length, moment, rate
from cli.output import report
from cli.reports.layout import labelled, plain_table
from harness_policy.text import counted, printable
from policy_service.features.proposals.models import ProposalSummary, StoredProposal

_MARGIN = 10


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
