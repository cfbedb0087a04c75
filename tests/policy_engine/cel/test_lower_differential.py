"""The SQL gives what Google's C++ CEL gives, errors included.

For a longer run: `python -m tests.policy_engine.cel.test_lower_differential FIRST_SEED SEEDS`.
"""

import random
import sys
from collections import Counter
from datetime import datetime, timedelta
from itertools import product

import duckdb
import pytest
from cel_expr_python import cel

from harness_policy.store.database import blank_database
from harness_policy.store.sql import run
from harness_policy.times import to_micros
from policy_engine.cel.errors import CelError
from policy_engine.cel.lower import failure_causes, lower
from policy_engine.cel.program import compile_expression
from policy_engine.cel.tree import BOOL
from tests.policy_engine.cel import generator
from tests.seeds import seeds

EXPRESSIONS_PER_SEED = 250
EVENTS = 16
LIMITS = ("expected a cost", "is given twice", "could grow", "too many macros", "4,096 characters", "RE2")
UNDECIDED = object()
"""On a repeated map key the oracle gives up the whole evaluation, where CEL has an error like any other."""

_TYPES = {
    "string": ("VARCHAR", cel.Type.STRING),
    "int": ("BIGINT", cel.Type.INT),
    "bool": ("BOOLEAN", cel.Type.BOOL),
    ("list", "string"): ("VARCHAR[]", cel.Type.List(cel.Type.STRING)),
}
ORACLE = cel.NewEnv(
    variables={"now": cel.Type.TIMESTAMP}
    | {f"event.{name}": _TYPES[held][1] for name, held in generator.FIELDS.items()}
)


def comparable(value):
    """Tells 0.0 from -0.0 and 1 from true, and holds NaN equal to itself."""
    match value:
        case datetime():
            return repr(to_micros(value))
        case timedelta():
            return repr(value // timedelta(microseconds=1))
        case bytearray():
            return repr(bytes(value))
        case list():
            return [comparable(entry) for entry in value]
        case dict():
            return {key: comparable(entry) for key, entry in value.items()}
    return None if value is None else repr(value)


def expected(source, activations):
    compiled = ORACLE.compile(source)
    return [evaluated(compiled, activation) for activation in activations]


def evaluated(compiled, activation):
    try:
        result = compiled.eval(activation)
    except RuntimeError as error:
        assert "duplicate key" in str(error)
        return UNDECIDED
    return None if result.type() == cel.Type.ERROR else comparable(result.plain_value())


def store(db, events):
    columns = ", ".join(f"{name} {_TYPES[held][0]}" for name, held in generator.FIELDS.items())
    db.execute(f"CREATE TABLE e (n BIGINT, {columns}, time_us BIGINT); SET threads = 1")
    rows = [[n, *map(event.get, generator.FIELDS), to_micros(event["now"])] for n, event in enumerate(events)]
    db.execute(
        f"INSERT INTO e SELECT {', '.join(['unnest(?)'] * len(rows[0]))}",
        [*map(list, zip(*rows, strict=True))],
    )


def differences(sources, events, tally):
    activations = [
        ORACLE.Activation(
            {name if name == "now" else f"event.{name}": value for name, value in event.items()}
        )
        for event in events
    ]
    with blank_database() as db:
        store(db, events)
        for source in sources:
            try:
                program = compile_expression(f"[{source}] == []", "run_event")
            except CelError as error:
                assert any(limit in error.message for limit in LIMITS), source
                continue
            want = expected(source, activations)
            if UNDECIDED not in want:
                tally.update(expressions=1, results=len(want), errors=want.count(None))
                yield from ((source, fault) for fault in faults(db, program, events, want))


def faults(db, program, events, want):
    node, values = program.root.arguments[0].arguments[0], {}
    sql = lower(node, values)
    try:
        got = [
            comparable(value) for (value,) in run(db, f"SELECT {sql} FROM e ORDER BY n", values).fetchall()
        ]
        if node.type == BOOL:  # DuckDB rewrites filters more freely than it does select lists
            kept = run(db, f"SELECT n FROM e WHERE {sql} ORDER BY n", values).fetchall()
            if kept != [(n,) for n, result in enumerate(want) if result == "True"]:
                yield "differs as a filter"
    except duckdb.Error as error:
        yield error
        return
    if got != want:
        yield next(case for case in zip(got, want, events, strict=True) if case[0] != case[1])
    if None in want and not failure_causes(program.root):
        yield "fails with no cause"


def random_differences(seed, tally):
    rng = random.Random(seed)
    types = [
        "bool" if rng.random() < 0.5 else generator.random_type(rng) for _ in range(EXPRESSIONS_PER_SEED)
    ]
    sources = [generator.expression(rng, wanted, rng.choice([1, 1, 2, 2, 3, 4])) for wanted in types]
    return differences(sources, [generator.event(rng) for _ in range(EVENTS)], tally)


@pytest.mark.parametrize("seed", seeds(3))
def test_random_expressions(seed):
    tally = Counter()
    assert list(random_differences(seed, tally)) == []
    assert tally["expressions"] > EXPRESSIONS_PER_SEED * 0.8
    assert 0.05 < tally["errors"] / tally["results"] < 0.5


def agree_everywhere(sources, **choices):
    """On every combination of the fields' values."""
    base, tally = generator.event(random.Random(0)), Counter()
    events = [base | dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    assert list(differences(sources, events, tally)) == []
    assert tally["expressions"] == len(sources)


def test_every_pair_of_extreme_numbers():
    pairs = [
        ("event.tokens", "event.exit_code"),
        ("event.tokens", "-1"),
        ("-9223372036854775808", "event.tokens"),
    ]
    pairs += [("uint(event.tokens) * 2u", "uint(event.exit_code)")]
    pairs += [("(double(event.tokens) / 0.0)", "(1.0 / double(event.exit_code))")]
    sources = [
        f"{left} {sign} {right}"
        for left, right in pairs
        for sign in ("+", "-", "*", "/", "%", "<", ">=", "==", "!=")
        if sign != "%" or "double" not in left
    ]
    sources += [
        "-event.tokens",
        "-(-9223372036854775808)",
        "string(timestamp(event.tokens))",
        "[1, 2][event.tokens]",
    ]
    sources += [f"{whole}(double(event.tokens) * 2.0 / double(event.exit_code))" for whole in ("int", "uint")]
    agree_everywhere(sources, tokens=set(generator.INTS), exit_code=set(generator.INTS))


def test_overflow_survives_algebra():
    """DuckDB simplifies arithmetic on constants as if it could not overflow."""
    inner = [
        "event.tokens + 1",
        "-1 + event.tokens",
        "event.tokens * 2",
        "-event.tokens",
        "event.tokens / -1",
    ]
    outer = [
        "(@) - 1 > 2",
        "(@) + 1 != 2",
        "(@) * 0 == 0",
        "(@) / 2 <= 1",
        "-(@) < 5",
        "(@) == (@)",
        "(@) > 0",
    ]
    outer += ["(@) - (@) == 0", "(@) % 1 == 0", "(@) <= 9223372036854775807", "(@) > 0 || (@) <= 0"]
    agree_everywhere(
        [form.replace("@", part) for form in outer for part in inner], tokens=set(generator.INTS)
    )


@pytest.mark.slow
def test_every_awkward_string():
    sources = [f"event.tool.matches({pattern})" for pattern in generator.WORDS["pattern"]]
    sources += [f"{name}(event.tool)" for name in ("int", "uint", "double", "bool", "bytes", "size")]
    agree_everywhere(sources, tool=generator.INPUT_STRINGS)


if __name__ == "__main__":
    total = Counter()
    first, count = map(int, sys.argv[1:])
    for number in range(first, first + count):
        for difference in random_differences(number, total):
            total["differences"] += 1
            print(number, *difference, flush=True)
    print(dict(total))
