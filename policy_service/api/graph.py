"""Operations on the fleet graph."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from aggregates.schema import EDGES
from fleet_memory.derive.update import update_derived
from fleet_memory.graph.neighbors import Neighborhood, neighborhood
from fleet_memory.graph.presence import Board, Presence, board_of, who_is_here
from fleet_memory.graph.rebuild import Rebuild, check_graph, rebuild_graph
from fleet_memory.ingest.run import IngestOptions, ingest
from harness_policy.errors import UsageError, did_you_mean
from harness_policy.models import Model
from harness_policy.nodes import parse_node
from harness_policy.text import clipped, storable
from policy_service.api.operation import operation
from policy_service.runtime.workspace import Workspace

MAX_PAGE = 1000


class WhoRequest(Model):
    path: str = ""
    """A file or folder, relative to a repository's root."""
    repos: list[str] = Field(default_factory=list)
    """Only these. With none, all."""


class NeighborsRequest(Model):
    node: str
    edge: str | None = None
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 10
    """These two apply to each kind of edge."""


@dataclass(frozen=True)
class GraphService:
    workspace: Workspace

    @operation("GraphService", "Who", "read")
    def who(self, request: WhoRequest) -> Presence:
        """The open runs, the files that they are on, and their collisions."""
        catch_up(self.workspace)
        aliases = self.workspace.config.source_settings.repo_aliases
        # Native events keep their own key, so an alias adds to a repo rather than replacing it.
        repos = {name for repo in map(storable, request.repos) for name in (repo, aliases.get(repo, repo))}
        path = posixpath.normpath(request.path)
        with self.workspace.reading_log() as db:
            return who_is_here(
                db, self.workspace.now(), repos=repos or None, path="" if path == "." else path
            )

    @operation("GraphService", "LiveBoard", "read")
    def board(self) -> Board:
        return board_of(self.who(WhoRequest()))

    @operation("GraphService", "Neighbors", "read")
    def neighbors(self, request: NeighborsRequest) -> Neighborhood:
        node = parse_node(request.node)
        if request.edge is not None and request.edge not in EDGES:
            hint = did_you_mean(request.edge, EDGES) or f"; choose from {', '.join(EDGES)}"
            raise UsageError(f'"{clipped(request.edge, 60)}" is no kind of edge{hint}')
        with self.workspace.reading_log() as db:
            return neighborhood(db, node, edge=request.edge, offset=request.offset, limit=request.limit)

    @operation("GraphService", "CheckGraph", "read", heavy=True)
    def check(self) -> Rebuild:
        with self.workspace.reading() as db:
            return check_graph(db, deriving=bool(self.workspace.service))

    @operation("GraphService", "RebuildGraph", "control", heavy=True)
    def rebuild(self) -> Rebuild:
        workspace = self.workspace
        settings = workspace.config.source_settings
        with workspace.writing() as db:
            if service := workspace.service:
                return rebuild_graph(db, service.keep_time, deriving=True)
            return rebuild_graph(db, lambda: update_derived(db, settings, workspace.now()), deriving=False)


def catch_up(workspace: Workspace) -> None:
    """With no service to follow the configured sources, import what is new in them."""
    if workspace.service or workspace.snapshot:
        return
    config = workspace.config
    if paths := [str(path) for path in config.sources.follow if Path(path).exists()]:
        retention = config.memory.rules.journal_retention
        with workspace.writing() as db:
            ingest(
                db, paths, IngestOptions(config.source_settings, workspace.now(), retention, lambda *_: None)
            )
