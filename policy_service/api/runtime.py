"""Operations on the service and its store as a whole."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.backup import write_backup
from policy_service.api.operation import operation
from policy_service.features.doctor.finding import Finding
from policy_service.features.doctor.start import check_start
from policy_service.features.hooks.holds_file import note_holds_changed
from policy_service.runtime.policy import load_policy
from policy_service.runtime.workspace import Workspace


class Reload(Model):
    reloaded: bool
    """False when no service runs. The files were then only checked."""
    rules: int
    faulty: list[str]
    """The rule files that do not load."""
    needs_restart: bool
    """Whether `[server]` now names another address or certificate. Those are read only at the start."""
    findings: list[Finding]
    """Those rules, and the entries of the enforce list that enforce nothing or will lapse."""


class BackupRequest(Model):
    path: Path


class Backup(Model):
    path: Path
    rows: int


@dataclass(frozen=True)
class RuntimeService:
    workspace: Workspace

    @operation("RuleService", "Reload", "control")
    def reload(self) -> Reload:
        """Read the configuration and the rules again, between two rows."""
        service = self.workspace.service
        if service:
            try:
                policy = service.reload()
            except RefusedError as error:
                raise RefusedError(f"{error}\nThe service keeps its last good configuration.") from None
            note_holds_changed(service.workspace())
        else:
            policy = load_policy(self.workspace)
        # A workspace keeps the configuration that it first read.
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
