"""Who else is here, whether a run loops, and the graph. These tools see only the caller's repos."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from pydantic import Field, field_validator

from aggregates.schema import EDGES, MAX_STRING_BYTES
from fleet_memory.calls.places import Places
from fleet_memory.episodes.looping import LOOPING_FROM, current_streak, similar_runs
from fleet_memory.graph.neighbors import Neighborhood, neighborhood
from fleet_memory.graph.presence import ActiveRun, Collision, Presence, who_is_here
from fleet_memory.wrapper import Item, Wrapped, wrap
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.nodes import parse_node, run_node
from harness_policy.text import counted
from harness_policy.times import SECOND, format_time, to_micros
from policy_engine.live.fire_views import fires_on
from policy_service.features.calling import CallingAgent
from policy_service.features.ingest import catch_up
from policy_service.features.mcp.tool import NO_REPO
from policy_service.runtime.workspace import Workspace

_SIMILAR_SHOWN = 5
_OF_EACH_KIND = 5
_OF_ONE_KIND = 40


class WhoQuery(Model):
    path: str = Field(
        "",
        max_length=MAX_STRING_BYTES,
        description="Only this file or folder: absolute, or from the repository's root.",
    )


class NoArguments(Model):
    pass


class NeighborsQuery(Model):
    node: str = Field(
        "",
        max_length=3 * MAX_STRING_BYTES,
        description="Such as file:<repo>:<path>, repo:<repo> or run:<harness>#<id>. By default your run.",
    )
    edge: str = Field("", description=f"Only this kind of edge, and more of it: {', '.join(EDGES)}.")
    skip: int = Field(0, ge=0, le=10**9, description="How many edges of each kind to pass over.")

    @field_validator("edge")
    @classmethod
    def _is_an_edge(cls, edge: str) -> str:
        if edge and edge not in EDGES:
            raise ValueError(f"choose one of {', '.join(EDGES)}")
        return edge


def who_else_is_here(workspace: Workspace, agent: CallingAgent, query: WhoQuery) -> Wrapped:
    repos, path = agent.sees, posixpath.normpath(query.path)
    if path.startswith("/"):
        repos, path = _in_checkout(workspace, agent, Path(path))
    catch_up(workspace)
    with workspace.reading() as db:
        presence = who_is_here(db, workspace.now(), repos=repos, path="" if path == "." else path)
    others = sorted(
        (each for each in presence.runs if each.run != agent.run),
        key=lambda each: (each.colliding, each.last_event),
        reverse=True,
    )
    return wrap(
        [*collisions(presence, agent), *map(_other, others)], degraded=[NO_REPO] if repos == [] else []
    )


def collisions(presence: Presence, agent: CallingAgent) -> list[Item]:
    """The caller's own first."""
    ordered = sorted(presence.collisions, key=lambda each: (agent.run not in each.runs, each.scope != "file"))
    return [_collision(each, agent.run) for each in ordered]


def am_i_looping(workspace: Workspace, agent: CallingAgent, _: NoArguments) -> Wrapped:
    if not agent.run:
        raise RefusedError("this caller cannot be tied to an open run, so its calls are not known")
    catch_up(workspace)
    with workspace.reading() as db:
        streak = current_streak(db, agent.run)
        similar = similar_runs(db, agent.run, streak, agent.repos) if streak and streak.length > 1 else []
    if streak is None:
        said = "The journal has no call of this run yet."
        return wrap([Item(id=run_node(agent.run), kind="streak", status="unknown", text=said)])
    lines = [
        f"Your latest call, of {streak.name}, was made {counted(streak.length, 'time')} in a row "
        f"({streak.failed:,} failed), and {counted(streak.in_run, 'time')} in this run."
    ]
    if similar:
        endings = Counter(each.outcome or "not recorded" for each in similar).most_common()
        lines.append(
            f"{counted(len(similar), 'past run')} made it {LOOPING_FROM} or more times in a row. Outcomes: "
            + ", ".join(f"{outcome} {times:,}" for outcome, times in endings)
        )
    status = "looping" if streak.length >= LOOPING_FROM else "not_looping"
    own = Item(id=run_node(agent.run), kind="streak", status=status, text="\n".join(lines))
    past = (
        Item(
            id=run_node(each.run),
            kind="similar_run",
            status=each.outcome,
            text=f"Made the call {each.length:,} times in a row; it closed at {second_of(each.closed_us)}.",
        )
        for each in similar[:_SIMILAR_SHOWN]
    )
    return wrap([own, *past], total=1 + len(similar))


def graph_neighbors(workspace: Workspace, agent: CallingAgent, query: NeighborsQuery) -> Wrapped:
    if not query.node and not agent.run:
        raise RefusedError("this caller cannot be tied to an open run, so name a node")
    node, limit = parse_node(query.node or run_node(agent.run)), _OF_ONE_KIND if query.edge else _OF_EACH_KIND
    with workspace.reading() as db:
        near = neighborhood(
            db, node, fires_on, edge=query.edge or None, offset=query.skip, limit=limit, repos=agent.sees
        )
    total = sum(max(0, group.total - query.skip) for group in near.groups) + len(near.annotations)
    return wrap(_neighbors(near), total=total, degraded=[NO_REPO] if agent.sees == [] else [])


def _in_checkout(workspace: Workspace, agent: CallingAgent, path: Path) -> tuple[list[str], str]:
    """The file need not exist yet."""
    folder = next(each for each in (path, *path.parents) if os.path.isdir(each))  # noqa: PTH112
    place = Places(workspace.config.source_settings).locate(str(folder))
    if place.repo not in agent.repos:
        raise RefusedError("that path is in none of your repos; give it from the repository's root")
    return [place.repo], posixpath.relpath(path, place.root)


def _collision(collision: Collision, own: str) -> Item:
    runs = ", ".join("you" if name == own else name for name in sorted(collision.runs, key=own.__ne__))
    doing = "editing" if collision.scope == "file" else "on the branch"
    return Item(
        id=collision.node,
        kind="collision",
        scope=f"project:{collision.repo}",
        status="yours" if own in collision.runs else "others",
        text=f"{len(collision.runs):,} runs are {doing} {collision.name}: {runs}",
    )


def _other(other: ActiveRun) -> Item:
    branch = f" on {other.branch}" if other.branch else ""
    files = f"\nEditing: {', '.join(file.path for file in other.files)}" if other.files else ""
    return Item(
        id=run_node(other.run),
        kind="run",
        scope=f"project:{other.repo}",
        status="colliding" if other.colliding else "active",
        source=other.harness,
        text=f"Last active{branch} at {second_of(other.last_event)}.{files}",
    )


def _neighbors(near: Neighborhood) -> Iterator[Item]:
    for group in near.groups:
        for each in group.neighbors:
            ends = (near.node, each.node) if group.direction == "out" else (each.node, near.node)
            until = f" until {second_of(each.until)}" if each.until else ""
            detail = f": {each.detail}" if each.detail else ""
            yield Item(
                id=each.node,
                kind="edge",
                status="ended" if each.until else "open",
                text=f"{ends[0]} {group.edge} {ends[1]}, from {second_of(each.since)}{until}{detail}",
            )
    for note in near.annotations:
        said = f"{second_of(note.at)}: {note.message}"
        yield Item(id=note.fire_id, kind="annotation", status=note.level, source=note.rule, text=said)


def second_of(time: int | datetime) -> str:
    micros = time if isinstance(time, int) else to_micros(time)
    return format_time(micros - micros % SECOND)
