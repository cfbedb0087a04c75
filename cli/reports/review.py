"""A review and the rules in shadow, in the terminal and in an Actions job's log."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from io import StringIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from backtest.reports.review import REMOVED_NOTE, change_cells, excess, served, shadow_verdict, verdict
from backtest.review.results import Review, ReviewFinding, Severity
from backtest.shadow import Shadow, ShadowRule
from backtest.wording import command_text, minute, moment, rate
from cli.output import report
from cli.reports.layout import labelled, plain_table
from harness_policy.errors import RefusedError
from harness_policy.text import printable

_LATEST_FIRES = 5
_STYLES = {"passed": "green", "failed": "bold red", "unverified": "yellow", "skipped": "dim"}
_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_MESSAGE = str.maketrans(_MESSAGE)
_IN_PROPERTY = str.maketrans(_MESSAGE | {":": "%3A", ",": "%2C"})

# A runner obeys `::name::` after any indent, and the older `##[name]` anywhere in a line.
_COMMAND = re.compile(r"^([^\S\n]*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def print_shadow(result: Shadow) -> None:
    """The verdict comes last, where a job's log is read from."""
    with report() as out:
        for rule in result.rules:
            _print_rule(out, rule)
            out.print()
        if not result.public and any(not fire.verdict for rule in result.rules for fire in rule.latest):
            labelled(out, "", "Judge a fire with `harness rules verdict FIRE_ID useful|noise`.", margin=0)
        for rule in result.rules:
            if rule.over_limit:
                labelled(out, "", f"{rule.rule} {excess(rule)}", margin=0, style="red")
        labelled(out, "", f"Shadow: {shadow_verdict(result)}", margin=0, style="bold")


def _print_rule(out: Console, rule: ShadowRule) -> None:
    labelled(out, "", f"{rule.rule} ({rule.source}, {rule.hash[:8]})", margin=0, style="bold")
    labelled(
        out, "Active", f"from {minute(rule.active_at)} UTC as {rule.level}, if the service keeps running"
    )
    daily = "too early for a rate" if rule.fires_per_day is None else f"{rate(rule.fires_per_day)} a day"
    labelled(out, "Fires", f"{rule.fires:,} in {served(rule)}, {daily}")
    labelled(out, "Backtest", f"{rule.backtest_fires:,}, {rate(rule.backtest_fires_per_day)} a day")
    if rule.fires:
        unjudged = rule.fires - rule.useful - rule.noise
        labelled(out, "Verdicts", f"{rule.useful:,} useful, {rule.noise:,} noise, {unjudged:,} not judged")
    for number, fire in enumerate(rule.latest[-_LATEST_FIRES:]):
        label = "Latest" if number == 0 else ""
        words = (moment(fire.at), fire.target, fire.machine and f"from {fire.machine}", fire.id, fire.verdict)
        out.print(printable(f"{label:10}" + "  ".join(filter(None, words))), soft_wrap=True)
        if said := command_text(fire):
            labelled(out, "", said, style="cyan")


def print_review(review: Review) -> None:
    """The verdict comes last, where a job's log is read from."""
    from cli.reports.backtest import print_backtest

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


def annotations(findings: Iterable[ReviewFinding]) -> Iterator[str]:
    for finding in findings:
        place = {"file": finding.path, "line": finding.line, "col": finding.column} if finding.path else {}
        lines = [finding.message, *finding.details]
        yield annotation(finding.severity, place | {"title": finding.check}, *lines)


def annotation(severity: Severity, properties: Mapping[str, object], *lines: str) -> str:
    listed = ",".join(
        f"{key}={inert(printable(str(value))).translate(_IN_PROPERTY)}" for key, value in properties.items()
    )
    message = "\n".join(map(printable, lines))
    return f"::{severity} {listed}::{inert(message).translate(_IN_MESSAGE)}"


@contextmanager
def starting_no_command(is_json: bool) -> Iterator[None]:
    """Foreign text reaches a job's log through the report and through errors."""
    try:
        with redirect_stdout(StringIO()) as printed:
            yield
    except RefusedError as error:
        raise type(error)(inert(str(error))) from None
    except OSError as error:
        raise RefusedError(inert(str(error))) from None
    print((inert_json if is_json else inert)(printed.getvalue()), end="", flush=True)


def inert(text: str) -> str:
    """`text` with a space in whatever would start a command. Its lines must be `printable` already."""
    return _COMMAND.sub(r"\g<0> ", text)


def inert_json(text: str) -> str:
    """The same value. No line of JSON starts with a colon, and `##[` can only stand in a string."""
    return text.replace("##[", "##\\u005b")
