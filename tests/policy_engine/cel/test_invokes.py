"""`invokes` in the query, in the prefilter and by a naive reading of its definition."""

import random
import shlex

import duckdb
import pytest

from policy_engine.cel.errors import CelError
from policy_engine.cel.lower import lower
from policy_engine.cel.program import compile_expression
from policy_engine.live.prefilter import Prefilter
from tools.benchmarks.baseline import invokes

DB = duckdb.connect()


def verdicts(source, lists):
    """The query's value at each list of commands. The prefilter must rule out exactly the others."""
    program, values = compile_expression(source, "call"), {}
    sql = lower(program.root, values)
    query = f"SELECT {sql} FROM (SELECT unnest($lists::VARCHAR[][]) AS commands) e"
    found = [value for (value,) in DB.execute(query, {**values, "lists": lists}).fetchall()]
    assert [Prefilter(program).passes({"commands": each}) for each in lists] == found
    return found


@pytest.mark.parametrize(
    ("wanted", "matching", "others"),
    [
        (
            "docker compose down -v",
            [
                "docker compose down -v",
                "/usr/bin/docker compose -f a.yml -v down",
                "'/a b/docker' compose down -tv",
            ],
            [
                "docker compose down",
                "docker down compose -v",
                "echo docker compose down -v",
                "docker 'compose down -v'",
                "docker compose down --volumes",
                "docker-x compose down -v",
                "docker compose down 'a -v b'",
            ],
        ),
        ("rm -rf ~", ["rm -fr ~", "rm -r -f '~'", "rm ~ -rvf"], ["rm -r ~", "rm -rf ~/a", "rm --rf ~"]),
        (
            "git push --force",
            ["git -C a push o --force", "git push --force=x"],
            ["git push --force-with-lease"],
        ),
        (
            "kubectl delete --context prod",
            ["kubectl --context prod delete a", "kubectl delete --context=prod"],
            ["kubectl delete --context dev"],
        ),
        (
            "kubectl --context=prod",
            ["kubectl a --context prod", "kubectl --context=prod"],
            ["kubectl --context=prod2"],
        ),
        ("curl -X DELETE", ["curl -XDELETE u", "curl u -X DELETE"], ["curl -X GET"]),
        ("find -delete", ["find . -delete"], ["find . -depth -ls -type f"]),
        (
            "prisma migrate reset",
            ["prisma@5 migrate reset"],
            ["prisma generate", "x 'it'\"'\"'s prisma migrate reset'"],
        ),
        ("curl '--data a(b)'", ["curl '--data a(b)' u"], ["curl --data u"]),
        ("a.b c*", ["a.b c*"], ["axb c*", "a.b cc"]),
    ],
)
def test_what_matches(wanted, matching, others):
    lists = [["ls", command] for command in matching + others] + [[]]
    assert verdicts(f'invokes("{wanted}")', lists) == [True] * len(matching) + [False] * (len(others) + 1)


@pytest.mark.slow
def test_it_agrees_with_the_naive_reading():
    draw = random.Random(14)
    words = ["a", "b", "c", "a b", "it's a", "-x", "-y", "-xy", "--long", "--long=a", "--longer", "é", ""]
    lists = [
        [
            shlex.join([draw.choice(["p", "/bin/p", "q"]), *draw.choices(words, k=draw.randrange(6))])
            for _ in "12"
        ]
        for _ in range(200)
    ]
    for _ in range(30):
        options = draw.sample(["-x", "-yx", "--long"], draw.randrange(3))
        wanted = shlex.join(["p", *draw.choices(["a", "b", "a b", "é"], k=draw.randrange(3)), *options])
        assert verdicts(f'invokes("{wanted}")', lists) == [invokes(wanted, each) for each in lists], wanted


@pytest.mark.parametrize(
    "source",
    [
        'event.commands.exists(c, c.matches("(?i)drop\\\\s+table"))',
        'size(event.commands) > 1 && !event.commands.all(c, c.startsWith("l"))',
        "event.commands.exists(c, ['ls'].exists(d, size(d) < size(c)))",
    ],
)
def test_the_prefilter_is_exact_on_macros_and_patterns(source):
    assert verdicts(source, [[], ["ls"], ["lé", "la"], ["ls", "psql -c 'Drop  table a'"]]) == [False] * 3 + [
        True
    ]


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ("invokes(event.tool)", "call", "a string literal as the command"),
        ('invokes("a", "b")', "call", r"found invokes\(string, string\)"),
        ('event.tool.invokes("a")', "call", r'expected invokes\("program'),
        ('invokes(" ")', "call", "a program first"),
        ('invokes("-rf")', "call", "a program first"),
        ('invokes("a \'b")', "call", "never closed"),
        ('invokes("curl | sh")', "call", "one simple command"),
        (f'invokes("{"a " * 17}")', "call", "at most 16 words"),
        ('invokes("a")', "turn_end", "has no commands"),
    ],
)
def test_load_errors(source, kind, message):
    with pytest.raises(CelError, match=message):
        compile_expression(source, kind)


def test_the_hashed_text_and_the_warning_of_a_wrapper():
    program = compile_expression("invokes( 'npx prisma' )", "run_event")
    assert program.normalised == 'invokes("npx prisma")'
    assert 'stored without "npx"' in program.warnings[0].message
