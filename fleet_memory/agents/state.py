"""What a reader remembers between lines. Stores hold it with each file's cursor."""

import msgspec

from fleet_memory.agents.prices import Cost
from fleet_memory.calls.call import Call
from fleet_memory.calls.verdict import Signs


class Origin(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Whose work an event is, and where it was done."""

    session: str = ""
    project: str = ""
    repo: str = ""
    branch: str = ""
    claim: str = ""
    folder: str = ""
    checkout: str = ""


class Waiting(msgspec.Struct, omit_defaults=True):
    """A call that has not ended."""

    tool: str
    call: Call
    origin: Origin
    at: int
    """When it was last heard of."""
    exit_code: int | None = None
    signs: Signs = Signs()
    """What its output has shown so far."""
    denied: bool = False
    background: bool = False
    """Its result says only that it has started."""
    tokens: int | None = None
    """Set where the call carries its own tokens, and not those that the file has gathered."""
    reported: int = 0
    """The `at` with which it was last given up as unknown."""
    instance: str = ""
    unfolding: bool = False
    """Later lines may tell more of what it does, so its start is given once it is flagged or has ended."""
    refused: bool = False
    """By the person."""
    model: str = ""
    cost: Cost = Cost()
    """Set along with `tokens`."""
    first_line: int = 0
    line: int = 0
    """The lines where it was asked for, and last heard of."""
    not_found: str = ""
    key: str = ""
    """What its events are named by, if not by its id. See `key_without_id`."""

    def is_awaited(self) -> bool:
        return self.at > self.reported


class Reply(msgspec.Struct, omit_defaults=True):
    """What a result says, without its text."""

    at: int
    exit_code: int | None = None
    denied: bool = False
    signs: Signs = Signs()
    refused: bool = False
    line: int = 0


class Turn(msgspec.Struct, array_like=True):
    """Work that no mark has ended yet."""

    key: str
    at: int
    origin: Origin
    line: int = 0

    def go_on(self, at: int, line: int) -> None:
        self.line = line
        if at > self.at:
            self.at = at


class State(msgspec.Struct):
    """What every agent's reader remembers."""

    clock: int = 0
    started: int = 0
    """The file's first time. A copy never starts before its original."""
    subagent: bool = False
    tokens: int = 0
    turn: Turn | None = None
    waiting: dict[str, Waiting] = {}
    early: dict[str, Reply] = {}
    """Results that came before their calls."""
    branches: dict[str, str] = {}
    """By the root of a checkout, the branch that a call has switched it to."""
    worktrees: dict[str, str] = {}
    """By its root, the folder that a call has added each worktree from."""
    last_event: int = 0
    """The time of the file's latest run event."""
    model: str = ""
    cost: Cost = Cost()
    """Like `tokens`, what no event has taken yet."""
    remainder: int | None = None
    """The fraction of a cent that the file's events have yet to carry."""
