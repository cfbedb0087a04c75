"""Random rules and histories, and a naive row-by-row evaluator that shares no code with the engine.

A random expression is a pair: its CEL text, and a Python function that gives its value or ERROR.
"""

import json
import operator
from dataclasses import dataclass

from harness_policy.nodes import file_node, run_node
from harness_policy.times import MINUTE, SECOND
from tests.support import START, make_rule, row, store_rows

ERROR = None
AFTER_EVERY_ROW = float("inf")

CHOICES = {
    "harness": ["a", "b", ""],
    "run": ["a#1", "a#2", "b#1"],
    "repo": ["r", "s", ""],
    "digest": ["x", "y", ""],
    "is_error": [True, False],
    "path": ["p", "q", "r", ""],
    "flag": ["push", "commit"],
    "type": ["tool", "attempt", "mark", "edge_added"],
}
LISTS = {"path": "paths", "flag": "flags"}
KINDS = ["run_event", "run_event", "run_event", "call", "call", "turn_end", "graph_event", "tick"]
ANSWERS = {"call": ["advise", "ask", "deny"], "turn_end": ["advise", "deny"]}
SHOWN_TYPES = {"call": "attempt", "turn_end": "mark"}
COMPARISONS = {">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}


def random_rows(random, count):
    """Times on a coarse grid, a microsecond off now and then, so that ties and exact edges are common."""
    rows = []
    for _ in range(count):
        at = START + random.randrange(40) * 30 * SECOND + random.choice([0, 0, 0, 0, 1, -1])
        fields = {
            name: random.choice(CHOICES[name]) for name in ("harness", "run", "repo", "digest", "is_error")
        }
        event_type = random.choice(["tool"] * 4 + ["call", "call", "attempt", "mark", "mark", "edge_added"])
        if event_type == "mark":
            fields["mark"] = random.choice(["turn-end", "turn-end", "compaction"])
        paths = random.choices(CHOICES["path"], k=random.randrange(2 if event_type == "edge_added" else 4))
        flags = random.choices(CHOICES["flag"], k=random.randrange(3))
        rows.append(row(at, event_type, paths=paths, flags=flags, tokens=random.randrange(-1, 5), **fields))
    return rows


def random_history(db, random, count=60):
    """Store random rows in several imports that overlap in time, and return them in journal order."""
    rows = [each for _ in range(3) for each in store_rows(db, random_rows(random, count // 3))]
    return sorted(rows, key=lambda each: (each["at_us"], each["seq"]))


@dataclass
class Aggregate:
    function: str
    field: str
    selector: dict
    reset: dict
    window: int

    def text(self):
        arguments = [f'"{self.field}"'] if self.field else []
        for selector in filter(None, (self.selector, self.reset)):
            arguments.append("{" + ", ".join(f'"{key}": {text}' for key, (text, _) in selector.items()) + "}")
        return f'{self.function}({", ".join(arguments)}, duration("{self.window // SECOND}s"))'

    def counted(self, history, event, now, seq):
        """The rows that the aggregate is computed from, or ERROR."""
        selector, reset = (
            {key: value(event) for key, (_, value) in each.items()} for each in (self.selector, self.reset)
        )
        if any(value is ERROR for value in (*selector.values(), *reset.values())):
            return ERROR
        rows = []
        for each in history:
            if now - self.window < each["at_us"] and (each["at_us"], each["seq"]) <= (now, seq):
                if reset and _selects(reset, each):
                    rows = []
                elif _selects(selector, each):
                    rows.append(each)
        return rows

    def value(self, history, event, now, seq):
        rows = self.counted(history, event, now, seq)
        if rows is ERROR:
            return ERROR
        match self.function:
            case "exists":
                return bool(rows)
            case "sum":
                return sum(each["tokens"] for each in rows)
            case "distinct":
                return len({value for each in rows for value in _entries(each, self.field)} - {""})
        return len(rows)


def _entries(each, key):
    return each[LISTS[key]] if key in LISTS else [each[key]]


def sees(kind, each):
    """Whether rules on `kind` are evaluated at the row, and selectors of that kind count it."""
    if kind == "call":
        return each["type"] in ("attempt", "call")
    if kind == "turn_end":
        return each["type"] == "mark" and each["mark"] == "turn-end"
    return each["kind"] == kind


def _selects(selector, each):
    return all(
        sees(value, each) if key == "kind" else value in _entries(each, key)
        for key, value in selector.items()
    )


def _constant(value):
    return json.dumps(value), lambda event: value


def _field(name):
    return f"event.{name}", lambda event: event[name]


def _random_selector(random, on):
    kind = random.choice(["run_event", "run_event", "run_event", "call", "graph_event"])
    keys = list(CHOICES) if kind == "run_event" else ["harness", "run", "repo", "path"]
    keys += ["digest", "flag"] * (kind == "call")
    selector = {"kind": _constant(kind)}
    for key in random.sample(keys, random.randrange(3)):
        options = [_constant(random.choice(CHOICES[key]))]
        if on != "tick" and key in ("harness", "run", "repo", "type", *["path"] * (on != "turn_end")):
            options += [_field(key)] * 2
        if (on, key) in (("run_event", "digest"), ("run_event", "is_error"), ("call", "digest")):
            options += [_field(key)] * 2
        if on in ("run_event", "call") and key in LISTS:
            name = LISTS[key]
            options.append((f"event.{name}[1]", lambda event, name=name: (event[name][1:] or [ERROR])[0]))
        if on != "tick" and key == "run":
            options.append(('event.harness + "#1"', lambda event: event["harness"] + "#1"))
        selector[key] = random.choice(options)
    return selector


def _random_aggregate(random, on):
    function = random.choice(["count", "distinct", "exists", "count_since", "sum"])
    selector, field = _random_selector(random, on), ""
    if function == "sum":
        field = "tokens"
        if selector["kind"][0] != '"call"':
            selector["kind"] = _constant("run_event")
    elif function == "distinct":
        of_runs = ["tokens", "is_error"] if selector["kind"][0] == '"run_event"' else []
        field = random.choice(["run", "harness", "path", *of_runs])
    reset = _random_selector(random, on) if function == "count_since" else {}
    return Aggregate(function, field, selector, reset, random.choice([60, 90, 120, 300, 3600]) * SECOND)


def random_streak(random):
    """A `count_since` of the usual form: both selectors take the same key from the event."""
    key = random.choice(["run", "harness", "path"])
    shared = {"kind": _constant("run_event"), key: _field(key)}
    reset = shared | {"digest": _constant("x")}
    return Aggregate("count_since", "", shared, reset, random.choice([90, 300, 3600]) * SECOND)


def _combine(values, absorbing):
    """CEL's && (absorbing False) and || (absorbing True)."""
    return absorbing if absorbing in values else ERROR if ERROR in values else not absorbing


class RandomRule:
    def __init__(self, random, on=None, level=None, aggregates=(), levels=("notify",)):
        """Without a `level` it has one of `levels`, or one that answers its kind."""
        self.on = on or random.choice(KINDS)
        level = level or random.choice([*levels, *ANSWERS.get(self.on, ())])
        self.aggregates = list(aggregates) or [
            _random_aggregate(random, self.on) for _ in range(random.choice([0, 1, 1, 1, 2, 3]))
        ]
        parts = [self._threshold(random, index) for index in range(len(self.aggregates))]
        if len(parts) > 1 and random.random() < 0.5:
            (left, first), (right, second), *rest = parts
            parts = [(f"({left} || {right})", lambda *at: _combine([first(*at), second(*at)], True)), *rest]
        self.conjuncts = [*random.sample(self._guards(), random.randrange(not parts, 3)), *parts]
        wider = ["repo", "node"] * (level not in ("hold", "stop")) + ["fleet"] * (level == "notify")
        self.target = random.choice(["run", "harness", *wider])
        cooldown = random.choice([60, 90, 180])
        self.cooldown = 0 if level in ("ask", "deny") else cooldown * SECOND
        self.when = " && ".join(text for text, _ in self.conjuncts)
        self.keys = {
            "on": self.on,
            "target": self.target,
            "level": level,
            "cooldown": f"{cooldown}s",
        }
        self.rule = make_rule(self.when, **self.keys)

    def _guards(self):
        guards = [
            ("now.getMinutes() % 3 != 0", lambda event, now, values: now // MINUTE % 60 % 3 != 0),
            ('event.type != "mark"', lambda event, now, values: event["type"] != "mark"),
        ]
        if self.on in ("run_event", "call"):
            guards += [
                ('"push" in event.flags', lambda event, now, values: "push" in event["flags"]),
                (
                    "4 / event.tokens > 1",
                    lambda event, now, values: 4 / event["tokens"] >= 2 if event["tokens"] else ERROR,
                ),
            ]
        return guards

    def _threshold(self, random, index):
        text = self.aggregates[index].text()
        if self.aggregates[index].function == "exists":
            sign, limit = "==", random.choice([True, False])
        else:
            sign, limit = random.choice(list(COMPARISONS)), random.choice([1, 1, 2, 2, 3, 5, 6])

        def holds(event, now, values):
            return ERROR if values[index] is ERROR else COMPARISONS[sign](values[index], limit)

        return f"{text} {sign} {json.dumps(limit)}", holds

    def evaluate(self, history, event, now, seq):
        """(True, False or ERROR; the aggregates' values)."""
        event = event | {"type": SHOWN_TYPES.get(self.on, event["type"])}
        values = [aggregate.value(history, event, now, seq) for aggregate in self.aggregates]
        return _combine([holds(event, now, values) for _, holds in self.conjuncts], False), values

    def key(self, event):
        if self.target == "fleet":
            return "fleet"
        if self.on == "tick" or self.target != "node":
            return event.get(self.target, "")
        if self.on == "graph_event" and event["path"]:
            return file_node(event["repo"], event["path"])
        return run_node(event["run"])

    def replay(self, history, since, until):
        """The fires as (event, key, values), the number suppressed, and the number of errors."""
        events = [each for each in history if sees(self.on, each) and since <= each["at_us"] <= until]
        if self.on == "tick":
            events = [{"type": "tick", "at_us": at, "seq": AFTER_EVERY_ROW} for at in _ticks(since, until)]
        fires, suppressed, errors, last = [], 0, 0, {}
        for event in events:
            now, key = event["at_us"], self.key(event)
            verdict, values = self.evaluate(history, event, now, event["seq"])
            if verdict is ERROR:
                errors += 1
            elif verdict and key in last and now < last[key] + self.cooldown:
                suppressed += 1
            elif verdict:
                last[key] = now
                fires.append((event, key, values))
        return fires, suppressed, errors

    def hold_end(self, history, event, until):
        false_since = None
        for tick in _ticks(event["at_us"], until) if self.aggregates else ():
            if self.evaluate(history, event, tick, AFTER_EVERY_ROW)[0] is not False:
                false_since = None
            elif false_since is None:
                false_since = tick
            elif tick - false_since >= self.cooldown:
                return tick
        return None


def _ticks(since, until):
    return [at for at in range(since // MINUTE * MINUTE, until + 1, MINUTE) if at >= since]
