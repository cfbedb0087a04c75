"""Whether the rules in force are those that the operator means."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from backtest.explain.authority import mode_of, pinning_entry
from harness_policy.store.sql import Database
from harness_policy.text import shell_word
from harness_policy.times import DAY, format_time
from policy_engine.levels import enforced_name, is_enforced
from policy_engine.live.running import Policy, RunningRule, first_enforced_by_name, latest_errors, standings
from policy_engine.rules.catalog import Entry
from policy_engine.rules.source import RepoRules
from policy_service.config.settings import Config, RulesConfig
from policy_service.features.catalog import idle_entries, idle_repos
from policy_service.features.doctor.finding import DoctorFinding, failure, warning
from policy_service.runtime.service import Service

_CHANGED_STARTERS = {
    "destructive-command@51fed119b5475443": (
        "it denies the call and no longer stops the session, also denies deleting the home folder, the "
        "repository or a folder outside it, and lets --no-verify through; to go on refusing that, save and "
        "enforce the rule no-skipped-hooks from the cookbook"
    ),
    "commit-on-red@0051916c9bb1e88e": (
        "it denies the commit and no longer stops the session, lets old failures and those of other "
        "checkouts through, and is no longer cleared by a passing linter or a result that is unknown"
    ),
}
"""By an earlier release's version of a starter, what someone who enforced it must know of today's."""


def check_enforce(policy: Policy, running: Sequence[RunningRule]) -> Iterator[DoctorFinding]:
    faulty = {entry.file.name for entry in policy.entries if entry.file.errors}
    for entry in dict.fromkeys(policy.enforce):
        name = enforced_name(entry)
        in_use = [each for each in running if is_enforced(*each.version, [entry])]
        for problem in idle_entries(policy.entries, RulesConfig(enforce=(entry,))):
            if in_use:
                loaded = any(each.file.name == name for each in policy.entries)
                remedy = (
                    "review the new version and add its entry" if loaded else "to end it, remove the entry"
                )
                yield warning("enforce", f"{problem}; {pinning_entry(in_use[0].rule)} stays in force", remedy)
            else:
                yield failure("enforce", problem, "correct or remove the entry; it enforces nothing")
        if name in policy.disable:
            problem = f'the enforce list in policy.toml has "{entry}", but the disable list leaves it out'
            yield failure("enforce", problem, "take it off one of the two")
        elif name in faulty and not in_use:
            problem = f'the enforce list in policy.toml has "{entry}", but that rule does not load'
            yield failure("enforce", problem, f"mend what `harness rules lint {name}` reports")
        elif in_use and not any(each.acts for each in in_use):
            yield _without_effect(entry, in_use)


def _without_effect(entry: str, listed: Sequence[RunningRule]) -> DoctorFinding:
    where = f'the enforce list in policy.toml has "{entry}"'
    if any(each.level.needs_listing for each in listed):
        problem = f"{where}, but that version is in shadow, so it reaches no agent yet"
        return warning("enforce", problem, "`harness rules shadow` says when it goes active")
    problem = f"{where}, but its level is {listed[0].level}, so it reaches no agent"
    return warning("enforce", problem, 'remove the entry, or give the rule a level above "notify"')


def check_loading(db: Database, policy: Policy) -> Iterator[DoctorFinding]:
    """Rules that are off, or not enforced as meant."""
    running = standings(db, policy)
    for entry in policy.entries:
        if entry.file.errors and not entry.silenced:
            problem = (
                f"the rule {entry.file.name} does not load{_meanwhile(entry, running) or ', so it is off'}"
            )
            yield warning("disabled_rule", problem, "`harness rules lint` says why")
    yield from _check_twins(policy)
    yield from check_enforce(policy, running)


def check_command_text(config: Config, running: Sequence[RunningRule]) -> Iterator[DoctorFinding]:
    """Such a rule loads and runs, so nothing else shows that it is blind."""
    for each in running:
        if each.rule.program.text_fields and not config.sources.commands:
            is_listed = each.level.needs_listing
            yield (failure if is_listed else warning)(
                "no_command_text",
                f"the {'enforced rule' if is_listed else 'rule'} {each.rule.name} reads command text, and "
                "[sources] has commands = false, so it sees none and cannot catch what it is meant to",
                "remove commands = false, or rewrite the rule with programs, paths and flags",
            )


def _meanwhile(entry: Entry, running: Sequence[RunningRule]) -> str:
    others = [each.rule for each in running if each.rule.name == entry.file.name and each.mode == "active"]
    return f"; meanwhile {pinning_entry(others[0])} stays in force" if others else ""


def _check_twins(policy: Policy) -> Iterator[DoctorFinding]:
    for name, entries in groupby(policy.entries, key=lambda entry: entry.file.name):
        files = [each.file for each in entries if each.file.rule and not each.silenced]
        if len(paths := [file.origin.path for file in files if not file.origin.scope]) > 1:
            problem = f"{' and '.join(paths)} are different versions of {name}, and each runs"
            yield warning("changed_rule", problem, "rename or remove one")


def check_catalog(policy: Policy, running: Sequence[RunningRule]) -> Iterator[DoctorFinding]:
    for entry in policy.entries:
        mode, why = mode_of(entry)
        if mode == "disabled":
            name = entry.file.name
            mend = f"mend what `harness rules lint {name}` reports"
            remedy = mend if entry.file.errors else "to run it, take it off that list"
            yield warning("disabled_rule", f"{name} is disabled: {why}{_meanwhile(entry, running)}", remedy)
    for problem in idle_entries(policy.entries, RulesConfig(disable=policy.disable)):
        yield warning("disabled_rule", problem, "correct or remove the entry")
    yield from _check_twins(policy)


def check_errors(db: Database, running: Sequence[RunningRule], now: int) -> Iterator[DoctorFinding]:
    """An error is no match, so such a rule misses events without a word."""
    errors = latest_errors(db, now - 7 * DAY)
    for each in running:
        if each.version in errors:
            (time, event_id), name = errors[each.version], each.rule.name
            problem = (
                f"{name} gave an error on a live event, and so did not fire, last at {format_time(time)}"
            )
            explain = f"harness rules explain --rule {name} --event {shell_word(event_id)}"
            yield warning("rule_error", problem, f"`{explain}` shows the cause")


def check_repos(repos: Sequence[RepoRules]) -> Iterator[DoctorFinding]:
    for repo in repos:
        for problem in idle_repos([repo]):
            yield warning("policy_repo", problem, f"run `harness policy sync {repo.name}`")


def check_bare_names(db: Database, policy: Policy) -> Iterator[DoctorFinding]:
    """A bare name hands its authority to every later version, which the operator may never have read."""
    for entry in policy.entries:
        rule = entry.file.rule
        if rule and not entry.silenced and rule.name in policy.enforce and rule.level.needs_listing:
            first = first_enforced_by_name(db, rule.name)
            is_told = entry.source == "starter" and f"{rule.name}@{(first or '')[:16]}" in _CHANGED_STARTERS
            if first and first != rule.hash and not is_told:
                yield warning(
                    "changed_rule",
                    f"{rule.name} is enforced by its bare name, and has changed since it first ran so: "
                    f"from {first[:8]} to {rule.hash[:8]}",
                    f"read it with `harness rules show {rule.name}`, then pin it: in the enforce list, "
                    f'replace "{rule.name}" with "{pinning_entry(rule)}"',
                )


def check_changed_starters(db: Database, policy: Policy) -> Iterator[DoctorFinding]:
    """Only for someone who enforced the earlier version. Pinning today's settles it."""
    starters = [each.file.rule for each in policy.entries if each.source == "starter" and not each.silenced]
    for earlier, change in _CHANGED_STARTERS.items():
        name, _, old = earlier.partition("@")
        rule = next((each for each in starters if each and each.name == name), None)
        if rule is None or pinning_entry(rule) in policy.enforce:
            continue
        entry = next((each for each in policy.enforce if each.startswith(earlier)), None)
        if (
            entry is None
            and name in policy.enforce
            and (first_enforced_by_name(db, name) or "").startswith(old)
        ):
            entry = name
        if entry:
            problem = f"the starter {name} has changed with this release: {change}"
            aim = "the new version is in force; to confirm it" if entry == name else "to take the new version"
            remedy = f'{aim}, replace "{entry}" with "{pinning_entry(rule)}" in the enforce list'
            yield warning("changed_rule", problem, remedy)


def check_loaded(service: Service, db: Database, config: Config, policy: Policy) -> Iterator[DoctorFinding]:
    """`config` and `policy` are what the files say now."""
    suspended = dict(service.writer.suspended)
    for each in service.writer.running:
        if cause := suspended.get(each.version):
            name, again = each.rule.name, "each minute" if each.acts else "at `harness reload`"
            remedy = f"try it with `harness rules backtest {name}`; the service tries it again {again}"
            yield (failure if each.acts else warning)(
                "suspended_rule", f"{name} is suspended: {cause}", remedy
            )

    def texts(running: Sequence[RunningRule]) -> set[tuple[str, str]]:
        return {(each.rule.name, each.entry.file.origin.text) for each in running}

    changed = sorted({name for name, _ in texts(standings(db, policy)) ^ texts(service.writer.running)})
    what = ["policy.toml"] * (config != service.config) + [f"the rule {name}" for name in changed]
    if what:
        problem = f"changed on disk since the service read it: {', '.join(what)}"
        yield warning("not_reloaded", problem, "run `harness reload`")
