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
from tests.docs.pages import PAGES, ROOT, blocks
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


def test_each_cookbook_rule_has_a_case_that_fires_and_one_that_does_not():
    files = toml_files(ROOT / "docs/rules/cookbook.md")
    texts = {path: block.text for block, path in files.items()}
    rules = [path for path in files.values() if path.startswith("rules/")]
    assert len(set(rules)) == len(rules) >= 12
    for rule in rules:
        cases = texts[rule.replace("rules/", "tests/")].split("[[case]]")[1:]
        assert {"fires = true" in case for case in cases} == {True, False}, rule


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
    assert [word for words in lines for word in unknown_words(words)] == []


def test_an_unknown_command_or_option_is_found():
    assert unknown_words(["harness", "rules", "lnit", "--json"]) == ["lnit"]
    assert unknown_words(["x", "|", "harness", "events", "--json", "--all", "|", "jq", "--tab"]) == ["--all"]
