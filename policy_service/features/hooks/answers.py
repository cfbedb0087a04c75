"""What a hook is told, and the wording of a refusal."""

from harness_policy.models import Model
from harness_policy.text import clipped, printable
from policy_engine.live.holds import StandingHold
from policy_service.features.fires import clear_command

_HEED = "Do not retry or work around this. Stop, and tell the user."


class HookAnswer(Model):
    rule: str = ""
    """The rule whose hold refuses the work. Empty when there is no objection."""
    for_model: str = ""
    for_user: str = ""
    """Only this one says how to clear the hold."""
    briefing: str = ""
    """For the model, at the start of a session."""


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


def unrecorded_refusal(rule: str, message: str) -> HookAnswer:
    cause = f"The harness-policy rule {rule} refuses this call: {printable(clipped(message, 1000))}"
    return HookAnswer(
        rule=rule,
        for_model=f"{cause}\n{_HEED}",
        for_user=f"{cause}\nThe store could not record this, so no hold stands. Run `harness doctor`.",
    )
