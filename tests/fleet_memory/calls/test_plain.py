import random
import shlex

import pytest

from fleet_memory.calls.shell.parsing import syntax
from fleet_memory.calls.shell.parsing.grammar import plain_commands

PROGRAMS = shlex.split("git ./x /a/b . a-b a.b test let ifx time if export a=1 ! 2")
PIECES = [
    *shlex.split("a b1 2 0x1 - -- -f = == . / : , * + @ _ x=1 in do 1..3") * 3,
    *["''", '""', "'a b'", '"a b"', '" "', '"#"', "'\"'", '"\'"', "'$(a)'", '"a|b"', '"(!)"'] * 2,
    *["#", "é", "\\", "$x", '"$(a)"', '"`a`"', '"\\""', "'", "\n", "\t", ">f", "<f", "&", "{a,b}", "~"],
]
ENDINGS = ["", "", "", " ", " 2>&1", " 2>/dev/null"]
OPERATORS = [" && ", "&&", " | ", "|", " || ", "; ", ";", " |& ", ";;"]


def script(chance):
    parts = []
    for _ in range(chance.randint(1, 3)):
        words = [
            "".join(chance.choices(PIECES, k=chance.choice([1, 1, 2, 3])))
            for _ in range(chance.randint(0, 3))
        ]
        parts += [
            " ".join([chance.choice(PROGRAMS), *words]),
            chance.choice(ENDINGS),
            chance.choice(OPERATORS),
        ]
    return "".join(parts[:-1])


def test_a_plain_script_gives_the_steps_that_the_parser_gives(monkeypatch):
    chance = random.Random(1)
    scripts = (script(chance) for _ in range(12_000))
    quick = {text: syntax.parse(text) for text in scripts if plain_commands(text)}
    assert len(quick) > 1_000
    monkeypatch.setattr(syntax, "plain_commands", lambda _: None)
    for text, steps in quick.items():
        assert steps == syntax.parse(text), text


@pytest.mark.parametrize("text", ["a &&", "a > f", "a $x", "A=1 b", "a\nb", "a 'b", "if a; then b; fi"])
def test_anything_else_is_left_to_the_parser(text):
    assert plain_commands(text) is None
