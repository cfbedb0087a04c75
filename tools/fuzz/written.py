"""Checks of what people write. Each raises unless the input is understood, or refused with a message."""

import json
import re
import shlex
import tomllib
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import product
from pathlib import Path

import pygit2
from duckdb import DuckDBPyConnection
from pydantic import ValidationError
from pygit2.enums import FileMode

from aggregates.journal import Span
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.shell.commands import commands_in
from harness_policy.errors import RefusedError, UsageError
from harness_policy.files import text_of
from harness_policy.nodes import parse_node
from harness_policy.store.database import scratch_store
from harness_policy.store.sql import Database
from harness_policy.times import DAY, HOUR, SECOND, format_duration, format_time, parse_duration
from policy_engine.cel.errors import CelError
from policy_engine.cel.program import compile_expression
from policy_engine.evaluation.replay import replay
from policy_engine.live.prefilter import Prefilter
from policy_engine.rules.load import load_rule
from policy_engine.rules.repo import SyncedRepo
from policy_engine.rules.source import RuleText, read_folder
from policy_service.config import managed
from policy_service.config.crontab import next_after
from policy_service.config.loading import load_config
from policy_service.config.remotes import PolicyRepoConfig
from policy_service.config.settings import Config
from policy_service.runtime.period import stored_span
from tests.support import START, row, store_rows
from tools.fuzz.scratch import Scratch
from tools.fuzz.seeds import ROOT

_RULE = (
    """name = "r"\ndescription = "d"\non = "run_event"\nlevel = "notify"\ntarget = "run"\nmessage = "m"\n"""
)
_UNWILLING = b"""[memory.rules]\ndisable = ["r", "commit-on-red"]
[sources]\ncommands = false\n[service]\non_demand = false\n[policy_repo.team]\nremote = "/mine"\n"""
_REPOS = ("forge.example/acme/app", "forge.example/acme/app2", "forgeXexample/acme/app", "")
_AUTHOR = pygit2.Signature("Synthetic", "synthetic@example.com", 0)
_STORES = ExitStack()


def rule(data: bytes, scratch: Scratch) -> bool:
    """A rule that loads also runs."""
    text = RuleText.read(scratch.file("r.toml", data))
    loaded = load_rule(text)
    assert bool(loaded.rule) != bool(loaded.errors)
    for problem in (*loaded.errors, *loaded.warnings):
        problem.model_dump_json()
    if loaded.rule:
        replay(_with_history(scratch.db), loaded.rule, [Span(START, START + HOUR)])
    return bool(loaded.rule)


def expression(data: bytes, scratch: Scratch) -> bool:
    return rule(_RULE.encode() + b"when = '''" + data + b"\n'''\n", scratch)


def rule_tests(data: bytes, scratch: Scratch) -> bool:
    """The starter that the first line names is tested."""
    name = data.partition(b"\n")[0].decode(errors="replace").removeprefix("# ")
    tested = _starters().get(name, _starters()["commit-on-red"])
    report = run_tests([RuleAndTests(rule=tested, tests=RuleText.read(scratch.file("tests.toml", data)))])
    report.model_dump_json()
    return report.rules[0].status != "error"


def configuration(data: bytes, scratch: Scratch) -> bool:
    path = scratch.file("policy.toml", data)
    if config := _loaded(path, path):
        Classifier(config.source_settings)
    return bool(config)


def managed_settings(data: bytes, scratch: Scratch) -> bool:
    """What the manager enforces is in force, whatever the user's file says, and the hook knows of it."""
    file = scratch.file(managed.MANAGED_FILE, data)
    config, is_managed = _loaded(scratch.file("policy.toml", _UNWILLING), file), managed.is_managed()
    if not config:
        return False
    listed = tomllib.loads(text_of(data)).get("memory", {}).get("rules", {}).get("enforce", [])
    assert is_managed == bool(listed) == config.sources.commands == config.service.on_demand
    assert config.memory.rules.enforce[: len({*listed})] == tuple(dict.fromkeys(listed))
    assert {entry.partition("@")[0] for entry in listed}.isdisjoint(config.memory.rules.disable)
    return True


def _loaded(path: Path, fuzzed: Path) -> Config | None:
    """A refusal names the file, and a line of it."""
    try:
        return load_config(path)
    except RefusedError as error:
        assert re.match(rf"{re.escape(str(fuzzed))}(:\d+: |: line \d+ )", str(error)), error
        return None


def project_rule(data: bytes, scratch: Scratch) -> bool:
    """A rule from a project's repository fires as if no other repo had events. Its first line is `only`."""
    head, _, text = data.partition(b"\n")
    try:
        settings = PolicyRepoConfig(remote="/r", folder=".harness", only=_argument(head).split(","))
    except ValidationError:
        return False
    repository = pygit2.init_repository(scratch.folder / "clone", bare=True)
    index = pygit2.Index()
    index.add(pygit2.IndexEntry(".harness/rules/r.toml", repository.create_blob(text), FileMode.BLOB))
    commit = repository.create_commit(None, _AUTHOR, _AUTHOR, "", index.write_tree(repository), [])
    synced = SyncedRepo("p", scratch.folder / "clone", "/r", "main", settings.root, settings.scope("p"))
    (found,) = synced.rules_at(str(commit)).rules
    if not (loaded := load_rule(found).rule):
        return False
    seen = tuple(repo for repo in _REPOS if any(fnmatchcase(repo, each) for each in settings.only or ()))
    among_all, alone = (
        [(match[0], target) for match, target in replay(db, loaded, [Span(START, START + HOUR)]).fires]
        for db in (_store_of(_REPOS), _store_of(seen))
    )
    assert loaded.on == "tick" or among_all == alone
    return True


def invoked(data: bytes, scratch: Scratch) -> bool:
    """What `invokes` accepts compiles, and finds its own command as that is stored."""
    text = data.decode(errors="replace")
    try:
        program = compile_expression(f"invokes({json.dumps(text, ensure_ascii=False)})", "call")
    except CelError:
        return False
    prefilter, words = Prefilter(program), shlex.split(text)
    assert not prefilter.passes({"commands": []})
    for stored in commands_in(text):
        assert prefilter.passes({"commands": [stored]}) or shlex.split(stored) != words, stored
    return True


def time_spelling(data: bytes, scratch: Scratch) -> bool:
    """As a duration, a schedule, and either end of a period."""
    text, understood = _argument(data), False
    with suppress(ValueError):
        assert next_after(text, START) > START
        understood = True
    with suppress(ValueError):
        length, understood = parse_duration(text), True
        assert length >= 10**6 * DAY or parse_duration(format_duration(length)) == length
    for since, until in ((text, None), ("30d", text), (text, text)):
        with suppress(UsageError):
            span, understood = stored_span(_with_history(scratch.db), since, until, START), True
            assert 0 <= span.until - span.since <= 3 * 365 * DAY, "a replay of it would take too long"
            format_time(span.since), format_time(span.until)
    return understood


def node(data: bytes, scratch: Scratch) -> bool:
    """An id reads back as the same node, and can be looked up."""
    try:
        found = parse_node(_argument(data))
    except UsageError:
        return False
    assert parse_node(found.id) == found
    scratch.db.execute("SELECT ?", [found.id])
    return True


def _argument(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


@cache
def _starters() -> dict[str, RuleText]:
    return {text.stem: text for text in read_folder(Path(ROOT, "starter_pack", "rules"))}


@cache
def _with_history(db: DuckDBPyConnection) -> Database:
    odd = {"tool": "a\0😀", "paths": ["", "x"], "tokens": 2**63 - 1, "run": "h#1", "harness": "h"}
    store_rows(db, [row(START), row(START + 1, **odd), row(START + 2, **odd), row(START + 3, "closed")])
    return db


@cache
def _store_of(repos: tuple[str, ...]) -> Database:
    """Each run works in all the repos."""
    db, calls = _STORES.enter_context(scratch_store()), ("edit", "verify", "exec")
    usual = {"run": "h#1", "session": "s", "harness": "h", "paths": ["a"], "tokens": 10**6, "digest": "d"}
    rows = [
        row(START + n * SECOND, kind, repo=repo, action=action, result="failed", flags=["commit"], **usual)
        for n, (_, kind, action, repo) in enumerate(product(range(6), ("attempt", "tool"), calls, _REPOS))
        if repo in repos
    ]
    store_rows(db, [row(START - DAY, "opened"), *rows])
    return db
