"""The checks of `harness doctor`, in order, and those of them that a start or a reload makes."""

from collections.abc import Iterator

from harness_policy.errors import RefusedError
from policy_engine.live.holds import standing_holds
from policy_engine.live.running import Policy, standings
from policy_service.features.doctor import activity, hooks, rules, setup, team
from policy_service.features.doctor.finding import DoctorFinding, failure
from policy_service.runtime.followers import source_activity
from policy_service.runtime.rule_sources import load_policy, policy_repos
from policy_service.runtime.workspace import Workspace


def check_installation(workspace: Workspace) -> Iterator[DoctorFinding]:
    home, service = workspace.home, workspace.service
    yield from activity.check_disk(home.state_folder)
    files = Workspace(home)
    try:
        policy = load_policy(files.home, files.config)
    except RefusedError as error:
        meanwhile = ", then run `harness reload`; the service keeps its last good one" if service else ""
        yield failure("configuration", str(error), f"mend the configuration{meanwhile}")
        if not service:
            return
        files = workspace
        policy = service.writer.policy
    config = files.config
    yield from activity.check_service(service, config)
    yield from setup.check_setup(config, home.config_file)
    yield from setup.check_schedules(home, config, workspace.now(), is_served=bool(service))
    yield from rules.check_repos(policy_repos(files.home, files.config))
    try:
        with workspace.reading() as db:
            running = standings(db, policy)
            yield from rules.check_catalog(policy, running)
            yield from rules.check_enforce(team.without_hubs_entries(service, policy, running), running)
            yield from hooks.check_hooks(workspace, db, running)
            yield from rules.check_command_text(config, running)
            journal_time = workspace.journal_time()
            yield from rules.check_errors(db, running, journal_time)
            yield from rules.check_bare_names(db, policy)
            yield from rules.check_changed_starters(db, policy)
            if service:
                yield from rules.check_loaded(service, db, config, policy)
            yield from activity.check_holds(
                service.writer.holds(db) if service else standing_holds(db, running, policy)
            )
            kept = (service.config if service else config).memory.rules.journal_retention
            when = "within 10 minutes" if service else "once the service runs"
            yield from activity.check_retention(db, kept, workspace.now(), when)
            yield from activity.check_prices(db, workspace.now())
            yield from activity.check_clock(db, journal_time, workspace.now())
            yield from activity.check_actions(db, journal_time)
            yield from team.check_members(db, service, config, workspace.now())
            yield from team.check_shared_repos(db, config)
        yield from team.check_hub(service, config)
        if service:
            yield from setup.check_unfollowed(config, home.config_file)
            for source in source_activity(workspace):
                yield from activity.check_source(source, workspace.now())
    except RefusedError as error:
        yield failure("store", str(error), "mend that, or restore a backup; some checks need the store")


def check_start(workspace: Workspace, policy: Policy) -> Iterator[DoctorFinding]:
    """What the operator must hear at a start or a reload, without thinking of `harness doctor`."""
    yield from rules.check_repos(policy_repos(workspace.home, workspace.config))
    with workspace.reading() as db:
        yield from rules.check_loading(db, policy)
        yield from rules.check_command_text(workspace.config, standings(db, policy))
    yield from setup.check_setup(workspace.config, workspace.home.config_file)
    yield from setup.check_unfollowed(workspace.config, workspace.home.config_file)
