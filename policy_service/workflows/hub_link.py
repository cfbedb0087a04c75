"""A member's calls to its hub. They have a thread to themselves, which holds no lock while it waits."""

import time
from collections.abc import Callable
from functools import partial
from threading import Event

from harness_policy.errors import RefusedError
from policy_service.api.team import TeamService
from policy_service.config.access import read_token
from policy_service.config.settings import Config
from policy_service.config.tables import HubConfig
from policy_service.features.team.member import Member, leave_hub
from policy_service.features.team.messages import HubReply, MemberReport
from policy_service.processes.probe import SILENCE_SECONDS
from policy_service.rpc.schema.procedures import procedure_of
from policy_service.runtime.service import Service

PERIOD_SECONDS = 1.0
"""From the start of one exchange to that of the next. An event or a hold has a second more to get across."""

REST_SECONDS = 0.05
"""Between exchanges, even with more to send."""

Exchange = Callable[[MemberReport], HubReply]


def reach(hub: HubConfig, token: str) -> Exchange:
    # Only a member pays for loading the HTTP client.
    from policy_service.rpc.client import hub_client

    client = hub_client(hub, token, SILENCE_SECONDS)
    return partial(client.call, procedure_of("team", TeamService.exchange))


class HubLink:
    """The job that exchanges with the hub, if the configuration names one."""

    def __init__(self, service: Service, reach: Callable[[HubConfig, str], Exchange] = reach) -> None:
        self.more = Event()
        self._service, self._reach = service, reach
        self._config: Config | None = None
        self._member: Member | None = None
        self._connection: tuple[str, Exchange] | None = None

    def step_and_wait(self) -> None:
        """Time spent waiting for the hub comes off the pause, so a slow hub's delay counts only once."""
        began = time.monotonic()
        try:
            self.step()
        finally:
            self.more.wait(max(began + PERIOD_SECONDS - REST_SECONDS - time.monotonic(), 0))

    def step(self) -> None:
        service, config = self._service, self._service.config
        if config is not self._config:
            if not config.hub:
                leave_hub(service)
            self._member = Member(service, config, config.hub) if config.hub else None
            self._config, self._connection = config, None
        if not (self._member and config.hub):
            return
        try:
            token = read_token(config.hub.token_file)
            if not self._connection or self._connection[0] != token:
                self._connection = token, self._reach(config.hub, token)
            report = self._member.report()
            reply = self._connection[1](report)
        except RefusedError as error:
            self._member.fail(str(error))
            raise
        if self._member.take(report, reply):
            self.more.set()
