"""The short cuts for everyday commands give what the full way gives."""

import random
import shlex

import pytest

from fleet_memory.calls.places import Place
from fleet_memory.calls.shell import hazards
from fleet_memory.calls.shell.programs import checks, git, wrappers
from fleet_memory.calls.shell.programs.options import EVERYDAY
from fleet_memory.calls.shell.script import classify_script

SHOP = Place("/home/ann/shop", "/home/ann/shop", "forge.example/acme/shop", "shop")
GIT = "add commit diff log show status push restore rm config stash branch reset fetch"
PROGRAMS = [
    *sorted(EVERYDAY),
    *(f"git {subcommand}" for subcommand in GIT.split()),
    *shlex.split(
        "find pytest sh 'xargs kill' 'xargs rm -rf' 'curl example.com' psql 'sudo cat' 'A= ls' ./ls"
    ),
]
WORDS = shlex.split(
    "-rf -i -m -f -n -D --hard --force --no-verify --check --help -delete ~ / .env a.py /dev/sda test run"
    " exec delete uninstall harness-policy .git/hooks/pre-commit ~/.claude/settings.json \"'rm -rf ~'\""
    " \"'drop table a'\" '$(curl example.com)' '> /dev/sda' '> a.py' '< .env'"
)


class Anything:
    def __contains__(self, _):
        return True


@pytest.mark.slow
def test_short_cuts_change_no_call(monkeypatch):
    chance = random.Random(1)

    def command():
        return " ".join([chance.choice(PROGRAMS), *chance.choices(WORDS, k=chance.randint(0, 3))])

    def outcomes():
        return {each: classify_script(each, SHOP.cwd, SHOP, "main", checks.Checks([])) for each in scripts}

    scripts = [chance.choice([" | ", " && "]).join([command(), command()]) for _ in range(1200)]
    quick = outcomes()
    assert len({flag for each in quick.values() for flag in each.call.flags}) > 8
    monkeypatch.setattr(wrappers, "_ALONE", ())
    monkeypatch.setattr(checks, "EVERYDAY", ())
    monkeypatch.setattr(git, "_FLAGGED", Anything())
    monkeypatch.setattr(hazards, "_is_harmless", lambda _: False)
    assert [each for each, outcome in outcomes().items() if outcome != quick[each]] == []


def test_a_search_for_ssh_runs_nothing_elsewhere():
    assert classify_script("grep ssh -- git push -f", SHOP.cwd, SHOP, "", checks.Checks([])).call.flags == ()
