import pytest

from fleet_memory.facts.anchor import parse_anchor, parse_anchors
from harness_policy.errors import UsageError

REPO = "forge.example/acme/a"


@pytest.mark.parametrize(
    ("typed", "kind", "written"),
    [
        ("./src//a b.py", "file", "src/a b.py"),
        ("a.py:3", "span", "a.py:3-3"),
        ("a.py#L3-L9", "span", "a.py:3-9"),
        (f"file:{REPO}:a.py:3-9", "span", "a.py:3-9"),
        ("dependency:npm/@types/node", "dependency", "dependency:npm/@types/node"),
        ("dependency:npm/@types/node@20.1", "dependency", "dependency:npm/@types/node@20.1"),
        ("agent:codex@0.50", "agent", "agent:codex@0.50"),
        (f"pull_request:{REPO}#7", "pull_request", "pull_request:7"),
    ],
)
def test_an_anchor_is_read_and_written_back(typed, kind, written):
    anchor = parse_anchor(typed, REPO)
    assert (anchor.kind, str(anchor), parse_anchor(written, REPO)) == (kind, written, anchor)


@pytest.mark.parametrize(
    "typed",
    ["", "/etc/hosts", "../a", "a.py:0", "a.py:9-3", "dependency:x", "agent:", "pull_request:x", "a\0"],
)
def test_a_bad_anchor_is_refused(typed):
    with pytest.raises(UsageError, match="is no anchor"):
        parse_anchor(typed, REPO)


def test_a_fact_has_eight_anchors_at_most():
    assert len(parse_anchors(list("abcdefgh"), REPO)) == 8
    with pytest.raises(UsageError, match="8 anchors"):
        parse_anchors(list("abcdefghi"), REPO)
