"""Taking in what `harness graph sync` has read."""

from dataclasses import dataclass

from aggregates.admission import admitting
from aggregates.journal import kept_from
from fleet_memory.facts import anchor_checks
from fleet_memory.facts.anchor_checks import FactOutcome
from fleet_memory.facts.recording import note_reverts
from fleet_memory.graph.synced import tables
from fleet_memory.graph.synced.edges import Times, update_edges
from fleet_memory.graph.synced.records import Cursor, RepoUpdate
from fleet_memory.graph.synced.tables import SyncedRepo, synced_repo
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from policy_service.api.operation import operation
from policy_service.runtime.workspace import Workspace


class CursorRequest(Model):
    repo: str


class Applied(Model):
    pulls: int = 0
    """Those that are new, or have been merged."""
    edges_added: int = 0
    edges_ended: int = 0
    facts: list[FactOutcome] = []


@dataclass(frozen=True)
class GraphSyncService:
    workspace: Workspace

    @operation("GraphService", "GetSyncCursor", "control")
    def cursor(self, request: CursorRequest) -> Cursor:
        with self.workspace.reading() as db:
            if (synced := synced_repo(db, request.repo)) is None:
                return Cursor()
            spans = anchor_checks.anchored_spans(db, request.repo)
        return Cursor(commit=synced.commit, pulls_us=synced.pulls_us, spans=spans)

    # Heavy for the size of its request: a first sync sends a whole tree.
    @operation("GraphService", "ApplySync", "control", heavy=True)
    def apply(self, update: RepoUpdate) -> Applied:
        """The records, their edges, what they do to facts and the cursor commit together, or not at all."""
        config, repo, advance = self.workspace.config, update.repo, update.advance
        with self.workspace.writing() as db, admitting(db):
            now = self.workspace.now()
            before = synced_repo(db, repo) or SyncedRepo("", "", 0)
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
            if (after := SyncedRepo(update.branch, commit, pulls_us)) != before:
                tables.store_cursor(db, repo, after)
        return applied

    @operation("GraphService", "CheckAgentAnchors", "control")
    def check_agents(self) -> Applied:
        """Facts that are anchored to a version of an agent become suspect once a newer one runs."""
        with self.workspace.writing() as db, admitting(db):
            return Applied(facts=anchor_checks.check_agents(db, self.workspace.now()))
