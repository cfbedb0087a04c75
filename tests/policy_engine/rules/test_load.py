import pytest

from policy_engine.levels import Level, effective_level
from policy_engine.rules.catalog import load_catalog, load_together
from policy_engine.rules.load import load_rule
from policy_engine.rules.message import fill_message
from policy_engine.rules.source import RuleText
from tests.support import START, make_rule, rule_text, write_rule

WHEN = 'event.type == "closed" && count({"harness": event.harness}, duration("1h")) >= 2'


def load(text):
    return load_rule(RuleText(path="r.toml", text=text))


@pytest.mark.parametrize(
    ("keys", "reason", "line", "said"),
    [
        ({"when": 'event.harnes == "x"'}, "compile", 4, 'did you mean "harness"'),
        ({"when": "event.tokens == true"}, "compile", 4, "bool"),
        ({"when": 'count({}, duration("1h") + duration("1h")) > 1'}, "compile", 4, "literal"),
        ({"when": "(" * 10_000 + "true" + ")" * 10_000}, "compile", 4, "4,096"),
        ({"when": "event.paths.all(a, event.paths.all(b, a == b))"}, "cost_estimate", 4, "5,000"),
        ({"when": 3}, "schema", 4, "must be text"),
        ({"level": "STOP"}, "schema", 5, 'did you mean "stop"'),
        ({"level": "notfy"}, "schema", 5, 'did you mean "notify"'),
        ({"level": "hold", "target": "node"}, "schema", 5, "cannot be held"),
        ({"level": "annotate", "target": "fleet"}, "schema", 5, "only notify"),
        ({"cooldown": "59s"}, "schema", 8, "1m to 7d"),
        ({"cooldown": "7d1s"}, "schema", 8, "1m to 7d"),
        ({"cooldown": 60}, "schema", 8, "needs a unit"),
        ({"cooldwn": "1h"}, "schema", 8, 'did you mean "cooldown"'),
        ({"name": "other"}, "schema", 1, "same name"),
        ({"name": "R"}, "schema", 1, "lower-case"),
        ({"description": "two\nlines"}, "schema", 2, "one line"),
        ({"description": "x" * 201}, "schema", 2, "200"),
        ({"message": "x" * 281}, "schema", 7, "280"),
        ({"message": None}, "schema", 1, '"message" is missing'),
    ],
)
def test_a_fault_is_named_with_its_reason_and_line(keys, reason, line, said):
    file = load(rule_text(**{"when": WHEN} | keys))

    assert file.rule is None
    assert [(error.reason, error.line) for error in file.errors] == [(reason, line)]
    assert said in file.errors[0].message
    assert len(file.errors[0].excerpt) < 500


@pytest.mark.parametrize(
    "spelling",
    [
        """'event.type == "tool" && event.nope'""",
        '"event.type == \\"t\\u006fol\\" &&\\t event.nope"',
        """'''\nevent.type == "tool"\n  && event.nope\n'''""",
        '"""\nevent.type == "tool" \\\n     && event.nope"""',
    ],
)
def test_the_caret_points_into_the_file_however_the_string_is_spelt(spelling):
    text = (
        "# when = 'no'\n"
        + rule_text(None, message=None)
        + "message = '''\nwhen = 1'''\n"
        + f"when = {spelling}\n"
    )

    (error,) = load(text).errors

    line = text.split("\n")[error.line - 1]
    assert line[error.column - 1 :].startswith(("event.nope", "nope"))
    assert error.excerpt.split("\n")[1].index("^") == error.column - 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('when = "a == "b""', "single quotes"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "9" * 5000, "TOML"),
    ],
)
def test_broken_toml_is_a_schema_error(text, said):
    (error,) = load(text).errors
    assert error.reason == "schema"
    assert said in error.message


def test_a_file_saved_on_windows_gives_the_same_rule(tmp_path):
    path = tmp_path / "r.toml"
    path.write_bytes(("\ufeff" + rule_text(WHEN)).replace("\n", "\r\n\r\n").encode())
    assert load_rule(RuleText.read(path)).rule == make_rule(WHEN)

    path.write_text(rule_text(WHEN), encoding="utf-16")
    assert "save the file as UTF-8" in load_rule(RuleText.read(path)).errors[0].message


def test_warnings_leave_the_rule_loaded():
    file = load(rule_text('event.outcome == "faild"', message="{{harnes}} {{count}}"))

    assert file.rule
    assert [warning.line for warning in file.warnings] == [4, 7, 7]
    assert 'did you mean "failed"' in file.warnings[0].message


def test_the_hash_follows_behaviour_and_not_wording():
    rule = make_rule(WHEN)
    respelt = "(event.type=='closed') // why\n&& count({'harness':event.harness},duration('60m'))>=2"
    assert make_rule(respelt, "s", description="Other.", message="m", cooldown="60m").hash == rule.hash

    changed = [
        make_rule(WHEN, **keys) for keys in ({"level": "hold"}, {"target": "harness"}, {"cooldown": "2h"})
    ]
    assert len({rule.hash, *(each.hash for each in changed)}) == 4
    assert {each.expression_hash for each in changed} == {rule.expression_hash}
    assert make_rule(WHEN.replace("2", "3")).expression_hash != rule.expression_hash


def test_a_message_replaces_only_its_names_and_only_once():
    event = {"harness": "{{run}}", "run": "h#1", "flags": ["commit", "push"]}
    message = "{{rule}} {{level}} {{harness}} {{ run }} {{flags}} {{count}} {{at}} {{7*7}} {{digest}}"

    assert fill_message(message, "r", "hold", START, event, [3]) == (
        "r hold {{run}} h#1 commit, push 3 2026-03-02T00:00:00Z {{7*7}} {{digest}}"
    )


@pytest.mark.parametrize(
    ("enforce", "level"),
    [
        ([], "notify"),
        (["r"], "stop"),
        (["r-2", "rr", "*", "r@"], "notify"),
        (["r@" + "a" * 16], "stop"),
        (["r@" + "a" * 15], "notify"),
        (["r@" + "a" * 15 + "b"], "notify"),
    ],
)
def test_only_a_listed_rule_keeps_a_level_above_notify(enforce, level):
    assert effective_level("r", "a" * 64, Level.STOP, enforce) == level
    assert effective_level("r", "a" * 64, Level.ANNOTATE, enforce) == "annotate"


def test_local_rules_join_and_replace_the_starters(tmp_path):
    write_rule(tmp_path, "true", "mine")
    write_rule(tmp_path, "true", "edit-conflict")
    write_rule(tmp_path, "nope", "commit-on-red")

    catalog = {entry.file.name: entry for entry in load_catalog(tmp_path, ["long-unattended"])}

    assert len(catalog) == 22
    assert {name for name, entry in catalog.items() if entry.source == "local"} == {
        "mine",
        "edit-conflict",
        "commit-on-red",
    }
    assert [name for name, entry in catalog.items() if not entry.file.rule] == ["commit-on-red"]
    assert [name for name, entry in catalog.items() if entry.silenced] == ["long-unattended"]
    assert not any(entry.file.warnings for entry in catalog.values() if entry.source == "starter")


def test_two_files_with_one_name_are_both_disabled():
    texts = [RuleText(path=path, text=rule_text("true")) for path in ("a/r.toml", "b/r.toml", "a/r.toml")]
    assert [file.errors[0].reason for file in load_together(texts)] == ["duplicate_name"] * 2


def test_a_file_whose_name_is_not_utf8_is_refused_in_words_that_can_be_sent(tmp_path):
    text = RuleText.read(tmp_path / "caf\udce9.toml")
    assert RuleText.model_validate_json(text.model_dump_json()).stem == "caf\\udce9"
    assert "not UTF-8; rename it" in load_rule(text).errors[0].message
