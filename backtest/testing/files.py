"""Where a rule's tests are kept, and the two files as plain text."""

import os
from pathlib import Path
from typing import Self

from harness_policy.errors import RefusedError
from harness_policy.models import Model
from policy_engine.rules.source import RuleText, read_rules

MAX_TEST_BYTES = 2**20


class RuleAndTests(Model):
    """The texts of a rule file and of its test file."""

    rule: RuleText
    tests: RuleText | None = None

    @classmethod
    def of(cls, rule: RuleText) -> Self:
        """`rule`, with the test file that lies beside it."""
        path = tests_file_of(Path(rule.path))
        return cls(rule=rule, tests=RuleText.found(path, MAX_TEST_BYTES) if os.path.lexists(path) else None)


def rule_file_in(folder: Path, name: str) -> Path:
    """`folder` is `rules/` itself, or the one that holds it."""
    return (folder if _is_named(folder, "rules") else folder / "rules") / f"{name}.toml"


def tests_file_of(rule_file: Path) -> Path:
    return _tests_folder_of(rule_file.parent) / rule_file.name


def read_with_tests(path: Path) -> list[RuleAndTests]:
    """A rule file, a test file, a folder of either, or a folder with `rules/` in it."""
    if path.is_dir() and _is_named(path, "tests"):
        if found := [_with_rule(each) for each in _toml_files(path)]:
            return found
        raise RefusedError(f"{path} holds no test files (<name>.toml)")
    if path.is_file() and _is_named(path.parent, "tests"):
        return [_with_rule(path)]
    rules = read_rules(path)
    strays = stray_tests(Path(rules[0].path).parent) if path.is_dir() else []
    return [*map(RuleAndTests.of, rules), *strays]


def stray_tests(rules_folder: Path) -> list[RuleAndTests]:
    """The test files of `rules_folder` that have no rule in it."""
    return [
        _with_rule(path)
        for path in _toml_files(_tests_folder_of(rules_folder))
        if not os.path.lexists(rules_folder / path.name)
    ]


def _with_rule(tests_file: Path) -> RuleAndTests:
    tests = RuleText.read(tests_file, MAX_TEST_BYTES)
    tests_file = Path(tests.path)
    root = _parent(tests_file.parent)
    places = [root / "rules" / tests_file.name, root / tests_file.name]
    if found := next(filter(os.path.lexists, places), None):
        rule = RuleText.read(found)
    else:
        missing = places[0] if (root / "rules").is_dir() else places[1]
        fault = f"there is no such rule, but {tests_file} tests it; rename or remove that file"
        rule = RuleText(path=str(missing), fault=fault)
    return RuleAndTests(rule=rule, tests=tests)


def _tests_folder_of(folder: Path) -> Path:
    return (_parent(folder) if _is_named(folder, "rules") else folder) / "tests"


def _toml_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.toml"))


def _is_named(folder: Path, name: str) -> bool:
    return (folder.resolve() if folder.name in ("", "..") else folder).name == name


def _parent(folder: Path) -> Path:
    return folder / ".." if folder.name in ("", "..") else folder.parent
