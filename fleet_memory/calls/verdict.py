"""How a call ended, from its exit status and its runner's summary."""

import re
from typing import Literal

from fleet_memory.calls.call import Call

Verdict = Literal["ok", "failed"]

_HEAD, _TAIL = 2_000, 6_000

# Each pattern matches from the start of a line, after its indentation.
_FAILED = {
    "go test": r"FAIL\b|--- FAIL: |panic: .",
    "go build, go vet, golangci-lint": r"(?:vet: )?\S+\.go:\d+:\d+: (?!warning|note)|[1-9]\d* issues?[:.]",
    "pytest, bun, playwright, mocha, pyright": r"(?:=+ )?(?:\d+ \w+, )*"
    r"[1-9]\d* (?:failed|fail|failing|errors?)(?:$|,| in \d| \()",
    "pytest, unittest": r"FAILED\b|ERROR \S+\.py\b|!+ Interrupted: ",
    "bun": r"\(fail\) |error: script .* exited with code",
    "jest, vitest": r"(?:Tests|Test Suites|Test Files):? +[1-9]\d* failed",
    "node --test, TAP": r"[#\u2139] fail [1-9]|not ok \d+\b(?!.*# TODO)",
    "cargo": r"test result: FAILED|error\[E\d+\]|error: (?:could not compile|test failed|test run failed)",
    "tsc": r"(?:\S+(?: -|:) )?error TS\d+",
    "eslint": r"\u2716 \d+ problems? \([1-9]",
    "ruff, mypy, biome, tsc": r"Found [1-9]\d* errors?\b(?! \(\d+ fixed, 0 remaining)",
    "formatters": r"\d+ files? would be reformatted|\[warn\] Code style issues",
    "pre-commit": r"\w.*\.{5}Failed$",
    "make": r"g?make(?:\[\d+\])?: \*\*\* (?!.*\(ignored\))",
    "task runners": r"error: Recipe .* failed|task: Failed to run task|(?:\[\S+\] |mise )?ERROR task failed",
    "npm, pnpm, yarn": r"npm (?:ERR!|error) |ELIFECYCLE\b|error Command failed with exit code",
    "bundlers": r"error during build:|Failed to compile",
    "gradle, maven, xcode": r"(?:\[\w+\] |\*\* )?(?:BUILD|TEST) FAIL(?:ED|URE)",
    "dotnet": r"Failed! +- Failed:|Build FAILED|Test summary: total: \d+, failed: [1-9]",
    "rspec, minitest, exunit, swift": r"(?:Executed )?\d+ (?:examples?|runs|tests?|doctests?), "
    r".*\b[1-9]\d* (?:failures?|errors?)",
    "phpunit, ctest, rubocop": r"FAILURES!|ERRORS!|\d+% tests passed, [1-9]|\d+ files? inspected, [1-9]",
}
_PASSED = {
    "go test": r"ok\s+\S+\s+(?:\(cached\)|[\d.]+s)|PASS$",
    "golangci-lint": r"0 issues\.",
    "pytest, playwright, mocha": r"(?:=+ )?[1-9]\d* (?:passed|passing)(?:$|,| in \d| \()",
    "unittest": r"Ran [1-9]\d* tests? in \S+\s+OK\b|OK \((?:skipped|expected failures)=",
    "phpunit": r"OK \(\d+ tests?",
    "bun, node --test": r"0 fail$|[#\u2139] fail 0",
    "jest, vitest": r"(?:Tests|Test Files):? +(?:\d+ (?:skipped|todo), )*[1-9]\d* passed",
    "cargo": r"test result: ok\.|Summary \[.*\] \d+ tests? run: \d+ passed(?!.*failed)"
    r"|Finished .* target\(s\) in ",
    "ruff, mypy, pyright": r"All checks passed!|Success: no issues found|0 errors, \d+ warnings?"
    r"|Found \d+ errors? \(\d+ fixed, 0 remaining",
    "eslint, biome": r"\u2716 \d+ problems? \(0 errors|Checked \d+ files? in ",
    "formatters": r"\d+ files? (?:already formatted|would be left unchanged)|All matched files use Prettier",
    "bundlers": r"\u2713 (?:built in|Compiled successfully)",
    "gradle, maven, xcode": r"(?:\[INFO\] |\*\* )?(?:BUILD|TEST) SUCCE(?:SS|EDED)",
    "dotnet": r"Passed! +- Failed: +0|Build succeeded|Test summary: total: \d+, failed: 0",
    "rspec, minitest, exunit, swift": r"(?:Executed )?[1-9]\d* (?:examples?|runs|tests?|doctests?), "
    r".*\b0 failures",
    "ctest, rubocop": r"100% tests passed|\d+ files? inspected, no offenses",
}
# Task runners put the task's name before each line: `[lint] `, `web:test: `.
_PREFIX = r"\n[ \t]*+(?:\[[\w:.-]+\] +|[\w@/-]+:[\w:-]+: +)?"
_FAILED_LINE = re.compile(f"{_PREFIX}(?:{'|'.join(_FAILED.values())})", re.M)
_PASSED_LINE = re.compile(f"{_PREFIX}(?:{'|'.join(_PASSED.values())})", re.M)
_ECHOED_STATUS = re.compile(
    r"^\W{0,8}(?:\w+[ _-])?(?:exit|rc|status|code)[a-z _]{0,9}[:= ]+(\d+)\W*$", re.I | re.M
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def summary_verdict(output: str, call: Call | None = None) -> Verdict | None:
    """What the runners' summaries near either end of `output` say. One failure outweighs passes.

    With its `call`, an echoed exit status counts too, and a pass that `head` cut short does not.
    """
    text = output
    if len(text) > _HEAD + _TAIL:
        text = text[:_HEAD].rpartition("\n")[0] + "\n" + text[-_TAIL:].partition("\n")[2]
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    text = "\n" + text.replace("\r", "\n")
    if _FAILED_LINE.search(text):
        return "failed"
    if call and call.echoes_status and (statuses := _ECHOED_STATUS.findall(text)):
        return "ok" if set(statuses) == {"0"} else "failed"
    if call and 0 < call.line_limit <= output.rstrip("\n").count("\n") + 1:
        return None
    return "ok" if _PASSED_LINE.search(text) else None


def result_of(call: Call, exit_code: int | None, output: str, earlier: str | None = None) -> str:
    """`ok`, `failed` or `unknown`. `earlier` is the `summary_verdict` of the output that came before."""
    if call.action != "verify":
        if exit_code is None or (exit_code == 1 and call.nonzero_unclear):
            return "unknown"
        return "ok" if exit_code == 0 or (exit_code == 1 and call.one_is_answer) else "failed"
    if earlier == "failed" or (exit_code and call.nonzero_fails):
        return "failed"
    summary = summary_verdict(output, call) or earlier
    if summary == "failed":
        return "failed"
    if exit_code == 0 and call.zero_passes:
        return "ok"
    return "ok" if summary == "ok" and not (exit_code and call.nonzero_unclear) else "unknown"
