import pytest

from harness_policy.store.database import scratch_store
from harness_policy.store.sql import run, scalar
from policy_engine.cel.errors import CelError
from policy_engine.cel.lower import failure_causes, lower
from policy_engine.cel.program import compile_expression
from tests.policy_engine.cel.case_files import blocks


@pytest.fixture(scope="module")
def journal():
    with scratch_store() as db:
        columns = "seq, time_us, at_us, origin, id, id_hash, kind, type, tool, paths"
        row = "1, 1, 1, 'native', 'e1', 1, 'run_event', 'tool', ?, ['x', 'y']"
        yield db.execute(f"INSERT INTO journal ({columns}) VALUES ({row})", ["a\0b"])


def lowered(source):
    values = {}
    return lower(compile_expression(source, "run_event").root, values), values


@pytest.mark.parametrize("line", blocks("values.txt")[0].splitlines()[1:])
def test_values(journal, line):
    value, source = line.split(maxsplit=1)
    sql, values = lowered(source)
    assert (
        scalar(journal, f"SELECT {sql} FROM journal e", values)
        is {"true": True, "false": False, "error": None}[value]
    )


def test_common_forms_are_plain_and_bind_their_literals():
    source = 'event.type == "tool" && (event.action in ["edit", "exec"] || "push" in event.flags)'
    assert lowered(source + ' && count({}, duration("1h")) >= 2') == (
        '((e."type" = $p0::VARCHAR) AND ((e."action" IN ($p1::VARCHAR, $p2::VARCHAR))'
        ' OR list_contains(e."flags", $p3::VARCHAR)) AND (e.a0 >= $p4::BIGINT))',
        {"p0": "tool", "p1": "edit", "p2": "exec", "p3": "push", "p4": 2},
    )


def test_an_aggregate_with_a_failed_selector_is_an_error(journal):
    sql, values = lowered('1 in [1, count({"path": event.paths[9]}, duration("1h"))]')
    assert scalar(journal, f"SELECT {sql} FROM (SELECT NULL::BIGINT AS a0) e", values) is None


def test_failure_causes():
    source = "event.tokens / 2 > 1 / int(event.paths[3]) && event.flags.all(f, 1 % size(f) == 0)"
    causes = failure_causes(compile_expression(source, "run_event").root)
    assert [(source[node.start : node.end], cause) for node, cause in causes] == [
        ("event.paths[3]", "index out of range"),
        ("int(event.paths[3])", "the string is not an int"),
        ("1 / int(event.paths[3])", "division by zero"),
        ("event.flags.all(f, 1 % size(f) == 0)", "modulus by zero"),
    ]


def test_a_long_chain_runs(journal):
    sql, values = lowered("false||" * 300 + "1>2||" * 300 + "true")
    assert scalar(journal, f"SELECT {sql} FROM journal e", values) is True


@pytest.mark.parametrize(
    ("core", "layer", "whole"),
    [
        ("event.tokens", "int(uint(@))", "@ == 0"),
        ("now", '(@ + duration("1h"))', "@ > now"),
        ("true", "(@ ? 1 / 1 + 1 : 2) > 0", "@"),
        ("1", "(true ? @ + 1 : 2)", "@ > 0"),
        ("true", "[1].all(x, @)", "@"),
        ("true", "@ in [true, false]", "@"),
        ("1 + 1", "[@]", "size(@) == 1"),
        ("1 + 1", '{"a": @}', "size(@) == 1"),
        ("1.0", "[@]", "@ == @"),
        ("1", "[1, 1][@]", "@ == 1"),
        ("[1]", "@.map(x, 1 / x < 9, x + 1 - 1)", "@ == [1]"),
    ],
)
def test_the_deepest_nest_that_loads_also_runs(journal, core, layer, whole):
    layers = []
    with pytest.raises(CelError, match="nested"):
        while len(layers) < 40:
            core = layer.replace("@", core)
            layers.append(lowered(whole.replace("@", core)))
    sql, values = layers[-1]
    assert len(layers) >= 8 and len(sql) < 1000 * len(layers)
    assert run(journal, f"SELECT seq FROM journal e WHERE {sql}", values).fetchall() == [(1,)]
