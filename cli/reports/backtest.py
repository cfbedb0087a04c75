"""A backtest in the terminal, and the commands that its reports suggest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import wrap
from typing import Self

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from backtest import wording
from backtest.moments import by_strength, moments_of
from backtest.results import Backtest, Fire, RuleBacktest, Sweep
from cli.output import report
from cli.reports.layout import LEVEL_STYLES, labelled, plain_table, print_details, sparkline
from harness_policy.text import clipped, counted, printable, shell_word
from policy_engine.levels import Level
from policy_service.api.rules import BacktestRequest

_FIRES_OF_ONE_RULE = 20
_FIRES_OF_EACH_RULE = 3
_MOST_MESSAGE = 400
_MESSAGE_COLUMN = len("  2026-10-01 12:00:00  ")
_SPARK_BARS = 31
_WIDTH_FOR_SPARKS = 120


@dataclass(frozen=True)
class Commands:
    """The commands that a backtest's report suggests. Each works as printed, over the same span."""

    options: Sequence[str]
    """Those that chose the journal and the span."""
    paths: Mapping[str, str]
    """Of the rules that were given as files, by name."""

    @classmethod
    def after(
        cls,
        request: BacktestRequest,
        snapshot: Path | None,
        server: str | None = None,
        token_file: Path | None = None,
    ) -> Self:
        given = {"--since": request.since, "--until": request.until, "--journal": snapshot}
        given |= {"--server": server, "--token-file": token_file}
        options = [word for name, value in given.items() if value is not None for word in (name, str(value))]
        return cls(options, {file.stem: file.path for file in request.files})

    def explain(self, rule: RuleBacktest, fire: Fire) -> str:
        file = ["--rule", self._argument(rule)] if rule.source == "file" else []
        context = ["--context"] if fire.details and fire.details.transcript else []
        return self._command("explain", fire.id, *file, *context)

    def explain_silence(self, rule: RuleBacktest, fire: Fire) -> str:
        """For the event of `fire`, which is another rule's."""
        return self._command("explain", "--rule", self._argument(rule), "--event", fire.event_id)

    def backtest(self, rule: RuleBacktest) -> str:
        return self._command("backtest", self._argument(rule))

    def _argument(self, rule: RuleBacktest) -> str:
        return self.paths[rule.rule] if rule.source == "file" else rule.rule

    def _command(self, *words: str) -> str:
        return " ".join(map(shell_word, ("harness", "rules", *words, *self.options)))


def fires_shown(rules: int, sweep: bool) -> int:
    """Of each rule, in the full report of that many."""
    return _FIRES_OF_ONE_RULE if rules == 1 and not sweep else _FIRES_OF_EACH_RULE


def print_backtest(result: Backtest, commands: Commands | None = None) -> None:
    """Without `commands` it suggests none, as for a store that will not outlive the report."""
    with report() as out:
        _print_all(out, result, commands)


def _print_all(out: Console, result: Backtest, commands: Commands | None) -> None:
    if not result.rows and not any(rule.fires for rule in result.rules):
        out.print(f"No events from {wording.period(result)}, so no rule fired.")
        if not result.earlier_rows:
            out.print("Run `harness ingest` to import history, or widen the span with `--since all`.")
        _print_earlier(out, result)
        return
    out.print(Text.assemble(("Backtest ", "bold"), wording.period(result)))
    if result.moments is not None and len(result.rules) > 1:
        _print_overview(out, result, commands)
        return
    if result.outcomes.known:
        out.print(printable(wording.all_outcomes(result)))
    alone = len(result.rules) == 1
    ranked = sorted(result.rules, key=wording.prominence, reverse=True)
    for rule in ranked:
        if (
            alone
            or rule.fires
            or rule.unseen
            or rule.eval_errors
            or wording.warnings(rule)
            or rule.against
            or rule.sweep
        ):
            _print_rule(out, result, rule, commands)
    if not alone:
        out.print()
        out.print(_summary(result, ranked, with_sparks=out.width >= _WIDTH_FOR_SPARKS))
        for reason, names in wording.by_silence(
            rule for rule in ranked if not (rule.fires or rule.unseen)
        ).items():
            out.print(Text.assemble("\nSilent: ", (", ".join(names), "bold"), f". {printable(reason)}"))
        if unswept := [rule.rule for rule in ranked if rule.sweep == []]:
            out.print(Text.assemble("\n", (", ".join(unswept), "bold"), f". {wording.NO_THRESHOLD}"))
    if commands:
        _print_commands(out, ranked, commands)
    _print_earlier(out, result)


def _print_earlier(out: Console, result: Backtest) -> None:
    if result.earlier_rows:
        out.print(f"\n{counted(result.earlier_rows, 'older event')} can be replayed with `--since all`.")


def _print_overview(out: Console, result: Backtest, commands: Commands | None) -> None:
    """The moments, a line for each rule that gave such fires, and one for each sort of other rule."""
    moments, ranked = moments_of(result), by_strength(result.rules)
    out.print(Text("\nMost worth a look", "bold") if moments else "\nNo rule above annotate fired.")
    for number, (rule, fire) in enumerate(moments, 1):
        level = (wording.strength(rule), LEVEL_STYLES[rule.declared_level])
        out.print(Text.assemble(f"\n{number}. ", (rule.rule, "bold"), "  ", level))
        labelled(out, "", clipped(wording.gist(rule, fire), _MOST_MESSAGE), margin=3)
        lines = {"When": f"{wording.minute(fire.at)} {wording.place(fire)}"}
        lines |= wording.detail_lines(fire.details, fire.at)
        print_details(out, lines | ({"Fire": shell_word(fire.id)} if commands else {}), 3)
    fired = [rule for rule in ranked if rule.fires]
    if listed := [rule for rule in fired if rule.declared_level > Level.ANNOTATE]:
        out.print()
        out.print(_summary(result, listed, with_sparks=out.width >= _WIDTH_FOR_SPARKS))
    out.print()
    _print_folded(out, ranked)
    _print_earlier(out, result)
    if commands and fired:
        out.print(f"\nFor one rule's full report:\n  {commands.backtest(fired[0])}", soft_wrap=True)
    if commands and moments:
        out.print(f"Next, look into the first moment:\n  {commands.explain(*moments[0])}", soft_wrap=True)
    elif commands and not fired:
        out.print("\nNext, to have the rules watch your agents as they work:\n  harness init")


def _print_folded(out: Console, rules: list[RuleBacktest]) -> None:
    silent = [rule for rule in rules if not rule.fires and not rule.unseen]
    folded = {
        "Only annotating:": [
            f"{rule.rule} ({len(rule.fires):,})"
            for rule in rules
            if rule.fires and rule.declared_level is Level.ANNOTATE
        ],
        "No fires:": [rule.rule for rule in silent if not rule.missing],
        "This history cannot trigger:": [rule.rule for rule in silent if rule.missing],
    }
    for label, names in folded.items():
        if names:
            _print_hanging(out, f"{label} {', '.join(names)}.", "dim")
    # These make a count unsure, so they are never folded away. Rules with the same one share it.
    doubts: dict[str, list[str]] = {}
    for rule in rules:
        errors = (
            rule.eval_errors
            and f"{counted(rule.eval_errors, 'evaluation')} gave an error, which is no match."
        )
        warnings = (f"warning: {warning}" for warning in wording.warnings(rule))
        for doubt in filter(None, (rule.unseen and wording.unseen(rule.unseen), errors, *warnings)):
            doubts.setdefault(str(doubt), []).append(rule.rule)
    for doubt, names in doubts.items():
        _print_hanging(out, f"{', '.join(names)}: {doubt}", "yellow")


def _print_hanging(out: Console, text: str, style: str) -> None:
    for line in wrap(printable(text), out.width, subsequent_indent="  ", break_on_hyphens=False):
        out.print(Text(line, style))


def _summary(result: Backtest, rules: list[RuleBacktest], with_sparks: bool) -> Table:
    table = plain_table("Rule")
    for heading in ("Fires", "A day", "Targets"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Level")
    if with_sparks:
        table.add_column("Over time", no_wrap=True)
    for rule in rules:
        cells: list[str | Text] = [
            rule.rule,
            "?" if rule.unseen and not rule.fires else f"{len(rule.fires):,}",
            wording.rate(wording.fires_per_day(result, rule)),
            f"{wording.target_count(rule):,}",
            Text(wording.level(rule), LEVEL_STYLES.get(rule.level, "")),
        ]
        table.add_row(*cells, *[_spark(result, rule)] * with_sparks, style="" if rule.fires else "dim")
    return table


def _spark(result: Backtest, rule: RuleBacktest) -> str:
    counts = wording.fires_over_time(result, rule.fires, _SPARK_BARS)[1].values()
    return sparkline(counts) if any(counts) else ""


def _print_rule(out: Console, result: Backtest, rule: RuleBacktest, commands: Commands | None) -> None:
    alone = len(result.rules) == 1
    out.print()
    out.print(Text.assemble((rule.rule, "bold"), "  ", printable(rule.description)))
    lines = [
        (f"{wording.frequency(result, rule)} {wording.silence(rule)}", ""),
        (wording.interruptions(rule), ""),
        (wording.fired_outcomes(result, rule), ""),
        (rule.instruction and f"Agents are told: {rule.instruction}", ""),
    ]
    if rule.against:
        change = f"{wording.change(rule)} {wording.changed_settings(rule)}"
        lines.insert(0, (f"Against {wording.baseline(rule)}: {change}", "bold"))
    if alone:
        lines += [(wording.power(rule), ""), (wording.NO_THRESHOLD * (rule.sweep == []), "")]
    if example := rule.error_example:
        said = f"{counted(rule.eval_errors, 'evaluation')} gave an error, which is no match. For example"
        lines.append(
            (f"{said}, at event {example.event_id}: {example.expression}: {example.cause}.", "yellow")
        )
    lines += [(f"warning: {warning}", "yellow") for warning in wording.warnings(rule)]
    for line, style in lines:
        if line:
            out.print(Padding.indent(Text(printable(line.strip()), style), 2))
    most = fires_shown(len(result.rules), rule.sweep is not None)
    lists = {"Gained:": rule.gained, "Lost:": rule.lost} if rule.against else {"": rule.fires}
    for heading, fires in lists.items():
        if not fires:
            continue
        if heading:
            out.print(Text(f"  {heading}", "bold"))
        _print_fires(
            out, rule, fires[-most:], with_ids=alone and commands is not None, lost=fires is rule.lost
        )
        if len(fires) > most:
            said = f"{counted(len(fires) - most, 'earlier fire')} not shown; `--format json` lists all."
            out.print(Padding.indent(Text(said, "dim"), 2))
    for sweep in rule.sweep or ():
        out.print()
        out.print(Padding.indent(Text(f"Sweep of {printable(sweep.comparison)}"), 2))
        out.print(Padding.indent(_sweep(sweep), 4))


def _print_fires(out: Console, rule: RuleBacktest, fires: list[Fire], with_ids: bool, lost: bool) -> None:
    """A lost fire is the baseline's, so its id and its hold say nothing of `rule`."""
    for fire in fires:
        # What agents are told has been given once, above.
        text = wording.place(fire) if rule.instruction else clipped(fire.message, _MOST_MESSAGE)
        if fire.target not in text and rule.target in ("run", "harness", "repo"):
            text += f" ({clipped(fire.target, 120)})"
        if fire.machine:
            text += f" (from {clipped(fire.machine, 120)})"
        if fire.hold and not lost:
            text += f" {wording.hold_heading(rule)}: {wording.hold_length(rule, fire)}."
        out.print()
        labelled(out, Text(f"  {wording.moment(fire.at)}", "bold"), text or "-", margin=_MESSAGE_COLUMN)
        lines = wording.detail_lines(fire.details, fire.at) or {"Call": wording.command_text(fire)}
        if with_ids:
            lines |= {"Event": shell_word(fire.event_id)} if lost else {"Fire": shell_word(fire.id)}
        print_details(out, lines, 4)


def _sweep(sweep: Sweep) -> Table:
    table = plain_table()
    for heading in ("Value", "Fires", "Targets", ""):
        table.add_column(heading, justify="right", overflow="fold")
    for point in sweep.points:
        present = point.value == sweep.value
        cells = (f"{number:,}" for number in (point.value, point.fires, point.targets))
        table.add_row(*cells, "now" * present, style="bold" * present)
    return table


def _print_commands(out: Console, ranked: list[RuleBacktest], commands: Commands) -> None:
    rule, suggested = ranked[0], {}
    if fires := rule.gained or rule.fires:
        suggested["To see why a rule fired:"] = commands.explain(rule, fires[-1])
    if rule.lost:
        suggested["To see why it no longer fires:"] = commands.explain_silence(rule, rule.lost[-1])
    if rule.fires and len(ranked) > 1:
        suggested["For more of one rule's fires, with their ids:"] = commands.backtest(rule)
    for purpose, command in suggested.items():
        out.print(f"\n{purpose}\n  {command}", soft_wrap=True)
