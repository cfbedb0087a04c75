import pytest

from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place
from fleet_memory.calls.verdict import signs_in, verdict_of
from fleet_memory.settings import SourceSettings

SHOP = Place("/w/shop", "/w/shop", "local/shop", "shop")
CLASSIFIER = Classifier(SourceSettings())
GREEN, RED = "===== 4 passed in 0.2s =====", "===== 1 failed, 3 passed in 0.2s ====="
GO_OK = "ok  \tshop/cart\t0.2s\n"


def summary_verdict(output):
    signs = signs_in(output)
    return "failed" if signs.failed else "ok" if signs.passed else None


def judged(command, status, *outputs):
    call = CLASSIFIER.shell(command, SHOP, "")
    first, *rest = (signs_in(output, call) for output in outputs)
    return verdict_of(call, status, sum(rest, first))


SUMMARIES = {
    "failed": [
        RED, "3 passed, 1 error in 2.0s", "FAILED (failures=2)", GO_OK + "FAIL\tshop/pay [build failed]",
        "    --- FAIL: TestCart/empty (0.00s)", "cart/a.go:3:9: undefined: total", " 12 pass\n 2 fail",
        "Tests:       1 failed, 8 passed, 9 total", "      Tests  2 failed | 5 passed (7)", "  3 failing",
        "test result: FAILED. 1 passed; 1 failed", "error[E0308]: mismatched types", "# fail 1",
        "src/a.ts(3,1): error TS2304: Cannot find name", "\u2716 3 problems (1 error, 2 warnings)",
        "Checked 9 files in 4ms.\nFound 2 errors.", "Found 1 error in 1 file (checked 3 source files)",
        "2 errors, 0 warnings, 0 informations", "make[1]: *** [test] Error 2", "[INFO] BUILD FAILURE",
        "BUILD FAILED in 3s", "Failed!  - Failed: 1, Passed: 4", "9 examples, 1 failure",
        "[lint] ERROR task failed",
        "web:test: FAIL src/a.test.ts", "\x1b[31m1 failed\x1b[0m, 2 passed in 1s", "50%\rFAIL\r\n",
        " Tests  31 passed (31)\n Errors  1 error", "[ERROR] Tests run: 4, Failures: 0, Errors: 1",
        "00:02 +3 -1: Some tests failed.", "a.c:3:1: error: expected ';'", "Found 0 warnings and 2 errors.",
    ],
    "ok": [
        GREEN, "3 passed, 1 xfailed in 1s", "Ran 3 tests in 0.1s\n\nOK", GO_OK, " 12 pass\n 0 fail",
        "Tests:       1 skipped, 8 passed, 9 total", "  7 passing (20ms)",
        "test result: ok. 2 passed; 0 failed",
        "\u2716 2 problems (0 errors, 2 warnings)", "Found 2 errors (2 fixed, 0 remaining).", "0 issues.",
        "Success: no issues found in 3 source files", "0 errors, 0 warnings, 0 informations",
        "BUILD SUCCESSFUL in 3s", "Passed!  - Failed:     0, Passed: 4", "9 examples, 0 failures",
        "--- PASS: TestFAIL (0.00s)\n    a_test.go:9: 2 failed logins\nPASS",
    ],
    None: ["", "OK", "collected 4 items", "3 failed attempts were retried", "no tests ran in 0.01s"],
}  # fmt: skip


@pytest.mark.parametrize(
    ("output", "verdict"), [(output, verdict) for verdict, outputs in SUMMARIES.items() for output in outputs]
)
def test_summaries(output, verdict):
    assert summary_verdict(output) == verdict


@pytest.mark.parametrize(
    ("command", "status", "output", "result"),
    [
        ("pytest", 0, "", "ok"),
        ("pytest", 0, RED, "failed"),
        ("pytest", 1, GREEN, "failed"),
        ("pytest", None, "", "unknown"),
        ("pytest", None, GREEN, "ok"),
        ("cd api && pytest > log 2>&1 && echo done", 2, "", "failed"),
        ("cd api && pytest 2>&1 | tail", 0, RED, "failed"),
        ("cd api && pytest 2>&1 | tail", 0, GREEN, "ok"),
        ("cd api && pytest 2>&1 | tail", 0, "", "unknown"),
        ("mypy && pytest 2>&1 | tail", 1, "", "failed"),
        ("mypy && git diff 2>&1 | tail", 0, "", "ok"),
        ("pytest || true", 0, "", "unknown"),
        ("pytest && echo yes || echo no", 0, "", "unknown"),
        ("pytest; echo done", 0, "", "unknown"),
        ("pytest &", 0, "", "unknown"),
        ("! pytest", 0, "", "unknown"),
        ("test -f stamp || pytest", 0, "", "unknown"),
        ("(pytest) | cat", 0, "", "unknown"),
        ("bash -c 'pytest | tail'", 0, "", "unknown"),
        ("for d in a b; do pytest $d; done", 0, "", "unknown"),
        ("pytest || exit 1; ls", 0, "", "ok"),
        ("set -o pipefail; pytest | tail", 0, "", "ok"),
        ("set -o pipefail; pytest | tail", 1, "", "failed"),
        ("set -e\npytest\necho done", 0, "", "ok"),
        ("set -e\npytest && ls\necho done", 0, "", "unknown"),
        ('tsc; echo "exit: $?"', 0, "exit: 2\n", "failed"),
        ('tsc; echo "exit: $?"', 0, "exit: 0\n", "ok"),
        ('tsc | tail; echo "exit: $?"', 0, "exit: 0\n", "unknown"),
        ('tsc | tail; echo "rc=${PIPESTATUS[0]}"', 0, "rc=0\n", "ok"),
        ("go test ./... | head -2", 0, GO_OK * 2, "unknown"),
        ("go test ./... | head -n 3", 0, GO_OK * 2, "ok"),
        ("go test ./... | grep FAIL", 1, "", "unknown"),
        ("go test ./... && git push", 1, GO_OK + "! [rejected]", "ok"),
        ("go test ./... && git push", 1, "", "unknown"),
        ("go test ./... && make lint && git push", 2, GO_OK, "unknown"),
        ("tsc 2>&1 | head", 0, "", "ok"),
        ("npm run typecheck | tail -5; echo done", 0, "> shop@1 typecheck\n> tsc\n\ndone", "ok"),
        ("tsc | head", 0, "Segmentation fault", "unknown"),
        ("tsc | head", None, "", "unknown"),
        ("tsc | grep cart.ts", 0, "", "unknown"),
        ("tsc > log; ls", 0, "", "unknown"),
        ("tsc || echo broken", 0, "broken", "unknown"),
        ("out=$(tsc); true", 0, "", "unknown"),
        ("timeout 9 tsc | head", 0, "", "unknown"),
        ("go build 2>/dev/null | head", 0, "", "unknown"),
        ("npm run lint | head -2", 0, "> shop@1 lint\n> eslint", "unknown"),
        ("go test ./... | grep ^ok", 0, GO_OK, "unknown"),
        ("go test ./... | grep -E '^(ok|FAIL)'", 0, GO_OK, "ok"),
        ("cargo test | tail", 0, "Finished `test` profile target(s) in 2s", "unknown"),
        ("ruff check; pytest | grep x", 0, "All checks passed!", "unknown"),
        ("cd src && grep x a.py", 1, "", "ok"),
        ("grep x a.py", 2, "", "failed"),
        ("git diff --quiet", 1, "", "ok"),
        ("./gen && grep x a.py", 1, "", "unknown"),
        ("cat a.py", 1, "", "failed"),
        ("cat ci.log", 0, RED, "ok"),
        ("ls", None, "", "unknown"),
    ],
)
def test_results(command, status, output, result):
    assert judged(command, status, output).result == judged(command, status, output, "").result == result


@pytest.mark.parametrize(
    ("first", "last", "result"), [(RED, GREEN, "failed"), (GREEN, "", "ok"), (GREEN, RED, "failed")]
)
def test_output_in_chunks(first, last, result):
    assert judged("make test | cat", 0, first, last).result == result


def test_both_ends_of_long_output_are_read():
    noise = "\nworking" * 100_000 + "\n"
    assert summary_verdict(noise + RED) == summary_verdict(RED + noise) == "failed"


@pytest.mark.parametrize(
    ("command", "status", "output", "name", "failed", "passed"),
    [
        ("uv run pytest -q", 0, "", "pytest", "", "test"),
        ("go test -v", 0, "a.go:1:2: undefined: x\nsh: foo: command not found", "go test", "", "test"),
        ("go test -v | tail", 0, "    a_test.go:9: took (3ms)\nPASS", "go test", "", "test"),
        ("npm run type-check", 2, "", "npm run type-check", "types", ""),
        ("cargo clippy", 101, "error[E0308]: mismatched types", "cargo clippy", "lint", ""),
        ("go test ./...", 1, "a.go:1:2: undefined: x", "go test", "test", ""),
        ("pytest | tail; ruff check", 0, RED, "pytest", "test", "lint"),
        ("pytest && ruff check", 1, GREEN + "\nFound 2 errors.", "ruff check", "lint", "test"),
        ("mypy && pytest", 1, RED, "pytest", "test", "types"),
        ("mypy && pytest", 1, "Found 1 error in 1 file", "mypy", "types", ""),
        ("make check", 0, "", "make check", "", "test build types lint"),
        ("make check", 2, GREEN + "\nFound 2 errors.", "make check", "lint", "test"),
        ("pytest | tail && git commit -m x", 0, RED, "pytest", "test", ""),
        ("ruff check", 127, "bash: ruff: command not found", "ruff check", "", ""),
        ("npm test", 1, 'npm error Missing script: "test"', "npm test", "", ""),
        ("pytest -k typo", 5, "=== no tests ran in 0.1s ===", "pytest", "", ""),
    ],
)
def test_each_sort_has_its_own_result(command, status, output, name, failed, passed):
    verdict = judged(command, status, output)
    assert (verdict.check, " ".join(verdict.failed_sorts), " ".join(verdict.passed_sorts)) == (
        name,
        failed,
        passed,
    )


@pytest.mark.parametrize(
    ("command", "checks_first"),
    [
        ("pytest && git commit -m x", True),
        ("pytest && git add -A && git commit -m x; git log", True),
        ("(cd api && pytest) && git push", True),
        ("set -e; pytest; git commit -m x", True),
        ("set -o pipefail; pytest | tail && git commit -m x", True),
        ("if pytest; then git commit -m x; fi", True),
        ("bash -c 'pytest && git commit -m x'", True),
        ("pytest | tail && git commit -m x", False),
        ("pytest; git commit -m x", False),
        ("pytest || true; git push", False),
        ("git commit -m x && pytest", False),
    ],
)
def test_only_a_check_that_can_stop_the_commit_comes_first(command, checks_first):
    assert (CLASSIFIER.shell(command, SHOP, "").action == "verify") == checks_first


@pytest.mark.parametrize(
    ("command", "template"),
    [
        (
            "pytest",
            "FAILED tests/test_a.py::test_{name} - assert {n} == 2\n== 1 failed, {n} passed in {n}s ==",
        ),
        ("go test", "--- FAIL: Test{name} (0.{n}s)\nFAIL\tshop\t0.{n}s"),
        ("go build", "a.go:{n}:2: undefined: {name}"),
        ("bun test", "(fail) cart > {name} [{n}.1ms]\n 1 fail"),
        ("vitest run", " FAIL  src/a.test.ts > cart > {name}"),
        ("jest", "  \u25cf cart \u203a {name}"),
        ("cargo test", "test cart::{name} ... FAILED"),
        ("rspec", "rspec ./spec/a_spec.rb:{n} # Cart {name}"),
        ("dotnet test", "  Failed Shop.CartTests.{name} [{n} ms]"),
        ("gradle test", "CartTest > {name}() FAILED"),
        ("tsc", "src/a.ts({n},1): error TS2304: Cannot find name '{name}'."),
        ("pyright", '  /home/u{n}/shop/a.py:{n}:1 - error: "{name}" is not defined'),
        ("ruff check", "F821 Undefined name `{name}`\n --> a.py:{n}:1"),
        ("eslint .", "  {n}:5  error  '{name}' is not defined  no-undef"),
    ],
)
def test_a_failure_is_known_by_its_name_and_not_by_its_place_or_time(command, template):
    first, moved, other = (
        judged(command, 1, template.format(name=name, n=n)).failures
        for name, n in (("sum1", 3), ("sum1", 41), ("sum2", 3))
    )
    assert first == moved != other
