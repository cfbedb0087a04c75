import pytest

from fleet_memory.facts.support import parse_weights, record_factor
from harness_policy.errors import RefusedError
from tests.fleet_memory.facts.fleet import WEIGHTS

SECOND_BENCHMARK = f"""
[benchmarks.second]
source = "second.json"
sha256 = "{"1" * 64}"
scores = {{ "ant-2" = 10, "Bee 2" = 20, "ant-2.5" = 20 }}
"""


@pytest.mark.parametrize(
    ("model", "family", "start"),
    [
        ("ant-2", "ant", 1.0),
        ("bee-2", "bee", 1.25),
        ("bee-1", "bee", 0.5),
        ("maker/Ant-2-5-20260101[1m]", "ant", 1.5),
        ("ant-3", "ant", 0.25),
        ("", "", 0.25),
    ],
)
def test_a_model_starts_by_its_mean_normalised_score(model, family, start):
    weights = parse_weights(WEIGHTS + SECOND_BENCHMARK, "weights")
    assert (weights.family(model), weights.start(model)) == (family, start)


def test_a_pattern_keeps_its_brackets():
    weights = parse_weights('families = { o = ["o[0-9]"] }', "weights")
    assert [weights.family(each) for each in ("o3", "o", "ox")] == ["o", "", ""]


def test_a_record_stays_within_its_bounds():
    assert [record_factor(0, 0), record_factor(0, 5), record_factor(0, 99)] == [1, 0.5, 0.25]
    assert 1.24 < record_factor(999, 0) <= 1.25


@pytest.mark.parametrize(
    ("good", "bad", "line"), [("= 80", "= nan", 9), ("source", "sorce", 7), ("]\nant", "\nant", 2)]
)
def test_a_fault_names_its_line(good, bad, line):
    with pytest.raises(RefusedError, match=f"weights:{line}: "):
        parse_weights(WEIGHTS.replace(good, bad), "weights")
