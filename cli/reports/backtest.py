"""A backtest in the terminal."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from aggregates.text import clipped, counted, printable
from backtest.reports import wording
from backtest.results import Backtest, RuleBacktest
from cli.output import report

_FIRES_OF_ONE_RULE = 40
_FIRES_OF_EACH_RULE = 3
_SPARK_BARS = 31
_SPARKS = "·▁▂▃▄▅▆▇█"
_WIDTH_FOR_SPARKS = 120
_LEVEL_STYLES = {"annotate": "", "notify": "cyan", "hold": "yellow", "stop": "red"}


def print_backtest(result: Backtest) -> None:
    with report() as out:
        _print_all(out, result)


def _print_all(out: Console, result: Backtest) -> None:
    if not result.rows and not any(rule.fires for rule in result.rules):
        out.print(f"No events from {wording.period(result)}, so no rule fired.")
        out.print("Run `harness ingest` to import history, or widen the span with `--since all`.")
        return
    out.print(Text.assemble(("Backtest ", "bold"), wording.period(result)))
    alone = len(result.rules) == 1
    ranked = sorted(result.rules, key=lambda rule: -len(rule.fires))
    for rule in ranked:
        if alone or rule.fires or rule.eval_errors or rule.warnings:
            _print_rule(out, result, rule, _FIRES_OF_ONE_RULE if alone else _FIRES_OF_EACH_RULE)
    if not alone:
        out.print()
        out.print(_summary(result, ranked, with_sparks=out.width >= _WIDTH_FOR_SPARKS))
        _print_silent(out, ranked)
    if result.earlier_rows:
        out.print(f"\n{counted(result.earlier_rows, 'older event')} can be replayed with `--since all`.")


def _summary(result: Backtest, rules: list[RuleBacktest], with_sparks: bool) -> Table:
    table = _table()
    table.add_column("Rule", overflow="fold")
    for heading in ("Fires", "A day", "Targets"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Level")
    if with_sparks:
        table.add_column("Over time", no_wrap=True)
    for rule in rules:
        cells: list[str | Text] = [
            rule.rule,
            f"{len(rule.fires):,}",
            wording.rate(wording.fires_per_day(result, rule)),
            f"{wording.target_count(rule):,}",
            Text(wording.level(rule), _LEVEL_STYLES[rule.level]),
        ]
        table.add_row(*cells, *[_spark(result, rule)] * with_sparks, style="" if rule.fires else "dim")
    return table


def _spark(result: Backtest, rule: RuleBacktest) -> str:
    counts = wording.fires_over_time(result, rule.fires, _SPARK_BARS)[1].values()
    tallest = max(counts)
    return "".join(_SPARKS[-(-count * (len(_SPARKS) - 1) // tallest)] for count in counts) if tallest else ""


def _print_rule(out: Console, result: Backtest, rule: RuleBacktest, most_fires: int) -> None:
    out.print()
    out.print(Text.assemble((rule.rule, "bold"), "  ", printable(rule.description)))
    lines = [(f"{wording.frequency(result, rule)} {wording.silence(rule)}", "")]
    if len(result.rules) == 1:
        lines.append((wording.power(rule), ""))
    if example := rule.error_example:
        said = f"{counted(rule.eval_errors, 'evaluation')} gave an error, which is no match. For example"
        lines.append(
            (f"{said}, at event {example.event_id}: {example.expression}: {example.cause}.", "yellow")
        )
    lines += [(f"warning: {warning}", "yellow") for warning in rule.warnings]
    for line, style in lines:
        out.print(Padding.indent(Text(printable(line.strip()), style), 2))
    if rule.fires:
        out.print(Padding.indent(_fires(rule, most_fires), 2))
    if (left_out := len(rule.fires) - most_fires) > 0:
        command = "--json" if most_fires == _FIRES_OF_ONE_RULE or rule.source == "file" else rule.rule
        said = f"{counted(left_out, 'earlier fire')} not shown: add `{command}` to the command."
        out.print(Padding.indent(Text(said, "dim"), 2))


def _fires(rule: RuleBacktest, most: int) -> Table:
    table = _table()
    table.show_header = False
    table.add_column(no_wrap=True, style="dim")
    table.add_column(overflow="fold")
    for fire in rule.fires[-most:]:
        text = Text(clipped(printable(fire.message), 400))
        if fire.target not in fire.message and rule.target in ("run", "harness"):
            text.append(f" ({clipped(printable(fire.target), 120)})")
        if fire.hold:
            text.append(f" {wording.hold_heading(rule)}: {wording.hold_length(rule, fire)}.", "yellow")
        table.add_row(wording.moment(fire.at), text)
    return table


def _print_silent(out: Console, rules: list[RuleBacktest]) -> None:
    """Rules that were silent for one reason share a sentence."""
    by_reason: dict[str, list[str]] = {}
    for rule in rules:
        if not rule.fires:
            by_reason.setdefault(wording.silence(rule) or wording.no_fires(rule), []).append(rule.rule)
    for reason, names in by_reason.items():
        out.print(Text.assemble("\nSilent: ", (", ".join(names), "bold"), f". {printable(reason)}"))


def _table() -> Table:
    return Table(box=None, pad_edge=False, header_style="bold")
