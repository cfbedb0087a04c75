"""Opening the facts for an operation, under the operator's terms."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from aggregates.admission import admitting
from aggregates.errors import RefusedError
from fleet_memory.facts.anchors.resolve import resolve_anchor
from fleet_memory.facts.book import Book
from fleet_memory.facts.promotion import settle
from fleet_memory.facts.weights import MAX_WEIGHTS_BYTES, WEIGHTS_PATH, Weights, parse_weights
from policy_service.api.choice import synced_repo
from policy_service.workspace import Workspace


@dataclass(frozen=True)
class PinnedWeights:
    weights: Weights = field(default_factory=Weights)
    source: str = ""
    fault: str = ""
    """Why no model has a family, so that only the operator promotes."""


@contextmanager
def open_book(workspace: Workspace) -> Iterator[Book]:
    """One transaction, in which what time has brought is settled first."""
    weights, promotion = pinned_weights(workspace).weights, workspace.config.memory.promotion
    with workspace.writing() as db, admitting(db):
        book = Book(db, workspace.now(), resolve_anchor, weights, promotion)
        settle(book)
        yield book


def pinned_weights(workspace: Workspace) -> PinnedWeights:
    """From the first policy repo that has the file."""
    for name in workspace.config.policy_repo:
        if file := synced_repo(workspace, name).file(WEIGHTS_PATH, MAX_WEIGHTS_BYTES):
            if file.fault:
                return PinnedWeights(source=file.path, fault=f"{file.path}: {file.fault}")
            return _parsed(file.text, file.path)
    return PinnedWeights(fault=f"no synced policy repo has {WEIGHTS_PATH}")


@lru_cache(maxsize=1)
def _parsed(text: str, source: str) -> PinnedWeights:
    try:
        weights = parse_weights(text, source)
    except RefusedError as error:
        return PinnedWeights(source=source, fault=str(error))
    return PinnedWeights(weights, source, "" if weights.families else f"{source}: it lists no [families]")
