"""Whether a rule is in force, and how its effective level came about."""

from collections.abc import Collection

from backtest.explain.results import Mode
from policy_engine.levels import enforced_name, is_enforced
from policy_engine.rules.catalog import Entry
from policy_engine.rules.rule import Rule

_PIN_DIGITS = 16


def mode_of(entry: Entry) -> tuple[Mode, str | None]:
    """The mode as far as the files tell, and why it is not `active`."""
    if entry.file.errors:
        first = entry.file.errors[0]
        return "disabled", f"{entry.file.origin.path}:{first.line}:{first.column}: {first.message}"
    if entry.silenced:
        return "disabled", "the disable list in policy.toml names it"
    if entry.source == "file":
        return "not_loaded", "it was given as a file"
    if entry.commit:
        return "unknown", "only the store records whether it has served its shadow period"
    return "active", None


def pinning_entry(rule: Rule) -> str:
    """The enforce entry that allows this version of the rule and no other."""
    return f"{rule.name}@{rule.hash[:_PIN_DIGITS]}"


def level_reason(rule: Rule, enforce: Collection[str]) -> str:
    if not rule.level.needs_listing:
        return f"The rule declares {rule.level}, which needs no entry in the enforce list."
    declared = f"The rule declares {rule.level}"
    named = [entry for entry in enforce if enforced_name(entry) == rule.name]
    if allowing := [entry for entry in named if is_enforced(rule.name, rule.hash, [entry])]:
        return f'{declared}, and the enforce list in policy.toml has "{allowing[0]}".'
    lack = f'pins another version ("{named[0]}")' if named else "does not name it"
    does = "notifies" if rule.level.if_unlisted.notifies else "annotates"
    return (
        f"{declared}, but the enforce list in policy.toml {lack}, so it only {does}. "
        f'Add "{pinning_entry(rule)}" to enforce this version.'
    )
