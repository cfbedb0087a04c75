"""Who is where now. It reads the presences from which collisions are derived, and a day of the journal."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Literal

from fleet_memory.derive.lookups import presences_at, start_of_runs_at
from fleet_memory.graph.edges import Repos, within
from fleet_memory.settings import ABANDONED, IDLE_CLOSE
from harness_policy.models import Model
from harness_policy.store.sql import Database, run
from harness_policy.times import to_datetime

_OPEN_RUNS = f"""
    SELECT run, max(harness), arg_max("session", (at_us, "session")), bool_or(unsupervised), max(at_us),
        coalesce(arg_max(repo, (at_us, repo)) FILTER (repo <> ''), ''),
        arg_max((repo, branch), (at_us, repo, branch)) FILTER (branch <> '')
    FROM journal WHERE kind = 'run_event' AND run <> '' AND at_us BETWEEN $now - {ABANDONED} AND $now
        AND run NOT IN (SELECT run FROM journal WHERE type = 'closed' AND at_us BETWEEN $oldest AND $now)
    GROUP BY run HAVING max(at_us) > $now - if(bool_or(unsupervised), {IDLE_CLOSE}, {ABANDONED})"""


class PresentFile(Model):
    """A file that a run is working on."""

    path: str
    since: datetime
    until: datetime
    """When the presence lapses, unless the run edits the file again."""
    colliding: bool


class ActiveRun(Model):
    """An open run in one repo."""

    run: str
    harness: str
    session: str
    unsupervised: bool
    repo: str
    branch: str
    last_event: datetime
    files: list[PresentFile] = []
    """The one edited last comes first."""
    colliding: bool = False


class Collision(Model):
    """Runs that are present on one node at once."""

    node: str
    scope: Literal["file", "branch"]
    repo: str
    name: str
    """The path or the branch."""
    runs: list[str]


class Presence(Model):
    """The open runs, and their collisions."""

    at: datetime
    runs: list[ActiveRun]
    collisions: list[Collision]


@dataclass(frozen=True)
class _Stay:
    node: str
    run: str
    since: int
    until: int
    run_since: int
    repo: str
    branch: str
    path: str


def who_is_here(db: Database, now: int, *, repos: Repos = None, path: str = "") -> Presence:
    """With a `path`, only the runs that are present on that file, or on one under that folder."""
    visible, values = within(repos)
    values["now"] = now
    values["oldest"] = start_of_runs_at(db, now - ABANDONED)
    open_runs = {}
    for name, harness, session, unsupervised, last, repo, branch in run(db, _OPEN_RUNS, values).fetchall():
        open_runs[name] = ActiveRun(
            run=name,
            harness=harness,
            session=session,
            unsupervised=unsupervised,
            repo=repo,
            branch=branch[1] if branch and branch[0] == repo else "",
            last_event=to_datetime(last),
        )
    rows = presences_at(db, now, visible, values)
    stays = [
        stay
        for stay in (_Stay(*row) for row in rows)
        if stay.run in open_runs and (not path or f"{stay.path}/".startswith(f"{path}/"))
    ]
    collisions = _collisions(stays, open_runs)
    colliding = {(each.node, name) for each in collisions for name in each.runs}
    listed = {
        (each.repo, each.harness, each.run): each
        for each in open_runs.values()
        if not path and (repos is None or (each.repo and each.repo in repos))
    }
    for stay in stays:
        known = open_runs[stay.run]
        branch = known.branch if known.repo == stay.repo else stay.branch
        entry = listed.setdefault(
            (stay.repo, known.harness, stay.run),
            known.model_copy(update={"repo": stay.repo, "branch": branch, "files": [], "colliding": False}),
        )
        collides = (stay.node, stay.run) in colliding
        entry.colliding |= collides
        if stay.path:
            since, until = to_datetime(stay.since), to_datetime(stay.until)
            entry.files.append(PresentFile(path=stay.path, since=since, until=until, colliding=collides))
    return Presence(at=to_datetime(now), runs=[listed[key] for key in sorted(listed)], collisions=collisions)


def _collisions(stays: list[_Stay], runs: dict[str, ActiveRun]) -> list[Collision]:
    """By the rule of `derive.collisions`. Its events would not do: a third run that joins gives none."""

    def outlives_start(one: _Stay, other: _Stay) -> bool:
        return not runs[one.run].unsupervised or runs[one.run].last_event > to_datetime(other.run_since)

    def collide(one: _Stay, other: _Stay) -> bool:
        first, second = runs[one.run], runs[other.run]
        if first.unsupervised or second.unsupervised:
            return one.run != other.run and outlives_start(one, other) and outlives_start(other, one)
        return (first.harness or first.run) != (second.harness or second.run)

    by_node = defaultdict(list)
    for stay in stays:
        by_node[stay.node].append(stay)
    return [
        Collision(
            node=node,
            scope="file" if here[0].path else "branch",
            repo=here[0].repo,
            name=here[0].path or here[0].branch,
            runs=sorted(names),
        )
        for node, here in sorted(by_node.items())
        if (names := {one.run for one in here if any(collide(one, other) for other in here)})
    ]


class BoardCell(Model):
    """What one harness is doing in one repo."""

    repo: str
    harness: str
    runs: list[str]
    branch: str
    file: str
    """A file on which it collides, else the one that it edited last. Empty while it is present on none."""
    colliding: bool
    last_event: datetime


class Board(Model):
    """The open runs, by repo and harness."""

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
