"""Checking an installation."""

from collections.abc import Iterator
from dataclasses import dataclass

from harness_policy.errors import RefusedError
from harness_policy.models import Model
from policy_engine.live.running import standings
from policy_service.api.operation import operation
from policy_service.features.doctor import activity, rules, setup
from policy_service.features.doctor.finding import Finding, failure
from policy_service.runtime.followers import source_activity
from policy_service.runtime.notify import send_test
from policy_service.runtime.policy import load_policy, policy_repos
from policy_service.runtime.workspace import Workspace


class Checkup(Model):
    ok: bool
    """Whether no finding is a failure."""
    service_running: bool
    findings: list[Finding]
    """Failures first."""
    store_bytes: int = 0
    """On disk, with the write-ahead log."""


class Delivery(Model):
    destination: str
    failure: str | None


class NotifyTrial(Model):
    deliveries: list[Delivery]


@dataclass(frozen=True)
class DoctorService:
    workspace: Workspace

    @operation("RuleService", "Doctor", "owner", open_to_agents=True)
    def check(self) -> Checkup:
        """Look for what keeps the rules from acting as the operator means. It changes nothing."""
        findings = sorted(self._findings(), key=lambda finding: finding.severity != "failure")
        return Checkup(
            ok=all(finding.severity != "failure" for finding in findings),
            service_running=self.workspace.service is not None,
            findings=findings,
            store_bytes=activity.store_bytes(self.workspace.home.store),
        )

    @operation("RuleService", "TryNotify", "owner")
    def try_notify(self) -> NotifyTrial:
        """Send a test to each destination, from the service if it runs, with the configuration in use."""
        if not (results := send_test(self.workspace.config, self.workspace.now())):
            remedy = ", then run `harness reload`" if self.workspace.service else ""
            raise RefusedError(f"there is nobody to notify; set command or urls under [notify]{remedy}")
        return NotifyTrial(deliveries=[Delivery(destination=to, failure=why) for to, why in results.items()])

    def _findings(self) -> Iterator[Finding]:
        home, service = self.workspace.home, self.workspace.service
        files = Workspace(home)
        try:
            policy = load_policy(files)
        except RefusedError as error:
            meanwhile = ", then run `harness reload`; the service keeps its last good one" if service else ""
            yield failure("configuration", str(error), f"mend the configuration{meanwhile}")
            if not service:
                return
            files = self.workspace
            policy = service.desk.policy
        config = files.config
        yield from activity.check_service(service, config)
        yield from setup.check_setup(config, home.config_file)
        yield from setup.check_schedules(home, config, self.workspace.now(), is_served=bool(service))
        yield from rules.check_repos(policy_repos(files))
        try:
            with self.workspace.reading() as db:
                running = standings(db, policy)
                yield from rules.check_catalog(policy, running)
                yield from rules.check_enforce(policy, running)
                journal_time = self.workspace.journal_time()
                yield from rules.check_errors(db, running, journal_time)
                yield from rules.check_bare_names(db, policy)
                if service:
                    yield from rules.check_loaded(service, db, config, policy)
                yield from activity.check_holds(db, service.desk.running if service else running)
                kept = (service.config if service else config).memory.rules.journal_retention
                when = "within 10 minutes" if service else "once the service runs"
                yield from activity.check_retention(db, kept, self.workspace.now(), when)
                yield from activity.check_clock(db, journal_time, self.workspace.now())
                yield from activity.check_actions(db, journal_time)
            if service:
                yield from setup.check_unfollowed(config, home.config_file)
                for source in source_activity(self.workspace):
                    yield from activity.check_source(source, self.workspace.now())
        except RefusedError as error:
            yield failure("store", str(error), "mend that, or restore a backup; some checks need the store")
