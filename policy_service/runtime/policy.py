"""Which rules a request is about, and which run, whether the service is up or down."""

from backtest.testing.files import MAX_TEST_BYTES, RuleAndTests
from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from harness_policy.store.sql import Database
from policy_engine.live.holds import StandingHold, standing_holds
from policy_engine.live.running import RunningRule, standings
from policy_engine.rules.catalog import Entry, load_together
from policy_engine.rules.source import RuleText
from policy_service.runtime.rule_sources import load_policy, synced_repo
from policy_service.runtime.workspace import RulesOf, Workspace


class RuleChoice(Model):
    """Loaded rules by name, and rule files. With neither, every loaded rule that is not silenced."""

    names: list[str] = []
    files: list[RuleText] = []

    @property
    def whose(self) -> RulesOf:
        return "caller" if self.files else "operator"


def chosen_rules(workspace: Workspace, choice: RuleChoice) -> list[Entry]:
    given = [Entry("file", file, silenced=False) for file in load_together(choice.files)]
    if given and not choice.names:
        return given
    catalog = loaded_rules(workspace)
    if not choice.names:
        return [entry for entry in catalog if not entry.silenced]
    known = {entry.file.name: entry for entry in reversed(catalog)}
    for name in choice.names:
        if name not in known:
            hint = did_you_mean(name, known) or f"; the loaded rules are {', '.join(sorted(known))}"
            raise RefusedError(f'no rule or file is named "{name}"{hint}')
    return [known[name] for name in dict.fromkeys(choice.names)] + given


def loaded_rules(workspace: Workspace) -> list[Entry]:
    """Every rule of every source, in name order."""
    return list(load_policy(workspace.home, workspace.config).entries)


def with_tests(workspace: Workspace, entry: Entry) -> RuleAndTests:
    """The tests of a policy repo's rule come from the same commit as the rule."""
    if entry.commit is None:
        return RuleAndTests.of(entry.file.origin)
    tests = synced_repo(workspace.home, workspace.config, entry.source).tests_at(
        entry.commit, entry.file.name, MAX_TEST_BYTES
    )
    return RuleAndTests(rule=entry.file.origin, tests=tests)


def running_rules(workspace: Workspace, db: Database) -> list[RunningRule]:
    """What the service runs now, or would run if it started."""
    return (
        workspace.service.writer.running
        if workspace.service
        else standings(db, load_policy(workspace.home, workspace.config))
    )


def holds_in_force(
    workspace: Workspace, db: Database, running: list[RunningRule] | None = None
) -> list[StandingHold]:
    """`running` spares loading the rules again."""
    if workspace.service:
        return workspace.service.writer.holds(db)
    return standing_holds(db, running or running_rules(workspace, db), workspace.config.memory.rules)


def harness_holds(holds: list[StandingHold], harness: str) -> list[StandingHold]:
    """A hold on one session does not hold its harness."""
    return [hold for hold in holds if (hold.scope, hold.harness) == ("harness", harness)]
