"""Replaying a whole journal row by row. It takes rules on events, not on ticks, that do not read `now`."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from cel_expr_python import cel

from harness_policy.nodes import file_node, run_node
from harness_policy.store.sql import Database, columns
from harness_policy.times import parse_duration
from tools.benchmarks.baseline.windows import Windows

_KEY_FIELDS = ("run", "harness", "repo", "path", "subject")
_BATCH = 100_000


@dataclass
class Verdict:
    """What the product must agree with, for one rule."""

    fires: list[tuple[int, str]] = field(default_factory=list)
    """Each fire's `seq` and target."""
    suppressed: int = 0
    eval_errors: int = 0


@dataclass
class Replay:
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


def replay(journal: Database, rule_files: Sequence[Path]) -> Replay:
    rules = [_Rule(tomllib.loads(path.read_text(encoding="utf-8"))) for path in rule_files]
    with closing(Windows(journal)) as windows:
        seconds = sum(
            _replay_kind(journal, windows, kind, [rule for rule in rules if rule.on == kind])
            for kind in sorted({rule.on for rule in rules})
        )
    return Replay(seconds - windows.loading_seconds, {rule.name: rule.verdict for rule in rules})


class _Rule:
    def __init__(self, keys: Mapping[str, str]) -> None:
        self.name, self.on, self.when = keys["name"], keys["on"], keys["when"]
        self.verdict = Verdict()
        self._target = keys["target"]
        self._cooldown = parse_duration(keys.get("cooldown", "1h"))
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


def _replay_kind(journal: Database, windows: Windows, kind: str, rules: list[_Rule]) -> float:
    # Each field is a variable of its own, and only those in use are bound: this was the fastest way found
    # to hand a row to the library. All rules share the row's one activation.
    fields = sorted({name for rule in rules for name in re.findall(r"\bevent\.(\w+)", rule.when)})
    variables = [f"event.{name}" for name in fields]
    env = cel.NewEnv(variables=dict.fromkeys(variables, cel.Type.DYN), functions=_host_functions(windows))
    programs = [(env.compile(rule.when).eval, rule) for rule in rules]
    query = (
        f"SELECT {columns([*fields, *_KEY_FIELDS])}, seq, position FROM journal JOIN places USING (seq) "
        "WHERE kind = ? AND position >= ? AND position < ? ORDER BY position"
    )
    windows.kind = kind
    seconds = 0.0
    for first in range(0, len(windows.times), _BATCH):
        rows = journal.execute(query, [kind, first, first + _BATCH]).fetchall()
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

    return [
        declare(windows.count, types.INT, selector),
        declare(windows.exists, types.BOOL, selector),
        declare(windows.count_since, types.INT, selector, selector),
        declare(windows.distinct, types.INT, types.STRING, selector),
        declare(windows.sum, types.INT, types.STRING, selector),
    ]
