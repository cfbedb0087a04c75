import pytest

from fleet_memory.calls.call import ToolCall
from tests.fleet_memory.calls.test_verdict import CLASSIFIER, SHOP


def weakened(tool, **arguments):
    return CLASSIFIER.tool(ToolCall(tool, arguments), SHOP, "").weakened_test


@pytest.mark.parametrize(
    ("path", "old", "new", "weakens"),
    [
        ("tests/test_a.py", "def test_a():", "@pytest.mark.skip\ndef test_a():", True),
        ("tests/test_a.py", "    assert total == 3", "    # assert total == 3", True),
        ("tests/test_a.py", "    assert total == 3", "    assert True", True),
        ("tests/test_a.py", "def test_a():", "def _test_a():", True),
        ("a_test.go", "func TestA(t *testing.T) {", 'func TestA(t *testing.T) {\n\tt.Skip("later")', True),
        ("a_test.go", 'if n != 3 {\n\tt.Fatalf("n")\n}', "_ = n", True),
        ("src/a.test.ts", 'it("sums", () => {', 'it.skip("sums", () => {', True),
        ("src/a.spec.js", "expect(a).toBe(1);\nexpect(b).toBe(2);", "expect(a).toBe(1);", True),
        ("src/lib.rs", "#[test]\nfn sums() {", "#[test]\n#[ignore]\nfn sums() {", True),
        ("src/CartTest.java", "@Test", "@Disabled @Test", True),
        ("spec/a_spec.rb", 'it "sums" do', 'xit "sums" do', True),
        ("CartTests.cs", "[Fact]", '[Fact(Skip = "later")]', True),
        ("tests/test_a.py", "    assert total == 3", "    assert total == 4", False),
        ("tests/test_a.py", "def test_a():", "def test_sum():", False),
        ("tests/test_a.py", "", "@pytest.mark.xfail\ndef test_new():\n    assert f()", False),
        ("a_test.go", "x := 1", 'if testing.Short() {\n\tt.Skip("slow")\n}\nx := 1', False),
        ("src/cart.py", "assert total", "", False),
    ],
)
def test_edits(path, old, new, weakens):
    edit, expected = {"old_string": old, "new_string": new}, path if weakens else ""
    assert weakened("Edit", file_path=f"/w/shop/{path}", **edit) == expected
    assert weakened("MultiEdit", file_path=path, edits=[edit]) == expected
    lines = [sign + line for sign, text in (("-", old), ("+", new)) for line in text.splitlines()]
    assert weakened("apply_patch", input="\n".join([f"*** Update File: {path}", "@@", *lines])) == expected


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("rm tests/test_a.py", "tests/test_a.py"),
        ("cd web && git rm -r __tests__", "web/__tests__"),
        ("git mv tests/test_a.py tests/test_b.py", ""),
        ("rm -r tests/__pycache__ src/a.py", ""),
        ("echo x > a_test.go; go test; rm a_test.go", ""),
    ],
)
def test_removals(command, path):
    assert weakened("Bash", command=command) == path


def test_whole_files():
    test = "def test_a():\n    assert f()"
    assert weakened("Write", file_path="test_a.py", content=test) == ""
    assert weakened("Write", file_path="test_a.py", content=f"@pytest.mark.skip\n{test}") == "test_a.py"
    deleted = "*** Delete File: test_a.py\n"
    assert weakened("apply_patch", input=deleted) == "test_a.py"
    assert weakened("apply_patch", input=f"{deleted}*** Add File: test_b.py\n+assert f()") == ""
    moved = "*** Update File: test_a.py\n-assert f()\n*** Update File: test_b.py\n+assert f()"
    assert weakened("apply_patch", input=moved) == ""
