"""A review in the terminal."""

from rich.table import Table
from rich.text import Text

from backtest.reports.review import REMOVED_NOTE, change_cells, verdict
from backtest.review.results import Review
from cli.output import report
from cli.reports.backtest import print_backtest
from cli.reports.layout import plain_table
from cli.reports.shadow import print_shadow
from harness_policy.text import printable

_STYLES = {"passed": "green", "failed": "bold red", "unverified": "yellow", "skipped": "dim"}


def print_review(review: Review) -> None:
    """The verdict comes last, where a job's log is read from."""
    for lead, result in (("", review.backtest), (f"{REMOVED_NOTE}\n", review.removed)):
        if result and (result.rows or any(rule.fires for rule in result.rules)):
            print(lead, end="")
            print_backtest(result)
            print()
    if review.shadow:
        print_shadow(review.shadow)
        print()
    for finding in review.findings:
        place = f"{finding.path}:{finding.line}:{finding.column}"
        print(printable(f"{place}: {finding.severity} ({finding.check}): {finding.message}"))
        for line in finding.details:
            print(f"    {printable(line)}")
    with report() as out:
        if review.findings:
            out.print()
        if review.changes:
            out.print(_changes(review))
            out.print()
        checks = Table(box=None, pad_edge=False, show_header=False)
        for check in review.checks:
            checks.add_row(check.name, Text(check.status, _STYLES[check.status]), printable(check.summary))
        out.print(checks)
        out.print(Text(f"\nReview against {review.base[:12]}: {verdict(review)}", "bold"))


def _changes(review: Review) -> Table:
    table = plain_table("Rule")
    table.add_column("Change")
    for heading in ("Gained", "Lost", "Fires", "A day"):
        table.add_column(heading, justify="right", no_wrap=True)
    for change in review.changes:
        table.add_row(printable(change.rule), *change_cells(change))
    return table
