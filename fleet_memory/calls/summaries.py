"""What test runners, linters, type checkers and builds print, each in its own format."""

import re
from collections.abc import Iterator, Mapping

_FILE = r"[\w@.~/\\:()\[\]+-]{1,300}?"
_SECONDS = r"(?: +[(\[]?[\d.]+ ?m?s[)\]]?)?$"

# Each pattern matches from the start of a line, after its indentation. A key of "" fits a check of any sort.
# The groups of a pattern in `_NAMED` are the identity of one failure.
_NAMED: dict[str, dict[str, str]] = {
    "test": {
        "go test": r"--- FAIL: (\S+)",
        "pytest": r"(?:FAILED|ERROR) (\S+\.py\b(?:::[^\s\[]+(?:\[.*?\](?= - |$))?)?)",
        "pytest -v": r"(\S+\.py::.+?) (?:FAILED|ERROR)\b",
        "unittest": r"(?:FAIL|ERROR): (\w+ \([\w.]+\))",
        "bun": rf"\(fail\) (.+?){_SECONDS}",
        "jest": r"\u25cf (.+ \u203a .+|Test suite failed to run)$",
        "jest, vitest": rf"FAIL +(\S+\.[cm]?[jt]sx?(?: > .+?)?)(?: \[.*\])?{_SECONDS}",
        "TAP": r"not ok \d+\b(?!.*# (?:TODO|SKIP))(?: -)? ?([^#\n]*)",
        "playwright": r"\d+\) (\[\w+\] \u203a \S+?):\d+:\d+ (\u203a [^\u2500\n]+)",
        "cargo": r"test (\S+) \.\.\. FAILED|---- (\S+) stdout ----|FAIL \[ *[\d.]+s\] (?:\(.*?\) )?(.+)",
        "rspec": r"rspec (\S+?)(?::\d+|\[[\d:]+\])'? # (.+)",
        "exunit, phpunit": r"\d+\) (test .+ \([\w.]+\)|[\w\\]+Test::\w+)",
        "gradle": r"([\w.]+ > .+) FAILED$",
        "maven": r"\[ERROR\] +([\w.$()]+) (?:-- |.*?)Time elapsed.*<<< ",
        "dotnet": r"Failed ([\w.]+\.\w+(?:\(.*\))?) \[",
        "xctest": r"Test Case '(.+)' failed",
        "ctest": r"\d+ - (\S+) \((?:Failed|SEGFAULT|Timeout)",
    },
    "types": {
        "tsc": rf"(?:({_FILE})(?:\(\d+,\d+\):|:\d+:\d+ -) )?error (TS\d+.*)",
        "mypy, pyright": rf"({_FILE}\.pyi?):\d+(?::\d+)?(?::| -) error: (.+)",
    },
    "lint": {
        "ruff, flake8, pylint": rf"({_FILE}\.pyi?):\d+:\d+: ([A-Z]+\d+\b.*)",
        "ruff": r"([A-Z]{1,5}\d{3,4} .+)\n *--> (\S+?):\d+",
        "eslint": r"\d+:\d+ +error +(.+)",
        "golangci-lint": rf"({_FILE}\.go):\d+:\d+: (.+ \(\w+\))$",
        "formatters": r"[Ww]ould reformat:? (\S+)$|Diff in (\S+?)(?::| at line )\d+",
    },
    "build": {
        "go": rf"(?:vet: )?({_FILE}\.go):\d+:\d+: (?!warning|note)(.+)",
        "rustc": r"error(\[E\d+\].*|: .+(?=\n *--> ))(?:\n *--> (\S+?):\d+)?",
        "gcc, clang, javac, swiftc": rf"({_FILE}\.(?:[ch](?:pp)?|cc|m|java|swift|zig)):\d+(?::\d+)?: "
        r"(?:fatal )?error: (.+)",
        "msbuild": rf"({_FILE})\(\d+,\d+\): error ([A-Z]+\d+: [^\[\n]+)",
        "maven, kotlin": rf"(?:\[ERROR\]|e:) ({_FILE}\.(?:java|kt)):\[?\d+[,:]\d+\]? (.+)",
    },
}
_FAILED: dict[str, dict[str, str]] = {
    "test": {
        "go test": r"FAIL\b|panic: .",
        "pytest, bun, playwright, mocha": r"(?:=+ )?(?:\d+ \w+, )*[1-9]\d* (?:failed|fail|failing)"
        r"(?:$|,| in \d| \()|(?:=+ )?(?:\d+ \w+, )*[1-9]\d* errors?(?:$| in \d)",
        "pytest, unittest, deno": r"FAILED\b|!+ Interrupted: |ERROR: Coverage failure",
        "jest, vitest": r"(?:Tests|Test Suites|Test Files|Snapshots):? +[1-9]\d* failed|Errors +[1-9]\d* err"
        r"|Jest: .*threshold.* not met|ERROR: Coverage for .* does not meet",
        "node --test": r"[#\u2139] (?:fail|cancelled) [1-9]",
        "cargo": r"test result: FAILED|error: test (?:run )?failed|Summary \[.*\] .* [1-9]\d* failed",
        "maven": r"(?:\[\w+\] )?Tests run: \d+, Failures: (?:[1-9]|0, Errors: [1-9])",
        "gradle, xcode": r"\d+ tests? completed, [1-9]\d* failed|\*\* TEST FAILED",
        "dotnet": r"Failed! +- Failed:|Test summary: total: \d+, failed: [1-9]",
        "rspec, minitest, exunit, swift": r"(?:Executed )?\d+ (?:examples?|runs|tests?|doctests?), "
        r".*\b[1-9]\d* (?:failures?|errors?)|\u2718 Test run with .* failed",
        "phpunit, ctest": r"FAILURES!|ERRORS!|\d+% tests passed, [1-9]",
        "dart, bazel": r"[\d:]+ \+\d+.*: Some tests failed|Executed \d+ out of .* [1-9]\d* fails?\b",
        "tox": r"evaluation failed :\(",
    },
    "types": {
        "mypy, tsc": r"Found [1-9]\d* errors? in ",
        "pyright": r"[1-9]\d* errors?, \d+ warnings?",
        "svelte-check, ty, phpstan": r"svelte-check found [1-9]|error\[[a-z-]+\]|\[ERROR\] Found [1-9]",
    },
    "lint": {
        "golangci-lint": r"[1-9]\d* issues?[:.]",
        "eslint": r"\u2716 \d+ problems? \([1-9]|ESLint found too many warnings",
        "ruff, biome, oxlint": r"Found (?:\d+ warnings? and )?[1-9]\d* errors?\b"
        r"(?! \(\d+ fixed, 0 remaining)|\u00d7 Some errors were emitted",
        "formatters": r"\d+ files? would be reformatted|\[warn\] Code style issues",
        "pre-commit": r"\w.*\.{5}Failed$",
        "rubocop": r"\d+ files? inspected, [1-9]",
    },
    "build": {
        "cargo": r"error: could not compile",
        "bundlers": r"error during build:|Failed to compile|webpack .*compiled with [1-9]\d* errors?",
        "dotnet, ninja": r"Build FAILED|ninja: build stopped",
    },
    "": {
        "make": r"g?make(?:\[\d+\])?: \*\*\* (?!.*\(ignored\))",
        "task runners": r"error: Recipe .* failed|task: Failed to run task"
        r"|(?:\[\S+\] |mise )?ERROR task failed|ERROR +run failed: ",
        "npm, pnpm, yarn, bun": r"npm (?:ERR!|error) |ELIFECYCLE\b|error Command failed with exit code"
        r"|error: script .* exited with code",
        "gradle, maven, xcode": r"(?:\[\w+\] |\*\* )?BUILD FAIL(?:ED|URE)",
    },
}
_PASSED: dict[str, dict[str, str]] = {
    "test": {
        "go test": r"ok\s+\S+\s+(?:\(cached\)|[\d.]+s)|PASS$",
        "pytest, playwright, mocha": r"(?:=+ )?[1-9]\d* (?:passed|passing)(?:$|,| in \d| \()",
        "unittest": r"Ran [1-9]\d* tests? in \S+\s+OK\b|OK \((?:skipped|expected failures)=",
        "phpunit": r"OK \(\d+ tests?|OK, but ",
        "bun, node --test, deno": r"0 fail$|[#\u2139] fail 0|ok \| \d+ passed",
        "jest, vitest, pest": r"(?:Tests|Test Files):? +(?:\d+ (?:skipped|todo), )*[1-9]\d* passed",
        "cargo": r"test result: ok\.|Summary \[.*\] \d+ tests? run: \d+ passed(?!.*failed)",
        "dotnet": r"Passed! +- Failed: +0|Test summary: total: \d+, failed: 0",
        "rspec, minitest, exunit, swift": r"(?:Executed )?[1-9]\d* (?:examples?|runs|tests?|doctests?), "
        r".*\b0 failures|\u2714 Test run with .* passed",
        "ctest, xcode, tox": r"100% tests passed|\*\* TEST SUCCEEDED|congratulations :\)",
        "dart, bazel": r"[\d:]+ \+\d+.*: All tests passed|Executed \d+ out of \d+ tests?: \d+ tests? pass",
    },
    "types": {
        "mypy, pyright": r"Success: no issues found|0 errors, \d+ warnings?",
        "svelte-check, phpstan": r"svelte-check found 0 errors|\[OK\] No errors",
    },
    "lint": {
        "golangci-lint, dart": r"0 issues\.|No issues found!",
        "ruff": r"All checks passed!|Found \d+ errors? \(\d+ fixed, 0 remaining",
        "eslint, biome, oxlint": r"\u2716 \d+ problems? \(0 errors|Checked \d+ files? in "
        r"|Found \d+ warnings? and 0 errors|\u2714 No ESLint warnings",
        "formatters": r"\d+ files? (?:already formatted|would be left unchanged)|All matched files use Pret",
        "rubocop": r"\d+ files? inspected, no offenses",
    },
    "build": {
        "cargo": r"Finished .* target\(s\) in ",
        "bundlers": r"\u2713 (?:built in|Compiled successfully)|webpack .*compiled successfully",
        "dotnet, swift": r"Build succeeded|Build complete!",
    },
    "": {
        "gradle, maven, xcode": r"(?:\[INFO\] |\*\* )?BUILD SUCCE(?:SS|EDED)",
        "turbo, nx": r"Tasks: +(?P<all>\d+) successful, (?P=all) total|NX +Successfully ran target",
    },
}
# Task runners put the task's name before each line: `[lint] `, `web:test: `.
_PREFIX = r"\n[ \t]*+(?:\[[\w:.-]+\] +|[\w@/-]+:[A-Za-z][\w:-]*+(?<=:) +)?"

PASSED_PART = re.compile(r"\b(?:ok\s+\S|PASS$|test result: ok|Passed!)")
"""A pass that speaks for one package only, so that another may have failed."""
NOT_RUN = re.compile(
    r"command not found|sh: \d+: \S+: not found$|No module named '?(?:pytest|mypy|ruff|pylint|flake8)\b"
    r"|Missing script|Script not found|No rule to make target|Justfile does not contain recipe"
    r"|no tests ran in|No tests? (?:files )?found|error: unrecognized arguments|flag provided but not defined"
    r"|ERROR: (?:file or directory )?not found|go\.mod file not found|does not contain main module"
    r"|go-build\S*: (?:operation not permitted|permission denied)|Command timed out|Failed to spawn",
    re.M,
)
"""The check itself could not be run, which says nothing of the code."""
BANNER = re.compile(
    r"(?:\[\S+\] )?[>$] .*|yarn run v[\d.]+|(?:Done|Finished) in [\d.]+ ?m?s\.?|Shell cwd was reset to .*"
    r"|go: downloading .*|npm (?:warn|notice)\b.*|g?make(?:\[\d+\])?: (?:Entering|Leaving) directory .*"
    r"|\(\w+ completed with no output\)|\(no (?:output|content)\)",
    re.I,
)
"""What is printed around a check, and not by it."""


class Formats:
    """Finds the lines of a table's formats in a text that begins with a line break."""

    def __init__(self, table: Mapping[str, Mapping[str, str]]) -> None:
        sorts = (f"(?P<_{sort}>{'|'.join(formats.values())})" for sort, formats in table.items())
        self._source = f"{_PREFIX}(?:{'|'.join(sorts)})"

    def find(self, text: str) -> Iterator[tuple[str, str, list[str]]]:
        """For each, its sort, its whole line, and the groups of its pattern."""
        # Compiled at first use, which many commands never come to.
        for found in re.finditer(self._source, text, re.M):
            end = text.find("\n", found.end())
            line = text[found.start() : end if end >= 0 else None].strip()
            yield str(found.lastgroup)[1:], line, [*filter(None, found.groups())][1:]


NAMED, FAILED, PASSED = Formats(_NAMED), Formats(_FAILED), Formats(_PASSED)
