"""Every example on every page. A new page is covered as soon as it exists."""

import json
import re
from itertools import takewhile

import pytest
import typer.main

from cli.app import app
from fleet_memory.facts.support import parse_weights
from policy_engine.cel.program import compile_expression
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText
from policy_service.config.loading import load_config
from tests.docs.examples import commands, run, save, toml_files
from tests.docs.pages import COOKBOOK, PAGES, ROOT, blocks, links
from tests.support import write_rule


@pytest.mark.parametrize("block", blocks("toml"), ids=str)
def test_a_toml_block_is_a_clean_rule_a_passing_test_or_a_valid_policy(block, home):
    files = toml_files(block.page)
    path = home / files[block]
    save(block, path)
    if path.name == "policy.toml":
        assert load_config(path).model_fields_set
    elif path.parent.name == "weights":
        assert parse_weights(block.text, str(block)).model_fields_set
    elif path.parent.name == "rules":
        loaded = load_rule(RuleText.read(path))
        assert (loaded.errors, loaded.warnings) == ((), ())
    elif rules := [each for each in files if files[each] == f"rules/{path.name}" and each.line < block.line]:
        save(rules[-1], home / "rules" / path.name)
        code, printed = run("rules", "test", path.stem)
        assert code == 0, printed
    else:
        # The page shows no rule for this test, so only its form can be checked.
        ticks = {"on": "tick", "target": "fleet"} if '"tick"' in block.text else {}
        write_rule(home / "rules", "false", path.stem, **ticks)
        [result] = json.loads(run("rules", "test", path.stem, "--json")[1])["rules"]
        assert result["status"] in ("passed", "failed"), result


@pytest.mark.slow
def test_the_cookbook_s_rules_are_clean_and_pass_their_tests():
    code, printed = run("rules", "lint", str(COOKBOOK / "rules"))
    assert code == 0 and "0 with errors, 0 warnings" in printed, printed
    results = json.loads(run("rules", "test", str(COOKBOOK / "rules"), "--json")[1])["rules"]
    assert {(each["status"], len(each["test_warnings"])) for each in results} == {("passed", 0)}
    for each in results:
        cases = (COOKBOOK / f"tests/{each['rule']}.toml").read_text(encoding="utf-8").split("[[case]]")[1:]
        assert {"fires = true" in case for case in cases} == {True, False}, each["rule"]


def test_the_cookbook_s_page_names_every_rule_and_quotes_them_as_they_are():
    page = ROOT / "docs/rules/cookbook.md"
    assert {*COOKBOOK.glob("rules/*")} <= {(page.parent / link).resolve() for link in links(page)}
    for block, path in toml_files(page).items():
        assert (COOKBOOK / path).read_text(encoding="utf-8").endswith(block.text)
    starters = re.findall(r"^\| `([a-z-]+)` \| (\w+) \|", page.read_text(encoding="utf-8"), re.MULTILINE)
    loaded = json.loads(run("rules", "list", "--json")[1])
    assert dict(starters) == {each["rule"]: each["declared_level"] for each in loaded}


@pytest.mark.parametrize("block", blocks("cel"), ids=str)
def test_a_cel_block_compiles_without_warnings(block):
    """Blank lines part expressions. One for another kind of event says so in a comment: `on = "tick"`."""
    for expression in block.text.split("\n\n"):
        named = re.search(r'//.*\bon = "(\w+)"', expression)
        assert compile_expression(expression, named[1] if named else "run_event").warnings == ()


def unknown_words(words):
    """The subcommand or options in a shell line's call of `harness` that the program does not have."""
    if "harness" not in words:
        return []
    ends = ("|", "&&", ">", "--")
    words = list(takewhile(lambda word: word not in ends, words[words.index("harness") + 1 :]))
    command = typer.main.get_command(app)
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        if words[0] not in command.commands:
            return words[:1]
        command = command.commands[words.pop(0)]
    known = {"--help", *(name for option in command.params for name in option.opts + option.secondary_opts)}
    return [word for word in words if word.startswith("--") and word.partition("=")[0] not in known]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_their_options_exist(page):
    lines = [each.words for block in blocks("sh", "console", pages=[page]) for each in commands(block)]
    spans = re.findall(r"`(harness [a-z][^`\n]*)`", page.read_text(encoding="utf-8"))
    lines += [span.split() for span in spans]
    assert [word for words in lines for word in unknown_words(words)] == []


def test_an_unknown_command_or_option_is_found():
    assert unknown_words(["harness", "rules", "lnit", "--json"]) == ["lnit"]
    assert unknown_words(["x", "|", "harness", "events", "--json", "--all", "|", "jq", "--tab"]) == ["--all"]
