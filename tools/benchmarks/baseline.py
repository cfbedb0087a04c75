"""The baseline: replaying a whole journal row by row, with a covering SQLite index for each aggregate.

It shares no evaluation code with the product: only the schema, and how durations and nodes are spelt. It
takes rules on events, not on ticks, that do not use `now`. Its `invokes` knows no options with values.
"""

import re
import shlex
import sqlite3
import tomllib
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any, cast

from cel_expr_python import cel

from aggregates.schema import ENTRY_KEYS, SHOWN_AS, Kind, seen_by
from harness_policy.nodes import file_node, run_node
from harness_policy.store.sql import Database, columns
from harness_policy.times import parse_duration

Selector = Mapping[str, object]

_MICROSECOND = timedelta(microseconds=1)
_BATCH = 100_000
_LOADED_AT_ONCE = 50_000


class Windows:
    """Answers for the row at `position` in the journal's order. Selectors count `kind` by default."""

    def __init__(self, journal: Database) -> None:
        self.kind = ""
        self.position = 0
        self.loading_seconds = 0.0
        self._journal = journal
        self._sqlite = sqlite3.connect(":memory:")
        self._queries: dict[tuple[str, ...], str] = {}
        journal.execute(
            "CREATE OR REPLACE TEMP TABLE places AS "
            "SELECT seq, row_number() OVER (ORDER BY time_us, seq) - 1 AS position FROM journal"
        )
        self.times = [
            time for (time,) in journal.execute("SELECT time_us FROM journal ORDER BY 1").fetchall()
        ]

    def close(self) -> None:
        self._sqlite.close()

    def count(self, selector: Selector, window: timedelta) -> int:
        return self._ask("count(*)", "", selector, self._first(window)) or 0

    def exists(self, selector: Selector, window: timedelta) -> bool:
        return self._ask("max(position)", "", selector, self._first(window)) is not None

    def distinct(self, field: str, selector: Selector, window: timedelta) -> int:
        return self._ask("count(DISTINCT nullif(value, ''))", field, selector, self._first(window)) or 0

    def sum(self, field: str, selector: Selector, window: timedelta) -> int:
        return self._ask("sum(value)", field, selector, self._first(window)) or 0

    def count_since(self, selector: Selector, reset: Selector, window: timedelta) -> int:
        first = self._first(window)
        latest = self._ask("max(position)", "", reset, first)
        return self._ask("count(*)", "", selector, first if latest is None else latest + 1) or 0

    def _first(self, window: timedelta) -> int:
        return bisect_right(self.times, self.times[self.position] - window // _MICROSECOND)

    def _ask(self, result: str, field: str, selector: Selector, first: int) -> int | None:
        if "kind" in selector:
            selector = dict(selector)
            shape = (result, field, str(selector.pop("kind")), *selector)
        else:
            shape = (result, field, self.kind, *selector)
        query = self._queries.get(shape) or self._prepare(shape)
        answer: int | None = self._sqlite.execute(
            query, (*selector.values(), first, self.position)
        ).fetchone()[0]
        return answer

    def _prepare(self, shape: tuple[str, ...]) -> str:
        """On a call's first use, load a table that is clustered by its selector's keys, then by position."""
        started = perf_counter()
        result, field, kind, *keys = shape
        table = f"call_{len(self._queries)}"
        names = [*(f"key_{index}" for index in range(len(keys))), "position", *["value"] * bool(field)]
        sources = [*keys, "position", *[field] * bool(field)]
        rows = f"journal JOIN places USING (seq) WHERE {seen_by(cast(Kind, kind))}"
        for name, source in zip(names, sources, strict=True):
            column = f"unnest(list_distinct({ENTRY_KEYS[source]}))" if source in ENTRY_KEYS else f'"{source}"'
            rows = f"(SELECT *, {column} AS new_{name} FROM {rows})"
        listed = ", ".join(names)
        self._sqlite.execute(f"CREATE TABLE {table} ({listed}, PRIMARY KEY ({listed})) WITHOUT ROWID")
        found = self._journal.execute(
            f"SELECT {', '.join(f'new_{name}' for name in names)} FROM {rows} ORDER BY ALL"
        )
        while batch := found.fetchmany(_LOADED_AT_ONCE):
            self._sqlite.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})", batch)
        self._sqlite.commit()
        equal = "".join(f"key_{index} = ? AND " for index in range(len(keys)))
        self._queries[shape] = f"SELECT {result} FROM {table} WHERE {equal}position BETWEEN ? AND ?"
        self.loading_seconds += perf_counter() - started
        return self._queries[shape]


_KEY_FIELDS = ("run", "harness", "repo", "path", "subject")


@dataclass
class Verdict:
    """What the product must agree with, for one rule."""

    fires: list[tuple[int, str]] = field(default_factory=list)
    """Each fire's `seq` and target."""
    suppressed: int = 0
    eval_errors: int = 0


@dataclass
class BaselineReplay:
    """What the baseline found, and how long that took."""

    seconds: float
    """The time spent on evaluation and cooldowns, without any loading."""
    verdicts: dict[str, Verdict]


def verdicts_of(backtest: Mapping[str, Any]) -> dict[str, Verdict]:
    """Read the JSON of the product's backtest."""
    return {
        rule["rule"]: Verdict(
            [(fire["seq"], fire["target"]) for fire in rule["fires"]], rule["suppressed"], rule["eval_errors"]
        )
        for rule in backtest["rules"]
    }


def replay(journal: Database, rule_files: Sequence[Path]) -> BaselineReplay:
    rules = [_Rule(tomllib.loads(path.read_text(encoding="utf-8"))) for path in rule_files]
    with closing(Windows(journal)) as windows:
        seconds = sum(
            _replay_kind(journal, windows, kind, [rule for rule in rules if rule.on == kind])
            for kind in sorted({rule.on for rule in rules})
        )
    return BaselineReplay(seconds - windows.loading_seconds, {rule.name: rule.verdict for rule in rules})


def invokes(wanted: str, commands: Sequence[str]) -> bool:
    """Word by word, for a `wanted` whose options come last and have no values."""
    program, *words = _words(wanted)

    def runs(first: str = "", *given: str) -> bool:
        rest = iter(given)
        letters = "".join(each for each in given if each[:1] == "-" and each[:2] != "--")

        def has(word: str) -> bool:
            if word.startswith("--"):
                return any(each.partition("=")[0] == word for each in given)
            if word.startswith("-"):
                return set(word) <= set(letters)
            return word in rest  # It uses up the words that it passes.

        return first.split("/")[-1] == program and all(map(has, words))

    return any(runs(*_words(command)) for command in commands)


@cache
def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # A long command is stored clipped, perhaps inside quotes.
        return command.split()


def _in_plain_cel(when: str) -> str:
    """With days as hours, and `invokes` given the commands."""
    when = re.sub(r'(?<=duration\(")(\d+)d(?=")', lambda days: f"{24 * int(days[1])}h", when)
    return re.sub(r"""\binvokes\((["']).*?\1""", r"\g<0>, event.commands", when)


class _Rule:
    def __init__(self, keys: Mapping[str, str]) -> None:
        self.name, self.on, self.when = keys["name"], cast(Kind, keys["on"]), _in_plain_cel(keys["when"])
        self.verdict = Verdict()
        self._target = keys["target"]
        self._cooldown = 0 if keys["level"] in ("ask", "deny") else parse_duration(keys.get("cooldown", "1h"))
        self._quiet_until: dict[str, int] = {}

    def matched(self, seq: int, now: int, row: Mapping[str, str]) -> None:
        key = self._key(row)
        if now < self._quiet_until.get(key, now):
            self.verdict.suppressed += 1
        else:
            self._quiet_until[key] = now + self._cooldown
            self.verdict.fires.append((seq, key))

    def _key(self, row: Mapping[str, str]) -> str:
        if self._target != "node":
            return "fleet" if self._target == "fleet" else row[self._target]
        if self.on == "graph_event" and row["path"]:
            return file_node(row["repo"], row["path"])
        return row["subject"] or (row["run"] and run_node(row["run"]))


def _replay_kind(journal: Database, windows: Windows, kind: Kind, rules: list[_Rule]) -> float:
    # Each field is a variable of its own, and only those in use are bound: this was the fastest way found
    # to hand a row to the library. All rules share the row's one activation.
    fields = sorted({name for rule in rules for name in re.findall(r"\bevent\.(\w+)", rule.when)})
    variables = [f"event.{name}" for name in fields]
    env = cel.NewEnv(variables=dict.fromkeys(variables, cel.Type.DYN), functions=_host_functions(windows))
    programs = [(env.compile(rule.when).eval, rule) for rule in rules]
    shown = SHOWN_AS.get(kind, {})
    read = "".join(f"{shown[name]!r}, " if name in shown else f'"{name}", ' for name in fields)
    query = (
        f"SELECT {read}{columns(_KEY_FIELDS)}, seq, position FROM journal JOIN places USING (seq) "
        f"WHERE {seen_by(kind)} AND position >= ? AND position < ? ORDER BY position"
    )
    windows.kind = "run_event" if shown else kind
    seconds = 0.0
    for first in range(0, len(windows.times), _BATCH):
        rows = journal.execute(query, [first, first + _BATCH]).fetchall()
        started = perf_counter()
        for row in rows:
            windows.position = row[-1]
            activation = env.Activation(dict(zip(variables, row, strict=False)))
            for evaluate, rule in programs:
                result = evaluate(activation).value()
                if result is True:
                    keys = dict(zip(_KEY_FIELDS, row[len(fields) :], strict=False))
                    rule.matched(row[-2], windows.times[row[-1]], keys)
                elif result is not False:
                    rule.verdict.eval_errors += 1
        seconds += perf_counter() - started
    return seconds


def _host_functions(windows: Windows) -> list[cel.FunctionDecl]:
    types = cel.Type
    selector = types.Map(types.STRING, types.DYN)

    def declare(function: Callable[..., object], result: cel.Type, *parameters: cel.Type) -> cel.FunctionDecl:
        overload = cel.Overload(function.__name__, result, [*parameters, types.DURATION], impl=function)
        return cel.FunctionDecl(function.__name__, [overload])

    invoking = cel.Overload("invokes", types.BOOL, [types.STRING, types.List(types.STRING)], impl=invokes)
    return [
        cel.FunctionDecl("invokes", [invoking]),
        declare(windows.count, types.INT, selector),
        declare(windows.exists, types.BOOL, selector),
        declare(windows.count_since, types.INT, selector, selector),
        declare(windows.distinct, types.INT, types.STRING, selector),
        declare(windows.sum, types.INT, types.STRING, selector),
    ]
