"""What mining found. Terminal and JSON are renderings of these models."""

from datetime import datetime

from aggregates.model import Model


class MinedRule(Model):
    """Its figures are measured on the later runs, which the search did not see."""

    rule: str
    when: str
    file_text: str
    precision: float
    recall: float
    description: str
    tests_text: str
    ending: str
    lead_seconds: float
    """The median time from the first fire to the ending."""
    chance: float
    """The precision of a rule that knows nothing."""
    fired_runs: int
    bad_runs: int
    hits: int
    evidence: list[str]
    """Events at which it fired before an ending."""
    rationale: str
    stored: bool = False
    """Whether this mining stored it as a proposal."""
    not_stored: str | None = None
    """Why not, where storing was asked for."""


class Dropped(Model):
    sign: str
    ending: str
    reason: str
    caught_by: str | None = None
    """The loaded rule that makes it needless."""


class EndingCount(Model):
    ending: str
    earlier: int
    later: int
    searched: bool


class Mined(Model):
    earlier_runs: int
    later_runs: int
    split: datetime | None
    """When the first of the later runs began."""
    endings: list[EndingCount]
    shapes: int = 0
    """Combinations of selector, measure and window that were tried, each at every threshold."""
    rules: list[MinedRule] = []
    dropped: list[Dropped] = []
    why_none: str | None = None
