"""What the operator's configuration tells the readers and the derivations."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness_policy.times import DAY, MINUTE

IDLE_CLOSE = 30 * MINUTE
"""An unsupervised run closes after this much silence."""

ABANDONED = DAY
"""A supervised run whose close never came counts as gone after this much silence."""


@dataclass(frozen=True)
class SourceSettings:
    """The settings that decide which events a source gives."""

    verify_commands: tuple[str, ...] = ()
    """More commands that count as `verify`, each given by its leading words."""
    repo_aliases: Mapping[str, str] = field(default_factory=dict)
    presence_window: int = 10 * MINUTE
    commands: bool = True
    """Whether events have `commands` and `args`."""
