"""The loaded rules in the terminal, and the problems in their files as a compiler prints them."""

from collections.abc import Iterable, Iterator
from textwrap import indent

from backtest.wording import minute, moment
from cli.output import report
from harness_policy.text import counted, printable
from policy_engine.rules.load import Lint, Problem, RuleCheck
from policy_service.features.catalog import RuleDetail, RuleSummary, Version

_SHORT_HASH = 8
_MARGIN = 13


def problem_lines(checks: Iterable[RuleCheck]) -> Iterator[str]:
    for check in checks:
        yield from located(check.path, (*check.errors, *check.warnings))


def located(path: str, problems: Iterable[Problem]) -> Iterator[str]:
    for problem in problems:
        label = "warning" if problem.reason == "lint" else f"error ({problem.reason})"
        yield printable(f"{path}:{problem.line}:{problem.column}: {label}: {problem.message}")
        if problem.excerpt:
            yield indent(problem.excerpt, "    ")


def print_lint(result: Lint) -> None:
    for line in problem_lines(result.rules):
        print(line)
    faulty = sum(not check.ok for check in result.rules)
    warnings = sum(len(check.warnings) for check in result.rules)
    print(f"{counted(len(result.rules), 'rule')}: {faulty:,} with errors, {counted(warnings, 'warning')}")


def print_rules(rules: list[RuleSummary]) -> None:
    from cli.reports.layout import labelled, plain_table

    table = plain_table("Rule")
    for heading in ("Source", "Hash", "Mode", "Declared", "Effective"):
        table.add_column(heading, no_wrap=True)
    for rule in rules:
        table.add_row(printable(rule.rule), *_cells(rule), style="dim" if rule.reason else "")
        for version in rule.meanwhile:
            table.add_row("  meanwhile", *_cells(version))
        if managed := _managed(rule):
            table.add_row(f"  managed: {managed}", style="dim")
        if rule.only:
            table.add_row(f"  only {printable(', '.join(rule.only))}", style="dim")
        if rule.last_fire:
            # As a column it would fold the names on a terminal of 80.
            table.add_row(f"  fired {minute(rule.last_fire)} UTC", style="dim")
    notes = [_why_not_active(rule) for rule in rules if rule.mode != "active"]
    if any(map(_managed, rules)):
        notes.append("What is marked `managed` comes from the machine's policy.toml; see `harness doctor`.")
    if any(rule.level != rule.declared_level and not rule.reason for rule in rules):
        notes.append(
            "No rule acts on an agent until the enforce list in policy.toml names it. "
            "`harness rules show NAME` gives the entry."
        )
    with report() as out:
        out.print(table)
        for note in notes:
            out.print()
            labelled(out, "", note, margin=0)


def _managed(rule: RuleSummary) -> str:
    return ", ".join(["enforce"] * rule.managed_entry + ["source"] * rule.managed_source)


def _why_not_active(rule: RuleSummary) -> str:
    from cli.reports.explain import mode_text

    state = "in shadow" if rule.mode == "shadow" else mode_text(rule.mode, None)
    return f"{rule.rule} is {state}{f' ({rule.reason})' if rule.reason else ''}: {rule.detail}"


def _cells(version: RuleSummary | Version) -> list[str]:
    short_hash = (version.hash or "")[:_SHORT_HASH]
    cells = (version.source, short_hash, version.mode, version.declared_level, version.level)
    return [cell or "-" for cell in cells]


def print_rule(rule: RuleDetail) -> None:
    from cli.reports.explain import mode_text
    from cli.reports.layout import labelled

    facts = [
        ("Rule", rule.rule),
        ("Description", rule.description),
        ("Source", f"{rule.source}, {rule.path}"),
        ("Commit", rule.commit),
        ("Managed", _managed(rule)),
        ("Only", ", ".join(rule.only)),
        ("Replaces", "the starter rule of this name" if rule.replaces_starter else None),
        ("Mode", mode_text(rule.mode, rule.reason if rule.errors else rule.detail)),
        *(("Meanwhile", " ".join(_cells(version)[:3])) for version in rule.meanwhile),
        ("Last fire", rule.last_fire and f"{moment(rule.last_fire)} UTC"),
        ("On", rule.on),
        ("Level", rule.level and f"{rule.level}. {rule.level_reason}"),
        ("Target", rule.target),
        ("Cooldown", rule.cooldown),
        ("Message", rule.message),
        ("Cost", rule.cost and f"{rule.cost:,}"),
        ("Hash", rule.hash),
        ("Expr. hash", rule.expression_hash),
        ("To pin", rule.enforce_entry and f'enforce = ["{rule.enforce_entry}"]'),
    ]
    with report() as out:
        for label, value in facts:
            labelled(out, label, str(value or ""), margin=_MARGIN)
        if rule.when:
            out.print("When", style="bold")
            for line in rule.when.expandtabs(4).splitlines():
                out.print(f"  {printable(line)}", soft_wrap=True)
    for line in located(rule.path, (*rule.errors, *rule.warnings)):
        print(line)
