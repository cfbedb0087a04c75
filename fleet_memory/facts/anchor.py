"""What a fact is anchored to: how that is written, and how it is stored."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import PurePosixPath
from typing import Literal

from fleet_memory.facts.fact import checked_text
from harness_policy.errors import UsageError
from harness_policy.store.sql import Database, run
from harness_policy.text import clipped, printable

MAX_ANCHORS = 8

_FORMS = "PATH, PATH:FIRST-LAST, dependency:ECOSYSTEM/MODULE, agent:NAME@VERSION or pull_request:NUMBER"
_SPAN = re.compile(r"(.+?)(?::|#L)([0-9]{1,9})(?:-L?([0-9]{1,9}))?")
_VERSIONED = re.compile(r"(.+?)(?:(?<!/)@([^@/]+))?")


@dataclass(frozen=True)
class Anchor:
    """A row of `fact_anchors`, which explains the columns."""

    kind: Literal["span", "file", "dependency", "agent", "pull_request"]
    repo: str
    name: str
    first_line: int = 0
    last_line: int = 0
    version: str = ""
    commit: str = ""

    def __str__(self) -> str:
        """As `parse_anchor` reads it."""
        if self.kind == "file":
            return self.name
        if self.kind == "span":
            return f"{self.name}:{self.first_line}-{self.last_line}"
        versioned = self.version and self.kind != "pull_request"
        return f"{self.kind}:{self.name}{f'@{self.version}' if versioned else ''}"


Resolver = Callable[[Database, Anchor], Anchor]
"""Fills in `version` and `commit` from the synced default branch, or raises RefusedError."""


def parse_anchors(texts: Sequence[str], repo: str) -> list[Anchor]:
    if len(texts) > MAX_ANCHORS:
        raise UsageError(f"a fact takes {MAX_ANCHORS} anchors at most, and this has {len(texts):,}")
    return list(dict.fromkeys(parse_anchor(text, repo) for text in texts))


def parse_anchor(text: str, repo: str) -> Anchor:
    """The anchor in `repo`, not yet resolved."""
    text = checked_text("anchor", text, 1024)
    wrong = f'"{printable(clipped(text, 200))}" is no anchor'
    kind, _, rest = text.partition(":")
    if not text.isprintable():
        raise UsageError(f"{wrong}; write {_FORMS}")
    if kind == "pull_request":
        if not re.fullmatch("[1-9][0-9]{0,17}", number := rest.removeprefix(repo).removeprefix("#")):
            raise UsageError(f"{wrong}; write pull_request:NUMBER")
        return Anchor("pull_request", repo, number)
    if kind in ("dependency", "agent"):
        name, version = found.groups("") if (found := _VERSIONED.fullmatch(rest)) else ("", "")
        if kind == "agent" and name:
            return Anchor("agent", repo, name, version=version)
        if kind == "dependency" and all(name.partition("/")):
            return Anchor("dependency", repo, name, version=version)
        raise UsageError(f"{wrong}; write {_FORMS}")
    place = rest.removeprefix(f"{repo}:") if kind == "file" else text
    span = _SPAN.fullmatch(place)
    path = PurePosixPath(span[1] if span else place)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise UsageError(f"{wrong}; give the path from the repository's root")
    if not span:
        return Anchor("file", repo, str(path))
    first, last = int(span[2]), int(span[3] or span[2])
    if not 1 <= first <= last:
        raise UsageError(f"{wrong}; lines count from 1, and the first comes before the last")
    return Anchor("span", repo, str(path), first, last)


def anchors_of(db: Database, facts: Collection[str]) -> dict[str, list[Anchor]]:
    found: dict[str, list[Anchor]] = {fact: [] for fact in facts}
    query = """SELECT * EXCLUDE ("position") FROM fact_anchors
               WHERE fact IN (SELECT unnest($facts::JSON::VARCHAR[])) ORDER BY "position" """
    for fact, *row in run(db, query, {"facts": json.dumps(list(facts))}).fetchall():
        found[fact].append(Anchor(*row))
    return found


def unresolved_anchors(db: Database, fact: str) -> list[Anchor]:
    """The fact's anchors, to be resolved afresh."""
    return [replace(anchor, version="", commit="") for anchor in anchors_of(db, [fact])[fact]]


def set_anchors(db: Database, fact: str, anchors: Sequence[Anchor]) -> None:
    """Replace the fact's anchors. Moving one is no change of the fact, and gives no event."""
    run(db, "DELETE FROM fact_anchors WHERE fact = $fact", {"fact": fact})
    for position, anchor in enumerate(anchors):
        row = [fact, position, *astuple(anchor)]
        db.execute("INSERT INTO fact_anchors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
