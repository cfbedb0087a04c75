"""What a hub does for its members."""

from policy_service.api.operation import DeniedError, OperationGroup, operation
from policy_service.features.team.hub import hub_of
from policy_service.features.team.messages import HubReply, MemberReport


class TeamService(OperationGroup):
    """The operations under `Api.team`."""

    @operation("EventService", "Exchange", "member")
    def exchange(self, request: MemberReport) -> HubReply:
        """Take a member's changes, and tell it of its holds and the rules. Its token names it."""
        service, caller = self.workspace.service, self.workspace.caller
        if not (service and caller and caller.machine):
            raise DeniedError('only a member may call Exchange; use a token of the tier "member"')
        return hub_of(service).exchange(caller.machine, request)
