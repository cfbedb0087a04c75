import random
import re
from pathlib import Path

import pytest

from harness_policy.times import HOUR, MINUTE
from policy_engine.cel.errors import CelError
from policy_engine.cel.parser.grammar import cel_parser
from policy_engine.cel.program import compile_expression
from policy_engine.cel.tree import fields_read, has_aggregate
from tests.policy_engine.cel import generator
from tests.policy_engine.cel.case_files import blocks, diagnosis

ANY = 'exists({}, duration("1h"))'


def refusal(source, kind="run_event"):
    with pytest.raises(CelError) as caught:
        compile_expression(source, kind)
    return caught.value


@pytest.mark.parametrize("block", blocks("errors.txt"))
def test_errors(block):
    assert diagnosis(block.splitlines()[0]) == block


def test_conjuncts_and_aggregates():
    source = """(event.tokens + 1) * 2 > 3 && (true && // both
        count_since({"run": event.run}, {"mark": "error"}, duration("2h")) > 1)
        && distinct("flag", {"is_error": now > now}, duration("1m")) > 2"""
    program = compile_expression(source, "run_event")
    assert [source[node.start : node.end] for node in program.conjuncts[:2]] == [
        "(event.tokens + 1) * 2 > 3",
        "true",
    ]
    assert [has_aggregate(node) for node in program.conjuncts] == [False, False, True, True]
    assert [(call.index, call.function, call.field, call.window) for call in program.aggregates] == [
        (0, "count_since", None, 2 * HOUR),
        (1, "distinct", "flag", MINUTE),
    ]
    assert [(key, node.value) for key, node in program.aggregates[0].reset] == [
        ("kind", "run_event"),
        ("mark", "error"),
    ]
    assert fields_read(program.root) == {"tokens", "run", "time_us"}


def test_a_tick_rule_names_the_kind_that_it_counts():
    assert "name the kind" in refusal(ANY, "tick").message
    assert compile_expression(
        'exists({"kind": "fact_event", "stance": "x"}, duration("1h"))', "tick"
    ).aggregates


@pytest.mark.parametrize(
    ("source", "cost"),
    [
        ("event.tokens > 1", 3),
        ("true && true && true", 5),
        ('count({"run": event.run}, duration("1h")) > 1', 103),
        ('event.paths.all(p, p == "")', 1 + 64 * 3),
        ('(event.paths + ["a"]).all(p, p == "")', 4 + 65 * 3),
        ("[[1, 2, 3], [4]].all(row, row.all(n, n > 0))", 7 + 2 * (1 + 3 * 3)),
    ],
)
def test_cost(source, cost):
    assert compile_expression(source, "run_event").cost == cost


@pytest.mark.parametrize(
    ("loads", "refused", "words"),
    [
        ("true" + " " * 4092, "true" + " " * 4093, "4,096 characters"),
        ("(" * 32 + "true" + ")" * 32, "(" * 33 + "true" + ")" * 33, "32 levels"),
        ("!" * 32 + "true", "!" * 33 + "true", "32 levels"),
        ("&&".join([ANY] * 8), "&&".join([ANY] * 9), "8 aggregate"),
        (
            *(f"event.paths.all(p, true{'&&true' * 38}) && 1 in [{'1,' * n}]" for n in (67, 68)),
            "5,000, found 5,001",
        ),
    ],
    ids=["length", "brackets", "depth", "aggregates", "cost"],
)
def test_limits_are_exact(loads, refused, words):
    compile_expression(loads, "run_event")
    assert words in refusal(refused).message


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "expected a value"),
        ("// only a comment", "expected a value"),
        ("(" * 10_000 + "true" + ")" * 10_000, "4,096 characters"),
        ("[" * 2000 + "]" * 2000, "32 levels"),
        ("!" * 4000 + "true", "32 levels"),
        ("1+" * 2000 + "1>0", "32 levels"),
        ("event" + ".a" * 2000, "32 levels"),
        ("true?true:" * 400 + "true", "32 levels"),
        ('"' + "\\" * 4000, "closing"),
        ("9" * 4000, "64-bit"),
        ('"\ud800" == ""', r"\ud800"),
        ("\x1b[2J", r"\x1b"),
        ("[1][0,] == 1", "found `,`"),
        ("[1].all(x," * 20 + "true" + ")" * 20, "too many macros"),
        ("[event.tool]" + ".map(s, s + s)" * 20 + " == []", "could grow"),
    ],
    ids=range(15),
)
def test_outlandish_text_is_refused(source, words):
    assert words in refusal(source).message


@pytest.mark.slow
def test_garbage_gives_only_cel_errors():
    rng = random.Random(1)
    seeds = [block.splitlines()[-3] for block in blocks("errors.txt")]
    seeds += [block.splitlines()[-1] for block in blocks("normal_forms.txt")]
    seeds += [generator.expression(rng, "bool", 2) for _ in range(60)]
    pieces = [re.findall(r'"\w*"|\w+|.', seed) for seed in seeds if "matches" not in seed]
    pool = [piece for seed in pieces for piece in seed] + [
        "\0",
        "\n",
        "[]",
        "{}",
        "()",
        "'''",
        "\ufeff",
        "²",
    ] * 20
    loaded = 0
    for _ in range(4000):
        mutant = list(rng.choice(pieces))
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(mutant) + 1)
            mutant[at : at + rng.choice([0, 1, 1, 3])] = rng.choices(pool, k=rng.randint(0, 1))
        source = "".join(mutant)
        try:
            compile_expression(source, rng.choice(["run_event", "run_event", "graph_event", "tick"]))
            loaded += 1
        except CelError as error:
            assert 0 <= error.start <= error.end <= len(source) and error.message.isprintable(), source
    assert loaded > 50


@pytest.mark.slow
def test_the_parser_is_saved_and_survives_damage_and_an_unwritable_folder(tmp_path):
    make = cel_parser.__wrapped__
    tree = make(tmp_path).parse("a + 1")
    (saved,) = tmp_path.iterdir()
    first = saved.stat().st_ino
    assert make(tmp_path).parse("a + 1") == tree and saved.stat().st_ino == first
    saved.write_bytes(saved.read_bytes()[:100])
    assert make(tmp_path).parse("a + 1") == tree and saved.stat().st_size > 100
    assert make(saved / "not a folder").parse("a + 1") == tree


def test_the_examples_in_the_manual_load_without_warnings():
    manual = (Path(__file__).parents[3] / "docs/rules/rule-files.md").read_text(encoding="utf-8")
    examples = [
        text for block in re.findall(r"```cel\n(.*?)```", manual, re.DOTALL) for text in block.split("\n\n")
    ]
    assert len(examples) > 5
    for example in examples:
        kind = re.search(r'on = "(\w+)"', example)
        assert compile_expression(example, kind[1] if kind else "run_event").warnings == ()
