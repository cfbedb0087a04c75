"""Who is calling an operation."""

from dataclasses import dataclass
from typing import Literal

Tier = Literal["read", "ingest", "control"]


@dataclass(frozen=True)
class Caller:
    """A process of this machine, or the bearer of a token."""

    pid: int | None = None
    tier: Tier | None = None
    harnesses: tuple[str, ...] | None = None
    """Set for an ingest token: it may send only run events, and only for these names."""
    miner_run: str | None = None
    """The miner's run that the call is proven to come from. It is the author of what the call stores."""
