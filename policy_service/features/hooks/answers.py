"""What a hook is told, and the wording of a refusal."""

import os
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple, Self

from fleet_memory.agents.agent import OUR_WORDS
from harness_policy.models import Model
from harness_policy.text import clipped, printable
from policy_engine.levels import Level
from policy_engine.live.fire_log import LiveFire
from policy_engine.live.holds import StandingHold
from policy_service.config.home import Home
from policy_service.features.fires import allow_command, clear_command

TRIAL_REFUSED = "harness-policy refuses this trial:"
_HEED = "Do not retry or work around this. Stop, and tell the user."
_VERBS = {
    Level.ADVISE: "has this advice",
    Level.ASK: "requires the user's approval for this call",
    Level.DENY: "refuses this call",
}
_MOST_CHARACTERS = 1000
_MOST_IN_ALL = 8000


class HookAnswer(Model):
    """What the service tells a hook, before it is put in the agent's dialect."""

    rule: str = ""
    """The rule that objects most strongly. Empty when the work may go on."""
    level: Level | None = None
    """That rule's. From `hold` up, the agent's turn should end too."""
    for_model: str = ""
    for_user: str = ""
    """Only this one says how to clear the hold, or allow the call. With no `rule`, it is a warning."""
    briefing: str = ""
    """For the model, while its work goes on: advice, or the briefing at the start of a session."""


class Objection(NamedTuple):
    """What a listed rule says to a waiting agent."""

    rule: str
    level: Level
    message: str
    fire_id: str

    @classmethod
    def of(cls, fire: LiveFire) -> Self:
        return cls(fire.rule, fire.level, fire.message, fire.id)

    def worded(self, verb: str = "") -> str:
        """As a statement of who says what: a model may take a bare order for an injection."""
        message = printable(clipped(self.message, _MOST_CHARACTERS))
        said = f"{OUR_WORDS}{self.rule} {verb or _VERBS.get(self.level, 'also matched')}"
        return f"{said}: {message}" if message else f"{said}."


def answer_to_call(objections: Sequence[Objection]) -> HookAnswer:
    """The strongest answer wins, with the messages of all. A hold is no answer: it lets its call run."""
    ranked = _ranked(objections)
    strongest = next((each for each in ranked if each.level.answers), None)
    if strongest is None:
        return HookAnswer()
    text = _joined(each.worded() for each in ranked)
    if not strongest.level.interrupts:
        return HookAnswer(briefing=text)
    return HookAnswer(
        rule=strongest.rule,
        level=strongest.level,
        for_model=text,
        for_user=f"{text}\nTo let this call through once, run this in a terminal outside the agent, "
        f"and have the agent try again: {allow_command(strongest.fire_id)}",
        briefing=_joined(each.worded() for each in ranked if each.level is Level.ADVISE),
    )


def answer_to_turn_end(objections: Sequence[Objection]) -> HookAnswer:
    if not (refusing := [each for each in _ranked(objections) if each.level.interrupts]):
        return HookAnswer()
    text = _joined(each.worded("found this turn unfinished") for each in refusing)
    return HookAnswer(rule=refusing[0].rule, level=refusing[0].level, for_model=text)


def with_start_fault(answer: HookAnswer, fault: str) -> HookAnswer:
    """The warning waits for an answer that has nothing else to say."""
    if not fault or answer.rule or answer.briefing:
        return answer
    cause = printable(clipped(fault.partition("\n")[0], 300))
    return HookAnswer(
        for_user=f"harness-policy started on a faulty file, and goes by its last good settings: {cause}. "
        "Mend it, then run `harness reload`."
    )


def answer_to_trial(word: str, home: Home) -> HookAnswer:
    """Its text tells one service from another."""
    digest = sha256(os.fsencode(home.socket.resolve()) + word.encode(errors="replace")).hexdigest()
    return HookAnswer(rule="trial", level=Level.DENY, for_model=f"{TRIAL_REFUSED} {digest}")


def _ranked(objections: Iterable[Objection]) -> list[Objection]:
    return sorted(objections, key=lambda each: each.level, reverse=True)


def _joined(lines: Iterable[str]) -> str:
    """Each has an equal share of what an agent takes whole."""
    distinct = list(dict.fromkeys(lines))
    return "\n".join(clipped(line, max(_MOST_IN_ALL // len(distinct), 160)) for line in distinct)


def refusal(hold: StandingHold, objections: Sequence[Objection] = ()) -> HookAnswer:
    """`objections` are those to the call that it refuses."""
    held = "this session" if hold.scope == "session" else printable(hold.harness)
    verb = "stopped" if hold.level.stops else "held"
    cause = f"{OUR_WORDS}{hold.rule} has {verb} {held}: {printable(clipped(hold.message, 1000))}"
    others = (each.worded() for each in _ranked(objections) if each.fire_id != hold.fire_id)
    cause = _joined([cause, *others])
    return HookAnswer(
        rule=hold.rule,
        level=hold.level,
        for_model=f"{cause}\n{_HEED}",
        for_user=f"{cause}\nTo clear the hold, run this in a terminal outside the agent: "
        f"{clear_command(hold)}",
    )
