"""Operations on evidence packets."""

from dataclasses import dataclass
from pathlib import Path

from backtest.evidence.packet import Check, spelt
from backtest.evidence.run_evidence import run_evidence
from backtest.evidence.verify import Verification, verify_packet
from backtest.privacy.labels import existing_labeller
from fleet_memory.graph.why.story import find_run
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.text import storable
from policy_service.api.operation import operation
from policy_service.runtime.policy import policy_repos
from policy_service.runtime.workspace import Workspace


class VerifyRequest(Model):
    path: Path
    """Of the packet, with its artifacts beside it. Absolute."""


class RunEvidenceRequest(Model):
    run: str
    """Or a harness, for its latest run."""
    actor: str


class RunEvidence(Model):
    run: str
    file_name: str
    text: str
    """The sealed packet. Save it byte for byte."""
    checks: list[Check]


@dataclass(frozen=True)
class EvidenceService:
    workspace: Workspace

    @operation("RuleService", "VerifyEvidence", "owner", heavy=True, open_to_agents=True)
    def verify(self, request: VerifyRequest) -> Verification:
        store = self.workspace.home.store
        # Opening the store's file a second time would release the service's lock on it.
        if request.path.exists() and store.exists() and request.path.samefile(store):
            raise RefusedError(f"{request.path} is the store; name an evidence packet, which is a JSON file")
        labeller = existing_labeller(self.workspace.home.state_folder)
        return verify_packet(request.path, self.workspace.reading, labeller)

    @operation("GraphService", "MakeRunEvidence", "read")
    def of_run(self, request: RunEvidenceRequest) -> RunEvidence:
        commits = sorted(repo.commit for repo in policy_repos(self.workspace) if repo.commit)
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
