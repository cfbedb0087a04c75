"""What changed on a branch since its last green run."""

from datetime import datetime

from fleet_memory.graph.edges import EDGE_OF_CALL
from fleet_memory.graph.why.runs import RunBrief, run_briefs
from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from harness_policy.store.sql import Database, run, scalar
from harness_policy.text import clipped
from harness_policy.times import to_datetime, to_micros

_MOST_LISTED = 50
_ON_BRANCH = "kind = 'run_event' AND run <> '' AND repo = $repo AND branch = $branch"


class ChangedFile(Model):
    """A file that runs edited on the branch."""

    path: str
    edits: int
    last_run: str


class SyncedChange(Model):
    """An edge from `harness graph sync`."""

    at: datetime
    edge: str
    from_node: str
    to_node: str
    detail: str


class BranchStory(Model):
    """What changed on a branch since its last green run, or ever, with at most 50 entries in a list."""

    repo: str
    branch: str
    green: RunBrief | None
    green_at: datetime | None
    """When its last check passed, or without one its last event."""
    runs_since: int
    runs: list[RunBrief]
    """The others that acted on the branch after that, newest first. Calls and checks are those on it."""
    files_changed: int
    files: list[ChangedFile]
    commits: int
    pushes: int
    repo_changes: list[SyncedChange]
    """Merges, reverts and dependency versions, newest first."""


def branch_story(db: Database, repo: str, branch: str) -> BranchStory:
    values: dict[str, object] = {"repo": repo, "branch": branch}
    its_runs = f"({_ON_BRANCH} OR type = 'closed' AND run IN (SELECT run FROM journal WHERE {_ON_BRANCH}))"
    if not (briefs := run_briefs(db, its_runs, values)):
        raise _unknown(db, f"{repo}@{branch}")
    green = max(filter(_is_green, briefs), key=_green_at, default=None)
    since = values["since"] = to_micros(_green_at(green)) if green else 0
    later = [each for each in briefs if each is not green and to_micros(each.last_event) > since]
    calls = f"FROM journal WHERE {_ON_BRANCH} AND type = 'tool' AND at_us > $since"
    files = run(
        db,
        f"""SELECT path, count(*), arg_max(run, (at_us, run))
            FROM (SELECT unnest(paths) AS path, run, at_us {calls} AND {EDGE_OF_CALL} = 'edited')
            GROUP BY path ORDER BY 2 DESC, 1""",
        values,
    ).fetchall()
    changes = run(
        db,
        f"""SELECT since_us, edge, "from", "to", detail FROM synced_edges
            WHERE repo = $repo AND since_us > $since AND edge IN ('merged_as', 'reverted_by', 'depends_on')
            ORDER BY ALL DESC LIMIT {_MOST_LISTED}""",
        values,
    ).fetchall()
    flagged = (
        f"SELECT count(*) {calls} AND result NOT IN ('failed', 'denied') AND list_contains(flags, $flag)"
    )
    return BranchStory(
        repo=repo,
        branch=branch,
        green=green,
        green_at=green and _green_at(green),
        runs_since=len(later),
        runs=later[:_MOST_LISTED],
        files_changed=len(files),
        files=[ChangedFile(path=path, edits=edits, last_run=by) for path, edits, by in files[:_MOST_LISTED]],
        commits=scalar(db, flagged, values | {"flag": "commit"}),
        pushes=scalar(db, flagged, values | {"flag": "push"}),
        repo_changes=[
            SyncedChange(at=to_datetime(at), edge=edge, from_node=start, to_node=end, detail=detail)
            for at, edge, start, end, detail in changes
        ],
    )


def _is_green(brief: RunBrief) -> bool:
    """Its last check passed and it did not end badly, or it succeeded and ran none."""
    if brief.last_check:
        return brief.last_check.result == "ok" and brief.outcome in ("", "success")
    return brief.outcome == "success"


def _green_at(brief: RunBrief) -> datetime:
    return brief.last_check.at if brief.last_check else brief.last_event


def _unknown(db: Database, name: str) -> RefusedError:
    rows = db.execute("""SELECT repo || '@' || branch FROM journal WHERE repo <> '' AND branch <> ''
                         GROUP BY repo, branch ORDER BY max(at_us) DESC LIMIT 2000""").fetchall()
    known = [each for (each,) in rows]
    longer = [each for each in known if each.endswith(f"/{name}")]
    hint = f'; did you mean "{longer[0]}"?' if longer else did_you_mean(name, known)
    latest = f"; the latest branch is {known[0]}" if known else "; `harness ingest` imports history"
    return RefusedError(f'no run in the journal was on "{clipped(name, 200)}"{hint or latest}')
