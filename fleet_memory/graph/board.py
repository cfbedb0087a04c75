"""The live board: repos by harnesses, and the file that each is editing."""

from datetime import datetime
from itertools import groupby

from aggregates.model import Model
from fleet_memory.graph.presence import ActiveRun, Collision, Presence


class BoardCell(Model):
    repo: str
    harness: str
    runs: list[str]
    branch: str
    file: str
    """A file on which it collides, else the one that it edited last. Empty while it is present on none."""
    colliding: bool
    last_event: datetime


class Board(Model):
    at: datetime
    repos: list[str]
    """The empty name stands for runs that have named no repo yet."""
    harnesses: list[str]
    cells: list[BoardCell]
    """Only those with an open run."""
    collisions: list[Collision]


def board_of(presence: Presence) -> Board:
    cells = [_cell(list(runs)) for _, runs in groupby(presence.runs, lambda each: (each.repo, each.harness))]
    return Board(
        at=presence.at,
        repos=sorted({cell.repo for cell in cells}),
        harnesses=sorted({cell.harness for cell in cells}),
        cells=cells,
        collisions=presence.collisions,
    )


def _cell(runs: list[ActiveRun]) -> BoardCell:
    latest = max(runs, key=lambda each: each.last_event)
    files = [file for each in runs for file in each.files]
    return BoardCell(
        repo=latest.repo,
        harness=latest.harness,
        runs=[each.run for each in runs],
        branch=latest.branch,
        file=max(files, key=lambda file: (file.colliding, file.until)).path if files else "",
        colliding=any(each.colliding for each in runs),
        last_event=latest.last_event,
    )
