"""Native lines that a program sends: few at a time, and each sender wants its own answer."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.schema import FIELDS
from aggregates.sql import Database, columns
from fleet_memory.derive.admit import admit_events
from fleet_memory.derive.sieve import IdSieve
from fleet_memory.ingest.native.check import NativeLines
from fleet_memory.ingest.native.plain import Event, content_id, plain_event


def read_sent(
    opening: Callable[[], AbstractContextManager[Database]], text: str, now: int
) -> tuple[dict[int, Event], dict[int, str]]:
    """By line number, the valid events and why each other line is rejected. It changes nothing stored.

    The ids are those that the same lines get in a file. Only a doubtful line needs `opening`.
    """
    latest, lines = now + MAX_CLOCK_SKEW, text.removeprefix("\ufeff").split("\n")
    events: dict[int, Event] = {}
    for index, line in enumerate(lines):
        if event := plain_event(line, latest):
            events[index + 1], lines[index] = event, ""
    anonymous = {number for number, event in events.items() if "id" not in event}
    for number in anonymous:
        events[number]["id"] = content_id(events[number])
    problems: dict[int, str] = {}
    if any(line.strip(" \t\r") for line in lines):
        names = ("at_us", *FIELDS)
        with opening() as db:
            doubtful = NativeLines(db)
            doubtful.add("\n".join(lines))
            problems = {number: cause for _, number, cause in doubtful.check(latest).problems}
            checked = db.execute(f"SELECT line, anonymous, {columns(names)} FROM native_events").fetchall()
        for number, is_anonymous, *values in checked:
            filled = {name: value for name, value in zip(names, values, strict=True) if value}
            events[number] = {"at_us": 0} | filled
            anonymous |= {number} if is_anonymous else set()
    copies = Counter[str]()
    for number in sorted(anonymous):
        copies[content := events[number]["id"]] += 1
        if copies[content] > 1:
            events[number]["id"] += f"-{copies[content]}"
    return dict(sorted(events.items())), problems


def admit_sent(db: Database, batches: Sequence[Sequence[Event]], sieve: IdSieve | None = None) -> list[int]:
    """Admit the batches as one, inside `admitting`. Gives how many events of each were new."""
    firsts: dict[str, tuple[int, Event]] = {}
    for sender, batch in enumerate(batches):
        for event in batch:
            firsts.setdefault(event["id"], (sender, event))
    admitted = admit_events(db, [event for _, event in firsts.values()], sieve)
    new = Counter(firsts[each][0] for each in admitted)
    return [new[sender] for sender in range(len(batches))]
