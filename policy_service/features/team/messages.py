"""What a member and its hub tell each other. Names and times are the member's own, either way."""

from typing import Annotated

from pydantic import Field

from aggregates.schema import MAX_STRING_BYTES
from harness_policy.models import Model
from policy_engine.levels import RULE_NAME, Action, Level
from policy_engine.live.fire_views import FireVerdict
from policy_engine.live.holds import StandingHold
from policy_engine.live.running import Mode

MOST_TEXT = 4 * MAX_STRING_BYTES
MOST_LACKING = 100

# Members share a write, so nothing that the store would refuse may get that far.
_Text = Annotated[str, Field(max_length=MOST_TEXT)]
_Number = Annotated[int, Field(ge=0, lt=2**60)]


class MemberFire(Model):
    """A fire in a member's log."""

    rule: Annotated[str, Field(pattern=f"^{RULE_NAME}$")]
    hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    time_us: _Number
    event_id: _Text
    target: _Text
    mode: Mode
    declared_level: Level
    level: Level
    action: Action
    aggregates: list[bool | int | None]
    message: _Text
    harness: _Text
    run: _Text
    repo: _Text
    branch: _Text
    path: _Text


class MemberVerdict(Model):
    """What a member's operator thought of a fire."""

    fire_id: _Text
    verdict: FireVerdict
    given_us: _Number


class Changes(Model):
    """What a member's journal has gained and lost from one cursor to the next."""

    after: _Text
    """The hub takes them only if this is the cursor that it has, so none is taken twice or out of turn."""
    cursor: _Text
    live: str = ""
    history: str = ""
    """These two are native events, as JSON Lines."""
    removed: list[_Text] = []
    fires: list[MemberFire] = []
    verdicts: list[MemberVerdict] = []


class MemberReport(Model):
    """A member's half of an exchange."""

    clock_us: _Number
    changes: Changes | None = None
    waiting: _Number = 0
    """About how many rows it has yet to go through, after these."""
    holding: list[_Text] = []
    """The fire ids of the hub's holds that stand there."""
    cleared: list[_Text] = []
    """Of those that its operator has cleared."""
    lacks: Annotated[list[_Text], Field(max_length=MOST_LACKING)] = []
    """The names of the hub's rules that it does not run in the hub's version."""
    extra: _Number = 0
    """How many rules it runs that the hub does not. Their names stay with it."""


class HubReply(Model):
    """The hub's half."""

    machine: str
    cursor: str
    """Up to where the hub has committed the member's changes. Empty if it has none."""
    holds: list[StandingHold]
    cleared: list[str]
    """Those of `holding` that the hub's operator has cleared."""
    rules: str
    """The versions that the hub runs, as name@hash with spaces between."""
    served: str
    """Likewise, those that have served their shadow period."""
    offset_us: int
    rejected: int
    """How many of the member's events the hub has ever found faulty."""
