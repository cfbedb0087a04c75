"""What a person needs to judge a fire. It is looked up for the fires that are shown, never stored."""

from datetime import datetime

from harness_policy.models import Model


class FailingCheck(Model):
    """The latest failure of one check, among the rows that a rule counted."""

    name: str
    """Such as `go test`, or its whole command where command text is shown."""
    sorts: list[str]
    at: datetime
    event_id: str


class TranscriptLine(Model):
    """Where an event was read. Lines count from 1."""

    path: str
    line: int


class FireDetails(Model):
    """The call that a fire is about, the checks that it rests on, and its place in a transcript."""

    session: str
    tool: str
    result: str
    programs: list[str]
    paths: list[str]
    commands: list[str]
    """Those that bear on the rule, or all if none stands out."""
    other_commands: list[str]
    args: list[str]
    """These three are command text."""
    failing_checks: list[FailingCheck]
    """Latest first."""
    transcript: TranscriptLine | None
    """Only for the owner on this machine, and only along with command text."""
