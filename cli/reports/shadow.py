"""The rules in shadow, in the terminal."""

from rich.console import Console

from backtest.reports.review import excess, served, shadow_verdict
from backtest.shadow import Shadow, ShadowRule
from backtest.wording import minute, moment, rate
from cli.output import report
from cli.reports.layout import labelled
from harness_policy.text import printable

_LATEST_FIRES = 5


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
        out,
        "Active",
        f"from {minute(rule.active_at)} UTC as {rule.level}, if the service keeps running",
    )
    daily = "too early for a rate" if rule.fires_per_day is None else f"{rate(rule.fires_per_day)} a day"
    labelled(out, "Fires", f"{rule.fires:,} in {served(rule)}, {daily}")
    labelled(out, "Backtest", f"{rule.backtest_fires:,}, {rate(rule.backtest_fires_per_day)} a day")
    if rule.fires:
        unjudged = rule.fires - rule.useful - rule.noise
        labelled(out, "Verdicts", f"{rule.useful:,} useful, {rule.noise:,} noise, {unjudged:,} not judged")
    for number, fire in enumerate(rule.latest[-_LATEST_FIRES:]):
        label = "Latest" if number == 0 else ""
        words = (moment(fire.at), fire.target, fire.id, fire.verdict)
        out.print(printable(f"{label:10}" + "  ".join(filter(None, words))), soft_wrap=True)
