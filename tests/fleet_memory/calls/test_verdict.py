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
