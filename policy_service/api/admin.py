"""Looking after an installation: its health, reloads, backups and evidence packets."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from backtest.evidence.packet import Check, spelt
from backtest.evidence.verify import PacketVerification, verify_packet
from backtest.privacy.labels import existing_labeller
from fleet_memory.graph.why.story import find_run
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.backup import write_backup
from harness_policy.text import storable
from policy_service.api.operation import OperationGroup, operation
from policy_service.config.settings import Management
from policy_service.features.doctor.finding import DoctorFinding
from policy_service.runtime.rule_sources import load_policy, policy_repos


class Checkup(Model):
    """What `harness doctor` found."""

    ok: bool
    """Whether no finding is a failure."""
    service_running: bool
    findings: list[DoctorFinding]
    """Failures first."""
    store_bytes: int = 0
    """On disk, with the write-ahead log."""
    managed: Management | None = None


class Delivery(Model):
    """A test sent to one destination, with why it failed if it did."""

    destination: str
    failure: str | None


class NotifyTrial(Model):
    """The tests sent to the destinations under `[notify]`."""

    deliveries: list[Delivery]


class Reload(Model):
    """What a reload read, and what is amiss in it."""

    reloaded: bool
    """False when no service runs. The files were then only checked."""
    rules: int
    faulty: list[str]
    """The rule files that do not load."""
    needs_restart: bool
    """Whether `[server]` now names another address or certificate. Those are read only at the start."""
    findings: list[DoctorFinding]
    """Those rules, and the entries of the enforce list that enforce nothing or will lapse."""


class BackupRequest(Model):
    """Where to copy the store."""

    path: Path


class Backup(Model):
    """A copy of the store, and how many rows its journal has."""

    path: Path
    rows: int


class VerifyRequest(Model):
    """The evidence packet to check."""

    path: Path
    """Of the packet, with its artifacts beside it. Absolute."""


class RunEvidenceRequest(Model):
    """The run to make a packet of, and who asks."""

    run: str
    """Or a harness, for its latest run."""
    actor: str


class RunEvidence(Model):
    """A run's evidence packet, ready to be saved."""

    run: str
    file_name: str
    text: str
    """The sealed packet. Save it byte for byte."""
    checks: list[Check]


class AdminService(OperationGroup):
    """The operations under `Api.admin`."""

    @operation("RuleService", "Doctor", "owner", open_to_agents=True)
    def doctor(self) -> Checkup:
        """Look for what keeps the rules from acting as the operator means. It changes nothing."""
        from policy_service.features.doctor import activity
        from policy_service.features.doctor.checkup import check_installation

        findings = sorted(
            check_installation(self.workspace), key=lambda finding: finding.severity != "failure"
        )
        managed = None
        with suppress(RefusedError):  # A finding tells of that.
            managed = self.workspace.config.management
        return Checkup(
            managed=managed,
            ok=all(finding.severity != "failure" for finding in findings),
            service_running=self.workspace.service is not None,
            findings=findings,
            store_bytes=activity.store_bytes(self.workspace.home.store),
        )

    @operation("RuleService", "TryNotify", "owner")
    def try_notify(self) -> NotifyTrial:
        """Send a test to each destination, from the service if it runs, with the configuration in use."""
        from policy_service.runtime.notify import send_test

        if not (results := send_test(self.workspace.config, self.workspace.now())):
            remedy = ", then run `harness reload`" if self.workspace.service else ""
            raise RefusedError(f"there is nobody to notify; set command or urls under [notify]{remedy}")
        return NotifyTrial(deliveries=[Delivery(destination=to, failure=why) for to, why in results.items()])

    @operation("RuleService", "Reload", "control")
    def reload(self) -> Reload:
        """Read the configuration and the rules again, between two rows."""
        from policy_service.features.doctor.checkup import check_start
        from policy_service.features.hooks.holds_file import note_holds_changed

        service = self.workspace.service
        if service:
            try:
                policy = service.reload()
            except RefusedError as error:
                raise RefusedError(f"{error}\nThe service keeps its last good configuration.") from None
        else:
            policy = load_policy(self.workspace.home, self.workspace.config)
        # A workspace keeps the configuration that it first read.
        note_holds_changed(replace(self.workspace))
        findings = list(check_start(replace(self.workspace), policy))
        return Reload(
            reloaded=service is not None,
            rules=sum(1 for entry in policy.entries if entry.file.rule and not entry.silenced),
            faulty=[entry.file.name for entry in policy.entries if entry.file.errors and not entry.silenced],
            needs_restart=bool(service and service.needs_restart),
            findings=findings,
        )

    @operation("EventService", "Backup", "owner")
    def backup(self, request: BackupRequest) -> Backup:
        """Copy the whole store, as it is at one moment, to a new file."""
        store = self.workspace.home.store
        if not store.exists():
            raise RefusedError(f"there is no store at {store} yet, so there is nothing to back up")
        with self.workspace.reading() as db:
            return Backup(path=request.path, rows=write_backup(db, request.path))

    @operation("RuleService", "VerifyEvidence", "owner", heavy=True, open_to_agents=True)
    def verify_evidence(self, request: VerifyRequest) -> PacketVerification:
        store = self.workspace.home.store
        # Opening the store's file a second time would release the service's lock on it.
        if request.path.exists() and store.exists() and request.path.samefile(store):
            raise RefusedError(f"{request.path} is the store; name an evidence packet, which is a JSON file")
        labeller = existing_labeller(self.workspace.home.state_folder)
        return verify_packet(request.path, lambda: self.workspace.reading("caller"), labeller)

    @operation("GraphService", "MakeRunEvidence", "read")
    def evidence_of_run(self, request: RunEvidenceRequest) -> RunEvidence:
        from backtest.evidence.run_evidence import run_evidence

        commits = sorted(
            repo.commit for repo in policy_repos(self.workspace.home, self.workspace.config) if repo.commit
        )
        with self.workspace.reading_log() as db:
            packet = run_evidence(
                db,
                find_run(db, storable(request.run)),
                actor=request.actor,
                policy_commit=" ".join(commits) or None,
                config_hash=self.workspace.config.digest,
            )
        return RunEvidence(
            run=packet.subject.run,
            file_name=f"packet-{packet.seal[:16]}.json",
            text=spelt(packet.model_dump(mode="json")),
            checks=packet.checks,
        )
