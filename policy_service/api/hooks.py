"""What an agent's hook asks of the service."""

import logging
from dataclasses import dataclass
from typing import Literal

from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.database import UnusableStoreError
from harness_policy.text import clipped, printable
from policy_engine.live.holds import StandingHold
from policy_service.api.live import clear_command
from policy_service.api.memory import BriefingRequest, MemoryService
from policy_service.api.operation import operation
from policy_service.runtime.workspace import Workspace

_log = logging.getLogger(__name__)

_HEED = "Do not retry or work around this. Stop, and tell the user."


class HookRequest(Model):
    agent: Literal["claude-code", "codex"]
    input: str
    """What the agent gave the hook, as JSON text."""
    parent_pid: int = 0
    harness: str = ""
    run: str = ""
    project_folder: str = ""
    """These three are `HARNESS_NAME`, `HARNESS_RUN` and `CLAUDE_PROJECT_DIR` in the hook's environment."""


class HookAnswer(Model):
    rule: str = ""
    """The rule whose hold refuses the work. Empty when there is no objection."""
    for_model: str = ""
    for_user: str = ""
    """Only this one says how to clear the hold."""
    briefing: str = ""
    """For the model, at the start of a session."""


@dataclass(frozen=True)
class HookService:
    workspace: Workspace

    @operation("RuleService", "AnswerHook", "agent")
    def answer(self, request: HookRequest) -> HookAnswer:
        """Evaluate a flagged call before it runs, and find any hold on the call, prompt or session."""
        from policy_service.features.hooks.checkpoint import HookCall
        from policy_service.features.hooks.report import read_hook_input
        from policy_service.features.hooks.restraint import Asker
        from policy_service.features.hooks.unrecorded import unrecorded_stop

        service = self.workspace.service
        if service is None:
            raise RefusedError("the service is not running; start it with `harness serve`")
        report = read_hook_input(request.input)
        asker = Asker(report.session_id, request.harness, request.run)
        visit = HookCall(service, request.agent, report, asker, request.project_folder)
        try:
            hold = visit.check(request.parent_pid)
        except UnusableStoreError:
            if stop := unrecorded_stop(service, request.agent, report, asker, request.project_folder):
                return _unrecorded_refusal(*stop)
            raise
        if hold:
            return refusal(hold)
        return HookAnswer(briefing=self._briefing() if report.hook_event_name == "SessionStart" else "")

    def _briefing(self) -> str:
        """A hook that fails closed must not refuse a session for want of one."""
        try:
            return MemoryService(self.workspace).brief(BriefingRequest()).text
        except Exception:
            _log.exception("a session starts without its briefing")
            return ""


def refusal(hold: StandingHold) -> HookAnswer:
    held = "this session" if hold.scope == "session" else printable(hold.harness)
    verb = "stopped" if hold.level.stops else "held"
    cause = f"The harness-policy rule {hold.rule} has {verb} {held}: {printable(clipped(hold.message, 1000))}"
    return HookAnswer(
        rule=hold.rule,
        for_model=f"{cause}\n{_HEED}",
        for_user=f"{cause}\nTo clear the hold, run this in a terminal outside the agent: "
        f"{clear_command(hold)}",
    )


def _unrecorded_refusal(rule: str, message: str) -> HookAnswer:
    cause = f"The harness-policy rule {rule} refuses this call: {printable(clipped(message, 1000))}"
    return HookAnswer(
        rule=rule,
        for_model=f"{cause}\n{_HEED}",
        for_user=f"{cause}\nThe store could not record this, so no hold stands. Run `harness doctor`.",
    )
