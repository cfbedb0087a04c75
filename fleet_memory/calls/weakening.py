"""Which changes make new test files, and which weaken tests: fewer assertions or tests, or more skips."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

_LONGEST = 200_000
_CODE = r"\.(?:py|go|[cm]?[jt]sx?|rs|rb|java|kt|scala|cs|php|swift|exs|dart|c|cc|cpp|sh|bats)"
_TEST_FILE = re.compile(
    rf"(?:(?:^|/)(?:test_[^/]*|tests?)|[._-](?:tests?|spec|cy)|[a-z\d](?:Tests?|Spec|IT)){_CODE}$"
)
_IN_TEST_FOLDER = re.compile(rf"(?:^|/)(?:tests?|__tests__|spec|e2e)/.*{_CODE}$")
_TEST_FOLDER = re.compile(r"(?:^|/)(?:tests?|__tests__|spec|e2e)/?$")
_SECTION = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)", re.M)
_COMMENT = re.compile(r"^[ \t]*(?:#(?!\[)|//).*|^[ \t]*/\*(?s:.*?)(?:\*/|\Z)", re.M)
_ASSERTION = re.compile(
    r"\bassert(?!\w* (?:True|true)$|\w*!?\((?:True|true)\))\w*[ (!.]|\b(?:expect|refute\w*|verify)[ (]"
    r"|\b(?:require|Assert|Should\(\))\.\w+\(|\b[tb]\.(?:Error|Fatal|Fail)\w*\(|\.should\b|\bpytest\.raises\("
    r"|\b(?:XCTAssert|EXPECT_|ASSERT_)\w*\(|\b(?:check|must|want)[A-Z]\w*\(t,",
    re.M,
)
_TEST = re.compile(
    r"\bdef test\w*|\bfunc (?:Test|test)\w*\(|(?<![\w.])(?:it|test|specify)(?:\.\w+)?[ (]+['\"`\[]"
    r"|#\[(?:\w+::)?test\b|@(?:Parameterized)?Test\b|\[(?:Fact|Theory|Test|TestMethod)\b|\bfunction test\w+"
    r"|\bTEST(?:_[FP]|_CASE)?\("
)
_SKIP = re.compile(
    r"\bpytest\.(?:mark\.)?(?:skip|xfail)\b|@(?:unittest\.)?(?:skip|expectedFailure)\b|\.skipTest\("
    r"|\bskipif\(True|\b(?:it|test|describe|suite|context)\.(?:skip|todo|fixme|failing|fails|only)\b"
    r"|(?<![\w.])x(?:it|test|describe|context)[ (]|\bt\.Skip(?:f|Now)?\(|\bthis\.skip\(|#\[ignore\b"
    r"|@(?:Disabled|Ignore)\b|\[Ignore\b|\bSkip ?= ?\"|markTest(?:Skipped|Incomplete)\(|\bXCTSkip\("
    r"|GTEST_SKIP\(|\bDISABLED_\w|@(?:module)?tag :skip|\bskip: true|^[ \t]*(?:skip|pending)(?:$| ['\"])",
    re.M,
)
_CONDITIONAL = re.compile(r"^[ \t]*if\b(?! \(?(?:true|True)\b).*\n.*(?:\.Skip|\.skip)\w*\(.*", re.M)
"""A skip under a condition says where a test applies."""


class ChangedTests(NamedTuple):
    """Paths as the call gives them."""

    written: list[str]
    weakened: list[str]


class _Change(NamedTuple):
    path: str
    before: str | None
    """None where the whole file is written."""
    after: str | None
    """None where it is deleted."""
    is_new: bool = False


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path[-300:]))


def holds_tests(path: str) -> bool:
    """Whether to remove it is to delete tests."""
    return is_test_file(path) or bool(_TEST_FOLDER.search(path[-300:]))


def changes_in(paths: Iterable[str], content: object) -> ChangedTests:
    """`content` is a patch, or the input of a tool that edits one file."""
    if isinstance(content, Mapping):
        changes = [each for path in paths if _may_be_about_tests(path) for each in _of_tool(path, content)]
    else:
        changes = [*_of_patch(content[:_LONGEST])] if isinstance(content, str) else []
    if not (changes := list(filter(_may_have_tests, changes))):
        return ChangedTests([], [])
    written = [each.path for each in changes if each.before is None]
    weakened = [each.path for each in changes if each.before is None and _is_disabled(each)]
    if not written:  # Else the tests may have moved there.
        weakened += [each.path for each in changes if each.after is None and is_test_file(each.path)]
    edits = [each for each in changes if each.before is not None and each.after is not None]
    # What one file loses, another may gain.
    for pattern in (_ASSERTION, _TEST):
        if sum(_gain(pattern, each) for each in changes) < 0:
            weakened += [each.path for each in edits if _gain(pattern, each) < 0]
    weakened += [each.path for each in edits if _gain(_SKIP, each) > max(_gain(_TEST, each), 0)]
    return ChangedTests([path for path in written if path not in weakened], weakened)


def _may_have_tests(change: _Change) -> bool:
    """Rust keeps tests beside the code."""
    if change.path.endswith(".rs") and re.search(r"#\[test\]|assert_(?:eq|ne)!", change.before or ""):
        return True
    return _is_among_tests(change.path[-300:])


def _may_be_about_tests(path: str) -> bool:
    """By the path alone, which spares most edits a look at their text."""
    return path.endswith(".rs") or _is_among_tests(path[-300:])


@lru_cache(4096)
def _is_among_tests(tail: str) -> bool:
    return is_test_file(tail) or bool(_IN_TEST_FOLDER.search(tail))


def _is_disabled(change: _Change) -> bool:
    """Of a file that is written whole, what it held before is not known."""
    if change.is_new or not is_test_file(change.path):
        return False
    return not (change.after or "").strip() or _gain(_SKIP, change) > 0


def _gain(pattern: re.Pattern[str], change: _Change) -> int:
    before, after = (
        len(pattern.findall(_CONDITIONAL.sub("", _COMMENT.sub("", (text or "")[:_LONGEST]))))
        for text in (change.before, change.after)
    )
    return after - before


def _of_tool(path: str, arguments: Mapping[str, object]) -> Iterator[_Change]:
    if isinstance(content := arguments.get("content"), str):
        yield _Change(path, None, content)
        return
    edits = arguments.get("edits")
    parts = [each for each in (edits if isinstance(edits, list) else [arguments]) if isinstance(each, dict)]
    before, after = (
        "\n".join(str(each.get(key, "")) for each in parts) for key in ("old_string", "new_string")
    )
    yield _Change(path, before, after)


def _of_patch(patch: str) -> Iterator[_Change]:
    pieces = _SECTION.split(patch)[1:]
    for verb, path, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if not _may_be_about_tests(path.strip()):
            continue
        lines = body.splitlines()
        before, after = ("\n".join(line[1:] for line in lines if line[:1] in (sign, " ")) for sign in "-+")
        is_new = verb == "Add"
        yield _Change(path.strip(), None if is_new else before, None if verb == "Delete" else after, is_new)
