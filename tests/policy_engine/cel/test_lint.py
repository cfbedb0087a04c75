import pytest

from policy_engine.cel.program import compile_expression
from tests.policy_engine.cel.case_files import blocks, diagnosis

OWN = {"kind": {"run_event"}}
EDGES = 'count({"kind": "graph_event", "edge": "edited", "path": "a", "run": event.run}, duration("1h"))'


@pytest.mark.parametrize("block", blocks("warnings.txt"))
def test_warnings(block):
    assert diagnosis(block.splitlines()[0]) == block


@pytest.mark.parametrize(
    ("source", "needs"),
    [
        ("event.is_error", [OWN]),
        ('event.type != "closed" && !(event.tool == "a")', [OWN]),
        (
            '"closed" == event.type && event.reason in ["a", "b"]',
            [{**OWN, "type": {"closed"}, "reason": {"a", "b"}}],
        ),
        ('event.tool == "a" || event.tool == "b" && event.run == "r"', [{**OWN, "tool": {"a", "b"}}]),
        ('event.tool in ["a", event.run]', [OWN]),
        (f"{EDGES} >= 1", [OWN, {"kind": {"graph_event"}, "edge": {"edited"}}]),
        (f"0 < {EDGES}", [OWN, {"kind": {"graph_event"}, "edge": {"edited"}}]),
        (f"{EDGES} == 0", [OWN]),
        (f"{EDGES} < 3", [OWN]),
        (f"{EDGES} > 3 || event.is_error", [OWN]),
        ('exists({"type": "mark"}, duration("1h"))', [OWN, {**OWN, "type": {"mark"}}]),
        ('!exists({"type": "mark"}, duration("1h"))', [OWN]),
    ],
)
def test_needs(source, needs):
    assert list(compile_expression(source, "run_event").needs) == needs
