"""Operations on evidence packets."""

from dataclasses import dataclass
from pathlib import Path

from aggregates.model import Model
from backtest.evidence.verify import Verification, verify_packet
from backtest.privacy.labels import existing_labeller
from policy_service.api.operation import operation
from policy_service.workspace import Workspace


class VerifyRequest(Model):
    path: Path
    """Of the packet, with its artifacts beside it. Absolute."""


@dataclass(frozen=True)
class EvidenceService:
    workspace: Workspace

    @operation("RuleService", "VerifyEvidence", "owner", heavy=True, open_to_agents=True)
    def verify(self, request: VerifyRequest) -> Verification:
        labeller = existing_labeller(self.workspace.home.state_folder)
        return verify_packet(request.path, self.workspace.reading, labeller)
