"""What a hook is told, and the wording of a refusal."""

from collections.abc import Sequence
from typing import NamedTuple

from harness_policy.models import Model
from harness_policy.text import clipped, printable
from policy_engine.levels import Level
from policy_engine.live.holds import StandingHold
from policy_service.features.fires import clear_command

_HEED = "Do not retry or work around this. Stop, and tell the user."


class HookAnswer(Model):
    rule: str = ""
    """The rule that objects most strongly. Empty when the work may go on."""
    level: Level | None = None
    """That rule's. From `hold` up, the agent's turn should end too."""
    for_model: str = ""
    for_user: str = ""
    """Only this one says how to clear the hold."""
    briefing: str = ""
    """For the model, while its work goes on: advice, or the briefing at the start of a session."""


class Objection(NamedTuple):
    """What a listed rule says to a waiting agent."""

    rule: str
    level: Level
    message: str
    fire_id: str


def answer_to_call(objections: Sequence[Objection]) -> HookAnswer:
    """The strongest level wins, with the messages of all."""
    if not objections:
        return HookAnswer()
    ranked = sorted(objections, key=lambda each: each.level, reverse=True)
    text = "\n".join(
        f"The harness-policy rule {each.rule}: {printable(clipped(each.message, 1000))}" for each in ranked
    )
    if not (strongest := ranked[0]).level.interrupts:
        return HookAnswer(briefing=text)
    return HookAnswer(rule=strongest.rule, level=strongest.level, for_model=text, for_user=text)


def refusal(hold: StandingHold) -> HookAnswer:
    held = "this session" if hold.scope == "session" else printable(hold.harness)
    verb = "stopped" if hold.level.stops else "held"
    cause = f"The harness-policy rule {hold.rule} has {verb} {held}: {printable(clipped(hold.message, 1000))}"
    return HookAnswer(
        rule=hold.rule,
        level=hold.level,
        for_model=f"{cause}\n{_HEED}",
        for_user=f"{cause}\nTo clear the hold, run this in a terminal outside the agent: "
        f"{clear_command(hold)}",
    )


def unrecorded_refusal(rule: str, message: str) -> HookAnswer:
    cause = f"The harness-policy rule {rule} refuses this call: {printable(clipped(message, 1000))}"
    return HookAnswer(
        rule=rule,
        level=Level.STOP,
        for_model=f"{cause}\n{_HEED}",
        for_user=f"{cause}\nThe store could not record this, so no hold stands. Run `harness doctor`.",
    )
