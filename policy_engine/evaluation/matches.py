"""The matches of a plan over a span of the journal, by the key that a fire acts on."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal

from aggregates.journal import Span
from aggregates.one_subject import has_plain_keys, with_aggregates_of
from aggregates.schema import FIELDS, Kind
from harness_policy.nodes import file_node, run_node
from harness_policy.store.sql import Database, columns, run
from policy_engine.cel.tree import fields_read
from policy_engine.evaluation.plan import Plan
from policy_engine.levels import Level
from policy_engine.rules.rule import Target

Scope = Target | Literal["run_of_harness", "run_of_project"]
"""What a cooldown is kept for."""

_BY_RUN = ("run_of_harness", "run_of_project")
_NODE_FIELDS = {
    "call": ("run",),
    "turn_end": ("run",),
    "run_event": ("run",),
    "graph_event": ("repo", "path", "run"),
    "fact_event": ("subject", "run"),
}


def cooldown_scope(target: Target, level: Level) -> Scope:
    """`level` is the one that acts. A stop ends one run, so it must not excuse the harness's others.

    Nor may a hold, on a harness named `<adapter>/<project>`: unrelated projects can share that name, and a
    hold covers only its own.
    """
    if target != "harness" or not level.holds:
        return target
    return "run_of_harness" if level.stops else "run_of_project"


def key_fields(target: Scope, kind: Kind) -> tuple[str, ...]:
    """The fields that `target_key` needs of an event of `kind`."""
    if target == "fleet" or kind == "tick":
        return ()
    if target in _BY_RUN:
        return "harness", "run"
    return _NODE_FIELDS[kind] if target == "node" else (target,)


def target_of(scope: Scope, key: str) -> str:
    """The target's own key, given that of a cooldown."""
    return json.loads(key)[0] if key and scope in _BY_RUN else key


def target_key(target: Scope, fields: Mapping[str, str]) -> str:
    """Empty where the event lacks the target."""
    if target in _BY_RUN:
        harness = fields.get("harness", "")
        by_run = target == "run_of_harness" or "/" in harness
        return json.dumps([harness, fields["run"] if by_run else ""]) if harness else ""
    if target == "fleet":
        return "fleet"
    if target != "node":
        return fields.get(target, "")
    if fields.get("path"):
        return file_node(fields["repo"], fields["path"])
    return fields.get("subject") or (run_node(fields["run"]) if fields.get("run") else "")


Match = tuple[int, int, *tuple[Any, ...]]
"""Journal time, seq, then each aggregate's value. A bare tuple, since a span can hold millions."""


@dataclass
class Matches:
    """The rows at which a rule is true, by cooldown key, and those at which it gave an error."""

    by_key: dict[str, list[Match]] = field(default_factory=lambda: defaultdict(list))
    """In journal order."""
    errors: int = 0
    first_error: Match | None = None
    of_variants: list[dict[str, list[list[int]]]] = field(default_factory=list)
    """For each of the plan's variants and each key, the times of its matches, as several sorted lists."""

    def only(self, keep: Callable[[Match], bool]) -> "Matches":
        return replace(self, by_key={key: [*filter(keep, rows)] for key, rows in self.by_key.items()})


def find_matches(
    db: Database,
    plan: Plan,
    target: Scope,
    span: Span,
    few: bool = False,
    among: Sequence[Mapping[str, Any]] = (),
) -> Matches:
    """Memory grows with the rows in `span`: cut a long one with `aggregates.journal.cut`.

    `few` is as for `Plan.candidates`. A caller that has the span's rows in memory gives them as `among`,
    which spares their scan. Then a rule without aggregates reads no table, so `db` need be no store.
    """
    keyed_by = key_fields(target, plan.program.kind)
    source, values = "", plan.values
    if among:
        names = fields_read(plan.program.root).union(keyed_by) & FIELDS.keys()
        shape = {name: FIELDS[name].sql_type for name in sorted(names)} | {
            "time_us": "BIGINT",
            "seq": "BIGINT",
        }
        source = f"""SELECT seq AS subject_id, *
                     FROM (SELECT unnest(from_json($among, '{json.dumps([shape])}'), recursive := true))"""
        values = values | {"among": json.dumps([{name: row[name] for name in shape} for row in among])}
        if len(among) == 1 and not plan.variants and has_plain_keys(plan.windows):
            subject = f"FROM ({source}) e WHERE {plan.guard}"
            candidate, own = with_aggregates_of(subject, among[0], plan.windows)
            key = target_key(target, {name: among[0][name] for name in keyed_by})
            return _decide_one(db, plan, key, candidate, values | own)
    return decide(db, plan, target, plan.candidates(span, keyed_by, few, source), values)


def _decide_one(db: Database, plan: Plan, key: str, candidate: str, values: Mapping[str, object]) -> Matches:
    """As `decide`, for at most one row, which needs no grouping."""
    found, aggregates = Matches(), "".join(f", a{index}" for index in range(len(plan.windows)))
    query = f"SELECT {plan.verdict}, time_us, seq{aggregates} FROM ({candidate}) e"
    for row in run(db, query, values).fetchall():
        if row[0] is None:
            found.errors, found.first_error = 1, row[1:]
        elif row[0]:
            found.by_key[key].append(row[1:])
    return found


def decide(db: Database, plan: Plan, target: Scope, candidates: str, values: Mapping[str, object]) -> Matches:
    """The matches among the rows of a query like `Plan.candidates`."""
    keyed_by = key_fields(target, plan.program.kind)
    # A row that only a variant matches crosses into Python as its time alone.
    lists = "".join(
        f", list({name}) FILTER (verdict IS NOT FALSE)"
        for name in ("seq", *(f"a{i}" for i in range(len(plan.windows))))
    )
    variants = [f"variant{index}" for index in range(len(plan.variants))]
    verdicts = "".join(
        f", ({sql}) IS TRUE AS {name}" for sql, name in zip(plan.variants, variants, strict=True)
    )
    groups = run(
        db,
        f"""SELECT {columns(("verdict", *variants, *keyed_by))}, list(time_us){lists}
            FROM (SELECT *, {plan.verdict} AS verdict{verdicts} FROM ({candidates}) e)
            WHERE {" OR ".join(["verdict IS NOT FALSE", *variants])} GROUP BY ALL""",
        values,
    ).fetchall()

    found = Matches(of_variants=[defaultdict(list) for _ in variants])
    while groups:
        verdict, *rest = groups.pop()
        matched_in, rest = rest[: len(variants)], rest[len(variants) :]
        key = target_key(target, dict(zip(keyed_by, rest, strict=False)))
        if any(matched_in):
            times = sorted(rest[len(keyed_by)])
            for by_key in compress(found.of_variants, matched_in):
                by_key[key].append(times)
        if verdict is False:
            continue
        rows: list[Match] = list(zip(*rest[len(keyed_by) :], strict=True))
        if verdict:
            found.by_key[key] += rows
        else:
            found.errors += len(rows)
            found.first_error = min(min(rows), found.first_error or rows[0])
    for rows in found.by_key.values():
        rows.sort()
    return found
