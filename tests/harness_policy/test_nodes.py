import sys
from random import Random

import pytest

from harness_policy.errors import UsageError
from harness_policy.nodes import Node, encode_part, node_id, parse_node, run_node


def test_any_parts_come_back_from_their_id():
    random = Random(1)
    for kind in ("run", "file", "branch", "train") * 50:
        parts = tuple("".join(random.choices("a%#@:/ \n\u3000é2", k=random.randint(1, 6))) for _ in range(2))
        assert parse_node(node_id(kind, *parts)) == Node(kind, parts)


def test_every_kind_of_space_is_encoded():
    spaces = "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))
    assert encode_part(spaces).count("%") == len(spaces.encode())


@pytest.mark.parametrize(
    ("typed", "meant", "repo"),
    [
        ("file:h/o/n:my notes.md", "file:h/o/n:my%20notes.md", "h/o/n"),
        ("run:a#b#3", run_node("a#b#3"), ""),
        ("run:alone", run_node("alone"), ""),
        ("dependency:npm/@types/node", "dependency:npm/%40types/node", ""),
        ("pull_request:h/o/n#7", "pull_request:h/o/n#7", "h/o/n"),
        ("repo:h/o/n", "repo:h/o/n", "h/o/n"),
        ("file:r:caf\udce9", "file:r:caf\\udce9", "r"),
    ],
)
def test_an_id_may_be_typed_without_its_encoding(typed, meant, repo):
    assert (parse_node(typed).id, parse_node(typed).repo) == (meant, repo)


@pytest.mark.parametrize(
    ("typed", "remedy"),
    [
        ("app.py", "the kinds are harness, run"),
        ("fiel:r:p", 'did you mean "file"'),
        ("file:h/o/n", "write file:<repo>:<path>"),
        ("tool:", "write tool:<name>"),
        ("commit:h/o/n@abc123", "a full hash"),
        ("pull_request:h/o/n#x", "a number"),
    ],
)
def test_a_bad_id_is_told_its_form(typed, remedy):
    with pytest.raises(UsageError, match=remedy):
        parse_node(typed)
