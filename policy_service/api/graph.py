"""The fleet graph: who is where, what a node is linked to, what happened, and what a sync has read."""

import posixpath
from datetime import datetime
from typing import Annotated

from pydantic import Field

from aggregates.admission import admitting
from aggregates.schema import EDGES
from fleet_memory.facts import anchor_checks
from fleet_memory.facts.anchor_checks import FactOutcome
from fleet_memory.graph.neighbors import Neighborhood, neighborhood
from fleet_memory.graph.presence import Board, Presence, board_of, who_is_here
from fleet_memory.graph.rebuild import Rebuild, check_graph, rebuild_graph
from fleet_memory.graph.synced import tables
from fleet_memory.graph.synced.records import RepoUpdate, SyncCursor
from fleet_memory.graph.synced.tables import SyncedBranch, synced_repo
from fleet_memory.graph.why.branch import BranchStory
from fleet_memory.graph.why.story import RunStory
from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.models import Model
from harness_policy.nodes import parse_node
from harness_policy.text import clipped, storable
from harness_policy.times import to_datetime
from policy_engine.live.clock import kept_from
from policy_engine.live.fire_views import fires_on
from policy_service.api.operation import OperationGroup, operation
from policy_service.features.ingest import catch_up
from policy_service.features.why import run_story, story_of_branch
from policy_service.runtime.workspace import ShowingRequest

MAX_PAGE = 1000

_LATEST_RUNS = 20


class WhoRequest(Model):
    """Where to look for open runs."""

    path: str = ""
    """A file or folder, relative to a repository's root."""
    repos: list[str] = Field(default_factory=list)
    """Only these. With none, all."""


class NeighborsRequest(Model):
    """A node, and which of its edges to list."""

    node: str
    edge: str | None = None
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 10
    """These two apply to each kind of edge."""


class WhyRequest(ShowingRequest):
    """The run whose story is asked for."""

    name: str
    """A run, or a harness for its latest run."""


class WhyBranchRequest(Model):
    """The branch whose story is asked for."""

    branch: str
    """`<repo>@<branch>`, or the branch's node id."""


class Landmark(Model):
    """A repo, harness or run at which a walk through the graph may start."""

    name: str
    last_event: datetime


class Landmarks(Model):
    """Each list has the latest first."""

    repos: list[Landmark]
    harnesses: list[Landmark]
    runs: list[Landmark]
    """Only the latest few."""


class CursorRequest(Model):
    """The repo whose sync cursor is asked for."""

    repo: str


class Applied(Model):
    """What a sync changed in the store."""

    pulls: int = 0
    """Those that are new, or have been merged."""
    edges_added: int = 0
    edges_ended: int = 0
    facts: list[FactOutcome] = []


class GraphService(OperationGroup):
    """The operations under `Api.graph`."""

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
            return neighborhood(
                db, node, fires_on, edge=request.edge, offset=request.offset, limit=request.limit
            )

    @operation("GraphService", "ListLandmarks", "read")
    def landmarks(self) -> Landmarks:
        """Where a walk through the graph may start."""
        with self.workspace.reading_log() as db:

            def latest(column: str, limit: str = "") -> list[Landmark]:
                query = f"""SELECT {column}, max(at_us) AS last FROM journal
                            WHERE kind = 'run_event' AND run <> '' AND {column} <> ''
                            GROUP BY ALL ORDER BY last DESC, {column} {limit}"""
                rows = db.execute(query).fetchall()
                return [Landmark(name=name, last_event=to_datetime(last)) for name, last in rows]

            return Landmarks(
                repos=latest("repo"), harnesses=latest("harness"), runs=latest("run", f"LIMIT {_LATEST_RUNS}")
            )

    @operation("GraphService", "WhyRun", "read", heavy=True)
    def why_run(self, request: WhyRequest) -> RunStory:
        return run_story(self.workspace, request.name, request.commands, backtest=True)

    @operation("GraphService", "WhyBranch", "read")
    def why_branch(self, request: WhyBranchRequest) -> BranchStory:
        return story_of_branch(self.workspace, request.branch)

    @operation("GraphService", "CheckGraph", "read", heavy=True)
    def check(self) -> Rebuild:
        with self.workspace.reading() as db:
            return check_graph(db, deriving=bool(self.workspace.service))

    @operation("GraphService", "RebuildGraph", "control", heavy=True)
    def rebuild(self) -> Rebuild:
        from fleet_memory.derive.update import update_derived

        workspace = self.workspace
        settings = workspace.config.source_settings
        with workspace.writing() as db:
            if service := workspace.service:
                return rebuild_graph(db, service.tick_and_derive, deriving=True)
            return rebuild_graph(db, lambda: update_derived(db, settings, workspace.now()), deriving=False)

    @operation("GraphService", "GetSyncCursor", "control")
    def sync_cursor(self, request: CursorRequest) -> SyncCursor:
        with self.workspace.reading() as db:
            if (synced := synced_repo(db, request.repo)) is None:
                return SyncCursor()
            spans = anchor_checks.anchored_spans(db, request.repo)
        return SyncCursor(commit=synced.commit, pulls_us=synced.pulls_us, spans=spans)

    # Heavy for the size of its request: a first sync sends a whole tree.
    @operation("GraphService", "ApplySync", "control", heavy=True)
    def apply_sync(self, update: RepoUpdate) -> Applied:
        """The records, their edges, what they do to facts and the cursor commit together, or not at all."""
        from fleet_memory.facts.recording import note_reverts
        from fleet_memory.graph.synced.edges import Times, update_edges

        config, repo, advance = self.workspace.config, update.repo, update.advance
        with self.workspace.writing() as db, admitting(db):
            now = self.workspace.now()
            before = synced_repo(db, repo) or SyncedBranch("", "", 0)
            if before.commit != update.previous:
                raise RefusedError("another sync of this repo got there first; run the command again")
            if not (commit := advance.commit if advance else before.commit):
                raise RefusedError("a repo's first update must give its default branch's tree")
            applied = Applied(pulls=tables.store_pulls(db, repo, update.pulls))
            if advance:
                tables.store_advance(db, repo, advance)
            retentions = config.graph.retention, config.memory.rules.journal_retention
            times = Times(now, *(kept_from(db, each, now) for each in retentions))
            applied.edges_added, applied.edges_ended = update_edges(db, update, times)
            note_reverts(db, repo, now)
            applied.facts = anchor_checks.end_reverted(db, repo, now)
            if advance:
                applied.facts += anchor_checks.follow_advance(db, repo, advance, now)
            pulls_us = max([before.pulls_us, *(pull.updated_us for pull in update.pulls)])
            if (after := SyncedBranch(update.branch, commit, pulls_us)) != before:
                tables.store_cursor(db, repo, after)
        return applied

    @operation("GraphService", "CheckAgentAnchors", "control")
    def check_agents(self) -> Applied:
        """Facts that are anchored to a version of an agent become suspect once a newer one runs."""
        with self.workspace.writing() as db, admitting(db):
            return Applied(facts=anchor_checks.check_agents(db, self.workspace.now()))
