"""One run: what it did, what fired, and how it and the runs before it ended."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal, Protocol

from aggregates.command_text import readable_journal
from aggregates.details import FireDetails
from aggregates.journal import Span
from fleet_memory.graph.edges import EDGE_OF_CALL
from fleet_memory.graph.why.runs import WHAT, RunBrief, run_briefs
from harness_policy.errors import RefusedError, did_you_mean
from harness_policy.models import Model
from harness_policy.nodes import parse_node, run_node
from harness_policy.store.sql import Database, run, scalar
from harness_policy.text import clipped, shell_word
from harness_policy.times import to_datetime, to_micros

_EARLIER_RUNS = 5
_MOST_LISTED = 50
_LAST_STEPS = 5
_SHORTEST_PREFIX = 4
_CALLS = "(FROM told WHERE type = 'tool')"


class LongestStreak(Model):
    """Identical calls in a row."""

    what: str
    calls: int


class RunStep(Model):
    """One call of a run, and its result."""

    at: datetime
    what: str
    result: str
    commands: list[str] = []
    args: list[str] = []


class RuleFires(Model):
    """The fires of one rule on a run."""

    rule: str
    action: str
    """`shadow`, or what was done. For the fires of a backtest, the rule's declared level."""
    fires: int
    fire_id: str
    message: str
    """These two are of the latest."""
    details: FireDetails | None = None
    """Only for the first of a story's logged fires, and the first of its backtest's."""


class RunStory(Model):
    """What a run did, and what fired on it. Each mapping gives the commonest first."""

    brief: RunBrief
    trigger: str
    places: list[str]
    """`<repo>@<branch>`, or the repo alone."""
    tokens: int
    cost_cents: int
    actions: dict[str, int]
    failed_calls: int
    marks: dict[str, int]
    flags: dict[str, int]
    files_edited: int
    edits: dict[str, int]
    """Of the most edited files."""
    checks: dict[str, int]
    """Verify calls by result."""
    edits_since_check: int
    """Edits of code after the last verify call that passed or failed."""
    longest_streak: LongestStreak | None
    loop_stops: int
    collisions: dict[str, list[str]]
    """From a file or branch node to the other runs."""
    fired: list[RuleFires]
    evaluated_live: bool
    """If not, no fire could have been logged."""
    held_by: list[str]
    """The rules whose holds stand now on its harness or its session."""
    last_steps: list[RunStep]
    earlier: list[RunBrief]
    """Of the same harness, newest first."""
    backtest_fired: list[RuleFires] = []
    """What today's rules give at the events that the service never saw live, strongest level first."""
    session_runs: list[str] = []
    """If a session was asked for, its runs, newest first. The fires are then those of them all."""


class HeldTarget(Protocol):
    """What a story needs to know of a hold."""

    rule: str
    scope: Literal["harness", "session"]
    harness: str
    session: str
    run: str


def find_runs(db: Database, name: str) -> tuple[list[str], bool]:
    """What `find_run` gives, or else a session's runs, newest first; and whether it is a session."""
    try:
        return [find_run(db, name, "run, harness or session")], False
    except RefusedError:
        if runs := _runs_of_session(db, name):
            return runs, True
        raise


def _runs_of_session(db: Database, name: str) -> list[str]:
    """`name` is its id, its node's id, or the start of its id."""
    name = parse_node(name).parts[-1] if name.startswith("session:") else name
    query = f"""SELECT "session", list(run ORDER BY started DESC, run DESC) FROM (
                    SELECT "session", run, min(at_us) AS started FROM journal
                    WHERE kind = 'run_event' AND run <> '' AND "session" <> run AND "session" <> ''
                        AND ("session" = $name OR length($name) >= {_SHORTEST_PREFIX} AND "session" ^@ $name)
                    GROUP BY ALL
                ) GROUP BY "session" ORDER BY "session" LIMIT 4"""
    found: dict[str, list[str]] = dict(run(db, query, {"name": name}).fetchall())
    if len(found) > 1 and name not in found:
        some = ", ".join(clipped(each, 200) for each in found)
        raise RefusedError(
            f'several sessions begin with "{clipped(name, 200)}", such as {some}; give more of it'
        )
    return next(iter(found.values()), [])


def imported_rows(db: Database, runs: Collection[str]) -> tuple[Span, set[int]] | None:
    """The span and the seqs of those events of the runs that the service never saw live."""
    query = (
        "SELECT min(time_us), max(time_us), list(seq) FROM journal WHERE NOT live AND list_contains(?, run)"
    )
    ((since, until, seqs),) = db.execute(query, [list(runs)]).fetchall()
    return (Span(since, until), set(seqs)) if seqs else None


def find_run(db: Database, name: str, sought: str = "run or harness") -> str:
    """The run of that name, or the latest run of the harness of that name. A node id does too."""
    names = [name]
    if name.startswith(("run:", "harness:")):
        names.append("#".join(parse_node(name).parts))
    events = "FROM journal WHERE kind = 'run_event' AND run <> ''"
    for each in names:
        for column in ("run", "harness"):
            query = f"""SELECT run {events} AND {column} = ?
                        GROUP BY run ORDER BY min(at_us) DESC, run DESC LIMIT 1"""
            if found := db.execute(query, [each]).fetchall():
                return str(found[0][0])
    if scalar(db, "SELECT count(*) FROM carried_edges WHERE run = $run AND run <> ''", {"run": names[-1]}):
        raise RefusedError(
            "this run's events have been pruned from the journal; for what the graph keeps, "
            f"run `harness graph neighbors {shell_word(run_node(names[-1]))}`"
        )
    column = "run" if "#" in name else "harness"
    known = [
        each
        for (each,) in db.execute(
            f"SELECT {column} {events} GROUP BY 1 ORDER BY max(at_us) DESC LIMIT 2000"
        ).fetchall()
    ]
    latest = f"; the latest is {known[0]}" if known else "; `harness ingest` imports history"
    raise RefusedError(
        f'the journal has no {sought} "{clipped(name, 200)}"{did_you_mean(name, known) or latest}'
    )


def story_of(db: Database, name: str, fired: list[RuleFires], holds: Iterable[HeldTarget]) -> RunStory:
    """`name` is a run that the journal has."""
    values: dict[str, object] = {"run": name}
    [brief] = run_briefs(db, "run = $run", values)
    values |= {
        "harness": brief.harness,
        "started": to_micros(brief.started),
        "checked": to_micros(brief.last_check.at) if brief.last_check else 0,
    }
    run(
        db,
        f"""CREATE OR REPLACE TEMP TABLE told AS SELECT *, {WHAT} AS what, {EDGE_OF_CALL} AS touch
            FROM {readable_journal(db)} WHERE kind = 'run_event' AND run = $run""",
        values,
    )
    trigger, tokens, cost, failed, edits_since, loop_stops, live, sessions = run(
        db,
        """SELECT max("trigger"), sum(tokens), sum(cost_cents), count(*) FILTER (result = 'failed'),
               count(*) FILTER (touch = 'edited' AND at_us > $checked AND list_contains(flags, 'code-edit')),
               count(*) FILTER (type = 'loop_stopped'), bool_or(live), list(DISTINCT "session") FROM told""",
        values,
    ).fetchall()[0]
    edited = "SELECT unnest(paths) FROM told WHERE touch = 'edited'"
    earlier = f"""harness = $harness AND run IN (
        SELECT run FROM journal
        WHERE kind = 'run_event' AND harness = $harness AND '' NOT IN (run, harness)
        GROUP BY run HAVING (min(at_us), run) < ($started, $run)
        ORDER BY min(at_us) DESC, run DESC LIMIT {_EARLIER_RUNS})"""

    def is_held(hold: HeldTarget) -> bool:
        if hold.scope == "harness":
            return hold.harness == brief.harness
        return hold.run == name or (hold.session != "" and hold.session in sessions)

    return RunStory(
        brief=brief,
        trigger=trigger,
        places=[*_tally(db, "SELECT concat_ws('@', repo, nullif(branch, '')) FROM told WHERE repo <> ''")],
        tokens=tokens,
        cost_cents=cost,
        actions=_tally(db, f"SELECT action FROM {_CALLS}"),
        failed_calls=failed,
        marks=_tally(db, "SELECT mark FROM told"),
        flags=_tally(db, f"SELECT unnest(flags) FROM {_CALLS} WHERE result <> 'denied'"),
        files_edited=scalar(db, f"SELECT count(DISTINCT path) FROM ({edited}) _(path)"),
        edits=_tally(db, edited),
        checks=_tally(db, f"SELECT result FROM {_CALLS} WHERE action = 'verify'"),
        edits_since_check=edits_since,
        longest_streak=_longest_streak(db),
        loop_stops=loop_stops,
        collisions=_collisions(db, values),
        fired=fired,
        evaluated_live=live,
        held_by=sorted({hold.rule for hold in holds if is_held(hold)}),
        last_steps=_last_steps(db),
        earlier=run_briefs(db, earlier, values),
    )


def _tally(db: Database, names: str) -> dict[str, int]:
    query = f"SELECT name, count(*) FROM ({names}) _(name) WHERE name <> '' GROUP BY 1 ORDER BY 2 DESC, 1"
    return dict(db.execute(f"{query} LIMIT {_MOST_LISTED}").fetchall())


def _longest_streak(db: Database) -> LongestStreak | None:
    rows = db.execute(f"""
        SELECT min(concat_ws(' ', what, nullif(path, ''))), count(*) FROM (
            SELECT *, row_number() OVER (ORDER BY at_us, id)
                - row_number() OVER (PARTITION BY digest ORDER BY at_us, id) AS island
            FROM {_CALLS}
        ) WHERE digest <> '' GROUP BY digest, island HAVING count(*) > 1 ORDER BY 2 DESC, 1 LIMIT 1""")
    return next((LongestStreak(what=what, calls=calls) for what, calls in rows.fetchall()), None)


def _collisions(db: Database, values: dict[str, object]) -> dict[str, list[str]]:
    query = f"""
        SELECT "to", list_sort([other FOR other IN list_distinct(flatten(list(runs))) IF other <> $run])
        FROM journal WHERE type IN ('collision_started', 'collision_ended') AND at_us >= $started
            AND list_contains(runs, $run)
        GROUP BY 1 ORDER BY min(at_us), 1 LIMIT {_MOST_LISTED}"""
    return dict(run(db, query, values).fetchall())


def _last_steps(db: Database) -> list[RunStep]:
    rows = db.execute(f"""
        SELECT at_us, CASE type WHEN 'mark' THEN mark WHEN 'loop_stopped' THEN 'stopped as a loop'
            ELSE concat_ws(' ', nullif(what, ''), nullif(path, '')) END, result, commands, args
        FROM told WHERE type IN ('tool', 'loop_stopped') OR mark <> '' ORDER BY at_us DESC, type, id DESC
        LIMIT {_LAST_STEPS}""").fetchall()
    return [
        RunStep(at=to_datetime(at), what=what, result=result, commands=commands, args=args)
        for at, what, result, commands, args in reversed(rows)
    ]
