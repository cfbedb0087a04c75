"""Operations on evidence packets."""

from dataclasses import dataclass
from pathlib import Path

from aggregates.errors import RefusedError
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
        store = self.workspace.home.store
        # Opening the store's file a second time would release the service's lock on it.
        if request.path.exists() and store.exists() and request.path.samefile(store):
            raise RefusedError(f"{request.path} is the store; name an evidence packet, which is a JSON file")
        labeller = existing_labeller(self.workspace.home.state_folder)
        return verify_packet(request.path, self.workspace.reading, labeller)
